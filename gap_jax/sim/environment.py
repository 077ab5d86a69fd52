"""The interface that every simulator is seen through."""

import importlib.metadata
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from data_pipelines import storage
from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from gap_jax.sim.shifts import UNCHANGED, Variation
from gap_jax.sim.truth import Touch, Truth

# Each with its distribution's name, and the physics and the control mode that it records in.
SIMULATORS = {
    "maniskill": ("mani_skill", "physx_cpu", "pd_ee_delta_pose"),
    "robosuite": ("robosuite", "mujoco", "OSC_POSE"),
}
CPU_PHYSICS, GPU_PHYSICS = "physx_cpu", "physx_cuda"
ROBOMIMIC = "robomimic/"  # begins the names of robosuite's tasks
Observation = dict[str, np.ndarray]


class Environment(Protocol):
    spec: DatasetSpec  # what its observations and actions are, as measured on the live simulator
    step_limit: int | None  # for imitation, where the task has a customary one

    def reset(self, seed: int, *, variation: Variation = UNCHANGED) -> None:
        """Builds the scene of `seed`, whatever happened before."""

    def step(self, action: np.ndarray) -> bool:
        """Acts without rendering, and says whether the task is solved now."""

    def observe(self, pictures: bool = True) -> Observation:
        """Only what a real robot has. Without `pictures`, nothing of the cameras."""

    def truth(self) -> Truth:
        """At the moment of the last pictures."""

    def touch(self) -> Touch: ...


def spec_for(task: str, control_mode: str | None, image_size: int, **options: Any) -> EnvironmentSpec:
    simulator = "robosuite" if task.startswith(ROBOMIMIC) else "maniskill"
    _, backend, usual_mode = SIMULATORS[simulator]
    return EnvironmentSpec(simulator, task, control_mode or usual_mode, image_size, backend, options)


def installed_version(simulator: str) -> str | None:
    return next((package.version for package in importlib.metadata.distributions(name=SIMULATORS[simulator][0])), None)


def simulator_module(simulator: str) -> ModuleType:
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
