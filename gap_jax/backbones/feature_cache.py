"""Frames and their frozen features on disk, keyed by their content, and shared by all runs."""

from pathlib import Path

import jax
import numpy as np

from data_pipelines import storage
from data_pipelines.episode import Frames
from data_pipelines.table import StoredRows
from gap_jax.backbones.backbone import CPU_BATCH, Backbone


def encode_frames(backbone: Backbone, frames: Frames, path: Path) -> None:
    # One batch shape means one compilation, and features that do not depend on their neighbours in the batch.
    batch = CPU_BATCH if jax.default_backend() == "cpu" else 64
    header = {"descr": "<u2", "fortran_order": False, "shape": (len(frames), *backbone.feature_shape)}
    # Written, not mapped: a mapped file on a full disk kills the process instead of raising.
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(frames), batch):
            images = frames.select(range(start, min(start + batch, len(frames)))).decode()
            padded = np.pad(images, [(0, batch - len(images)), (0, 0), (0, 0), (0, 0)])
            file.write(np.asarray(backbone(padded))[: len(images)].tobytes())


def cached_features(backbone: Backbone, frames: Frames) -> StoredRows:
    """Packed, of the shape (steps, grid, grid, channels)."""
    folder = storage.cache_root() / "features" / backbone.fingerprint / frames.digest()[:32]
    storage.build_once(folder, lambda partial: encode_frames(backbone, frames, partial / "features.npy"))
    return StoredRows.of(folder / "features.npy")


def decoded_frames(frames: Frames) -> StoredRows:
    """Kept in the cache, so that memory does not grow with the dataset."""
    folder = storage.cache_root() / "frames" / frames.digest()[:32]
    storage.build_once(folder, lambda partial: np.save(partial / "frames.npy", frames.decode()))
    return StoredRows.of(folder / "frames.npy")
