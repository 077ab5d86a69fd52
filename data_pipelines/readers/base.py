"""What a reader hands to the conversion."""

import dataclasses
import functools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines.episode import TRAIN, VALIDATION, DatasetSpec

ACTION = "action"
UNASSIGNED = "unassigned"  # the split of episodes that a source with splits puts in none
# What the file libraries raise on damaged files. PyAV's and Arrow's own errors derive from these.
READ_ERRORS = (
    EOFError, LookupError, OSError, RuntimeError, SyntaxError, ValueError,
    Image.DecompressionBombError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Pictures:
    """A camera's frames, as RGB arrays or as image files, read only when they are asked for."""

    frames: Iterable[np.ndarray | bytes]


@dataclasses.dataclass(frozen=True)
class Rows:
    """Part of an array on disk, not read yet."""

    array: Any
    start: int
    stop: int
    facts: dict[Any, Any] = dataclasses.field(default_factory=dict)  # shared by all parts of that array

    @property
    def shape(self) -> tuple[int, ...]:
        return (max(0, min(self.stop, self.array.shape[0]) - self.start), *self.array.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.array[self.start : self.stop][rows]

    def shared(self, find: Callable[[Any], Any]) -> Any:
        if find not in self.facts:
            self.facts[find] = find(self.array)
        return self.facts[find]


@dataclasses.dataclass(frozen=True)
class RawEpisode:
    name: str
    columns: dict[str, Any]  # under the source's names: `Pictures`, or anything with a shape, a dtype and slices
    known: dict[str, Any] = dataclasses.field(default_factory=dict)  # arrays with the schema's names and meanings
    language: str | list[str] = ""
    rewards: np.ndarray | None = None
    split: str = TRAIN
    success: bool = True
    scene_seed: int | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    findings: dict[str, Any] = dataclasses.field(default_factory=dict)  # for its entry in the manifest


@dataclasses.dataclass(frozen=True)
class Source:
    format: str
    path: Path | None  # the file or folder that holds all of it
    episodes: Iterable[tuple[str, Callable[[], RawEpisode]]]  # names, and calls that any thread may make
    count: int | None
    roles: dict[str, str] = dataclasses.field(default_factory=dict)  # what `--map` is by default
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)  # and the other options
    spec: DatasetSpec | None = None  # what it declares of its cameras, actions and environment
    details: dict[str, Any] = dataclasses.field(default_factory=dict)  # versions and settings, for the manifest
    notes: list[str] = dataclasses.field(default_factory=list)
    splits: dict[str, str] = dataclasses.field(default_factory=dict)  # by episode, if known before they are read

    @classmethod
    def of(cls, format: str, path: Path, names: list[str], read: Callable[[int], RawEpisode], **rest: Any) -> "Source":
        episodes = [(name, functools.partial(read, number)) for number, name in enumerate(names)]
        return cls(format, path, episodes, len(names), **rest)


def split_name(name: str) -> str:
    """TFDS reserves `all`, and takes only word characters."""
    return {"valid": VALIDATION, "validation": VALIDATION, "all": TRAIN}.get(name, re.sub(r"\W", "_", name, flags=re.A))


def first_present(wanted: dict[str, list[str]], columns: Iterable[str]) -> dict[str, str]:
    """For each role, the first of its customary names that the source has."""
    present = set(columns)
    return {role: found[0] for role, names in wanted.items() if (found := [n for n in names if n in present])}
