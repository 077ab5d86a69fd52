"""Scripted experts. They read the scene's true state, which no policy may."""

from collections.abc import Callable, Iterator

import numpy as np
import sapien
from scipy.spatial.transform import Rotation

from gap_jax.sim.maniskill.environment import ManiSkillEnvironment
from gap_jax.sim.maniskill.motion import CLOSE, OPEN, move, work_fingers
from gap_jax.sim.recording import PROXY_TASK

Expert = Callable[[ManiSkillEnvironment], Iterator[np.ndarray]]
FAST, SLOW = 0.3, 0.18
CLEARANCE = 0.06


def raised(pose: sapien.Pose, height: float) -> sapien.Pose:
    return sapien.Pose([0, 0, height]) * pose


def top_grasp(environment: ManiSkillEnvironment, box: sapien.Pose) -> sapien.Pose:
    """Pointing down at an upright box, square to it by the smallest turn."""
    x_axes = [pose.to_transformation_matrix()[:2, 0] for pose in (environment.gripper_pose, box)]
    current, wanted = (np.arctan2(y, x) for x, y in x_axes)
    yaw = current + (wanted - current + np.pi / 4) % (np.pi / 2) - np.pi / 4
    return sapien.Pose(box.p, Rotation.from_euler("xz", [np.pi, yaw]).as_quat(scalar_first=True))


def pick_up(environment: ManiSkillEnvironment, box: sapien.Pose) -> Iterator[np.ndarray]:
    grasp = top_grasp(environment, box)
    yield from move(environment, raised(grasp, CLEARANCE), OPEN, FAST, 0.006)
    yield from move(environment, grasp, OPEN, SLOW, 0.004)
    yield from work_fingers(environment, CLOSE)
    yield from move(environment, raised(grasp, CLEARANCE + 0.03), CLOSE, FAST, 0.015)


def stack_cube(environment: ManiSkillEnvironment) -> Iterator[np.ndarray]:
    task = environment.task
    yield from pick_up(environment, task.cubeA.pose.sp)
    stacked = raised(task.cubeB.pose.sp, 2 * float(task.cube_half_size[2]) + 0.002)
    release = sapien.Pose(stacked.p - task.cubeA.pose.sp.p) * environment.gripper_pose
    yield from move(environment, raised(release, 0.03), CLOSE, FAST, 0.006)
    yield from move(environment, release, CLOSE, SLOW, 0.003)
    yield from work_fingers(environment, OPEN)
    yield from move(environment, raised(release, 0.03), OPEN, SLOW, 0.015)


def pick_cube(environment: ManiSkillEnvironment) -> Iterator[np.ndarray]:
    task = environment.task
    yield from pick_up(environment, task.cube.pose.sp)
    yield from move(environment, sapien.Pose(task.goal_site.pose.sp.p, environment.gripper_pose.q), CLOSE, FAST, 0.005)
    yield from work_fingers(environment, CLOSE)


def lift(environment: ManiSkillEnvironment) -> Iterator[np.ndarray]:
    return pick_up(environment, environment.task.object.pose.sp)


EXPERTS: dict[str, Expert] = {"StackCube-v1": stack_cube, "PickCube-v1": pick_cube, PROXY_TASK: lift}
