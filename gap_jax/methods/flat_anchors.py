"""The ablation of gap3d's 3-D lift: GAP's policy, with some of its keypoints held on the anchors."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from data_pipelines.episode import Camera
from data_pipelines.table import Rows
from gap_jax import geometry
from gap_jax.adapters.adapter import expected_places
from gap_jax.anchors.demonstrations import Demonstrations
from gap_jax.layers import mean_where
from gap_jax.methods.base import Training
from gap_jax.methods.pooled import PooledMethod
from gap_jax.training.step import Batch, Metrics, Objective

LABEL_WEIGHT = 0.1


def project_anchors(camera: Camera, row: dict[str, Any]) -> tuple[Array, Array]:
    return geometry.View.of(camera, row).project(jnp.nan_to_num(row["anchors"][:, :3]))


class FlatAnchorMethod(PooledMethod):
    def examples(self, training: Training) -> list[dict[str, Rows]]:
        demos = Demonstrations(self.config, training.dataset, self.actions)
        episodes = super().examples(training)
        for columns, labelled in zip(episodes, demos.episodes, strict=True):
            arrays, points, known = labelled.arrays, [], []
            for camera in self.spec.cameras:
                pixels, in_view = jax.vmap(functools.partial(project_anchors, camera))(arrays)
                points.append(geometry.to_unit(pixels, np.array([camera.width, camera.height])))
                known.append(in_view & arrays["ahead"])
            columns |= {"anchor_points": np.stack(points, axis=1), "anchor_known": np.stack(known, axis=1)}
        return episodes

    def objective(self, training: Training, parts: dict[str, Any]) -> Objective:
        plain = super().objective(training, parts)

        def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            known = batch["anchor_known"]
            views: Any = self.look(params, constants, batch)[0]
            points = jnp.stack([expected_places(view.maps) for view in views], axis=1)
            points = points[:, :, -known.shape[-1] :]
            miss = mean_where(jnp.abs(points - batch["anchor_points"]).sum(-1), known)
            return plain.loss(params, constants, batch, key)[0] + LABEL_WEIGHT * miss, {"anchors": miss}

        return dataclasses.replace(plain, loss=loss)


METHOD = FlatAnchorMethod
