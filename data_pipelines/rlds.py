"""Episodes as standard TFDS/RLDS shards, written and read without TensorFlow.

A record holds one episode with one step for each action. `gap_jax.json` beside TFDS's own metadata says what the
fields mean and where each episode came from.
"""

import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from data_pipelines import storage, tfrecord
from data_pipelines.episode import DatasetSpec, Episode, Frames
from data_pipelines.errors import UserError

FORMAT_VERSION = 1
MANIFEST = "gap_jax.json"
NAME = "episodes"
NO_SEED = -1


def import_tfds() -> ModuleType:
    os.environ.setdefault("NO_GCE_CHECK", "true")  # or TFDS asks a cloud metadata server where it runs
    # TFDS tries OpenCV, which on a machine without libGL fails and leaves its own `typing` on the path of every
    # process that is spawned afterwards.
    search_path = list(sys.path)
    import tensorflow_datasets.core

    sys.path[:] = search_path
    return tensorflow_datasets


def picture_shapes(spec: DatasetSpec) -> dict[str, tuple[int, int, int]]:
    images = {camera.name: (camera.height, camera.width, 3) for camera in spec.cameras}
    masks = {camera.mask: (camera.height, camera.width, 1) for camera in spec.cameras if spec.entities}
    return images | masks


def tfds_features(spec: DatasetSpec) -> Any:
    kinds = import_tfds().features
    observation = {key: kinds.Image(shape=shape, encoding_format="png") for key, shape in picture_shapes(spec).items()}
    observation |= {key: kinds.Tensor(shape=tuple(shape), dtype=np.float32) for key, shape in spec.arrays.items()}
    step = {"observation": observation, "language_instruction": kinds.Text()}
    step |= {key: kinds.Scalar(np.bool_) for key in ("is_first", "is_last", "is_terminal")}
    step |= {key: kinds.Scalar(np.float32) for key in ("reward", "discount")}
    if spec.actions:
        step["action"] = kinds.Tensor(shape=(spec.actions.size,), dtype=np.float32)
    metadata = {"source_id": kinds.Text(), "scene_seed": kinds.Scalar(np.int64), "success": kinds.Scalar(np.bool_)}
    return kinds.FeaturesDict({"steps": kinds.Dataset(step), "episode_metadata": metadata})


def new_example() -> Any:
    import_tfds()
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example()


def serialize(episode: Episode) -> bytes:
    """Fills the example a column at a time; TFDS's own serialiser walks every step in Python."""
    steps = np.arange(len(episode))
    last = steps == steps[-1]
    floats = {f"steps/observation/{key}": array for key, array in episode.arrays.items()}
    floats |= {"steps/reward": last * episode.success, "steps/discount": np.ones(len(steps))}
    if episode.actions is not None:
        floats["steps/action"] = episode.actions
    integers = {
        "steps/is_first": steps == 0,
        "steps/is_last": last,
        "steps/is_terminal": last * episode.success,
        "episode_metadata/scene_seed": [NO_SEED if episode.scene_seed is None else episode.scene_seed],
        "episode_metadata/success": [episode.success],
    }
    strings = {f"steps/observation/{key}": frames.encoded for key, frames in episode.frames.items()}
    strings["steps/language_instruction"] = [episode.language.encode()] * len(steps)
    strings["episode_metadata/source_id"] = [episode.source_id.encode()]

    example = new_example()
    feature = example.features.feature
    for key, array in floats.items():
        feature[key].float_list.value.extend(np.asarray(array, np.float32).ravel().tolist())
    for key, values in integers.items():
        feature[key].int64_list.value.extend(np.asarray(values, np.int64).tolist())
    for key, encoded in strings.items():
        feature[key].bytes_list.value.extend(encoded)
    return example.SerializeToString(deterministic=True)


def parse(record: bytes, spec: DatasetSpec) -> Episode:
    example = new_example()
    example.ParseFromString(record)
    feature = example.features.feature

    def array(key: str, shape: list[int]) -> np.ndarray:
        return np.array(feature[key].float_list.value, np.float32).reshape(-1, *shape)

    seed = feature["episode_metadata/scene_seed"].int64_list.value[0]
    return Episode(
        source_id=feature["episode_metadata/source_id"].bytes_list.value[0].decode(),
        frames={
            key: Frames(list(feature[f"steps/observation/{key}"].bytes_list.value)) for key in picture_shapes(spec)
        },
        arrays={key: array(f"steps/observation/{key}", shape) for key, shape in spec.arrays.items()},
        actions=array("steps/action", [spec.actions.size]) if spec.actions else None,
        scene_seed=None if seed == NO_SEED else seed,
        success=bool(feature["episode_metadata/success"].int64_list.value[0]),
        language=feature["steps/language_instruction"].bytes_list.value[0].decode(),
    )


def write_shard(path: Path, episode: Episode) -> dict[str, Any]:
    """Writes one episode as a shard of its own, and returns its entry for the manifest."""
    path.write_bytes(tfrecord.frame(serialize(episode)))
    return {
        "source_id": episode.source_id,
        "scene_seed": episode.scene_seed,
        "steps": len(episode),
        "sha256": storage.file_digest(path),
    }


def assemble(
    folder: Path, spec: DatasetSpec, shards: list[tuple[Path, dict[str, Any]]], rejected: list[dict[str, str]]
) -> None:
    """Makes `folder` a dataset of one-episode shards, which are linked, so datasets share them at no cost."""
    tfds = import_tfds()
    for number, (shard, _) in enumerate(shards):
        os.link(shard, folder / f"{NAME}-train.tfrecord-{number:05d}-of-{len(shards):05d}")
    size = sum(shard.stat().st_size for shard, _ in shards)
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=tfds_features(spec),
        split_infos=[tfds.core.SplitInfo("train", shard_lengths=[1] * len(shards), num_bytes=size)],
        version="1.0.0",
        check_data=False,
    )
    manifest = {
        "format_version": FORMAT_VERSION,
        "spec": spec.to_json(),
        "episodes": [entry for _, entry in shards],
        "rejected": rejected,
    }
    storage.write_json(folder / MANIFEST, manifest)


class Dataset:
    """Random access to the first `limit` training episodes of a folder; a Grain data source."""

    def __init__(self, folder: Path, limit: int | None = None):
        manifest = storage.read_json(folder / MANIFEST)
        storage.require_format(manifest, FORMAT_VERSION, folder)
        self.folder = folder
        self.spec = DatasetSpec.from_json(manifest["spec"])
        self.entries: list[dict[str, Any]] = manifest["episodes"][:limit]
        self.rejected: list[dict[str, str]] = manifest["rejected"]

    @property
    def fingerprint(self) -> str:
        return storage.fingerprint(self.spec.to_json(), [entry["sha256"] for entry in self.entries])

    @functools.cached_property
    def records(self) -> list[tuple[Path, int, int]]:
        shards = sorted(self.folder.glob("*-train.tfrecord-*"))
        records = [(shard, *span) for shard in shards for span in tfrecord.index(shard)]
        if len(records) < len(self) or len(shards) != int(shards[0].name.rpartition("-of-")[2]):
            raise UserError(f"{self.folder} lacks some of its shards. Copy it again, whole.")
        return records

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, number: int) -> Episode:
        return parse(tfrecord.read(*self.records[number]), self.spec)

    def __iter__(self) -> Iterator[Episode]:
        return (self[number] for number in range(len(self)))
