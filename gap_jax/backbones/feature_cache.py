"""Frozen features on disk, keyed by the frames, the weights and the preprocessing, and shared by all runs."""

from pathlib import Path

import jax
import numpy as np
from jaxtyping import UInt16

from data_pipelines import storage
from data_pipelines.episode import Frames
from gap_jax.backbones.backbone import Backbone


def encode_frames(backbone: Backbone, frames: Frames, path: Path) -> None:
    # One batch shape means one compilation, and features that do not depend on their neighbours in the batch.
    batch = 4 if jax.default_backend() == "cpu" else 64
    header = {"descr": "<u2", "fortran_order": False, "shape": (len(frames), *backbone.feature_shape)}
    # Written, not mapped: a mapped file on a full disk kills the process instead of raising.
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(frames), batch):
            images = frames.select(range(start, min(start + batch, len(frames)))).decode()
            padded = np.pad(images, [(0, batch - len(images)), (0, 0), (0, 0), (0, 0)])
            file.write(np.asarray(backbone(padded))[: len(images)].tobytes())


def cached_features(backbone: Backbone, frames: Frames) -> UInt16[np.ndarray, "steps grid grid channels"]:
    folder = storage.cache_root() / "features" / backbone.fingerprint / frames.digest()[:32]
    storage.build_once(folder, lambda partial: encode_frames(backbone, frames, partial / "features.npy"))
    return np.load(folder / "features.npy", mmap_mode="r")
