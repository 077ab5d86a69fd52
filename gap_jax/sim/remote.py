"""An environment in a worker process, driven a chunk of actions at a time."""

import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from gap_jax.sim.environment import Observation, describe, open_environment
from gap_jax.sim.workers import simulator_workers


@dataclasses.dataclass(frozen=True)
class Outcome:
    steps: int
    success: bool
    observations: list[Observation]  # the last follows the last step


def start(spec: EnvironmentSpec, seed: int) -> Observation:
    environment = open_environment(spec)
    environment.reset(seed)
    return environment.observe()


def execute(spec: EnvironmentSpec, actions: np.ndarray, observe_every: int) -> Outcome:
    environment, observations = open_environment(spec), []
    for steps, action in enumerate(actions, start=1):
        success = environment.step(action)
        if success or steps == len(actions) or steps % observe_every == 0:
            observations.append(environment.observe())
        if success:
            break
    return Outcome(steps, success, observations)


@dataclasses.dataclass(frozen=True)
class RemoteEnvironment:
    worker: Executor  # of exactly one process, which holds the scene between calls
    spec: EnvironmentSpec

    def describe(self) -> tuple[DatasetSpec, int | None]:
        return self.worker.submit(describe, self.spec).result()

    def start(self, seed: int) -> Observation:
        return self.worker.submit(start, self.spec, seed).result()

    def execute(self, actions: np.ndarray, observe_every: int) -> Outcome:
        """Stops at the first success."""
        return self.worker.submit(execute, self.spec, actions, observe_every).result()


class Simulators(contextlib.ExitStack):
    """Worker processes that are started at first need, and kept with their environments for further evaluations."""

    def __init__(self) -> None:
        super().__init__()
        self.workers: list[Executor] = []

    @contextlib.contextmanager
    def environments(self, spec: EnvironmentSpec, count: int) -> Iterator[list[RemoteEnvironment]]:
        self.workers += [self.enter_context(simulator_workers(1)) for _ in range(count - len(self.workers))]
        try:
            yield [RemoteEnvironment(worker, spec) for worker in self.workers[:count]]
        except BaseException:  # they may have crashed, or still be busy
            self.workers = []
            with self.pop_all():
                raise
