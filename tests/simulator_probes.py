"""Measurements that tests have a simulator worker make."""

import dataclasses
import os

import numpy as np

from data_pipelines import maniskill_h5
from data_pipelines.episode import EnvironmentSpec
from gap_jax.sim.environment import open_environment


def environment_of(task, image_size=32, control_mode="pd_ee_delta_pose"):
    return open_environment(EnvironmentSpec("maniskill", task, control_mode, image_size))


def cube_in_each_camera(task, actor):
    """The observation with the cube's mask, and the cube's true place in the base frame."""
    import sapien

    environment = environment_of(task, image_size=224)
    environment.reset(3)
    cube = getattr(environment.task, actor)
    cube.set_pose(sapien.Pose([0.105, 0.04, 0.02]))  # where the arm hides it from neither camera
    return environment.spec, environment.observe([[cube]]), (environment.base_pose.inv() * cube.pose.sp).p


def replay(path, number, wrong_seed=False):
    from gap_jax.sim.maniskill.replay import replay

    file = maniskill_h5.open_file(path)
    trajectory = file.read(number)
    return replay(environment_of(file.task), dataclasses.replace(trajectory, seed=trajectory.seed + wrong_seed))


def record_with_maniskill(folder, control_mode, seeds, obs_mode="none", steps=None):
    """Our expert's actions, written by ManiSkill's own recorder."""
    import gymnasium
    from mani_skill.utils.wrappers.record import RecordEpisode

    from gap_jax.sim.maniskill import experts

    task = gymnasium.make(
        "StackCube-v1",
        obs_mode=obs_mode,
        control_mode=control_mode,
        render_backend=os.environ["GAP_JAX_RENDERER"],
        sensor_configs={"width": 32, "height": 32},
    )
    recorder = RecordEpisode(task, str(folder), trajectory_name="trajectory", save_video=False)
    for seed in seeds:
        episode = experts.record(environment_of("StackCube-v1", control_mode=control_mode), seed)
        recorder.reset(seed=seed)
        for action in np.array(episode.actions)[:steps]:
            recorder.step(action)
    recorder.close()
    return folder / "trajectory.h5"
