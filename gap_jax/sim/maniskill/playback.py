"""Plays a recorded trajectory back as it is: its states for frames, and its actions to see whether they still work."""

from collections.abc import Iterator

from data_pipelines import maniskill_h5
from data_pipelines.episode import Episode
from data_pipelines.errors import Damaged
from gap_jax.sim.environment import Observation
from gap_jax.sim.maniskill.environment import ManiSkillEnvironment
from gap_jax.sim.maniskill.replay import restore_start


def actions_succeed(environment: ManiSkillEnvironment, file: maniskill_h5.TrajectoryFile, number: int) -> bool:
    trajectory = file.read(number)
    restore_start(environment, trajectory)
    return any(environment.step(action) for action in trajectory.actions)


def from_states(environment: ManiSkillEnvironment, file: maniskill_h5.TrajectoryFile, number: int) -> Episode:
    """A file without states has its actions played from the scene of its seed."""
    trajectory, states = file.read(number), file.states(number)
    restore_start(environment, trajectory)

    def observations() -> Iterator[Observation]:
        for step, action in enumerate(trajectory.actions):
            if states:
                environment.task.set_state_dict(maniskill_h5.rows(states, slice(step, step + 1)))
            yield environment.observe()
            if not states:
                environment.step(action)

    try:
        details = {"scene_seed": trajectory.seed, "success": trajectory.success}
        return Episode.from_steps(trajectory.name, observations(), trajectory.actions, **details)
    except (IndexError, KeyError, RuntimeError) as error:
        raise Damaged(f"its states do not fit this ManiSkill's {file.task} ({error!r})") from None
