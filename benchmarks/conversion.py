"""Times `gap-jax convert` beside a plain TFDS builder, as whole commands that write the same episodes as PNG."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import processes
from PIL import Image

CAMERAS = ("agentview_image", "robot0_eye_in_hand_image")
# Episodes, steps and pixels a side. The first two differ only in their number, to show how the cost grows.
CASES = {"small_50": (50, 40, 84), "small_500": (500, 40, 84), "large_12": (12, 100, 256)}


def write_source(path: Path, episodes: int, steps: int, side: int) -> None:
    """A robomimic file of smooth, moving pictures with sensor noise, which compress about as camera frames do."""
    rng = np.random.default_rng(0)
    scene = np.asarray(Image.fromarray(rng.integers(0, 250, (12, 24, 3), np.uint8)).resize((side + steps, side)))
    frames = np.stack([scene[:, step : step + side] for step in range(steps)])
    frames += rng.integers(0, 4, frames.shape, np.uint8)
    with h5py.File(path, "w") as file:
        for number in range(episodes):
            group = file.create_group(f"data/demo_{number}")
            group["actions"], group["obs/state"] = rng.random((2, steps, 7), np.float32)
            for camera in CAMERAS:
                group[f"obs/{camera}"] = np.roll(frames, number, axis=1)


def build_with_tfds(source: str, folder: str) -> None:
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or a builder looks for itself in a public bucket
    data, kinds = h5py.File(source)["data"], tfds.features

    class Plain(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            vector = kinds.Tensor(shape=(7,), dtype=np.float32)
            images = {c: kinds.Image(shape=data["demo_0/obs"][c].shape[1:], encoding_format="png") for c in CAMERAS}
            step = {"observation": images | {"state": vector}, "action": vector, "language_instruction": kinds.Text()}
            step |= dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_)
            step |= dict.fromkeys(("reward", "discount"), np.float32)
            return tfds.core.DatasetInfo(builder=self, features=kinds.FeaturesDict({"steps": kinds.Dataset(step)}))

        def _split_generators(self, manager: Any) -> Any:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Any:
            for name, group in data.items():
                observations, actions = {key: array[:] for key, array in group["obs"].items()}, group["actions"][:]
                steps = [
                    {"observation": {key: rows[t] for key, rows in observations.items()}, "action": actions[t]}
                    | {"is_first": t == 0, "is_last": (last := t == len(actions) - 1), "is_terminal": last}
                    | {"reward": float(last), "discount": 1.0, "language_instruction": ""}
                    for t in range(len(actions))
                ]
                yield name, {"steps": steps}

    Plain(data_dir=folder).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


def measure(output: Path, *arguments: Any) -> dict[str, float]:
    found = processes.python(*arguments, output)
    size = sum(path.stat().st_size for path in output.rglob("*.tfrecord-*"))
    return {
        "seconds": found.seconds,
        "peak_mb": found.peak_mb,
        "cores_busy": found.cores_busy,
        "written_mb": size / 1e6,
    }


def time_conversion() -> dict[str, Any]:
    cases = {}
    for name, sizes in CASES.items():
        with tempfile.TemporaryDirectory() as temporary:
            write_source(source := (folder := Path(temporary)) / "source.hdf5", *sizes)
            ours = measure(folder / "ours", "-m", "gap_jax", "convert", source)
            plain = measure(folder / "plain", __file__, source)
        cases[name] = {"ours": ours, "tfds": plain, "ratio": plain["seconds"] / ours["seconds"]}
    few, many = cases["small_50"]["ours"], cases["small_500"]["ours"]
    growth = {f"{key}_from_50_to_500": many[key] / few[key] for key in ("seconds", "peak_mb")}
    return {"ratio": min(case["ratio"] for case in cases.values())} | growth | cases


if __name__ == "__main__":
    build_with_tfds(*sys.argv[1:])
