"""GAP and its baselines: diffusion on each camera's pooled features, with the adapter trained by that loss alone."""

import random
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from data_pipelines.chunks import action_chunks, histories
from data_pipelines.episode import GOAL, GRIPPER_OPENING, GRIPPER_POSE, STATE, Camera, DatasetSpec, Frames
from data_pipelines.errors import UserError
from data_pipelines.progress import tracked
from data_pipelines.table import Rows, Table, join
from gap_jax import geometry, heading
from gap_jax.adapters.adapter import Grid, Pooled, make_adapter
from gap_jax.adapters.geoprop import Grounding
from gap_jax.adapters.grouping import Points, grouped_points
from gap_jax.backbones.feature_cache import cached_features
from gap_jax.methods.base import Features, Method, Observation, Training, calibration_keys, history_of
from gap_jax.normalisation import denormalise, fit_range, normalise
from gap_jax.training.step import Batch, Metrics, Objective


def two_axes(pose: Float[Array, "... 7"]) -> Float[Array, "... 6"]:
    """In place of the quaternion, whose negative is the same pose."""
    return jnp.concatenate([geometry.rotate(pose[..., 3:], axis) for axis in jnp.eye(3)[:2]], axis=-1)


class PooledMethod(Method):
    def __init__(self, config: Any, spec: DatasetSpec):
        super().__init__(config, spec)
        self.adapter, self.gripper_groups = make_adapter(config.adapter), int(config.adapter.pooler == "keypoints")
        self.grounding: Any = config.adapter.proprioception == "geoprop" and Grounding(**config.adapter.geoprop)
        if not spec.cameras and not self.state_keys:
            raise UserError("The data has neither a camera nor a state to act on. Convert it with --map state=SOURCE.")
        if self.grounding:
            self.require("GeoProp", [GRIPPER_POSE, *calibration_keys(spec)])

    @property
    def state_keys(self) -> list[str]:
        body = [GRIPPER_POSE, GRIPPER_OPENING] if GRIPPER_POSE in self.spec.arrays else [STATE]
        wanted = [*body, GOAL] if self.config.adapter.proprioception == "plain" else [GOAL]
        return [key for key in wanted if key in self.spec.arrays]

    @property
    def in_heading_frame(self) -> bool:
        return bool(self.config.adapter.heading_frame and self.actions.translation and GRIPPER_POSE in self.spec.arrays)

    @property
    def array_keys(self) -> list[str]:
        grounded = [GRIPPER_POSE, GRIPPER_OPENING, *calibration_keys(self.spec)] if self.grounding else []
        keys = self.state_keys + [GRIPPER_POSE] * self.in_heading_frame + grounded
        return [key for key in dict.fromkeys(keys) if key in self.spec.arrays]

    @property
    def history_keys(self) -> list[str]:
        return [GRIPPER_POSE] if self.grounding and self.grounding.look_ahead else []

    def state(self, observation: dict[str, Any]) -> Float[Array, "... state"]:
        parts = {key: observation[key] for key in self.state_keys}
        if GRIPPER_POSE in parts:
            parts[GRIPPER_POSE] = jnp.concatenate([parts[GRIPPER_POSE][..., :3], two_axes(parts[GRIPPER_POSE])], -1)
        return jnp.concatenate(list(parts.values()), axis=-1)

    def camera_column(self, training: Training, frames: Frames) -> Rows:
        return cached_features(training.backbone, frames)

    def camera_inputs(self, observation: Observation, features: Features) -> dict[str, Any]:
        """When acting, what `camera_column` is in training."""
        return features()

    def encode(self, params: Any, batch: Batch, key: Array | None) -> Batch:
        """From those to features. Only training has a key."""
        return batch

    def grounding_inputs(self, constants: Any, camera: Camera, grid: Grid, batch: Batch) -> tuple[Any, ...]:
        pose, opening = batch[GRIPPER_POSE], batch.get(GRIPPER_OPENING, jnp.zeros((len(grid), 0)))
        views = jax.vmap(lambda row: geometry.View.of(camera, row))({key: batch[key] for key in self.array_keys})
        positions = batch.get(history_of(GRIPPER_POSE), pose[:, None])[..., :3]
        posture = jnp.concatenate([two_axes(pose), 2 * opening - 1], axis=-1)
        return grid, views, positions, posture, normalise(pose[:, 2:3], constants["height"])

    def look(
        self, params: Any, constants: Any, batch: Batch, key: Array | None = None
    ) -> tuple[list[Pooled], list[Array]]:
        """What each camera's pooler gives, and GeoProp's tokens."""
        features, pooled, tokens = self.encode(params, batch, key), [], []
        for camera in self.spec.cameras:
            weights = params["adapters"][camera.name]
            grid = self.adapter.apply(weights, features[camera.name], method="grid")
            if self.grounding:
                inputs = self.grounding_inputs(constants, camera, grid, batch)
                grid, token = self.grounding.apply(params["geoprop"][camera.name], *inputs)
                tokens.append(token)
            pooled.append(self.adapter.apply(weights, grid, method="pool"))
        return pooled, tokens

    def condition(
        self, params: Any, constants: Any, batch: Batch, key: Array | None = None
    ) -> tuple[Float[Array, "b width"], Float[np.ndarray, " width"]]:
        """With its training noise, which blurs what tells one demonstration from another, and so leaves the policy
        to steer by its closest view."""
        noise, cameras = self.config.adapter.noise, self.spec.cameras
        has_wrist = any(camera.mount == "wrist" for camera in cameras)
        is_far = [has_wrist and camera.mount == "fixed" for camera in cameras]
        pooled, tokens = self.look(params, constants, batch, key)
        parts = [view.vector for view in pooled] + tokens
        spreads = [noise.far_keypoints if far else noise.keypoints for far in is_far]
        spreads += [noise.far_tokens if far else noise.tokens for far in is_far if tokens]
        if self.state_keys:
            steers_by_wrist = has_wrist and GRIPPER_POSE in self.state_keys and GOAL not in self.state_keys
            parts += jnp.split(normalise(self.state(batch), constants["state"]), [2 * steers_by_wrist], axis=-1)
            spreads += [noise.horizontal_position, noise.state]
        return jnp.concatenate(parts, axis=-1), np.repeat(spreads, [part.shape[-1] for part in parts])

    def turn(self, chunks: Any, observation: dict[str, Any], constants: Any, direction: int) -> Any:
        """From the heading frame to the base's, or back with a `direction` of -1."""
        if not self.in_heading_frame:
            return chunks
        yaw = heading.pose_and_tilt(observation[GRIPPER_POSE], constants["reference"])[0][..., 3:]
        return heading.turn_actions(chunks, direction * yaw, self.actions)

    def examples(self, training: Training) -> list[dict[str, Rows]]:
        episodes, count = {}, len(training.dataset)
        # In an order of its own, so that workers who want the same features encode different ones instead of queueing.
        for number in tracked("Encoding demonstrations", random.SystemRandom().sample(range(count), count), "episode"):
            episode = self.prepared(training.dataset[number])
            assert episode.actions is not None
            columns: dict[str, Any] = {key: episode.arrays[key] for key in self.array_keys}
            columns |= {
                history_of(key): histories(columns[key], self.config.execute_steps) for key in self.history_keys
            }
            columns["actions"] = action_chunks(episode.actions, self.actions, self.config.head.horizon)
            for camera in self.spec.cameras:
                columns[camera.name] = self.camera_column(training, episode.frames[camera.name])
            episodes[number] = columns
        return [episodes[number] for number in range(count)]

    def statistics(self, table: Table) -> dict[str, Any]:
        arrays = {key: table[key].load() for key in self.array_keys}
        constants: dict[str, Any] = {"reference": arrays[GRIPPER_POSE][0, 3:]} if self.in_heading_frame else {}
        chunks = self.turn(table["actions"].load(), arrays, constants, -1)
        constants["actions"] = fit_range(chunks.reshape(-1, self.actions.size), "action")
        if self.state_keys:
            constants["state"] = fit_range(np.asarray(self.state(arrays)), "state")
        if self.grounding:
            constants["height"] = fit_range(arrays[GRIPPER_POSE][:, 2:3], "height")
        return constants

    def table(self, training: Training) -> Table:
        return training.once("examples", lambda: join(self.examples(training)))

    def objective(self, training: Training, parts: dict[str, Any]) -> Objective:
        return training.once("policy", lambda: self.objective_on(self.table(training), training.adapters, {}))

    def objective_on(self, table: Table, adapters: Callable[[Array], Any], given: dict[str, Any]) -> Objective:
        """`given` are further parameters, as they start."""
        constants, head = self.statistics(table), self.diffusion(self.actions.size)
        example: Any = {key: column.head() for key, column in table.items()}

        def init(key: Array) -> Any:
            params = given | {"adapters": {camera.name: adapters(key)[camera.mount] for camera in self.spec.cameras}}
            for number, camera in enumerate(self.spec.cameras if self.grounding else []):
                grid = self.adapter.apply(params["adapters"][camera.name], example[camera.name], method="grid")
                inputs = jax.random.fold_in(key, number), *self.grounding_inputs(constants, camera, grid, example)
                params.setdefault("geoprop", {})[camera.name] = self.grounding.init(*inputs)
            return params | {"head": head.init(key, self.condition(params, constants, example)[0].shape[-1])}

        def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            look_key, head_key = jax.random.split(key)
            condition, spread = self.condition(params, constants, batch, look_key)
            chunks = normalise(self.turn(batch["actions"], batch, constants, -1), constants["actions"])
            return head.loss(params["head"], head_key, condition, chunks, spread), {}

        return Objective(table, init, loss, constants, {"adapters": self.config.adapter.learning_rate_scale})

    def batch_of_one(self, observation: Observation, features: Features) -> Batch:
        return jax.tree.map(lambda x: x[None], observation | self.camera_inputs(observation, features))

    def act(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features, key: Array
    ) -> tuple[Float[Array, "horizon action"], Any]:
        batch = self.batch_of_one(observation, features)
        chunks = self.diffusion(self.actions.size).sample(
            params["head"], key, self.condition(params, constants, batch)[0]
        )
        return self.turn(denormalise(chunks, constants["actions"]), batch, constants, 1)[0], memory

    def points(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features
    ) -> dict[str, Points]:
        pooled, _ = self.look(params, constants, self.batch_of_one(observation, features))
        shares = self.config.adapter.keypoints if self.gripper_groups else None
        return {
            camera.name: grouped_points(view.maps, shares, np.array([camera.width, camera.height]))
            for camera, view in zip(self.spec.cameras, pooled, strict=True)
        }


METHOD = PooledMethod
