"""Actions that take the gripper to a pose."""

from collections.abc import Iterator

import numpy as np
import sapien
from scipy.spatial.transform import Rotation

from gap_jax.sim.maniskill.environment import ManiSkillEnvironment

OPEN, CLOSE = 1.0, -1.0  # on the Panda, which the scripted experts drive
MAX_MOVE_STEPS = 40
FINGER_STEPS = 4


def action_towards(environment: ManiSkillEnvironment, target: sapien.Pose) -> np.ndarray:
    """The unclipped action whose set point is the world pose `target`, with zeros for all but the arm."""
    spec = environment.spec.actions
    assert spec is not None
    to_base = environment.base_pose.inv()
    current, target = to_base * environment.gripper_pose, to_base * target
    action = np.zeros(spec.size)
    action[spec.translation] = (target.p - current.p) / spec.metres
    if spec.rotation:
        turn = Rotation.from_quat((target * current.inv()).q, scalar_first=True)
        action[spec.rotation] = turn.as_euler("XYZ") / spec.radians
    return action


def limit(environment: ManiSkillEnvironment, action: np.ndarray, speed: float = 1.0) -> np.ndarray:
    """Shortens the step and the turn to what the controller accepts, keeping their directions."""
    spec = environment.spec.actions
    assert spec is not None
    action = action.copy()
    action[spec.translation] /= max(1.0, float(np.linalg.norm(action[spec.translation])) / speed)
    action[spec.rotation] /= max(1.0, float(np.linalg.norm(action[spec.rotation])))
    return action


def move(
    environment: ManiSkillEnvironment, target: sapien.Pose, fingers: float, speed: float, tolerance: float
) -> Iterator[np.ndarray]:
    """Actions, each to be executed before the next is asked for, until the gripper is within `tolerance` metres."""
    spec = environment.spec.actions
    assert spec is not None
    for _ in range(MAX_MOVE_STEPS):
        action = action_towards(environment, target)
        near = np.linalg.norm(target.p - environment.gripper_pose.p) < tolerance
        if near and np.linalg.norm(action[spec.rotation]) < 0.3:
            return
        action[spec.gripper] = fingers
        yield limit(environment, action, speed)


def work_fingers(environment: ManiSkillEnvironment, fingers: float) -> Iterator[np.ndarray]:
    spec = environment.spec.actions
    assert spec is not None
    action = np.zeros(spec.size)
    action[spec.gripper] = fingers
    return iter([action] * FINGER_STEPS)
