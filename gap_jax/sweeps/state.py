"""How far each run of a sweep has come, read from its folder alone."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from data_pipelines import buckets, storage
from gap_jax import run_folder
from gap_jax.sweeps.plan import RUNS, Plan, Planned

FAILURES = "failures"
DONE, FAILED, TRAINED, STARTED, WAITING = "done", "failed", "trained", "started", "waiting"


@dataclasses.dataclass(frozen=True)
class State:
    run: Planned
    folder: Path
    progress: str
    failure: dict[str, Any] | None  # its stage, cause and log

    @property
    def status(self) -> str:
        return FAILED if self.failure and self.progress != DONE else self.progress

    def detail(self) -> str:
        if self.failure and self.status == FAILED:
            return "{stage}: {cause}\n    log: {log}".format(**self.failure)
        if self.progress == STARTED and (rows := storage.read_json_lines(self.folder / "metrics.jsonl")):
            return f"step {rows[-1]['step']} of {self.run.fields['train.steps']}"
        return ""


def failure_path(sweep: Path, name: str) -> Path:
    return sweep / FAILURES / f"{name}.json"


def record_failure(sweep: Path, name: str, stage: str, cause: str, log: str) -> None:
    run_folder.write(failure_path(sweep, name), {"stage": stage, "cause": cause, "log": log})


def state_of(sweep: Path, run: Planned, evaluated: bool) -> State:
    folder, failure = sweep / RUNS / run.name, failure_path(sweep, run.name)
    if (folder / run_folder.RESULTS).exists() and (folder / run_folder.REPORT).exists():
        progress = DONE
    elif run_folder.is_trained(folder, run.fields["train.steps"]):
        progress = TRAINED if evaluated else DONE
    else:
        progress = STARTED if (folder / run_folder.CONFIG).exists() else WAITING
    return State(run, folder, progress, run_folder.read(failure) if failure.exists() else None)


def states(sweep: Path, plan: Plan) -> list[State]:
    with ThreadPoolExecutor(buckets.TRANSFERS if buckets.is_remote(sweep) else 1) as threads:
        return list(threads.map(lambda run: state_of(sweep, run, plan.evaluated), plan.runs))


def describe(found: list[State]) -> str:
    """A line for each run that is under way or has failed, and the counts."""
    lines = [f"{s.status:8}{s.run.name}  {s.detail()}".rstrip() for s in found if s.status not in (DONE, WAITING)]
    counts = {status: sum(s.status == status for s in found) for status in (DONE, TRAINED, STARTED, WAITING, FAILED)}
    return "\n".join([*lines, f"{len(found)} runs: " + ", ".join(f"{n} {status}" for status, n in counts.items() if n)])
