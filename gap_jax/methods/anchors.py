"""gap3d: diffusion on 3-D anchors, which the gripper's own contacts label. docs/gap3d.md explains it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from data_pipelines.episode import GOAL, GRIPPER_OPENING, GRIPPER_POSE, DatasetSpec
from data_pipelines.progress import say
from data_pipelines.table import Table
from gap_jax import heading
from gap_jax.adapters.adapter import Adapter
from gap_jax.adapters.grouping import Points
from gap_jax.anchors import closeup_training, conditioning, heatmaps, tracking
from gap_jax.anchors.closeups import CloseUpNetwork, Gaze, close_up, grip_camera, grip_of
from gap_jax.anchors.demonstrations import Demonstrations
from gap_jax.anchors.priors import is_fitting
from gap_jax.backbones.feature_cache import cached_features, decoded_frames
from gap_jax.geometry import View
from gap_jax.methods.base import Features, Method, Observation, Training, calibration_keys
from gap_jax.normalisation import Range, denormalise, normalise
from gap_jax.training.step import Batch, Metrics, Objective

HEADROOM = 1.3  # corrections make actions larger than any in the demonstrations
LEAST_TURN_SPAN = 0.3  # of the controller's limit
DRAWN_REACH = np.array([0, -0.02, -0.01, 0.01, 0.02])  # metres along an anchor's heading, which show its yaw


class Memory(NamedTuple):
    belief: tracking.Belief
    phase: Array


class AnchorMethod(Method):
    def __init__(self, config: Any, spec: DatasetSpec):
        super().__init__(config, spec)
        self.calibration_keys = calibration_keys(spec)
        self.require("gap3d", [GRIPPER_POSE, *self.calibration_keys], steps_as_actions=True)

    @property
    def array_keys(self) -> list[str]:
        return [key for key in (GRIPPER_POSE, GRIPPER_OPENING, GOAL) if key in self.spec.arrays] + self.calibration_keys

    def heatmap_network(self, anchors: int) -> Adapter:
        return Adapter(heatmaps.Heatmaps(self.config.adapter.width, anchors), self.config.adapter.bottleneck)

    def close_up_network(self, anchors: int) -> CloseUpNetwork:
        return CloseUpNetwork(anchors, self.config.closeups.width)

    def demonstrations(self, training: Training) -> Demonstrations:
        return training.once("labels", lambda: Demonstrations(self.config, training.dataset, self.actions))

    def first_stages(self, training: Training) -> dict[str, Callable[[], Objective]]:
        config, cameras, demos = self.config, self.spec.cameras, self.demonstrations(training)
        count = len(demos.labels.kinds)
        say(f"Anchors in the demonstrations: {', '.join(demos.labels.kinds)}.")

        def heatmap_objective() -> Objective:
            encode = functools.partial(cached_features, training.backbone)
            table = demos.detection_table("Encoding demonstrations", config.heatmaps.stride, encode)
            return heatmaps.objective(self.heatmap_network(count), cameras, training.adapters, table)

        def close_up_objective() -> Objective:
            table = demos.detection_table("Decoding demonstrations", 1, decoded_frames)
            network = self.close_up_network(count)
            return closeup_training.objective(network, cameras, demos.priors, table, config.augment.images)

        return {"heatmaps": heatmap_objective, "closeups": close_up_objective}

    def action_range(self, table: Table) -> Range:
        """Alike for all axes of a step, and of a turn, since the heading frame mixes them."""
        actions = table["actions"].load()[:, 0]
        low, high = actions.min(axis=0), actions.max(axis=0)
        for part, least in ((self.actions.translation, 0), (self.actions.rotation, LEAST_TURN_SPAN)):
            if part:
                limit = self.actions.high[part[0]]
                high[part] = np.clip(
                    HEADROOM * np.quantile(np.abs(actions[:, part]).max(1), 0.99), least * limit, limit
                )
                low[part] = -high[part]
        return {"centre": (low + high) / 2, "half": (high - low) / 2}

    def objective(self, training: Training, parts: dict[str, Any]) -> Objective:
        demos = self.demonstrations(training)
        count, augment = len(demos.labels.kinds), self.config.augment
        table = demos.policy_table(self.config.seed)
        constants: dict[str, Any] = {"priors": demos.priors, "gains": demos.gains, "reference": demos.labels.reference}
        constants |= parts | {"actions": self.action_range(table)}
        head = self.diffusion(self.actions.size + 1)

        def init(key: Array) -> Any:
            example = {name: jnp.asarray(column.head()) for name, column in table.items()}
            return {"head": head.init(key, conditioning.condition(example, constants["priors"]["oriented"]).shape[-1])}

        def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            displace_key, head_key = jax.random.split(key)
            batch = conditioning.displace(batch, displace_key, augment.recovery, self.actions, constants["gains"])
            # The phase after each action is one more channel of the chunk.
            phases = 2 * batch["next_phases"][..., None] / count - 1
            chunks = jnp.concatenate([normalise(batch["actions"], constants["actions"]).clip(-1, 1), phases], axis=-1)
            condition = conditioning.condition(batch, constants["priors"]["oriented"])
            return head.loss(params["head"], head_key, condition, chunks), {}

        return Objective(table, init, loss, constants)

    def initial_memory(self, constants: Any) -> Memory:
        return Memory(tracking.Belief.blank(len(constants["priors"]["centre"])), jnp.zeros((), jnp.int32))

    def grip(self, constants: Any, observation: Observation, gripper: Array, phase: Array) -> Array | None:
        if "grip" not in constants["closeups"]["params"] or not (camera := grip_camera(self.spec.cameras)):
            return None
        view = View.of(camera, observation)
        picture = close_up(observation[camera.name], view, Gaze.towards(view, gripper[:3]))
        return is_fitting(constants["priors"], phase) * grip_of(picture, gripper[3])[None]

    def scene(
        self, constants: Any, observation: Observation, features: Features, gripper: Array, phase: Array
    ) -> tracking.Scene:
        cameras, count = self.spec.cameras, len(constants["priors"]["centre"])
        network: Any = self.heatmap_network(count)
        goal, grips = observation.get(GOAL, jnp.zeros(0)), self.grip(constants, observation, gripper, phase)

        def maps() -> list[Array]:
            encoded = features()
            return [network.apply(constants["heatmaps"][c.name], encoded[c.name][None])[0] for c in cameras]

        return tracking.Scene(
            images=[observation[camera.name] for camera in cameras],
            views=[View.of(camera, observation) for camera in cameras],
            heatmaps=maps,
            network=functools.partial(self.close_up_network(count).apply, constants["closeups"], grips=grips),  # type: ignore[arg-type]
            gripper=gripper,
            goal=goal[:3] if len(goal) >= 3 else jnp.zeros(3),
        )

    def act(
        self, params: Any, constants: Any, memory: Memory, observation: Observation, features: Features, key: Array
    ) -> tuple[Float[Array, "horizon action"], Memory]:
        track_key, sample_key = jax.random.split(key)
        priors, count = constants["priors"], len(memory.belief.score)
        gripper, tilt = heading.pose_and_tilt(observation[GRIPPER_POSE], constants["reference"])
        scene = self.scene(constants, observation, features, gripper, memory.phase)
        belief = tracking.track(scene, track_key, memory.belief, priors, ahead=jnp.arange(count) >= memory.phase)
        state = {
            "anchors": heading.relative(belief.poses, gripper),
            "present": jnp.ones(count, bool),
            "height": gripper[2:3],
            "yaw": gripper[3:],
            "tilt": tilt,
            "opening": observation.get(GRIPPER_OPENING, jnp.zeros(1)),
            "phase": memory.phase,
        }
        condition = conditioning.condition(jax.tree.map(lambda x: x[None], state), priors["oriented"])
        chunk = self.diffusion(self.actions.size + 1).sample(params["head"], sample_key, condition)[0]
        actions = heading.turn_actions(denormalise(chunk[:, :-1], constants["actions"]), gripper[3], self.actions)
        phase = jnp.round((chunk[self.config.execute_steps - 1, -1] + 1) * count / 2).astype(jnp.int32)
        return actions, Memory(belief, phase)

    def points(
        self, params: Any, constants: Any, memory: Memory, observation: Observation, features: Features
    ) -> dict[str, Points]:
        belief = memory.belief
        reach = constants["priors"]["oriented"][:, None] * DRAWN_REACH
        points = belief.position[:, None] + heading.turn(reach[..., None] * np.array([1, 0, 0]), belief.yaw[:, None])
        ahead = np.arange(len(points))[:, None] >= memory.phase - 1
        found = {}
        for camera in self.spec.cameras:
            pixels, in_view = View.of(camera, observation).project(points)
            found[camera.name] = Points(jnp.where((in_view & ahead)[..., None], pixels, jnp.nan))
        return found


METHOD = AnchorMethod
