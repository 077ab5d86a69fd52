"""Several scenes at once, driven a chunk of actions at a time: the interface, and CPU physics in worker processes."""

import concurrent.futures
import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from typing import Any, Protocol

import numpy as np

from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from data_pipelines.errors import UserError
from gap_jax.sim.environment import CPU_PHYSICS, Observation, describe, open_environment
from gap_jax.sim.workers import simulator_workers

MAX_PROCESSES = 256


@dataclasses.dataclass(frozen=True)
class Outcome:
    successes: list[bool]  # after each step that was taken
    start: str = ""  # a hash of a scene that has just begun


class Scenes(Protocol):
    """Each of `count` slots holds one scene at a time."""

    count: int
    in_waves: bool  # whether starting any scene ends all the others

    def describe(self) -> tuple[DatasetSpec, int | None]: ...

    def start(self, seeds: dict[int, int]) -> None: ...

    def execute(self, actions: dict[int, np.ndarray], stop_at_success: bool) -> None: ...

    def wait(self) -> dict[int, Outcome]:
        """For at least one slot to be done with what it was last told."""

    def observations(self) -> dict[str, Any]:
        """With a row for each slot, current for those that `wait` returned."""


def digest(arrays: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(arrays[key].tobytes() for key in sorted(arrays))).hexdigest()[:24]


def start(spec: EnvironmentSpec, seed: int) -> tuple[Outcome, Observation]:
    environment = open_environment(spec)
    environment.reset(seed)
    return Outcome([], digest(observation := environment.observe())), observation


def execute(spec: EnvironmentSpec, actions: np.ndarray, stop_at_success: bool) -> tuple[Outcome, Observation]:
    environment, successes = open_environment(spec), []
    for action in actions:
        successes.append(environment.step(action))
        if successes[-1] and stop_at_success:
            break
    return Outcome(successes), environment.observe()


class WorkerScenes:
    """With `together`, all slots are waited for, since an accelerator takes a batch as fast as one scene."""

    in_waves = False

    def __init__(self, workers: list[Executor], spec: EnvironmentSpec, together: bool = False):
        self.workers, self.spec, self.count, self.together = workers, spec, len(workers), together
        self.busy: dict[Future, int] = {}
        self.batch: dict[str, np.ndarray] = {}

    def describe(self) -> tuple[DatasetSpec, int | None]:
        return [future.result() for future in [worker.submit(describe, self.spec) for worker in self.workers]][0]  # noqa: RUF015

    def start(self, seeds: dict[int, int]) -> None:
        self.busy |= {self.workers[slot].submit(start, self.spec, seed): slot for slot, seed in seeds.items()}

    def execute(self, actions: dict[int, np.ndarray], stop_at_success: bool) -> None:
        for slot, chunk in actions.items():
            self.busy[self.workers[slot].submit(execute, self.spec, chunk, stop_at_success)] = slot

    def wait(self) -> dict[int, Outcome]:
        condition = concurrent.futures.ALL_COMPLETED if self.together else concurrent.futures.FIRST_COMPLETED
        outcomes = {}
        for future in concurrent.futures.wait(self.busy, return_when=condition).done:
            slot = self.busy.pop(future)
            outcomes[slot], observation = future.result()
            self.batch = self.batch or {key: np.stack([value] * self.count) for key, value in observation.items()}
            for key, value in observation.items():
                self.batch[key][slot] = value
        return outcomes

    def observations(self) -> dict[str, np.ndarray]:
        return self.batch


class Simulators(contextlib.ExitStack):
    """Starts environments at first need, and keeps them for further evaluations."""

    def __init__(self) -> None:
        super().__init__()
        self.workers: list[Executor] = []
        self.parallel: dict[str, Any] = {}

    def parallel_scenes(self, spec: EnvironmentSpec, count: int) -> Scenes:
        from gap_jax.sim.maniskill.parallel import ParallelScenes

        if (key := repr((spec, count))) not in self.parallel:
            self.parallel = {}  # one at a time, for the GPU's memory
            self.parallel = {key: ParallelScenes(spec, count, self.workers[0])}
        return self.parallel[key]

    @contextlib.contextmanager
    def scenes(self, spec: EnvironmentSpec, count: int, together: bool = False) -> Iterator[Scenes]:
        processes = count if spec.backend == CPU_PHYSICS else 1
        if processes > MAX_PROCESSES:
            raise UserError(
                f"CPU physics takes a process for each environment. Lower num_envs to {MAX_PROCESSES} or less."
            )
        self.workers += [self.enter_context(simulator_workers(1)) for _ in range(processes - len(self.workers))]
        try:
            yield (
                WorkerScenes(self.workers[:count], spec, together)
                if spec.backend == CPU_PHYSICS
                else self.parallel_scenes(spec, count)
            )
        except BaseException:  # they may have crashed, or still be busy
            self.workers, self.parallel = [], {}
            with self.pop_all():
                raise
