"""For a method that tracks points: how far they stray, and which of five causes each failed rollout has.

Region i is meant to lie on the task's object i, or on its last if there are fewer.
"""

import collections
from typing import Any

import numpy as np
from scipy import ndimage

from gap_jax.evaluation import keypoint_metrics as metrics
from gap_jax.evaluation.rollouts import Shot
from gap_jax.sim.truth import DISTRACTOR, Truth

CAUSES = ("mask", "drift", "correspondence", "execution", "distractor")
SLACK = 2  # pixels around a mask that count as on it
OTHER_PART = 0.025  # metres that points on the right object may be from where they began


class TrackingSurvey:
    """An onlooker of rollouts."""

    def __init__(self) -> None:
        self.errors: dict[str, list[float]] = collections.defaultdict(list)
        self.faults: dict[int, str] = {}  # the first in each scene
        self.begun: set[tuple[int, int]] = set()
        self.origins: dict[tuple[int, int, str], np.ndarray] = {}  # where each point first lay, in its object's frame

    def see(self, shot: Shot) -> None:
        assert shot.truth is not None
        found, first = shot.policy.points(shot.observation)[0], shot.policy.method.gripper_groups
        groups = {camera: np.asarray(points.pixels[first:]) for camera, points in found.items()}
        for region, pixels in enumerate(zip(*groups.values(), strict=True)):
            self.measure(shot.seed, region, dict(zip(groups, pixels, strict=True)), shot.truth)

    def measure(self, seed: int, region: int, pixels: dict[str, np.ndarray], truth: Truth) -> None:
        entity = min(1 + region, sum(not name.startswith(DISTRACTOR) for name in truth.entities) - 1)
        on, elsewhere, strayed = [], [], []
        for camera, points in pixels.items():
            sight, visible = truth.sights[camera], np.isfinite(points[:, 0])
            under = metrics.read_at(sight.mask, points)
            near = metrics.read_at(ndimage.binary_dilation(sight.mask == entity + 1, iterations=SLACK), points)
            on += near[visible].tolist()
            elsewhere += (~near & (under > 1))[visible].tolist()
            origins = self.origins.setdefault((seed, region, camera), np.full((len(points), 4), np.nan))
            expected, metres = metrics.projected(sight, origins @ truth.poses[entity].T)
            errors = np.linalg.norm(points - expected, axis=-1)
            self.errors[camera] += errors[known := np.isfinite(errors)].tolist()
            strayed += (errors * metres)[known & near].tolist()
            new = np.isnan(origins[:, 0]) & (under == entity + 1)
            origins[new] = metrics.lifted(sight, points[new]) @ np.linalg.inv(truth.poses[entity]).T
        beginning, in_view = (
            (seed, region) not in self.begun,
            any((s.mask == entity + 1).any() for s in truth.sights.values()),
        )
        rules = {
            "distractor": 2 * sum(elsewhere) > len(elsewhere),
            "mask": beginning and in_view and 2 * sum(on) < max(1, len(on)),
            "drift": 2 * sum(on) < len(on),
            "correspondence": bool(strayed) and np.median(strayed) > OTHER_PART,
        }
        self.begun |= {(seed, region)} if in_view else set()
        if cause := next((cause for cause, holds in rules.items() if holds), None):
            self.faults.setdefault(seed, cause)

    def summary(self, failed: list[int]) -> dict[str, Any]:
        causes = {seed: self.faults.get(seed, "execution") for seed in failed}
        return {
            "error_pixels": {camera: float(np.median(errors)) for camera, errors in self.errors.items() if errors},
            "failures": {cause: list(causes.values()).count(cause) for cause in CAUSES},
            "causes": {str(seed): cause for seed, cause in causes.items()},
        }
