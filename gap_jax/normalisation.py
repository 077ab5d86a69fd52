"""Scales values to about [-1, 1], in the same way in training and in rollouts."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from data_pipelines.progress import say

# A narrower dimension is not stretched further, or its sensor noise would become as loud as the task.
LEAST_HALF_RANGE = 0.025

Range = dict[str, Any]


def fit_range(values: Float[np.ndarray, "rows width"], name: str) -> Range:
    low, high = values.min(axis=0), values.max(axis=0)
    if flat := np.flatnonzero(high - low < 2 * LEAST_HALF_RANGE).tolist():
        say(f"Nearly constant in the demonstrations: {name} dimensions {flat}.")
    return {"centre": (low + high) / 2, "half": (high - low) / 2}


def normalise(values: Float[Array, "... width"], span: Range) -> Float[Array, "... width"]:
    return (values - span["centre"]) / span["half"].clip(min=LEAST_HALF_RANGE)


def denormalise(values: Float[Array, "... width"], span: Range) -> Float[Array, "... width"]:
    """Never leaves the range that was fitted, so a constant comes back exactly."""
    return (values * span["half"].clip(min=LEAST_HALF_RANGE)).clip(-span["half"], span["half"]) + span["centre"]
