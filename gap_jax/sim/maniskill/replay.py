"""Replays recorded trajectories for their frames, converting their actions to the environment's control mode."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import sapien

from data_pipelines.episode import Episode
from data_pipelines.errors import UserError
from data_pipelines.maniskill_h5 import Trajectory, TrajectoryFile
from gap_jax.sim.environment import open_environment
from gap_jax.sim.maniskill.environment import ManiSkillEnvironment, unbatch
from gap_jax.sim.maniskill.motion import action_towards, limit

MAX_CATCH_UP_STEPS = 4  # for a set point that is further away than one action reaches
MAX_SETTLE_STEPS = 10  # the converted arm lags a little, and tasks ask for objects at rest


def restore_start(environment: ManiSkillEnvironment, trajectory: Trajectory) -> None:
    assert environment.spec.actions is not None
    if trajectory.actions.shape[1:] != (environment.spec.actions.size,):
        raise UserError(
            f"{trajectory.name} has actions of shape {trajectory.actions.shape}, but {trajectory.control_mode} takes "
            f"{environment.spec.actions.size} values a step. Correct control_mode in the JSON file."
        )
    environment.reset(trajectory.seed, trajectory.first_state)


def set_points(source: ManiSkillEnvironment, trajectory: Trajectory) -> Iterator[sapien.Pose]:
    """Where each action told the gripper to go. Following the poses that it reached would add the lag twice."""
    restore_start(source, trajectory)
    robot, arm = source.task.agent.robot, source.arm
    kinematics = robot.create_pinocchio_model()
    for action in trajectory.actions:
        source.step(action)
        joints = unbatch(robot.qpos).copy()
        if hasattr(arm, "_target_qpos"):  # velocity control has no set point
            joints[arm.active_joint_indices.numpy()] = unbatch(arm._target_qpos)
        kinematics.compute_forward_kinematics(joints)
        yield source.base_pose * kinematics.get_link_pose(int(source.task.agent.tcp.index))


def converted_actions(environment: ManiSkillEnvironment, trajectory: Trajectory) -> Iterator[np.ndarray]:
    """Actions, each to be executed before the next is asked for."""
    spec, recorded_in = environment.spec.actions, environment.spec.environment
    assert spec is not None and recorded_in is not None
    if trajectory.control_mode == spec.control_mode:
        restore_start(environment, trajectory)
        yield from trajectory.actions
        return
    if not spec.translation:
        raise UserError(
            f"Actions in {trajectory.control_mode} cannot be converted to {spec.control_mode}. Set "
            f"--config.data.control_mode to {trajectory.control_mode}, pd_ee_delta_pose or pd_ee_delta_pos."
        )
    source = open_environment(dataclasses.replace(recorded_in, control_mode=trajectory.control_mode))
    assert isinstance(source, ManiSkillEnvironment)
    targets = list(set_points(source, trajectory))
    environment.reset(trajectory.seed, trajectory.first_state)
    arm_size = len(spec.relative)
    for target, recorded in zip(targets, trajectory.actions, strict=True):
        for _ in range(MAX_CATCH_UP_STEPS):
            wanted = action_towards(environment, target)
            # The arm comes first in every control mode, and the other parts are commanded alike in all.
            wanted[arm_size:] = recorded[len(recorded) - (spec.size - arm_size) :]
            action = limit(environment, wanted)
            yield action
            if np.allclose(action, wanted):
                break


def replay(environment: ManiSkillEnvironment, trajectory: Trajectory) -> Episode | str:
    """The episode as the environment's own actions bring it about, or why there is none."""
    if trajectory.damage or not trajectory.success:
        return trajectory.damage or "it is recorded as a failure"
    spec = environment.spec.actions
    assert spec is not None
    observations, actions, success = [], [], False

    def act(action: np.ndarray) -> bool:
        observations.append(environment.observe())
        actions.append(action)
        return environment.step(action)

    for action in converted_actions(environment, trajectory):
        success |= act(action)
    stay = np.array(actions[-1])
    stay[spec.relative] = 0
    for _ in range(MAX_SETTLE_STEPS if spec.relative else 0):
        success = success or act(stay)
    if not success:
        return f"its replay in {spec.control_mode} does not solve the task"
    return Episode.from_steps(trajectory.name, observations, actions, scene_seed=trajectory.seed)


def demonstration(environment: ManiSkillEnvironment, file: TrajectoryFile, number: int) -> tuple[str, Episode | str]:
    return (trajectory := file.read(number)).name, replay(environment, trajectory)
