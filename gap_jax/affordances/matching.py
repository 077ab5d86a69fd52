"""Chooses keypoints in a reference region, and finds them again in another by their DINO features."""

import warnings

import numpy as np
from jaxtyping import Float
from scipy.cluster.vq import kmeans2
from scipy.optimize import linear_sum_assignment

from gap_jax import geometry
from gap_jax.affordances.regions import Mask

Grid = Float[np.ndarray, "grid grid channels"]
Descriptors = Float[np.ndarray, "points width"]
MAX_CANDIDATES = 300
# A small or plain object has nearly one feature all over, and then the place within the region has to decide.
PLACE_WEIGHT = 0.5


def candidates(features: Grid, region: Mask) -> tuple[Float[np.ndarray, "n 2"], Descriptors]:
    """Pixels of the region. A descriptor is the feature there, at unit length, and the place within the region."""
    pixels = np.argwhere(region)[:, ::-1].astype(np.float32)
    places = (pixels - pixels.mean(axis=0)) / np.sqrt(len(pixels) / np.pi)
    kept = np.linspace(0, len(pixels) - 1, MAX_CANDIDATES).astype(int)  # always as many, which compiles once
    shares = geometry.bilinear_shares(geometry.to_unit(pixels[kept], np.array(region.shape[::-1])), len(features))
    sampled = np.asarray(shares) @ features.reshape(-1, features.shape[-1])
    return pixels[kept], np.c_[sampled / np.linalg.norm(sampled, axis=1, keepdims=True), PLACE_WEIGHT * places[kept]]


def choose(features: Grid, region: Mask, count: int) -> Descriptors:
    descriptors = candidates(features, region)[1]
    with warnings.catch_warnings(action="ignore"):  # a region of fewer pixels than points has empty clusters
        return kmeans2(
            descriptors, descriptors[np.linspace(0, len(descriptors) - 1, count).astype(int)], minit="matrix"
        )[0]


def match(features: Grid, region: Mask, wanted: Descriptors) -> Float[np.ndarray, "points 2"]:
    pixels, descriptors = candidates(features, region)
    return pixels[linear_sum_assignment((descriptors**2).sum(axis=1) - 2 * wanted @ descriptors.T)[1]]
