"""Several scenes at once, driven a chunk of actions at a time: the interface, and CPU physics in worker processes."""

import concurrent.futures
import contextlib
from collections.abc import Container, Iterator
from concurrent.futures import Executor, Future
from typing import Any, Protocol

import numpy as np

from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from data_pipelines.errors import UserError
from gap_jax.sim.environment import GPU_PHYSICS, describe
from gap_jax.sim.play import Outcome, Setup, execute, start
from gap_jax.sim.workers import simulator_workers

MAX_PROCESSES = 256


class Scenes(Protocol):
    """Each of `count` slots holds one scene at a time."""

    count: int
    in_waves: bool  # whether starting any scene ends all the others

    def describe(self) -> tuple[DatasetSpec, int | None]: ...

    def start(self, seeds: dict[int, int], setup: Setup) -> None: ...

    def execute(self, actions: dict[int, np.ndarray], stop_at_success: bool, blind: Container[int]) -> None:
        """The slots in `blind` need no new frames."""

    def wait(self) -> dict[int, Outcome]:
        """For at least one slot to be done with what it was last told."""

    def observations(self) -> dict[str, Any]:
        """With a row for each slot, current for those that `wait` returned."""


class WorkerScenes:
    """With `together`, all slots are waited for, since an accelerator takes a batch as fast as one scene."""

    in_waves = False

    def __init__(self, workers: list[Executor], spec: EnvironmentSpec, together: bool = False):
        self.workers, self.spec, self.count, self.together = workers, spec, len(workers), together
        self.busy: dict[Future, int] = {}
        self.batch: dict[str, np.ndarray] = {}

    def describe(self) -> tuple[DatasetSpec, int | None]:
        return [future.result() for future in [worker.submit(describe, self.spec) for worker in self.workers]][0]  # noqa: RUF015

    def start(self, seeds: dict[int, int], setup: Setup) -> None:
        self.busy |= {self.workers[slot].submit(start, self.spec, seed, setup): slot for slot, seed in seeds.items()}

    def execute(self, actions: dict[int, np.ndarray], stop_at_success: bool, blind: Container[int]) -> None:
        for slot, chunk in actions.items():
            self.busy[self.workers[slot].submit(execute, chunk, stop_at_success, slot not in blind)] = slot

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
        self.workers: dict[str, list[Executor]] = {}  # by simulator
        self.parallel: dict[str, Any] = {}

    def parallel_scenes(self, spec: EnvironmentSpec, count: int) -> Scenes:
        from gap_jax.sim.maniskill.parallel import ParallelScenes

        if (key := repr((spec, count))) not in self.parallel:
            self.parallel = {}  # one at a time, for the GPU's memory
            self.parallel = {key: ParallelScenes(spec, count, self.workers[spec.simulator][0])}
        return self.parallel[key]

    @contextlib.contextmanager
    def scenes(self, spec: EnvironmentSpec, count: int, together: bool = False) -> Iterator[Scenes]:
        processes = 1 if spec.backend == GPU_PHYSICS else count
        if processes > MAX_PROCESSES:
            raise UserError(
                f"CPU physics takes a process for each environment. Lower num_envs to {MAX_PROCESSES} or less."
            )
        workers = self.workers.setdefault(spec.simulator, [])
        workers += [self.enter_context(simulator_workers(1, spec.simulator)) for _ in range(processes - len(workers))]
        try:
            yield (
                self.parallel_scenes(spec, count)
                if spec.backend == GPU_PHYSICS
                else WorkerScenes(workers[:count], spec, together)
            )
        except BaseException:  # they may have crashed, or still be busy
            self.workers, self.parallel = {}, {}
            with self.pop_all():
                raise
