"""The four keypoint metrics, each on one frame or one pair of frames. docs/evidence.md says the same in words.

Sharpness is a property of a point's map, and is defined beside it: `gap_jax.adapters.adapter.sharpness`.
"""

import numpy as np
from jaxtyping import Bool, Float

from gap_jax.sim.truth import Sight

Pixels = Float[np.ndarray, "points 2"]
Mask = Bool[np.ndarray, "height width"]
COVERING_SHARE = 0.5  # of the radius of a disc with the mask's area


def read_at(image: np.ndarray, pixels: Pixels) -> np.ndarray:
    """The nearest pixel's value, and 0 for a point that is outside the image or NaN."""
    places = np.round(np.nan_to_num(pixels, nan=-1)).astype(int)
    inside = ((places >= 0) & (places < image.shape[::-1])).all(axis=1)
    x, y = (places * inside[:, None]).T
    return image[y, x] * inside


def share_on(mask: Mask, pixels: Pixels) -> float:
    return float(read_at(mask, pixels).mean())


def coverage(mask: Mask, pixels: Pixels) -> float:
    """The share of the mask that is near a point which lies on it. One point in the middle of a disc gives 1/4."""
    inside, on = np.argwhere(mask)[:, ::-1], pixels[read_at(mask, pixels)]
    reach = COVERING_SHARE * np.sqrt(len(inside) / np.pi)
    return float((np.linalg.norm(inside[:, None] - on, axis=-1) <= reach).any(axis=1).mean())


def lifted(sight: Sight, pixels: Pixels) -> Float[np.ndarray, "points 4"]:
    """The surface under each point, homogeneous and in the base frame."""
    ones = np.ones(len(pixels))
    local = np.c_[pixels, ones] @ np.linalg.inv(sight.intrinsics).T * read_at(sight.depth, pixels)[:, None]
    return np.c_[local, ones] @ np.linalg.inv(sight.extrinsics).T


def projected(sight: Sight, places: Float[np.ndarray, "points 4"]) -> tuple[Pixels, Float[np.ndarray, " points"]]:
    """Pixels, NaN where a place is out of view, and the metres that one pixel spans there."""
    local = (places @ sight.extrinsics.T)[:, :3] @ sight.intrinsics.T
    pixels = local[:, :2] / np.maximum(local[:, 2:], 1e-6)
    in_view = (local[:, 2] > 0) & read_at(np.ones(sight.mask.shape, bool), pixels.clip(-1, 1e6))
    return np.where(in_view[:, None], pixels, np.nan), local[:, 2] / sight.intrinsics[0, 0]


def slides(
    before: Sight, pixels: Pixels, motion: Float[np.ndarray, "4 4"], after: Sight, later: Pixels
) -> Float[np.ndarray, " points"]:
    """Repeatability: the metres between each point and the bit of surface that it lay on, which `motion` has carried.

    Measured across the line of sight, and NaN where that bit has left the view.
    """
    carried, metres = projected(after, lifted(before, pixels) @ motion.T)
    return np.linalg.norm(later - carried, axis=-1) * metres
