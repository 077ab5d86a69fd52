"""Episodes as standard TFDS/RLDS shards, written and read without TensorFlow.

A record holds one episode with one step for each action. `gap_jax.json` beside TFDS's own metadata says what the
fields mean and where each episode came from.
"""

import contextlib
import copy
import functools
import hashlib
import itertools
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from data_pipelines import storage, tfrecord
from data_pipelines.episode import TRAIN, DatasetSpec, Episode, Frames
from data_pipelines.errors import Damaged, UserError

FORMAT_VERSION = 1
MANIFEST = "gap_jax.json"
NAME = "episodes"
NO_SEED = -1
Entry = dict[str, Any]  # what the manifest says of an episode


@functools.cache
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
    kinds, encodings = import_tfds().features, {camera.name: camera.encoding for camera in spec.cameras}
    observation = {
        key: kinds.Image(shape=shape, encoding_format=encodings.get(key, "png"))
        for key, shape in picture_shapes(spec).items()
    }
    observation |= {key: kinds.Tensor(shape=tuple(shape), dtype=np.float32) for key, shape in spec.arrays.items()}
    # Unless they are stored as bytes, TFDS narrows them to float32.
    observation |= {
        key: kinds.Tensor(shape=tuple(spec.arrays[key]), dtype=np.float64, encoding="bytes") for key in spec.doubles
    }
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
    language = [episode.language] * len(steps) if isinstance(episode.language, str) else episode.language
    arrays = {f"steps/observation/{key}": array for key, array in episode.arrays.items()}
    floats = {key: array for key, array in arrays.items() if array.dtype != np.float64}
    strings = {key: [row.tobytes() for row in array] for key, array in arrays.items() if key not in floats}
    floats["steps/reward"] = last * episode.success if episode.rewards is None else episode.rewards
    floats["steps/discount"] = np.ones(len(steps))
    if episode.actions is not None:
        floats["steps/action"] = episode.actions
    integers = {
        "steps/is_first": steps == 0,
        "steps/is_last": last,
        "steps/is_terminal": last * episode.success,
        "episode_metadata/scene_seed": [NO_SEED if episode.scene_seed is None else episode.scene_seed],
        "episode_metadata/success": [episode.success],
    }
    strings |= {f"steps/observation/{key}": frames.encoded for key, frames in episode.frames.items()}
    strings["steps/language_instruction"] = [text.encode() for text in language]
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


def fields_of(record: bytes) -> Any:
    from google.protobuf.message import DecodeError

    example = new_example()
    try:
        example.ParseFromString(record)
    except DecodeError:
        raise Damaged("its record is not a tf.train.Example") from None
    return example.features.feature


def parse(record: bytes, spec: DatasetSpec, split: str = TRAIN) -> Episode:
    feature = fields_of(record)
    language = [text.decode() for text in feature["steps/language_instruction"].bytes_list.value]

    def array(key: str, shape: list[int]) -> np.ndarray:
        if doubles := feature[key].bytes_list.value:
            return np.frombuffer(b"".join(doubles), np.float64).reshape(-1, *shape)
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
        language=language if len(set(language)) > 1 else language[0],
        rewards=array("steps/reward", []),
        split=split,
    )


def write_shard(path: Path, episode: Episode) -> Entry:
    """Writes one episode as a shard of its own, and returns its entry for the manifest."""
    tfrecord.write(path, serialize(episode))
    return {
        "source_id": episode.source_id,
        "split": episode.split,
        "scene_seed": episode.scene_seed,
        "success": episode.success,
        "steps": len(episode),
        "sha256": storage.file_digest(path),
        # Tells an episode that was copied into another split, whatever it was renamed to.
        "actions_sha256": hashlib.sha256(b"" if episode.actions is None else episode.actions.tobytes()).hexdigest(),
    }


def shard_names(entries: list[Entry]) -> list[str]:
    totals, numbers = Counter(entry["split"] for entry in entries), defaultdict(itertools.count)  # type: ignore[var-annotated]
    splits = (entry["split"] for entry in entries)
    return [f"{NAME}-{split}.tfrecord-{next(numbers[split]):05d}-of-{totals[split]:05d}" for split in splits]


def assemble(
    folder: Path,
    spec: DatasetSpec,
    shards: list[tuple[Path, Entry]],
    rejected: list[Entry],
    origin: dict[str, Any] | None = None,
) -> None:
    """Makes `folder` a dataset of one-episode shards, which are linked, so datasets share them at no cost."""
    tfds, entries, sizes = import_tfds(), [entry for _, entry in shards], defaultdict(list)
    for (shard, entry), name in zip(shards, shard_names(entries), strict=True):
        storage.link_or_copy(shard, folder / name)
        sizes[entry["split"]].append(shard.stat().st_size)
    with contextlib.redirect_stdout(None):  # it announces itself
        tfds.folder_dataset.write_metadata(
            data_dir=folder,
            features=tfds_features(spec),
            split_infos=[tfds.core.SplitInfo(split, [1] * len(size), sum(size)) for split, size in sizes.items()],
            version="1.0.0",
            check_data=False,
        )
    manifest = {"format_version": FORMAT_VERSION, "spec": spec.to_json(), "origin": origin or {}}
    storage.write_json(folder / MANIFEST, manifest | {"episodes": entries, "rejected": rejected})


class Dataset:
    """Random access to a folder's episodes, of all splits; a Grain data source."""

    def __init__(self, folder: Path):
        if not (folder / MANIFEST).exists():
            raise UserError(f"{folder} is not a dataset that gap-jax wrote. Make one with `gap-jax convert`.")
        manifest = storage.read_json(folder / MANIFEST)
        storage.require_format(manifest, FORMAT_VERSION, folder)
        self.folder = folder
        try:
            self.spec = DatasetSpec.from_json(manifest["spec"])
            self.origin: dict[str, Any] = manifest["origin"]
            self.entries: list[Entry] = manifest["episodes"]
            self.rejected: list[Entry] = manifest["rejected"]
            self.shards = [folder / name for name in shard_names(self.entries)]
        except (KeyError, TypeError) as error:
            raise UserError(f"{folder / MANIFEST} was altered ({error!r}). Restore it, or convert again.") from None
        if missing := {shard.name for shard in self.shards} - {path.name for path in folder.iterdir()}:
            raise UserError(f"{folder} lacks some of its shards, such as {min(missing)}. Copy it again, whole.")

    def select(self, numbers: Iterable[int]) -> "Dataset":
        part, numbers = copy.copy(self), list(numbers)
        part.entries, part.shards = [self.entries[n] for n in numbers], [self.shards[n] for n in numbers]
        return part

    def where(self, wanted: Callable[[Entry], bool]) -> "Dataset":
        return self.select(number for number, entry in enumerate(self.entries) if wanted(entry))

    @property
    def fingerprint(self) -> str:
        return storage.fingerprint(self.spec.to_json(), [entry["sha256"] for entry in self.entries])

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, number: int) -> Episode:
        shard = self.shards[number]
        if len(spans := tfrecord.index(shard)) != 1:
            raise tfrecord.damaged(shard)
        return parse(tfrecord.read(shard, *spans[0]), self.spec, self.entries[number]["split"])

    def __iter__(self) -> Iterator[Episode]:
        return (self[number] for number in range(len(self)))
