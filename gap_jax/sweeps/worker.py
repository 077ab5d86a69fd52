"""Does one job of a sweep. Each run's failure is recorded, and the job goes on with the others."""

import contextlib
import ctypes
import signal
import traceback
from collections.abc import Iterator
from pathlib import Path

from data_pipelines.errors import UserError, explain
from data_pipelines.progress import say
from gap_jax import hosts, pipeline, sources
from gap_jax.sim.scenes import Simulators
from gap_jax.sweeps.jobs import EVALUATE, PREPARE
from gap_jax.sweeps.plan import RUNS, Plan, Planned
from gap_jax.sweeps.state import failure_path, record_failure

PR_SET_PDEATHSIG = 1


class Worker:
    def __init__(self, sweep: Path, stage: str, log: str):
        self.sweep, self.stage, self.log, self.failed = sweep, stage, log, False

    def fail(self, name: str, error: Exception) -> None:
        cause = explain(error) or "".join(traceback.format_exception_only(error)).strip()
        say(f"{name} failed: {cause if explain(error) else ''.join(traceback.format_exception(error))}")
        self.failed = True
        if not hosts.number():
            record_failure(self.sweep, name, self.stage, cause, self.log)

    @contextlib.contextmanager
    def blaming(self, names: list[str]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for name in names:
                self.fail(name, error)

    def open(self, planned: Planned) -> contextlib.AbstractContextManager[pipeline.Run]:
        # It waits for the folder, since a job that was just stopped may still be saving its checkpoint.
        config = planned.config()
        return pipeline.opened(config, self.sweep / RUNS / planned.name, sources.resolve(config), wait=True)

    def learn(self, planned: list[Planned]) -> None:
        with contextlib.ExitStack() as stack:
            runs = []
            for run in planned:
                with self.blaming([run.name]):
                    runs.append(stack.enter_context(self.open(run)))
            runs = [run for run in runs if not run.trained]
            with self.blaming([run.name for run in runs]):
                failures = pipeline.learn(runs, "pretrain" if self.stage == PREPARE else "train")[1] if runs else {}
                for name, error in failures.items():
                    self.fail(name, error)

    def evaluate(self, planned: list[Planned]) -> None:
        with Simulators() as simulators:
            for run in planned:
                with self.blaming([run.name]), self.open(run) as own:
                    if own.trained:
                        pipeline.finish(own, simulators)


def work(sweep: Path, stage: str, names: list[str], log: str) -> bool:
    """Whether every run got through."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)  # a killed sweep leaves no job behind
    runs = {run.name: run for run in Plan.read(sweep).runs}
    if unknown := [name for name in names if name not in runs]:
        raise UserError(f"The sweep in {sweep} no longer has the run {unknown[0]}. Run `gap-jax sweep` again.")
    # A run that failed in an earlier stage keeps that cause.
    planned, worker = (
        [runs[name] for name in names if not failure_path(sweep, name).exists()],
        Worker(sweep, stage, log),
    )
    (worker.evaluate if stage == EVALUATE else worker.learn)(planned)
    return not worker.failed
