"""The baseline with nothing frozen: each camera has a backbone of its own, trained on random crops."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from data_pipelines.episode import DatasetSpec, Frames
from data_pipelines.errors import UserError
from data_pipelines.table import Rows
from gap_jax import geometry
from gap_jax.adapters.grouping import Points
from gap_jax.backbones.backbone import Backbone, preprocess
from gap_jax.backbones.feature_cache import decoded_frames
from gap_jax.methods.base import Features, Observation, Training
from gap_jax.methods.pooled import PooledMethod
from gap_jax.training.step import Batch, Objective


class EndToEndMethod(PooledMethod):
    def __init__(self, config: Any, spec: DatasetSpec):
        super().__init__(config, spec)
        if self.grounding or not 0 < config.end_to_end.crop <= 1:
            raise UserError(
                "end_to_end crops each frame, which would misplace GeoProp's cell. Set end_to_end.crop from 0 to "
                "1, and adapter.proprioception to plain or none."
            )
        self.backbone = Backbone(**config.backbone)

    def camera_column(self, training: Training, frames: Frames) -> Rows:
        return decoded_frames(frames)

    def crop_size(self, images: Array) -> np.ndarray:
        return np.ceil(self.config.end_to_end.crop * np.array(images.shape[-3:-1])).astype(int)

    def encode(self, params: Any, batch: Batch, key: Array | None) -> Batch:
        """Crops at random with a key, and else in the middle."""
        features = {}
        for number, camera in enumerate(self.spec.cameras):
            images = jnp.asarray(batch[camera.name])
            size = self.crop_size(images)
            room = np.array(images.shape[1:3]) - size
            corners = jnp.broadcast_to(room // 2, (len(images), 2))
            if key is not None:
                corners = jax.random.randint(jax.random.fold_in(key, number), corners.shape, 0, room + 1)
            crops = jax.vmap(lambda image, at, size=size: jax.lax.dynamic_slice(image, (*at, 0), (*size, 3)))
            pixels = preprocess(crops(images, corners), self.backbone.image_size)
            features[camera.name] = self.backbone.model.apply(params["backbones"][camera.name], pixels)
        return features

    def camera_inputs(self, observation: Observation, features: Features) -> Batch:
        return {camera.name: observation[camera.name] for camera in self.spec.cameras}

    def objective(self, training: Training, parts: dict[str, Any]) -> Objective:
        weights = jax.tree.map(lambda x: x.astype(jnp.float32), training.backbone.params)
        backbones = {camera.name: weights for camera in self.spec.cameras}
        plain = self.objective_on(self.table(training), training.adapters, {"backbones": backbones})
        scales = plain.rate_scales | {"backbones": self.config.end_to_end.learning_rate_scale}
        return dataclasses.replace(plain, rate_scales=scales)

    def points(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features
    ) -> dict[str, Points]:
        found = super().points(params, constants, memory, observation, features)
        for camera in self.spec.cameras:
            whole, size = np.array([camera.width, camera.height]), self.crop_size(observation[camera.name])[::-1]
            inside = geometry.to_pixels(geometry.to_unit(found[camera.name].pixels, whole), size)
            found[camera.name] = found[camera.name]._replace(pixels=inside + (whole - size) // 2)
        return found


METHOD = EndToEndMethod
