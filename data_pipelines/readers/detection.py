"""Finds the one dataset at or under a path, and its reader."""

import importlib
from pathlib import Path
from types import ModuleType

from data_pipelines.errors import UserError
from data_pipelines.options import Options
from data_pipelines.readers.base import READ_ERRORS, Source

READERS = ("own", "foreign_rlds", "lerobot", "replay_buffer", "maniskill", "robomimic")
SEARCH_DEPTH, MAX_PLACES = 4, 10_000
FORMATS = "ManiSkill .h5, robomimic or robosuite HDF5, LeRobot v2 or v3, Diffusion Policy zarr, RLDS"


def reader_of(path: Path) -> ModuleType | None:
    modules = (importlib.import_module(f"data_pipelines.readers.{name}") for name in READERS)
    return next((module for module in modules if module.recognises(path)), None)


def find(path: Path) -> tuple[Path, ModuleType]:
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    found, places = [], [path]
    for _ in range(SEARCH_DEPTH + 1):
        if len(places) > MAX_PLACES:
            raise UserError(f"{path} holds too many files to search. Give the dataset's own folder.")
        readers = {place: reader_of(place) for place in places}
        found += [(place, reader) for place, reader in readers.items() if reader]
        folders = [place for place in places if not readers[place] and place.is_dir()]
        places = [p for folder in folders for p in sorted(folder.iterdir()) if not p.name.startswith((".", "__MACOSX"))]
    if len(found) > 1:
        listed = "\n  ".join(str(place) for place, _ in found[:10])
        raise UserError(f"{path} holds {len(found)} datasets:\n  {listed}\nGive one of them.")
    if not found:
        raise UserError(
            f"{path} holds no dataset in a known format ({FORMATS}). Check that it was copied whole, with its "
            "dot files, or write your episodes with gap_jax.write_dataset."
        )
    return found[0]


def open_source(path: Path, options: Options) -> Source:
    path, reader = find(path)
    try:
        return reader.open_source(path, options)
    except (*READ_ERRORS, AttributeError, TypeError) as error:  # metadata of the wrong shape raises the last two
        raise UserError(
            f"The description of the dataset {path} is damaged or incomplete ({type(error).__name__}: {error}). "
            "Copy it again."
        ) from None
