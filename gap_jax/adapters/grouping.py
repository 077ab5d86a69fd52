"""Points in a camera's pixels, in groups: what is drawn, and what the keypoint metrics measure."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gap_jax import geometry
from gap_jax.adapters.adapter import Maps, expected_places, sharpness


class Points(NamedTuple):
    """What a policy attends to in one camera. Groups are padded with NaN, which also marks a point that is unseen."""

    pixels: Float[Array, "groups points 2"]
    sharpness: Float[Array, "groups points"] | None = None  # where they come from maps
    weights: Float[Array, "groups points"] | None = None  # where a gate weighs them


def in_groups(values: Float[Array, "k ..."], shares: Sequence[int]) -> Float[Array, "groups points ..."]:
    index = np.cumsum([0, *shares[:-1]])[:, None] + np.arange(max(shares))
    index[np.arange(max(shares)) >= np.array(shares)[:, None]] = len(values)
    return jnp.asarray(values).at[index].get(mode="fill", fill_value=np.nan)


def grouped_points(maps: Maps | None, shares: Sequence[int] | None, size: Float[np.ndarray, "2"]) -> Points:
    """Of a batch of one. Without `shares` there is one group."""
    if maps is None:
        return Points(jnp.zeros((0, 0, 2)))
    shares, pixels = shares or [maps.shape[-1]], geometry.to_pixels(expected_places(maps)[0], size)
    return Points(in_groups(pixels, shares), in_groups(sharpness(maps)[0], shares))
