"""LeRobot datasets of versions 2.0, 2.1 and 3.0: rows in parquet files, and frames in videos or in those rows."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines import storage
from data_pipelines.episode import STATE, TRAIN, require_length
from data_pipelines.errors import Damaged, UserError
from data_pipelines.options import Options
from data_pipelines.readers.base import (
    ACTION,
    READ_ERRORS,
    UNASSIGNED,
    Pictures,
    RawEpisode,
    Source,
    first_present,
    split_name,
)
from data_pipelines.readers.video import frames_at

VERSIONS = ("v2.0", "v2.1", "v3.0")
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
ROLES = {ACTION: ["action", "actions"], STATE: ["observation.state", "state"]}
TOLERANCE = 0.25  # of a frame's time


def recognises(path: Path) -> bool:
    return any((path / folder / "info.json").is_file() for folder in ("meta", "meta_data"))


def json_lines(path: Path) -> list[dict[str, Any]]:
    content = path.read_bytes()
    return [json.loads(line) for line in content.decode(json.detect_encoding(content)).split("\n") if line.strip()]


def to_numpy(column: Any) -> np.ndarray:
    """Of lists, fixed in size or not, and nested or not."""
    values, shape = column.combine_chunks(), [len(column)]
    values = getattr(values, "storage", values)
    while hasattr(values, "values"):
        lengths = np.unique(values.value_lengths().to_numpy(zero_copy_only=False))
        if len(lengths) != 1 or values.null_count:
            raise Damaged("its rows differ in width")
        values, shape = values.flatten(), [*shape, int(lengths[0])]
    return values.to_numpy(zero_copy_only=False).reshape(shape)


class Reader:
    def __init__(self, root: Path, info: dict[str, Any]):
        import pyarrow.parquet

        self.root, self.info, self.parquet = root, info, pyarrow.parquet
        self.one_file_each = info["codebase_version"] != "v3.0"
        if self.one_file_each:
            rows, tasks = (json_lines(root / "meta" / f"{name}.jsonl") for name in ("episodes", "tasks"))
        else:
            tasks, rows = self.parquet.read_table(root / "meta" / "tasks.parquet").to_pylist(), []
            for path in sorted(root.glob("meta/episodes/*/*.parquet")):
                names = [name for name in self.parquet.read_schema(path).names if not name.startswith("stats/")]
                rows += self.parquet.read_table(path, columns=names).to_pylist()
        self.tasks: dict[int, Any] = {
            task["task_index"]: task.get("task", task.get("__index_level_0__")) for task in tasks
        }
        self.listed = {int(row["episode_index"]): row for row in rows}
        self.indices = sorted({*self.listed, *self.stored_indices()})

    def stored_indices(self) -> set[int]:
        """Rows of an episode that the table forgot must not vanish unnoticed."""
        indices = set()
        for path in self.root.glob("data/*/[!.]*.parquet"):
            try:
                indices |= set(
                    self.parquet.ParquetFile(path).read(["episode_index"])["episode_index"].unique().to_pylist()
                )
            except READ_ERRORS:
                continue  # its episodes are named when they are read
        return indices

    def stale_totals(self) -> list[str]:
        counted = {
            "total_episodes": len(self.listed),
            "total_frames": sum(row["length"] for row in self.listed.values()),
        }
        return [
            f"meta/info.json gives {name} as {self.info[name]}, and the episode table adds up to {count}."
            for name, count in counted.items()
            if self.info.get(name, count) != count
        ]

    def file(self, template: str, row: dict[str, Any], prefix: str, **fields: Any) -> Path:
        fields |= {name: row.get(f"{prefix}/{name}") for name in ("chunk_index", "file_index")}
        chunk = row["episode_index"] // self.info.get("chunks_size", 1000)
        name = self.info[template].format(episode_index=row["episode_index"], episode_chunk=chunk, **fields)
        if not Path(os.path.normpath(self.root.absolute() / name)).is_relative_to(
            os.path.normpath(self.root.absolute())
        ):
            raise UserError(f"{template} in meta/info.json leads out of the dataset, to {name}. Correct it.")
        return self.root / name

    def split(self, index: int) -> str:
        splits = self.info.get("splits") or {}
        for name, span in splits.items():
            start, stop = span.split(":")
            if int(start or 0) <= index < int(stop or index + 1):
                return split_name(name)
        return UNASSIGNED if set(splits) - {TRAIN} else TRAIN

    def video(self, key: str, row: dict[str, Any], times: np.ndarray) -> Pictures:
        fps, start = self.info["fps"], row.get(f"videos/{key}/from_timestamp", 0.0)
        if not self.one_file_each and round((row[f"videos/{key}/to_timestamp"] - start) * fps) != len(times):
            raise Damaged(f"its part of the video of {key} is not {len(times)} frames long, as its rows are")
        path = self.file("video_path", row, f"videos/{key}", video_key=key)
        return Pictures(frames_at(path, start + times, TOLERANCE / fps, exact=self.one_file_each))

    def read(self, number: int) -> RawEpisode:
        index = self.indices[number]
        if (row := self.listed.get(index)) is None:
            raise Damaged("it has rows, but the episode table under meta/ does not list it")
        require_length(row["length"])
        if not (path := self.file("data_path", row, "data")).is_file():
            raise Damaged(f"its rows' file {path} is missing")
        table = self.parquet.read_table(path, filters=[("episode_index", "=", index)], partitioning=None)
        table = table.sort_by("frame_index")
        if len(table) != row["length"] or (np.diff(to_numpy(table["frame_index"]).ravel()) != 1).any():
            raise Damaged(
                f"{path} has {len(table)} of its rows, or not in a row, and the episode table says {row['length']}"
            )
        columns: dict[str, Any] = {}
        notes = []
        for key, feature in self.info["features"].items():
            facts = feature.get("info") or feature.get("video_info") or {}
            is_picture = feature["dtype"] in ("video", "image")
            if is_picture and (
                facts.get("video.is_depth_map") or facts.get("is_depth_map") or 3 not in feature["shape"]
            ):
                notes.append(f"{key} was left out: it is depth, or not RGB.")
            elif feature["dtype"] == "video":
                columns[key] = self.video(key, row, to_numpy(table["timestamp"]).ravel().astype(float))
            elif feature["dtype"] == "image":
                columns[key] = Pictures(map(image_file, table[key]))
            elif not re.fullmatch(r"bool|u?int\d+|float\d+", feature["dtype"]):
                notes.append(f"{key} was left out: it is {feature['dtype']}, not numbers.")
            elif key not in BOOKKEEPING:
                columns[key] = to_numpy(table[key])
        rewards = columns.pop("next.reward", None)
        return RawEpisode(
            f"episode_{index}",
            columns,
            language=[self.tasks[task] for task in to_numpy(table["task_index"]).ravel().tolist()],
            rewards=None if rewards is None else rewards.ravel(),
            split=self.split(index),
            notes=notes,
        )


def image_file(cell: Any) -> bytes:
    if not (content := cell["bytes"].as_py()):
        raise Damaged("a frame is not embedded in its row")
    return content


def open_source(path: Path, options: Options) -> Source:
    info = storage.read_json(path / ("meta" if (path / "meta").is_dir() else "meta_data") / "info.json")
    if (version := info.get("codebase_version")) not in VERSIONS:
        raise UserError(f"{path} is LeRobot {version}, and {', '.join(VERSIONS)} can be read. Upgrade it with LeRobot.")
    reader = Reader(path, info)
    names = {key: feature["names"] for key, feature in info["features"].items() if feature.get("names")}
    return Source.of(
        "lerobot",
        path,
        [f"episode_{index}" for index in reader.indices],
        reader.read,
        roles=first_present(ROLES, info["features"]),
        defaults={"rate": float(info["fps"])},
        details={"version": version, "robot": info.get("robot_type"), "names": names},
        notes=reader.stale_totals(),
    )
