"""Any single-arm ManiSkill task behind the environment interface."""

import dataclasses
import difflib
import importlib.metadata
import logging
import os
from typing import Any

import mani_skill.envs  # noqa: F401  (registers the tasks)
import numpy as np
import sapien
from mani_skill.agents.controllers import PDEEPosController
from mani_skill.agents.multi_agent import MultiAgent
from mani_skill.sensors.camera import Camera as Sensor
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils.registration import REGISTERED_ENVS

from data_pipelines.episode import (
    GOAL,
    GRIPPER_OPENING,
    GRIPPER_POSE,
    STATE,
    ActionSpec,
    Camera,
    DatasetSpec,
    EnvironmentSpec,
)
from data_pipelines.errors import UserError
from data_pipelines.readers.maniskill import CAMERA_NAMES, HALF_PIXEL
from gap_jax.sim.environment import Observation
from gap_jax.sim.renderer import BACKEND_VARIABLE

# The limits that the tasks register are for reinforcement learning, and shorter than most demonstrations.
STEP_LIMITS = {
    "PegInsertionSide-v1": 300,
    "PickCube-v1": 150,
    "PushCube-v1": 150,
    "StackCube-v1": 200,
    "StackPyramid-v1": 350,
}
# Where panda_wristcam has its camera, seen from the point between the fingertips.
WRIST_CAMERA_POSE = sapien.Pose([0.0465, -0.02, -0.0674], [0, 0.5**0.5, 0, 0.5**0.5])
FINGER_TRAVEL_STEPS = 12


def unbatch(tensor: Any) -> np.ndarray:
    return tensor[0].cpu().numpy()


def build_task(spec: EnvironmentSpec) -> Any:
    # Looked up by name, since gymnasium would import whatever module an id from a data file mentions.
    if spec.task not in REGISTERED_ENVS:
        close = difflib.get_close_matches(spec.task, REGISTERED_ENVS, n=3) or ["StackCube-v1"]
        raise UserError(f"ManiSkill has no task {spec.task!r}. Did you mean {' or '.join(close)}?")
    if spec.backend != "physx_cpu":
        raise UserError(f"The data was made with {spec.backend} physics, and only physx_cpu can be run.")
    logging.getLogger("mani_skill ").setLevel(logging.ERROR)  # the space is part of its name
    registered = REGISTERED_ENVS[spec.task]
    if registered.asset_download_ids and not assets_present(registered.asset_download_ids):
        raise UserError(f"{spec.task} needs assets. Run: python -m mani_skill.utils.download_asset {spec.task}")
    try:
        task = registered.make(
            **spec.options,
            obs_mode="none",  # frames are drawn when asked for, not at every step
            reward_mode="none",
            control_mode=spec.control_mode,
            sim_backend=spec.backend,
            render_backend=os.environ[BACKEND_VARIABLE],
            sensor_configs={"width": spec.image_size, "height": spec.image_size},
        )
    except (AssertionError, KeyError, NotImplementedError, TypeError) as error:
        raise UserError(
            f"ManiSkill cannot build {spec.task} with control mode {spec.control_mode} and options {spec.options}: "
            f"{error}\nSet --config.data.control_mode to one that the robot has, or correct the options."
        ) from None
    if isinstance(task.agent, MultiAgent) or not hasattr(task.agent, "tcp"):
        raise UserError(f"{spec.task} does not have exactly one arm, and gap-jax drives one. Choose another task.")
    return task


def assets_present(ids: list[str]) -> bool:
    from mani_skill.utils import assets

    expanded = [
        assets.expand_data_group_into_individual_data_source_ids(i) if i in assets.DATA_GROUPS else [i] for i in ids
    ]
    return all(assets.is_data_source_downloaded(source) for sources in expanded for source in sources)


class ManiSkillEnvironment:
    def __init__(self, spec: EnvironmentSpec):
        self.task = build_task(spec)
        self.image_size = spec.image_size
        self.step_limit = STEP_LIMITS.get(spec.task)
        self.reset(0)
        actions = self.measure_actions(spec.control_mode)
        self.cameras = {
            uid: Camera(CAMERA_NAMES.get(uid, uid), spec.image_size, spec.image_size, self.mount_of(sensor))
            for uid, sensor in self.sensors.items()
        }
        self.spec = DatasetSpec(
            cameras=list(self.cameras.values()),
            arrays={key: list(value.shape) for key, value in self.observe().items() if value.dtype != np.uint8},
            actions=actions,
            environment=dataclasses.replace(
                spec,
                robot=self.task.agent.uid,
                control_hz=float(self.task.control_freq),
                versions={name: importlib.metadata.version(name) for name in ("mani_skill", "sapien")},
            ),
        )

    @property
    def sensors(self) -> dict[str, Any]:
        return self.task.scene.sensors

    @property
    def arm(self) -> Any:
        controller = self.task.agent.controller
        return controller.controllers["arm"] if hasattr(controller, "controllers") else controller

    @property
    def base_pose(self) -> sapien.Pose:
        return self.task.agent.robot.pose.sp

    @property
    def gripper_pose(self) -> sapien.Pose:
        """In the world frame."""
        return self.task.agent.tcp.pose.sp

    def mount_of(self, sensor: Any) -> str:
        mount = sensor.camera.mount
        return "wrist" if mount is not None and mount.name in self.task.agent.robot.links_map else "fixed"

    def reset(self, seed: int, state: dict[str, Any] | None = None) -> None:
        # Rebuilding the scene clears the physics engine's caches, which would carry over from the last episode.
        self.task.reset(seed=seed, options={"reconfigure": True})
        if state is not None:
            self.task.set_state_dict(state)
            self.task.agent.controller.reset()
        if housing := self.task.agent.robot.links_map.get("camera_link"):
            # Three quarters of the scene's triangles, and more than half of a software renderer's time.
            entity = housing._objs[0].entity
            if visual := entity.find_component_by_type(sapien.render.RenderBodyComponent):
                entity.remove_component(visual)
        if not any(self.mount_of(sensor) == "wrist" for sensor in self.sensors.values()):
            size = self.image_size
            config = CameraConfig("hand_camera", WRIST_CAMERA_POSE, size, size, np.pi / 2, mount=self.task.agent.tcp)
            self.sensors["hand_camera"] = Sensor(config, self.task.scene)

    def step(self, action: np.ndarray) -> bool:
        *_, info = self.task.step(np.array(action, np.float32))
        return bool(info.get("success", False))

    def finger_gap(self) -> float:
        agent = self.task.agent
        return float(np.linalg.norm(agent.finger1_link.pose.sp.p - agent.finger2_link.pose.sp.p))

    def measure_actions(self, control_mode: str) -> ActionSpec:
        """Reads the controller's layout, and drives the fingers to both ends to learn their range and sign."""
        space, config = self.task.single_action_space, self.arm.config
        parts = getattr(self.task.agent.controller, "action_mapping", {"arm": (0, space.shape[0])})
        arm = list(range(*parts["arm"]))
        is_delta = isinstance(self.arm, PDEEPosController) and config.use_delta and "body_trans" not in config.frame
        fingers = [start for name, (start, end) in parts.items() if name.startswith("gripper") and end - start == 1]
        gripper = fingers[0] if fingers and hasattr(self.task.agent, "finger1_link") else None
        self.finger_range, opens = None, None
        if gripper is not None:
            hold = np.zeros(space.shape[0])
            if not getattr(config, "use_delta", True) and not isinstance(self.arm, PDEEPosController):
                hold[arm] = unbatch(self.arm.qpos)
            gaps = {}
            for command in (space.low[gripper], space.high[gripper]):
                hold[gripper] = command
                for _ in range(FINGER_TRAVEL_STEPS):
                    self.step(hold)
                gaps[float(command)] = round(self.finger_gap(), 3)
            self.finger_range, opens = sorted(gaps.values()), max(gaps, key=gaps.__getitem__)
        translation, rotation = (arm[:3], arm[3:]) if is_delta else ([], [])
        metres = float(np.max(config.pos_upper)) if translation else 0.0
        # ManiSkill scales turns by their lower bound, which reverses their sign.
        radians = float(np.min(config.rot_lower)) if rotation else 0.0
        low, high = space.low.tolist(), space.high.tolist()
        rate = float(self.task.control_freq)
        return ActionSpec(control_mode, low, high, translation, rotation, gripper, opens, metres, radians, rate)

    def declared_goal(self) -> np.ndarray | None:
        """The goal that ManiSkill gives to policies that have no access to the scene's state."""
        extra = self.task._get_obs_extra(self.task.get_info())
        if "goal_pose" in extra:
            position, quaternion = np.split(unbatch(extra["goal_pose"]), [3])
            pose = self.base_pose.inv() * sapien.Pose(position, quaternion)
            return np.r_[pose.p, pose.q]
        if "goal_pos" in extra:
            return (self.base_pose.inv() * sapien.Pose(unbatch(extra["goal_pos"]))).p
        return None

    def observe(self, entities: list[list[Any]] | None = None) -> Observation:
        """With `entities`, each a list of links or actors, masks are added."""
        pose = self.base_pose.inv() * self.gripper_pose
        arrays = {STATE: unbatch(self.task.agent.robot.qpos), GRIPPER_POSE: np.r_[pose.p, pose.q]}
        if self.finger_range:
            arrays[GRIPPER_OPENING] = np.interp([self.finger_gap()], self.finger_range, [0, 1])
        if (goal := self.declared_goal()) is not None:
            arrays[GOAL] = goal

        for marker in self.task._hidden_objects:
            marker.hide_visual()
        self.task.scene.update_render(update_sensors=True, update_human_render_cameras=False)
        self.task.capture_sensor_data()
        pictures = {}
        for uid, camera in self.cameras.items():
            sensor = self.sensors[uid]
            rendered = sensor.get_obs(rgb=True, depth=False, position=False, segmentation=bool(entities))
            pictures[camera.name] = unbatch(rendered["rgb"]).copy()
            if entities:
                ids = unbatch(rendered["segmentation"])[..., 0]
                members = [np.isin(ids, [int(part.per_scene_id) for part in entity]) for entity in entities]
                pictures[camera.mask] = np.select(members, range(1, len(entities) + 1)).astype(np.uint8)
            calibration = sensor.get_params()
            arrays[camera.intrinsics] = unbatch(calibration["intrinsic_cv"]) - HALF_PIXEL
            world_to_camera = np.vstack([unbatch(calibration["extrinsic_cv"]), [0, 0, 0, 1]])
            arrays[camera.extrinsics] = world_to_camera @ self.base_pose.to_transformation_matrix()
        return pictures | {key: np.array(value, np.float32) for key, value in arrays.items()}


def make(spec: EnvironmentSpec) -> ManiSkillEnvironment:
    import gap_jax.sim.maniskill.proxy_scene  # noqa: F401  (registers it)

    return ManiSkillEnvironment(spec)
