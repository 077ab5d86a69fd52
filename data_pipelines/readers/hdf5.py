"""What the two HDF5 formats share."""

from pathlib import Path

import h5py

from data_pipelines.maniskill_h5 import open_h5

SUFFIXES = (".h5", ".hdf5", ".hdf")


def top_names(path: Path) -> list[str]:
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return []
    with open_h5(path) as file:
        return list(file)


def arrays_under(group: h5py.Group, prefix: str = "") -> dict[str, h5py.Dataset]:
    """By their paths. Links to other files are not followed."""
    found = {}
    group.visititems(lambda name, item: found.update({prefix + name: item}) if getattr(item, "ndim", 0) else None)
    return found
