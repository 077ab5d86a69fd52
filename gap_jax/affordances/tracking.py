"""Follows the keypoints from frame to frame. It is causal, and the same in training and in rollouts."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage

from data_pipelines.episode import Camera
from data_pipelines.errors import UserError
from gap_jax.affordances import matching
from gap_jax.affordances.regions import find_regions
from gap_jax.backbones.backbone import PackedFeatures, unpack

try:
    import cv2
except ImportError as error:
    raise UserError(
        f"OpenCV cannot be loaded ({error}). Run: pip install --force-reinstall --no-deps opencv-python-headless"
    ) from None

Frame = UInt8[np.ndarray, "height width 3"]
Pixels = Float[np.ndarray, "points 2"]  # NaN where a point is not visible
FLOW = {"winSize": (11, 11), "maxLevel": 3}
ROUND_TRIP = 1.5  # pixels within which a point that is tracked there and back must return
SLACK = 1  # pixels that a point may lie outside its region
DRIFT = 0.25  # of the region's radius, by which the points together may be off their matches


class Track(NamedTuple):
    frame: Frame
    pixels: Pixels


def follow(track: Track, frame: Frame) -> Track:
    """By pyramidal Lucas-Kanade."""
    pixels, visible = np.full_like(track.pixels, np.nan), np.isfinite(track.pixels[:, 0])
    if visible.any():
        flow: Any = cv2.calcOpticalFlowPyrLK
        there, found, _ = flow(track.frame, frame, start := track.pixels[visible], None, **FLOW)
        back, returned, _ = flow(frame, track.frame, there, None, **FLOW)
        kept = (found & returned)[:, 0] & (np.linalg.norm(back - start, axis=1) < ROUND_TRIP)
        kept &= ((there > -0.5) & (there < np.array(frame.shape[1::-1]) - 0.5)).all(axis=1)
        pixels[visible] = np.where(kept[:, None], there, np.nan)
    return Track(frame, pixels)


@dataclasses.dataclass(frozen=True)
class Tracker:
    """Of one camera."""

    camera: Camera
    selector: dict[str, Any]
    descriptors: matching.Descriptors
    regions: np.ndarray  # which one each point belongs to

    def advance(self, track: Track | None, frame: Frame) -> Track:
        frame = np.ascontiguousarray(frame)
        return follow(track, frame) if track else Track(frame, np.full((len(self.regions), 2), np.nan, np.float32))

    def anchor(self, track: Track, features: PackedFeatures) -> Track:
        """Matches anew each point that is lost or has left its region, and all of a region's if they drifted."""
        pixels, grid = track.pixels.copy(), np.asarray(unpack(features), np.float32)
        for number, region in enumerate(find_regions(self.selector, features, self.camera)):
            own = self.regions == number
            if not region.any() or not own.any():
                pixels[own] = np.nan
                continue
            matched, tracked = matching.match(grid, region, self.descriptors[own]), pixels[own]
            x, y = np.round(np.nan_to_num(tracked)).astype(int).T
            kept = np.isfinite(tracked[:, 0]) & ndimage.binary_dilation(region, iterations=SLACK)[y, x]
            mended = np.where(kept[:, None], tracked, matched)
            drifted = np.linalg.norm((mended - matched).mean(axis=0)) > DRIFT * np.sqrt(region.sum() / np.pi)
            pixels[own] = matched if drifted else mended
        return Track(track.frame, pixels)
