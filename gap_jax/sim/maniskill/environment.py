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
from mani_skill.utils.registration import REGISTERED_ENVS

from data_pipelines.episode import (
    ActionSpec,
    DatasetSpec,
    EnvironmentSpec,
)
from data_pipelines.errors import UserError
from gap_jax.sim.environment import Observation
from gap_jax.sim.maniskill import inspection, sensing, shaders, variations
from gap_jax.sim.renderer import BACKEND_VARIABLE
from gap_jax.sim.shifts import UNCHANGED, Variation
from gap_jax.sim.truth import Sight, Touch, Truth

# The limits that the tasks register are for reinforcement learning, and shorter than most demonstrations.
STEP_LIMITS = {
    "PegInsertionSide-v1": 300,
    "PickCube-v1": 150,
    "PushCube-v1": 150,
    "StackCube-v1": 200,
    "StackPyramid-v1": 350,
}
FINGER_TRAVEL_STEPS = 12


def unbatch(tensor: Any) -> np.ndarray:
    return tensor[0].cpu().numpy()


def build_task(spec: EnvironmentSpec, count: int = 1) -> Any:
    # Looked up by name, since gymnasium would import whatever module an id from a data file mentions.
    if spec.task not in REGISTERED_ENVS:
        close = difflib.get_close_matches(spec.task, REGISTERED_ENVS, n=3) or ["StackCube-v1"]
        raise UserError(f"ManiSkill has no task {spec.task!r}. Did you mean {' or '.join(close)}?")
    logging.getLogger("mani_skill ").setLevel(logging.ERROR)  # the space is part of its name
    registered = REGISTERED_ENVS[spec.task]
    if registered.asset_download_ids and not assets_present(registered.asset_download_ids):
        raise UserError(f"{spec.task} needs assets. Run: python -m mani_skill.utils.download_asset {spec.task}")
    try:
        task = registered.make(
            **spec.options,
            num_envs=count,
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
        self.task, self.name = build_task(spec), spec.task
        self.image_size = spec.image_size
        self.step_limit = STEP_LIMITS.get(spec.task)
        self.reset(0)
        actions = self.measure_actions(spec.control_mode)
        self.cameras = sensing.cameras_of(self.task, spec.image_size)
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

    def reset(self, seed: int, state: dict[str, Any] | None = None, variation: Variation = UNCHANGED) -> None:
        # Rebuilding the scene clears the physics engine's caches, which would carry over from the last episode.
        with shaders.suited_to(self.task):
            with variations.varied(self.task, self.name, variation):
                self.task.reset(seed=seed, options={"reconfigure": True})
            if state is not None:
                self.task.set_state_dict(state)
                self.task.agent.controller.reset()
            sensing.equip(self.task, self.image_size)
        self.toucher = inspection.Toucher(self.task, self.name)

    def step(self, action: np.ndarray) -> bool:
        *_, info = self.task.step(np.array(action, np.float32))
        return bool(info.get("success", False))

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
                gaps[float(command)] = round(sensing.finger_gap(self.task).item(), 3)
            self.finger_range, opens = sorted(gaps.values()), max(gaps, key=gaps.__getitem__)
        translation, rotation = (arm[:3], arm[3:]) if is_delta else ([], [])
        metres = float(np.max(config.pos_upper)) if translation else 0.0
        # ManiSkill scales turns by their lower bound, which reverses their sign.
        radians = float(np.min(config.rot_lower)) if rotation else 0.0
        low, high = space.low.tolist(), space.high.tolist()
        rate = float(self.task.control_freq)
        return ActionSpec(control_mode, low, high, translation, rotation, gripper, opens, metres, radians, rate)

    def observe(self, pictures: bool = True) -> Observation:
        sensed = sensing.sense(self.task, self.cameras if pictures else {}, self.finger_range)
        self.observed = {key: unbatch(rows).copy() for key, rows in sensed.items()}
        return dict(self.observed)

    def truth(self) -> Truth:
        entities, to_base = inspection.entities(self.task), self.base_pose.inv()
        sights = {
            camera.name: Sight(
                *sensing.mask_and_depth(self.task.scene.sensors[uid], list(entities.values())),
                *(self.observed[key] for key in (camera.intrinsics, camera.extrinsics)),
            )
            for uid, camera in self.cameras.items()
        }
        poses = [(to_base * parts[0].pose.sp).to_transformation_matrix() for parts in entities.values()]
        return Truth(list(entities), np.array(poses), sights)

    def touch(self) -> Touch:
        return self.toucher()


def make(spec: EnvironmentSpec) -> ManiSkillEnvironment:
    import gap_jax.sim.maniskill.parts_scene  # noqa: F401  (registers it and the proxy)

    return ManiSkillEnvironment(spec)
