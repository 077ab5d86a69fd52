"""The interface that every simulator is seen through."""

import importlib
from types import ModuleType
from typing import Protocol

import numpy as np

from data_pipelines import storage
from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from data_pipelines.errors import UserError

SIMULATORS = ("maniskill",)
CPU_PHYSICS, GPU_PHYSICS = "physx_cpu", "physx_cuda"
Observation = dict[str, np.ndarray]


class Environment(Protocol):
    spec: DatasetSpec  # what its observations and actions are, as measured on the live simulator
    step_limit: int | None  # for imitation, where the task has a customary one

    def reset(self, seed: int) -> None:
        """Builds the scene of `seed`, whatever happened before."""

    def step(self, action: np.ndarray) -> bool:
        """Acts without rendering, and says whether the task is solved now."""

    def observe(self) -> Observation:
        """Only what a real robot has."""


def simulator_module(simulator: str) -> ModuleType:
    if simulator not in SIMULATORS:
        raise UserError(f"Unknown simulator {simulator!r}. This gap-jax has: {', '.join(SIMULATORS)}.")
    return importlib.import_module(f"gap_jax.sim.{simulator}.environment")


_open_environments: dict[str, Environment] = {}


def open_environment(spec: EnvironmentSpec) -> Environment:
    """This process's environment for `spec`, built at the first call."""
    key = storage.fingerprint(spec.simulator, spec.task, spec.control_mode, spec.image_size, spec.backend, spec.options)
    if key not in _open_environments:
        _open_environments[key] = simulator_module(spec.simulator).make(spec)
    return _open_environments[key]


def describe(spec: EnvironmentSpec) -> tuple[DatasetSpec, int | None]:
    environment = open_environment(spec)
    return environment.spec, environment.step_limit
