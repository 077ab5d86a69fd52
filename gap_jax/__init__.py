"""Teach a robot arm a task from a handful of camera demonstrations."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gap_jax.adapters.finder import KeypointFinder
    from gap_jax.policy import Policy


def load_policy(folder: str | os.PathLike[str], backbone: str | None = None) -> Policy:
    """Opens a finished run's folder, an export, or an export's Hugging Face name. Needs no dataset or simulator.

    `backbone` says where the backbone's weights are, if not where they were in training.
    """
    # Imported here so that the command line and simulator workers start without JAX.
    from gap_jax.policy import Policy

    return Policy.load(folder, backbone)


def load_keypoints(folder: str | os.PathLike[str], backbone: str | None = None) -> KeypointFinder:
    """A function from any RGB image to its keypoints, by the pre-trained adapter of a run or an export."""
    from gap_jax.adapters.finder import KeypointFinder

    return KeypointFinder(folder, backbone)


def write_dataset(
    folder: str | os.PathLike[str],
    episodes: Iterable[Mapping[str, Any]],
    *,
    skip_damaged: bool = False,
    overwrite: bool = False,
    **flags: Any,
) -> Path:
    """Writes your own episodes as RLDS. Each is a dict with `action` and observations; docs/convert.md has the keys.

    `flags` are those of `gap-jax convert`. A generator's episodes are written as they come.
    """
    from data_pipelines import conversion
    from data_pipelines.options import Options
    from data_pipelines.readers.own import from_python

    return conversion.convert(from_python(episodes), Path(folder), Options(**flags), skip_damaged, overwrite).folder
