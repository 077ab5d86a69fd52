"""Measurements that tests have a simulator worker make."""

import contextlib
import dataclasses
import os
from unittest import mock

import numpy as np

from data_pipelines import maniskill_h5
from gap_jax.sim.demonstrating import expert_actions, expert_episode
from gap_jax.sim.environment import open_environment, spec_for
from gap_jax.sim.truth import Progress


def environment_of(task, image_size=32, control_mode=None):
    return open_environment(spec_for(task, control_mode, image_size))


def cube_in_each_camera(task, actor):
    """The observation with the cube's mask, and the cube's true place in the base frame."""
    import sapien

    environment = environment_of(task, image_size=224)
    environment.reset(3)
    cube = getattr(environment.task, actor)
    cube.set_pose(sapien.Pose([0.105, 0.04, 0.02]))  # where the arm hides it from neither camera
    observation, truth = environment.observe(), environment.truth()
    for camera in environment.spec.cameras:
        observation[camera.mask] = truth.sights[camera.name].mask == truth.entities.index(cube.name) + 1
    return environment.spec, observation, (environment.base_pose.inv() * cube.pose.sp).p


def frames_with_each_shader():
    """With ours, and with SAPIEN's own, and whether each of our files names the table of reflections."""
    from gap_jax.sim.maniskill import shaders

    environment, frames = environment_of("StackCube-v1", image_size=224), []
    for suited_to in (shaders.suited_to, lambda task: contextlib.nullcontext()):
        with mock.patch.object(shaders, "suited_to", suited_to):
            environment.reset(3)
            frames.append([environment.observe()[name] for name in ("image", "wrist_image")])
    texts = [path.read_text() for path in shaders.skyless().glob("minimal/*.frag")]
    return *frames, ["BRDFLUT" in text for text in texts]


def replay(path, number, wrong_seed=False):
    from gap_jax.sim.maniskill.replay import replay

    file = maniskill_h5.open_file(path)
    trajectory = file.read(number)
    return replay(environment_of(file.task), dataclasses.replace(trajectory, seed=trajectory.seed + wrong_seed))


def record_with_maniskill(folder, control_mode, seeds, obs_mode="none", steps=None):
    """Our expert's actions, written by ManiSkill's own recorder."""
    import gymnasium
    from mani_skill.utils.wrappers.record import RecordEpisode

    task = gymnasium.make(
        "StackCube-v1",
        obs_mode=obs_mode,
        control_mode=control_mode,
        render_backend=os.environ["GAP_JAX_RENDERER"],
        sensor_configs={"width": 32, "height": 32},
    )
    recorder = RecordEpisode(task, str(folder), trajectory_name="trajectory", save_video=False)
    for seed in seeds:
        episode = expert_episode(environment_of("StackCube-v1", control_mode=control_mode), seed)[1]
        recorder.reset(seed=seed)
        for action in np.array(episode.actions)[:steps]:
            recorder.step(action)
    recorder.close()
    return folder / "trajectory.h5"


def expert_stages(task, seed, variation, press=0):
    """Whether the expert succeeds, and its stages. It then presses down for `press` steps."""
    environment = environment_of(task)
    actions = expert_actions(environment, seed)
    environment.reset(seed, variation=variation)
    progress, success = Progress(environment.touch().position), False
    for action in actions:
        success = environment.step(action)
        progress.take_in(environment.touch())
    clean = progress.stages
    for _ in range(press):
        environment.step(np.array([0, 0.3, -1, 0, 0, 0, environment.spec.actions.gripper_open]))
        progress.take_in(environment.touch())
    return success, clean, progress.stages
