"""RoboMimic's tasks behind the environment interface."""

import copy
import dataclasses
import importlib.metadata
import logging
import xml.etree.ElementTree as ET
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from data_pipelines.episode import (
    GRIPPER_OPENING,
    GRIPPER_POSE,
    PANDA_OPENING,
    STATE,
    ActionSpec,
    DatasetSpec,
    EnvironmentSpec,
)
from data_pipelines.errors import UserError, suggestion
from data_pipelines.readers.robomimic import action_meaning, arm_controller
from data_pipelines.robosuite_h5 import SETTINGS
from gap_jax.sim.environment import Observation
from gap_jax.sim.robosuite import inspection, variations
from gap_jax.sim.robosuite.cameras import Cameras
from gap_jax.sim.robosuite.tasks import GRIP_SITE, TASKS, pose_of
from gap_jax.sim.shifts import UNCHANGED, Variation
from gap_jax.sim.truth import Touch, Truth

logging.getLogger("robosuite_logs").disabled = True  # its import advertises what it was not installed with
import robosuite  # noqa: E402

Edit = Callable[[ET.Element], None]


def controller_config(spec: EnvironmentSpec) -> dict[str, Any]:
    """In robosuite 1.5's form, from either version's."""
    config = robosuite.load_composite_controller_config(robot="Panda")
    arm = arm_controller(spec.options) or config["body_parts"]["right"]
    if action_meaning({"controller_configs": arm})["control_mode"] != spec.control_mode:
        raise UserError(
            f"{spec.task} runs with {arm['type']} here, not {spec.control_mode}. Leave data.control_mode unset."
        )
    if not arm.get("control_delta", True):
        arm = {"input_type": "absolute", "input_ref_frame": "world"} | arm
    return config | {"body_parts": {"right": copy.deepcopy(arm) | {"gripper": {"type": "GRIP"}}}}


class RobosuiteEnvironment:
    def __init__(self, spec: EnvironmentSpec):
        if spec.task not in TASKS:
            raise UserError(
                f"There is no task {spec.task!r}. {suggestion(spec.task, TASKS)}robosuite has: {', '.join(TASKS)}."
            )
        self.name, self.layout = spec.task, TASKS[spec.task]
        self.step_limit: int | None = self.layout.step_limit
        self.edits: list[Edit] = []
        settings = {name: spec.options[name] for name in SETTINGS if name in spec.options}
        try:
            self.task = robosuite.make(
                self.layout.name,
                robots="Panda",
                **settings | {"controller_configs": controller_config(spec)},
                has_offscreen_renderer=False,  # frames are drawn when asked for, not at every step
                use_camera_obs=False,
                use_object_obs=False,
                ignore_done=True,
            )
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"robosuite cannot build {spec.task} with {settings}: {error!r}. Correct the settings."
            ) from None
        # With NumPy's global generator, a seed gives the scene that it gives in robosuite 1.5.1. The sampler holds
        # the task's first generator, so it is left to be built again.
        self.task.rng, self.task.placement_initializer = np.random, None
        self.task.set_xml_processor(self.edited)
        self.task._update_observables = lambda force=False: None  # a third of a step's time, and never read
        self.task._get_observations = lambda force_update=False: {}
        self.cameras = Cameras(self.layout.camera, spec.image_size)
        self.reset(0)
        self.spec = DatasetSpec(
            cameras=list(self.cameras.described.values()),
            arrays={key: list(value.shape) for key, value in self.observe().items() if value.dtype != np.uint8},
            actions=self.describe_actions(spec),
            environment=dataclasses.replace(
                spec,
                robot="Panda",
                control_hz=float(self.task.control_freq),
                versions={name: importlib.metadata.version(name) for name in ("robosuite", "mujoco")},
            ),
        )

    def describe_actions(self, spec: EnvironmentSpec) -> ActionSpec:
        low, high = (limits.tolist() for limits in self.task.action_spec)
        metres, radians = action_meaning({"controller_configs": controller_config(spec)}).get(
            "action_scale", (0.0, 0.0)
        )
        steps, declared = list(range(len(low) - 1)) if metres else [], not spec.control_mode.endswith("_absolute")
        if not declared:  # robosuite gives -1 and 1 here too, and does not apply them
            low[:-1], high[:-1] = [-2 * np.pi] * (len(low) - 1), [2 * np.pi] * (len(low) - 1)
        radians, rate = radians if steps[3:] else 0.0, float(self.task.control_freq)
        return ActionSpec(spec.control_mode, low, high, steps[:3], steps[3:], len(low) - 1, -1.0, metres, radians, rate)

    @property
    def model(self) -> Any:
        return self.task.sim.model._model

    @property
    def data(self) -> Any:
        return self.task.sim.data._data

    def edited(self, xml: str) -> str:
        root = ET.fromstring(xml)
        for edit in self.edits:
            edit(root)
        return ET.tostring(root, encoding="unicode")

    def reset(self, seed: int, *, variation: Variation = UNCHANGED, edit: Edit | None = None) -> None:
        np.random.seed(seed)
        self.rng = np.random.default_rng(seed)  # for the experts
        self.edits = [edit] if edit else [lambda root: variations.edit_model(root, self.name, variation)]
        self.task.reset()
        variations.apply(self.model, self.data, self.layout, variation)
        self.cameras.open(self.model)
        self.to_base = np.linalg.inv(pose_of(self.data.body("robot0_base")))

    def step(self, action: np.ndarray) -> bool:
        self.task.step(np.array(action, float))
        self.task.sim.forward()  # or every pose would be one physics step old
        return bool(self.task._check_success())

    @property
    def gripper_pose(self) -> np.ndarray:
        """In the world frame."""
        return pose_of(self.data.site(GRIP_SITE))

    def observe(self, pictures: bool = True) -> Observation:
        pose, joints = self.to_base @ self.gripper_pose, self.data.qpos[:9]
        hand = self.to_base @ pose_of(self.data.body("robot0_right_hand"))  # its fingers open along y, as ManiSkill's
        quaternion = Rotation.from_matrix(hand[:3, :3]).as_quat(scalar_first=True)
        observation = {
            STATE: joints,
            # One sign for a gripper that points down, whose w is about 0.
            GRIPPER_POSE: np.r_[pose[:3, 3], quaternion * np.copysign(1, quaternion[1:3].sum())],
            GRIPPER_OPENING: np.clip([(joints[7] - joints[8]) / PANDA_OPENING], 0, 1),
        }
        observation = {key: np.array(value, np.float32) for key, value in observation.items()}
        return observation | (self.cameras.observe(self.data, self.to_base) if pictures else {})

    def truth(self) -> Truth:
        bodies = inspection.entities(self.model, self.layout)
        poses = np.array([self.to_base @ pose_of(self.data.body(name)) for name in bodies.values()])
        labels = inspection.geom_labels(self.model, list(bodies.values()))
        return Truth(list(bodies), poses, self.cameras.sights(self.data, self.to_base, labels))

    def touch(self) -> Touch:
        return inspection.touch(self.model, self.data, self.layout)


def make(spec: EnvironmentSpec) -> RobosuiteEnvironment:
    return RobosuiteEnvironment(spec)
