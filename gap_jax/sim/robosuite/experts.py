"""Scripted experts for RoboMimic's tasks. They read the true state, and vary their pace, approach and pauses."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from gap_jax.sim.robosuite.environment import RobosuiteEnvironment
from gap_jax.sim.robosuite.tasks import pose_of

Pose = Float[np.ndarray, "4 4"]
Actions = Iterator[np.ndarray]
OPEN, CLOSE = -1.0, 1.0
MAX_MOVE_STEPS, FINGER_STEPS, MAX_PAUSE = 70, 9, 6
GAIN, MAX_TURN = 1.6, 0.5  # the controller covers only a quarter of the way to each set point


def moved(pose: Pose, by: object) -> Pose:
    shifted = pose.copy()
    shifted[:3, 3] += by
    return shifted


def yaw_of(pose: Pose) -> float:
    return float(np.arctan2(pose[1, 0], pose[0, 0]))


def nearest(yaw: float, to: float, period: float) -> float:
    return to + (yaw - to + period / 2) % period - period / 2


def pointing_down(position: object, yaw: float) -> Pose:
    pose = np.eye(4)
    pose[:3] = np.c_[Rotation.from_euler("xz", [np.pi, yaw]).as_matrix(), position]
    return pose


class Arm:
    def __init__(self, environment: RobosuiteEnvironment):
        assert environment.spec.actions is not None
        self.environment, self.spec, self.rng = environment, environment.spec.actions, environment.rng
        self.pace, self.fingers, self.yaw = self.rng.uniform(0.6, 1), OPEN, yaw_of(environment.gripper_pose)

    def body(self, name: str) -> Pose:
        return pose_of(self.environment.data.body(name))

    def move(self, target: Pose | Callable[[], Pose], tolerance: float, speed: float = 1.0) -> Actions:
        """To within `tolerance` metres, and five times as many radians. A function gives a target that may change."""
        for _ in range(MAX_MOVE_STEPS):
            wanted, pose = target() if callable(target) else target, self.environment.gripper_pose
            way, turn = (wanted - pose)[:3, 3], Rotation.from_matrix(wanted[:3, :3] @ pose[:3, :3].T).as_rotvec()
            if np.linalg.norm(way) < tolerance and np.linalg.norm(turn) < 5 * tolerance + 0.01:
                break
            step, turn = GAIN * way / self.spec.metres, GAIN * turn / self.spec.radians
            if speed < 1:  # a careful descent, which the controller would let drift sideways
                step = np.r_[2 * step[:2], np.clip(step[2], -speed * self.pace, speed * self.pace)]
            step /= max(1, np.linalg.norm(step) / self.pace)
            yield np.r_[step, turn / max(1, np.linalg.norm(turn) / MAX_TURN), self.fingers]
        if self.rng.random() < 0.3:
            yield from self.wait(int(self.rng.integers(MAX_PAUSE)))

    def wait(self, steps: int) -> Actions:
        return iter([np.r_[np.zeros(6), self.fingers]] * steps)

    def work_fingers(self, command: float) -> Actions:
        self.fingers = command
        return self.wait(FINGER_STEPS)

    def pick(self, grasp: Callable[[], Pose], lift: float) -> Actions:
        approach = [*self.rng.normal(0, 0.004, 2), self.rng.uniform(0.06, 0.09)]
        yield from self.move(lambda: moved(grasp(), approach), 0.008)
        yield from self.move(grasp, 0.004, speed=0.5)
        yield from self.work_fingers(CLOSE)
        yield from self.move(moved(self.environment.gripper_pose, [0, 0, lift]), 0.02)

    def carrying(self, name: str, target: Pose) -> Callable[[], Pose]:
        """Where the gripper must be for the body that it holds to be at `target`."""
        return lambda: target @ np.linalg.inv(self.body(name)) @ self.environment.gripper_pose

    def let_go(self) -> Actions:
        yield from self.work_fingers(OPEN)
        yield from self.move(moved(self.environment.gripper_pose, [0, 0, 0.08]), 0.02)


def lift(environment: RobosuiteEnvironment) -> Actions:
    arm = Arm(environment)
    yaw = nearest(yaw_of(arm.body("cube_main")), arm.yaw, np.pi / 2)
    yield from arm.pick(lambda: pointing_down(arm.body("cube_main")[:3, 3], yaw), 0.1)


def can(environment: RobosuiteEnvironment) -> Actions:
    arm, task = Arm(environment), environment.task
    yield from arm.pick(lambda: pointing_down(arm.body("Can_main")[:3, 3] + [0, 0, 0.02], arm.yaw), 0.15)
    # The near part of its compartment, whose middle the arm cannot reach while it points down.
    place = task.target_bin_placements[task.object_id] + [-0.045, -0.055, 0.145] + [*arm.rng.normal(0, 0.004, 2), 0]
    yield from arm.move(moved(release := pointing_down(place, arm.yaw), [0, 0, 0.055]), 0.015)
    yield from arm.move(release, 0.008, speed=0.6)
    yield from arm.let_go()


def square(environment: RobosuiteEnvironment) -> Actions:
    arm = Arm(environment)
    handle = yaw_of(arm.body("SquareNut_main"))
    yaw = nearest(handle + np.pi / 2, arm.yaw, np.pi)  # the fingers close along the grip site's x
    yield from arm.pick(lambda: pointing_down(environment.data.site("SquareNut_handle_site").xpos, yaw), 0.17)
    # The handle ends up towards the robot or to a side, whichever leaves the wrist least turned.
    ends = [nearest(end, handle, 2 * np.pi) for end in (np.pi / 2, np.pi, -np.pi / 2)]
    seated = np.eye(4)
    seated[:3, :3] = Rotation.from_euler("z", min(ends, key=lambda end: abs(yaw + end - handle - arm.yaw))).as_matrix()
    seated[:3, 3] = arm.body("peg1")[:3, 3]
    yield from arm.move(arm.carrying("SquareNut_main", moved(seated, [0, 0, 0.135])), 0.003)
    yield from arm.move(arm.carrying("SquareNut_main", moved(seated, [0, 0, 0.05])), 0.01, speed=0.4)
    yield from arm.let_go()


EXPERTS: dict[str, Callable[[RobosuiteEnvironment], Actions]] = {
    "robomimic/Lift": lift,
    "robomimic/Can": can,
    "robomimic/Square": square,
}
