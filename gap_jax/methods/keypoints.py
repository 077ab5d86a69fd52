"""GAP's policy: diffusion on each camera's 2-D keypoints, with the adapter fine-tuned by the diffusion loss alone."""

import random
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from data_pipelines.chunks import action_chunks
from data_pipelines.episode import GOAL, GRIPPER_OPENING, GRIPPER_POSE, STATE, DatasetSpec
from data_pipelines.errors import UserError
from data_pipelines.progress import tracked
from data_pipelines.table import Table, join
from gap_jax import geometry, heading
from gap_jax.adapters.keypoints import make_adapter
from gap_jax.backbones.feature_cache import cached_features
from gap_jax.methods.base import Features, Method, Observation, Training
from gap_jax.normalisation import denormalise, fit_range, normalise
from gap_jax.training.step import Batch, Metrics, Objective


class KeypointMethod(Method):
    def __init__(self, config: Any, spec: DatasetSpec):
        super().__init__(config, spec)
        if not spec.cameras and not self.state_keys:
            raise UserError("The data has neither a camera nor a state to act on. Convert it with --map state=SOURCE.")

    @property
    def state_keys(self) -> list[str]:
        body = [GRIPPER_POSE, GRIPPER_OPENING] if GRIPPER_POSE in self.spec.arrays else [STATE]
        wanted = [GOAL] if self.config.adapter.proprioception == "none" else [*body, GOAL]
        return [key for key in wanted if key in self.spec.arrays]

    @property
    def in_heading_frame(self) -> bool:
        return bool(self.config.adapter.heading_frame and self.actions.translation and GRIPPER_POSE in self.spec.arrays)

    @property
    def array_keys(self) -> list[str]:
        return list(dict.fromkeys(self.state_keys + [GRIPPER_POSE] * self.in_heading_frame))

    def state(self, observation: dict[str, Any]) -> Float[Array, "... state"]:
        parts = {key: observation[key] for key in self.state_keys}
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

    def condition(self, params: Any, constants: Any, features: Batch, observation: Batch) -> Float[Array, "b width"]:
        parts = [self.keypoints(params, features)] if self.spec.cameras else []
        parts += [normalise(self.state(observation), constants["state"])] if self.state_keys else []
        return jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=-1)

    def condition_noise(self, width: int) -> Float[np.ndarray, " width"]:
        """Blurs what tells one demonstration from another, and so leaves the policy to steer by its closest view."""
        noise, cameras = self.config.adapter.noise, self.spec.cameras
        has_wrist = any(camera.mount == "wrist" for camera in cameras)
        views = [noise.far_keypoints if has_wrist and c.mount == "fixed" else noise.keypoints for c in cameras]
        keypoints = np.repeat(views, 2 * sum(self.config.adapter.keypoints))
        state = np.full(width - len(keypoints), noise.state)
        if has_wrist and GRIPPER_POSE in self.state_keys and GOAL not in self.state_keys:
            state[:2] = noise.horizontal_position
        return np.r_[keypoints, state]

    def turn(self, chunks: Any, observation: dict[str, Any], constants: Any, direction: int) -> Any:
        """From the heading frame to the base's, or back with a `direction` of -1."""
        if not self.in_heading_frame:
            return chunks
        yaw = heading.pose_and_tilt(observation[GRIPPER_POSE], constants["reference"])[0][..., 3:]
        return heading.turn_actions(chunks, direction * yaw, self.actions)

    def examples(self, training: Training) -> list[dict[str, np.ndarray]]:
        episodes, count = {}, len(training.dataset)
        # In an order of its own, so that workers who want the same features encode different ones instead of queueing.
        for number in tracked("Encoding demonstrations", random.SystemRandom().sample(range(count), count), "episode"):
            episode = self.prepared(training.dataset[number])
            assert episode.actions is not None
            columns = {key: episode.arrays[key] for key in self.array_keys}
            columns["actions"] = action_chunks(episode.actions, self.actions, self.config.head.horizon)
            for camera in self.spec.cameras:
                columns[camera.name] = cached_features(training.backbone, episode.frames[camera.name])
            episodes[number] = columns
        return [episodes[number] for number in range(count)]

    def statistics(self, table: Table) -> dict[str, Any]:
        arrays = {key: table[key].load() for key in self.array_keys}
        constants: dict[str, Any] = {"reference": arrays[GRIPPER_POSE][0, 3:]} if self.in_heading_frame else {}
        chunks = self.turn(table["actions"].load(), arrays, constants, -1)
        constants["actions"] = fit_range(chunks.reshape(-1, self.actions.size), "action")
        if self.state_keys:
            constants["state"] = fit_range(np.asarray(self.state(arrays)), "state")
        return constants

    def objective(self, training: Training, parts: dict[str, Any]) -> Objective:
        return training.once("policy", lambda: self.objective_on(join(self.examples(training)), training.adapters))

    def objective_on(self, table: Table, adapters: Callable[[Array], dict[str, Any]]) -> Objective:
        constants, head = self.statistics(table), self.diffusion(self.actions.size)
        example: Any = {key: column.take(np.zeros(1, int)) for key, column in table.items()}

        def init(key: Array) -> Any:
            params = {"adapters": {camera.name: adapters(key)[camera.mount] for camera in self.spec.cameras}}
            return params | {"head": head.init(key, self.condition(params, constants, example, example).shape[-1])}

        def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            noise_key, head_key = jax.random.split(key)
            condition = self.condition(params, constants, batch, batch)
            condition += self.condition_noise(condition.shape[-1]) * jax.random.normal(noise_key, condition.shape)
            chunks = normalise(self.turn(batch["actions"], batch, constants, -1), constants["actions"])
            return head.loss(params["head"], head_key, condition, chunks), {}

        return Objective(table, init, loss, constants, {"adapters": self.config.adapter.learning_rate_scale})

    def act(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features, key: Array
    ) -> tuple[Float[Array, "horizon action"], Any]:
        observation, encoded = jax.tree.map(lambda x: x[None], (observation, features()))
        condition = self.condition(params, constants, encoded, observation)
        chunks = self.diffusion(self.actions.size).sample(params["head"], key, condition)
        return self.turn(denormalise(chunks, constants["actions"]), observation, constants, 1)[0], memory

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
