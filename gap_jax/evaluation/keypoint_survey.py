"""Measures a policy's points, and its pre-trained adapter's on the same frames, against the simulator's masks."""

import collections
from typing import Any

import numpy as np

from gap_jax.adapters.finder import KeypointFinder
from gap_jax.adapters.grouping import Points
from gap_jax.evaluation import keypoint_metrics as metrics
from gap_jax.evaluation.rollouts import Shot
from gap_jax.sim.truth import GRIPPER, Truth

BEFORE, AFTER = "pre-trained", "trained"
METRICS = ("on_entity", "coverage", "sharpness", "slide_mm")


class KeypointSurvey:
    """An onlooker of rollouts. The gripper is measured by the gripper's points, and each object by all the others."""

    def __init__(self, finders: dict[str, KeypointFinder]):
        self.finders = finders
        self.values: dict[tuple[str, ...], dict[str, list[float]]] = collections.defaultdict(
            lambda: {name: [] for name in METRICS}
        )
        self.earlier: dict[tuple[int, str, str], tuple[Points, Truth]] = {}

    def see(self, shot: Shot) -> None:
        assert shot.truth is not None
        points, features = shot.policy.points(shot.observation, with_features=bool(self.finders))
        for camera in shot.policy.spec.cameras:
            encoded = {shot.policy.backbone.fingerprint: features[camera.name][None]} if features else {}
            for stage, finder in self.finders.items():
                if (backbone := finder.backbone.fingerprint) not in encoded:
                    encoded[backbone] = finder.backbone(shot.observation[camera.name][None])
                found = finder.points(encoded[backbone], camera.mount, (camera.width, camera.height))
                self.measure((shot.seed, stage, camera.name), found, 1, shot.truth)
            own = shot.policy.method.gripper_groups
            self.measure((shot.seed, AFTER, camera.name), points[camera.name], own, shot.truth)

    def measure(self, key: tuple[int, str, str], points: Points, gripper_groups: int, truth: Truth) -> None:
        sight = truth.sights[key[2]]
        for number, entity in enumerate(truth.entities):
            groups = slice(gripper_groups) if entity == GRIPPER else slice(gripper_groups, None)
            pixels, mask = np.reshape(points.pixels[groups], (-1, 2)), sight.mask == number + 1
            if mask.any() and (given := np.isfinite(pixels[:, 0])).any():
                values = self.values[*key[1:], entity]
                values["on_entity"].append(metrics.share_on(mask, pixels[given]))
                values["coverage"].append(metrics.coverage(mask, pixels[given]))
                values["sharpness"] += [] if points.sharpness is None else [float(np.nanmean(points.sharpness[groups]))]
                if key in self.earlier:
                    old_points, old = self.earlier[key]
                    was, old_sight = np.reshape(old_points.pixels[groups], (-1, 2)), old.sights[key[2]]
                    on = metrics.read_at(old_sight.mask, was) == number + 1
                    motion = truth.poses[number] @ np.linalg.inv(old.poses[number])
                    slid = metrics.slides(old_sight, was[on], motion, sight, pixels[on])
                    values["slide_mm"] += (1000 * slid[np.isfinite(slid)]).tolist()
        self.earlier[key] = points, truth

    def rows(self) -> list[dict[str, Any]]:
        return [
            dict(zip(("stage", "camera", "entity"), key, strict=True))
            | {"frames": len(values["on_entity"]), "slides": len(values["slide_mm"])}
            | {name: float(np.mean(own)) if own else None for name, own in values.items()}
            for key, values in sorted(self.values.items(), key=lambda item: (item[0][1:], item[0][0]))
        ]
