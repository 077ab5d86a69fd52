"""What GPU-parallel scenes ask of a CPU environment. These run in a worker."""

from typing import Any

from data_pipelines.episode import EnvironmentSpec
from data_pipelines.maniskill_h5 import rows
from gap_jax.sim.environment import open_environment
from gap_jax.sim.play import start


def finger_range(spec: EnvironmentSpec) -> list[float] | None:
    environment: Any = open_environment(spec)
    return environment.finger_range


def first_state(spec: EnvironmentSpec, seed: int) -> tuple[dict[str, Any], str]:
    """The scene's state, and the hash that CPU rollouts give its start."""
    from mani_skill.utils.common import to_numpy

    environment: Any = open_environment(spec)
    outcome, _ = start(spec, seed)
    return rows(to_numpy(environment.task.get_state_dict()), slice(1)), outcome.start
