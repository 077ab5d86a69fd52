"""AFFORD2ACT: a gated transformer on a few tracked keypoints, which prompts select. docs/methods.md explains it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from data_pipelines.chunks import action_chunks
from data_pipelines.episode import GOAL, GRIPPER_OPENING, GRIPPER_POSE, PANDA_OPENING, DatasetSpec, Episode
from data_pipelines.errors import UserError
from data_pipelines.progress import tracked
from data_pipelines.table import join
from gap_jax import geometry, heading
from gap_jax.adapters.grouping import Points
from gap_jax.affordances.following import TRACKED, Follower
from gap_jax.affordances.gate import GatedEncoder
from gap_jax.affordances.recovery import Recovery, recovery_columns
from gap_jax.affordances.reference import prepare
from gap_jax.affordances.vocabulary import TASK_PROMPTS, USUAL_PROMPTS
from gap_jax.anchors.warping import controller_gains
from gap_jax.backbones.backbone import Backbone
from gap_jax.heads.regression import Regression
from gap_jax.methods.base import Features, Method, Observation, Training, calibration_keys
from gap_jax.normalisation import denormalise, fit_range, normalise
from gap_jax.training.step import Batch, Metrics, Objective

# In the gripper's frame, in metres: two on the hand, and the fingertips, which move apart as it opens.
ON_THE_HAND = np.array([[0.03, 0, -0.05], [-0.03, 0, -0.05], [0, 0, 0], [0, 0, 0]], np.float32)
OPENING_AXES = np.array([[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, -1, 0]], np.float32) * PANDA_OPENING / 2
OFFSET_SCALES, GOAL_SCALES = np.array([0.6, 0.15, 0.04]), np.array([0.2, 0.04])  # image half-widths, and metres
MAX_OBJECT_POINTS = 15


class Afford2Act(Method):
    gripper_groups, tracks_points = 1, True

    def __init__(self, config: Any, spec: DatasetSpec):
        super().__init__(config, spec)
        self.require("afford2act", [GRIPPER_POSE, *calibration_keys(spec)])
        own = config.adapter
        if own.prompts and own.regions:
            raise UserError("adapter.prompts and adapter.regions both say what to act on. Give one of them.")
        self.prompts = tuple(own.prompts) or TASK_PROMPTS.get(config.task, USUAL_PROMPTS)
        regions, cameras = len(own.regions or self.prompts), len(spec.cameras)
        if not regions * cameras <= own.object_points <= MAX_OBJECT_POINTS or own.width % own.heads:
            raise UserError(
                f"adapter.object_points must be from {regions * cameras}, one for each region and camera, to "
                f"{MAX_OBJECT_POINTS}, and adapter.width a multiple of adapter.heads. Change the config to match."
            )
        # The object's points go to each camera and region in turn. The gripper's are in the first fixed camera.
        slots = np.sort(np.arange(own.object_points) % (cameras * regions))
        fixed = next((n for n, camera in enumerate(spec.cameras) if camera.mount == "fixed"), 0)
        self.cameras, self.groups = np.r_[[fixed] * 4, slots // regions], np.r_[[0] * 4, 1 + slots % regions]
        self.sizes = np.array([[camera.width, camera.height] for camera in spec.cameras])[self.cameras]
        self.encoder: Any = GatedEncoder(own.width, own.layers, own.heads, own.gate)
        self.head: Any = Regression(self.actions.size, config.head.horizon, tuple(config.head.widths))

    @property
    def array_keys(self) -> list[str]:
        return [k for k in (GRIPPER_POSE, GRIPPER_OPENING, GOAL) if k in self.spec.arrays] + calibration_keys(self.spec)

    @property
    def history_keys(self) -> list[str]:
        return [camera.name for camera in self.spec.cameras]

    def watcher(self, constants: Any, backbone: Backbone) -> Follower:
        return Follower(self.spec.cameras, self.cameras[4:], self.groups[4:] - 1, backbone, constants["following"])

    def locate(self, row: Batch) -> tuple[Float[Array, "points 2"], Float[Array, "points 2"], Bool[Array, " points"]]:
        """Each point and the gripper's middle in that point's camera, in unit coordinates, and which are visible."""
        pose, views = row[GRIPPER_POSE], [geometry.View.of(camera, row) for camera in self.spec.cameras]
        local = jnp.asarray(ON_THE_HAND + OPENING_AXES * row.get(GRIPPER_OPENING, 1))
        on_gripper, in_view = views[self.cameras[0]].project(pose[:3] + geometry.rotate(pose[3:], local))
        middles = jnp.stack([view.project(pose[:3])[0] for view in views])[self.cameras]
        pixels = jnp.concatenate([jnp.where(in_view[:, None], on_gripper, jnp.nan), row[TRACKED]])
        places, middles = (geometry.to_unit(x, self.sizes).clip(-2, 2) for x in (jnp.nan_to_num(pixels), middles))
        return places, middles, jnp.isfinite(pixels[:, 0])

    def yaw(self, batch: Batch, constants: Any) -> Float[Array, "b 1"]:
        yaw = heading.pose_and_tilt(batch[GRIPPER_POSE], constants["reference"])[0][:, 3:]
        return yaw * self.config.adapter.heading_frame

    def tokens(self, batch: Batch, key: Array | None) -> tuple[Float[Array, "b points 8"], Bool[Array, "b points"]]:
        """Each point's place, and its offset from the gripper. With a key, points are jittered and dropped."""
        places, middles, visible = jax.vmap(self.locate)(batch)
        if key is not None:
            noise, on_object, keys = self.config.adapter.noise, self.groups > 0, jax.random.split(key)
            places += noise.keypoints * on_object[:, None] * jax.random.normal(keys[0], places.shape)
            visible &= ~(on_object & jax.random.bernoulli(keys[1], noise.dropout, visible.shape))
        offsets = jnp.tanh((places - middles)[..., None] / OFFSET_SCALES).reshape(*visible.shape, -1)
        return jnp.concatenate([places, offsets], axis=-1), visible

    def summarise(self, params: Any, constants: Any, batch: Batch, key: Array | None = None) -> tuple[Array, Array]:
        """The head's condition, and the gate's weights."""
        summary, weights = self.encoder.apply(params["encoder"], *self.tokens(batch, key))
        if GOAL in batch:
            goal = batch[GOAL]
            if goal.shape[1] >= 3:
                way = heading.turn(goal[:, :3] - batch[GRIPPER_POSE][:, :3], -self.yaw(batch, constants)[:, 0])
                goal = jnp.concatenate([*(2 * jnp.tanh(way / scale) for scale in GOAL_SCALES), goal[:, 3:]], axis=-1)
            summary = jnp.concatenate([summary, goal], axis=-1)
        return summary, weights

    def columns(self, episode: Episode, follower: Follower) -> dict[str, np.ndarray]:
        assert episode.actions is not None
        columns = {key: episode.arrays[key] for key in self.array_keys} | recovery_columns(episode, self.actions)
        return columns | {
            TRACKED: follower.through(episode, self.config.execute_steps),
            "actions": action_chunks(episode.actions, self.actions, self.config.head.horizon),
        }

    def recovery(self, episodes: list[dict[str, np.ndarray]], rows: Batch) -> Recovery | None:
        """The region that is held is the one that stays nearest to the gripper while it holds something."""
        positions = np.asarray(rows[GRIPPER_POSE][:, :3])
        if not self.actions.translation or not self.config.augment.recovery:
            return None
        places, middles, visible = (np.asarray(x)[np.asarray(rows["holding"]), 4:] for x in jax.vmap(self.locate)(rows))
        distances, regions = np.where(visible, np.linalg.norm(places - middles, axis=-1), 1).sum(0), self.groups[4:]
        held = min(set(regions), key=lambda region: distances[regions == region].mean())
        gain = controller_gains([(own[GRIPPER_POSE], own["actions"][:, 0]) for own in episodes], self.actions)[0]
        sizes = self.config.augment.recovery, gain, float(np.quantile(positions[:, 2], 0.02))
        return (
            Recovery(self.spec.cameras, self.cameras[4:], regions == held, self.actions, *sizes) if gain > 0 else None
        )

    def objective(self, training: Training, parts: dict[str, Any]) -> Objective:
        return training.once("policy", lambda: self.objective_for(training))

    def objective_for(self, training: Training) -> Objective:
        constants: dict[str, Any] = {
            "following": prepare(self.config, training, self.prompts, self.cameras[4:], self.groups[4:] - 1)
        }
        follower, episodes = (
            self.watcher(constants, training.backbone),
            tracked("Tracking", training.dataset, "episode"),
        )
        table = join(columns := [self.columns(self.prepared(episode), follower) for episode in episodes])
        rows: Any = {key: column.load() for key, column in table.items()}
        constants["reference"] = rows[GRIPPER_POSE][0, 3:]

        def chunks(batch: Batch, constants: Any) -> Array:
            return heading.turn_actions(batch["actions"], -self.yaw(batch, constants), self.actions)

        recovery = self.recovery(columns, rows) or (lambda key, batch: batch)
        seen = chunks(jax.jit(lambda rows: recovery(jax.random.key(0), rows))(rows), constants)
        constants["actions"] = fit_range(np.reshape(seen, (-1, self.actions.size)), "action")

        def init(key: Array) -> Any:
            example = {name: jnp.asarray(x[:1]) for name, x in rows.items()}
            params = {"encoder": self.encoder.init(key, *self.tokens(example, None))}
            return params | {"head": self.head.init(key, self.summarise(params, constants, example)[0])}

        def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            recovery_key, key = jax.random.split(key)
            batch = recovery(recovery_key, batch)
            predicted = self.head.apply(params["head"], self.summarise(params, constants, batch, key)[0])
            return jnp.abs(predicted - normalise(chunks(batch, constants), constants["actions"])).mean(), {}

        return Objective(table, init, loss, constants)

    def batch_of_one(self, observation: Observation) -> Batch:
        return {key: observation[key][None] for key in (*self.array_keys, TRACKED)}

    def act(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features, key: Array
    ) -> tuple[Float[Array, "horizon action"], Any]:
        batch = self.batch_of_one(observation)
        chunks = self.head.apply(params["head"], self.summarise(params, constants, batch)[0])
        turned = heading.turn_actions(
            denormalise(chunks, constants["actions"]), self.yaw(batch, constants), self.actions
        )
        return turned[0], memory

    def points(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features
    ) -> dict[str, Points]:
        places, _, visible = self.locate(observation)
        weights = self.summarise(params, constants, self.batch_of_one(observation))[1]
        grouped = visible & (self.groups == np.arange(self.groups.max() + 1)[:, None])
        pixels = geometry.to_pixels(places, self.sizes)
        return {
            camera.name: Points(
                jnp.where((grouped & (self.cameras == number))[..., None], pixels, jnp.nan), weights=weights * grouped
            )
            for number, camera in enumerate(self.spec.cameras)
        }


METHOD = Afford2Act
