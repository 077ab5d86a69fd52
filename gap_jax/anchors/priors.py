"""What the demonstrations say of each anchor before any image is seen: where to look, and how it may be turned."""

import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gap_jax import heading
from gap_jax.anchors.labels import Labels

CELL = 0.04  # metres between the places that are searched
MAX_CELLS = 4096
SEARCH_SIGMAS = 3.0
LEAST_SEARCH = 0.25  # metres to each side, since a few demonstrations understate where things may lie
LEAST_HEIGHT_SPREAD = 0.001
AT_GOAL = 0.015  # metres of scatter about the declared goal within which no camera is needed
YAW_MARGIN, LEAST_YAW_RANGE = np.radians(10), np.radians(50)

Priors = dict[str, np.ndarray]  # each with a leading axis of anchors


def search_cells(reach: Float[np.ndarray, "3"]) -> Float[np.ndarray, "cells 3"]:
    """Offsets from an anchor's usual place; further apart if its region is large."""
    spacing = CELL
    while np.prod(2 * np.round(reach / spacing) + 1) > MAX_CELLS:
        spacing *= 1.1
    counts = np.round(reach / spacing).astype(int)
    return spacing * np.array(list(itertools.product(*(range(-count, count + 1) for count in counts))))


def fit_priors(labels: Labels) -> Priors:
    poses = labels.poses
    places = poses[..., :3]
    follows_goal = np.zeros(len(labels.kinds), bool)
    if labels.tracks[0].goal is not None:
        from_goal = places - np.array([track.goal for track in labels.tracks])[:, None]
        scatter, own_scatter = (np.linalg.norm(np.nanstd(x, axis=0), axis=-1) for x in (from_goal, places))
        # Scatter needs a few demonstrations to mean anything; being right at the goal does not.
        near_goal = np.linalg.norm(np.nanmean(from_goal, axis=0), axis=-1) < 2 * AT_GOAL
        follows_goal = near_goal | (scatter < own_scatter / 2) & (len(poses) >= 3)
        places = np.where(follows_goal[:, None], from_goal, places)
    spread = np.nanstd(places, axis=0)
    reach = np.maximum(SEARCH_SIGMAS * spread, [LEAST_SEARCH, LEAST_SEARCH, 0])
    cells = [search_cells(anchor_reach) for anchor_reach in reach]
    most = max(map(len, cells))

    yaw = heading.circular_mean(poses[..., 3])
    yaw_range = np.nanmax(np.abs(heading.wrap(poses[..., 3] - yaw)), axis=0) + YAW_MARGIN
    return {
        "centre": np.nanmean(places, axis=0),
        "spread": np.maximum(spread, [LEAST_SEARCH / 2, LEAST_SEARCH / 2, LEAST_HEIGHT_SPREAD]),
        "follows_goal": follows_goal,
        "visual": ~(follows_goal & (np.linalg.norm(spread, axis=-1) < AT_GOAL)),
        "cells": np.stack([np.resize(anchor_cells, (most, 3)) for anchor_cells in cells]),
        "cell_count": np.array([len(anchor_cells) for anchor_cells in cells]),
        "oriented": labels.oriented,
        "fitted": labels.fitted,
        "yaw": yaw,
        "yaw_range": np.maximum(yaw_range, LEAST_YAW_RANGE),
    }


def is_fitting(priors: Priors, phase: Int[Array, "*batch"]) -> Bool[Array, "*batch"]:
    """Whether the anchor that comes next is an insertion. None does in the last phase."""
    return jnp.append(priors["fitted"], False)[phase]
