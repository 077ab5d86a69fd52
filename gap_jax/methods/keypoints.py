"""GAP's policy: diffusion on each camera's 2-D keypoints, with the adapter fine-tuned by the diffusion loss alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from data_pipelines.chunks import action_chunks
from data_pipelines.episode import GOAL, GRIPPER_OPENING, GRIPPER_POSE, STATE
from data_pipelines.table import Table, join
from gap_jax import geometry
from gap_jax.adapters.pretraining import make_adapter
from gap_jax.anchors import heading
from gap_jax.backbones.backbone import pack, unpack
from gap_jax.backbones.feature_cache import cached_features
from gap_jax.methods.base import Features, Method, Observation, Training
from gap_jax.normalisation import denormalise, fit_range, normalise
from gap_jax.training.loop import Objective
from gap_jax.training.step import Batch, Metrics

NO_STATE = "none"


class KeypointMethod(Method):
    @property
    def array_keys(self) -> list[str]:
        body = [GRIPPER_POSE, GRIPPER_OPENING] if GRIPPER_POSE in self.spec.arrays else [STATE]
        wanted = [GOAL] if self.config.adapter.proprioception == NO_STATE else [*body, GOAL]
        return [key for key in wanted if key in self.spec.arrays]

    def state(self, observation: dict[str, Any]) -> Float[Array, "... state"]:
        parts = {key: observation[key] for key in self.array_keys}
        if GRIPPER_POSE in parts:
            # Two of its axes, since a quaternion and its negative are the same pose.
            position, quaternion = jnp.split(parts[GRIPPER_POSE], [3], axis=-1)
            axes = [geometry.rotate(quaternion, axis) for axis in jnp.eye(3)[:2]]
            parts[GRIPPER_POSE] = jnp.concatenate([position, *axes], axis=-1)
        return jnp.concatenate(list(parts.values()), axis=-1)

    def keypoints(self, params: Any, features: Batch) -> Float[Array, "b cameras k 2"]:
        adapter = make_adapter(self.config)
        names = [camera.name for camera in self.spec.cameras]
        return jnp.stack([jnp.asarray(adapter.apply(params["adapters"][name], features[name])) for name in names], 1)

    def condition(
        self, constants: Any, keypoints: Float[Array, "b cameras k 2"], observation: Observation, key: Array | None
    ) -> Float[Array, "b condition"]:
        """With a `key`, noise is added, which keeps a policy from learning a few demonstrations by heart."""
        parts = [(keypoints.reshape(len(keypoints), -1), self.config.adapter.keypoint_noise)]
        if self.array_keys:
            parts.append((normalise(self.state(observation), constants["state"]), self.config.adapter.state_noise))
        clean = jnp.concatenate([part for part, _ in parts], axis=-1)
        spread = np.concatenate([np.full(part.shape[-1], noise) for part, noise in parts])
        spread[parts[0][0].shape[-1] :][:2] = self.config.adapter.place_noise
        spread[: parts[0][0].shape[-1] // 2] = self.config.adapter.base_noise
        return clean if key is None else clean + spread * jax.random.normal(key, clean.shape)

    def turn(self, chunks: Any, observation: dict[str, Any], direction: int) -> Any:
        if not self.config.adapter.heading_frame:
            return chunks
        yaw = heading.pose_and_tilt(observation[GRIPPER_POSE], np.array([0, 1, 0, 0], np.float32))[0][..., 3:]
        return heading.turn_actions(chunks, direction * yaw, self.actions)

    def examples(self, training: Training) -> list[dict[str, np.ndarray]]:
        episodes = []
        for episode in self.episodes(training.dataset, "Encoding demonstrations"):
            assert episode.actions is not None
            columns = {key: episode.arrays[key] for key in self.array_keys}
            columns["actions"] = action_chunks(episode.actions, self.actions, self.config.head.horizon)
            columns["actions"] = self.turn(columns["actions"], episode.arrays, -1)
            for camera in self.spec.cameras:
                columns[camera.name] = cached_features(training.backbone, episode.frames[camera.name])
            episodes.append(columns)
        return episodes

    def objective(self, training: Training) -> Objective:
        return self.objective_on(join(self.examples(training)), training.adapters)

    def objective_on(self, table: Table, adapters: dict[str, Any]) -> Objective:
        constants = {"actions": fit_range(table["actions"].load().reshape(-1, self.actions.size), "action")}
        if self.array_keys:
            states = self.state({key: table[key].load() for key in self.array_keys})
            constants["state"] = fit_range(np.asarray(states), "state")
        head = self.diffusion(self.actions.size)
        example = {key: column.take(np.zeros(1, int)) for key, column in table.items()}

        def init(key: Array) -> Any:
            params = {"adapters": {camera.name: adapters[camera.mount] for camera in self.spec.cameras}}
            condition = self.condition(constants, self.keypoints(params, example), example, None)
            return params | {"head": head.init(key, condition.shape[-1])}

        def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            noise_key, head_key = jax.random.split(key)
            if rate := self.config.adapter.dropout:
                for number, camera in enumerate(self.spec.cameras):
                    x = batch[camera.name]
                    keep = jax.random.bernoulli(jax.random.fold_in(key, number), 1 - rate, (len(x), 1, 1, x.shape[-1]))
                    batch = batch | {camera.name: pack(unpack(x) * keep / (1 - rate))}
            condition = self.condition(constants, self.keypoints(params, batch), batch, noise_key)
            return head.loss(params["head"], head_key, condition, normalise(batch["actions"], constants["actions"])), {}

        return Objective(table, init, loss, constants, {"adapters": self.config.adapter.learning_rate_scale})

    def act(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features, key: Array
    ) -> tuple[Float[Array, "horizon action"], Any]:
        observation, features = jax.tree.map(lambda x: x[None], (observation, features()))
        condition = self.condition(constants, self.keypoints(params, features), observation, None)
        chunk = self.diffusion(self.actions.size).sample(params["head"], key, condition)
        return self.turn(denormalise(chunk, constants["actions"]), observation, 1)[0], memory

    def landmarks(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features
    ) -> dict[str, Float[Array, "groups points 2"]]:
        shares = self.config.adapter.keypoints
        keypoints = self.keypoints(params, jax.tree.map(lambda x: x[None], features()))[0]
        landmarks = {}
        for camera, points in zip(self.spec.cameras, keypoints, strict=True):
            pixels = geometry.to_pixels(points, np.array([camera.width, camera.height]))
            groups = jnp.split(pixels, np.cumsum(shares)[:-1])
            padded = [jnp.pad(g, [(0, max(shares) - len(g)), (0, 0)], constant_values=jnp.nan) for g in groups]
            landmarks[camera.name] = jnp.stack(padded)
        return landmarks


METHOD = KeypointMethod
