"""Episodes that already follow our schema: a user's own, from Python, and our datasets, to be converted anew."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines import rlds
from data_pipelines.episode import TRAIN, Episode
from data_pipelines.errors import Damaged, UserError
from data_pipelines.mapping import CALIBRATION_SHAPES, ROLES
from data_pipelines.options import Options
from data_pipelines.readers.base import ACTION, Pictures, RawEpisode, Source, split_name

DETAILS = ("source_id", "language", "split", "success", "scene_seed", "reward")


def by_schema(name: str, columns: dict[str, Any], **details: Any) -> RawEpisode:
    keys = {*ROLES, *(f"{camera}_{part}" for camera in columns for part in CALIBRATION_SHAPES)}
    known = {key: column for key, column in columns.items() if key in keys}
    return RawEpisode(name, {key: column for key, column in columns.items() if key not in keys}, known, **details)


def from_episode(episode: Episode, **more: Any) -> RawEpisode:
    columns = episode.arrays | {key: Pictures(frames.encoded) for key, frames in episode.frames.items()}
    details = {name: getattr(episode, name) for name in ("language", "rewards", "split", "success", "scene_seed")}
    return by_schema(episode.source_id, columns | {ACTION: episode.actions}, **details | more)


def from_mapping(name: str, episode: Mapping[str, Any]) -> RawEpisode:
    # Copied, since a generator may fill the same buffers for its next episode while this one is being written.
    columns = {key: np.array(value) for key, value in episode.items() if key not in DETAILS}
    if single := [key for key, column in columns.items() if not column.ndim]:
        raise Damaged(f"{single[0]} is not an array with a row for each step")
    language, seed = episode.get("language", ""), episode.get("scene_seed")
    return by_schema(
        name,
        columns,
        language=language if isinstance(language, str) else [str(text) for text in language],
        rewards=np.array(episode["reward"], np.float32).ravel() if "reward" in episode else None,
        split=split_name(episode.get("split", TRAIN)),
        success=bool(episode.get("success", True)),
        scene_seed=None if seed is None else int(seed),
    )


def from_python(episodes: Iterable[Mapping[str, Any]]) -> Source:
    def fail(reason: str) -> RawEpisode:
        raise Damaged(reason)

    def take(number: int, episode: Mapping[str, Any]) -> tuple[str, Any]:
        if not isinstance(episode, Mapping):
            raise UserError(f"Episode {number} is a {type(episode).__name__}. Give a dict of arrays for each episode.")
        name = str(episode.get("source_id", f"episode_{number}"))
        try:
            return name, functools.partial(dataclasses.replace, from_mapping(name, episode))
        except (Damaged, TypeError, ValueError) as error:
            return name, functools.partial(fail, str(error))

    return Source("python", None, (take(number, episode) for number, episode in enumerate(episodes)), None)


def recognises(path: Path) -> bool:
    return (path / rlds.MANIFEST).is_file()


def open_source(path: Path, options: Options) -> Source:
    dataset = rlds.Dataset(path)
    if dataset.spec.actions is None:
        raise UserError(f"{path} is a proxy, without actions. It needs no conversion: give it as proxy.path.")
    names = [entry["source_id"] for entry in dataset.entries]
    return Source.of(
        "gap_jax", path, names, lambda n: from_episode(dataset[n]), spec=dataset.spec, details=dataset.origin
    )
