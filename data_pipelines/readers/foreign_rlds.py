"""Other people's RLDS datasets, without TensorFlow.

features.json is read here and not by TFDS, which would import whatever module the file names.
"""

import dataclasses
import functools
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines import rlds, storage, tfrecord
from data_pipelines.episode import MAX_STEPS, STATE
from data_pipelines.errors import Damaged, UserError
from data_pipelines.options import MAX_SIDE, Options
from data_pipelines.readers.base import ACTION, Pictures, RawEpisode, Source, first_present, split_name

ROLES = {ACTION: ["action", "actions"], STATE: ["observation/state", "observation/proprio"]}
LANGUAGE = ["language_instruction", "observation/natural_language_instruction", "observation/language_instruction"]
FLAGS = ("is_first", "is_last", "is_terminal", "discount")  # often false; episodes end where their records do
TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclasses.dataclass(frozen=True)
class Feature:
    kind: str  # "tensor", "image", "text", or one that cannot be read
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    encoding: str = "none"


def recognises(path: Path) -> bool:
    return (path / "dataset_info.json").is_file() and (path / "features.json").is_file()


def leaves(node: dict[str, Any], path: str = "") -> Iterator[tuple[str, Feature]]:
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from leaves(child, f"{path}/{name}".lstrip("/"))
    elif "sequence" in node and path == "steps":
        yield from leaves(node["sequence"]["feature"], path)
    elif body := node.get("tensor") or node.get("image"):
        shape = tuple(int(size) for size in body.get("shape", {}).get("dimensions", []))
        kind = "image" if "image" in node else "text" if body["dtype"] in ("string", "object") else "tensor"
        yield path, Feature(kind, shape, body["dtype"], body.get("encoding", "none"))
    else:
        yield path, Feature("text" if "text" in node else "other")


def tensor(field: Any, feature: Feature) -> np.ndarray:
    dtype = np.dtype(feature.dtype)
    if feature.encoding == "none":
        values = (
            np.array(field.float_list.value, np.float32)
            if dtype.kind == "f"
            else np.array(field.int64_list.value, dtype)
        )
        return values.reshape(-1, *feature.shape)
    size, rows = math.prod(feature.shape) * dtype.itemsize, field.bytes_list.value
    if len(rows) > MAX_STEPS or size * len(rows) > 2**32 or max(feature.shape[:2], default=0) > MAX_SIDE:
        raise Damaged(f"an array of {len(rows)} steps of shape {feature.shape} is past the limits")
    rows = [zlib.decompressobj().decompress(row, size) for row in rows] if feature.encoding == "zlib" else rows
    return np.frombuffer(b"".join(rows), dtype).reshape(len(rows), *feature.shape)


@dataclasses.dataclass(frozen=True)
class Shard:
    path: Path
    length: int

    @functools.cached_property
    def spans(self) -> list[tuple[int, int]]:
        if not self.path.is_file():
            raise Damaged(f"its shard {self.path} is missing")
        spans = tfrecord.index(self.path)
        if len(spans) != self.length:
            raise Damaged(f"its shard {self.path} has {len(spans)} episodes, and dataset_info.json says {self.length}")
        return spans


def shards_of(path: Path, info: dict[str, Any], split: dict[str, Any]) -> Iterator[Shard]:
    lengths = [int(length) for length in split.get("shardLengths", [])]
    for number, length in enumerate(lengths):
        fields = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": "tfrecord"}
        fields |= {"SHARD_INDEX": f"{number:05d}", "NUM_SHARDS": f"{len(lengths):05d}"}
        fields["SHARD_X_OF_Y"] = "{SHARD_INDEX}-of-{NUM_SHARDS}".format(**fields)
        yield Shard(path / Path((split.get("filepathTemplate") or TEMPLATE).format(**fields)).name, length)


def open_source(path: Path, options: Options) -> Source:
    info, features = (
        storage.read_json(path / "dataset_info.json"),
        dict(leaves(storage.read_json(path / "features.json"))),
    )
    steps = {key.removeprefix("steps/"): feature for key, feature in features.items() if key.startswith("steps/")}
    if not steps or info.get("fileFormat", "tfrecord") != "tfrecord":
        raise UserError(
            f"{path} is not RLDS in tfrecord files, with `steps` in each record. Write it again with a current TFDS."
        )
    language = next((key for key in LANGUAGE if key in steps and steps[key].kind == "text"), None)
    readable = {
        key: feature
        for key, feature in steps.items()
        if (feature.kind == "tensor" and -1 not in feature.shape and feature.dtype in np.sctypeDict)
        or (feature.kind == "image" and feature.dtype == "uint8" and feature.shape[-1:] == (3,))
    }
    names_source = "episode_metadata/file_path"
    left_out = [
        key for key in features if key.removeprefix("steps/") not in (*readable, language) and key != names_source
    ]
    places = []
    for split in info["splits"]:
        records = [(shard, n) for shard in shards_of(path, info, split) for n in range(shard.length)]
        places += [(f"{split['name']}/{n}", split_name(split["name"]), *record) for n, record in enumerate(records)]

    def read(number: int) -> RawEpisode:
        name, split, shard, position = places[number]
        fields = rlds.fields_of(tfrecord.read(shard.path, *shard.spans[position]))
        columns: dict[str, Any] = {
            key: Pictures(fields[f"steps/{key}"].bytes_list.value)
            if feature.kind == "image"
            else tensor(fields[f"steps/{key}"], feature)
            for key, feature in readable.items()
            if key not in FLAGS
        }
        rewards, origin = columns.pop("reward", None), fields[names_source].bytes_list.value
        texts = [text.decode(errors="replace") for text in fields[f"steps/{language}"].bytes_list.value]
        findings = {"file_path": origin[0].decode(errors="replace")} if origin else {}
        return RawEpisode(
            name, columns, {}, texts or "", None if rewards is None else rewards.ravel(), split, findings=findings
        )

    return Source.of(
        "rlds",
        path,
        [place[0] for place in places],
        read,
        roles=first_present(ROLES, readable),
        details={"name": info["name"], "version": info.get("version")},
        notes=[f"Left out, being neither RGB frames nor numbers at each step: {', '.join(left_out)}."]
        if left_out
        else [],
    )
