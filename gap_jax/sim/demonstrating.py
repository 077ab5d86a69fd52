"""Has a simulator's scripted expert play a scene, for a demonstration or for the proxy. Runs in a worker."""

import importlib
from collections.abc import Iterator

import numpy as np

from data_pipelines.episode import Episode
from data_pipelines.errors import UserError
from gap_jax.sim.environment import Environment


def expert_actions(environment: Environment, seed: int) -> Iterator[np.ndarray]:
    """Each is to be executed before the next is asked for."""
    spec, actions = environment.spec.environment, environment.spec.actions
    assert spec is not None and actions is not None
    experts = importlib.import_module(f"gap_jax.sim.{spec.simulator}.experts").EXPERTS
    if spec.task not in experts:
        raise UserError(
            f"There is no scripted expert for {spec.task}, only for {', '.join(experts)}. "
            "Pass demonstrations with --config.data.path=trajectory.h5."
        )
    if not actions.translation:
        raise UserError("Scripted experts act in steps of the gripper. Leave data.control_mode unset.")
    environment.reset(seed)
    return experts[spec.task](environment)


def expert_episode(environment: Environment, seed: int) -> tuple[str, Episode | str]:
    """Its name, and the episode or why there is none."""
    name, observations, actions, success = f"expert_{seed}", [], [], False
    for action in expert_actions(environment, seed):
        observations.append(environment.observe())
        actions.append(action)
        success = environment.step(action)
    return name, Episode.from_steps(name, observations, actions, scene_seed=seed) if success else "the expert failed"


def proxy_episode(stride: int, environment: Environment, seed: int) -> tuple[str, Episode | str]:
    """Every `stride`-th frame, with masks and without actions. A dropped object serves as well."""
    name, observations = f"proxy_{seed}", []
    for step, action in enumerate(expert_actions(environment, seed)):
        if step % stride == 0:
            observation, sights = environment.observe(), environment.truth().sights
            observations.append(observation | {c.mask: sights[c.name].mask for c in environment.spec.cameras})
        environment.step(action)
    return name, Episode.from_steps(name, observations, None, scene_seed=seed)
