"""Cuts a sweep's unfinished runs into jobs. Each job is a `gap-jax job` command, which any engine can start."""

import collections
import dataclasses
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from data_pipelines import buckets, storage
from gap_jax.config import PACKED
from gap_jax.sweeps.state import DONE, TRAINED, State

PREPARE, TRAIN, EVALUATE = STAGES = ("prepare", "train", "evaluate")
PREPARED = (
    "task",
    "data.",
    "proxy.",
    "backbone.",
    "pretrain.",
    "affordance.",
    "adapter.width",
    "adapter.bottleneck",
    "adapter.keypoints",
)


def local_files(sweep: Path) -> Path:
    """Where logs and a scheduler's files go."""
    return storage.cache_root() / "sweeps" / storage.fingerprint(str(sweep)) if buckets.is_remote(sweep) else sweep


@dataclasses.dataclass(frozen=True)
class Job:
    sweep: Path
    stage: str
    runs: list[str]

    @property
    def log(self) -> Path:
        return local_files(self.sweep) / "logs" / f"{self.stage}-{self.runs[0]}.log"

    def arguments(self, log: object) -> list[str]:
        return ["job", str(self.sweep), self.stage, *self.runs, f"--log={log}"]

    def start(self, prefix: tuple[str, ...] = ()) -> subprocess.Popen:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            command = [*prefix, sys.executable, "-m", "gap_jax", *self.arguments(self.log)]
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def grouped(found: list[State], matters: Callable[[str], Any]) -> list[list[str]]:
    """The names of runs that agree in every field that `matters`."""
    groups = collections.defaultdict(list)
    for state in found:
        groups[repr([item for item in state.run.fields.items() if matters(item[0])])].append(state.run.name)
    return list(groups.values())


def make_jobs(sweep: Path, found: list[State], evaluated: bool, pack: int, workers: int) -> list[Job]:
    """Packs are made smaller where `workers` would otherwise stand idle."""

    def packs(stage: str, groups: list[list[str]]) -> list[Job]:
        size = max(1, min(pack, -(-sum(map(len, groups)) // workers)))
        return [Job(sweep, stage, names[n : n + size]) for names in groups for n in range(0, len(names), size)]

    unfinished = [state for state in found if state.progress != DONE]
    untrained = [state for state in unfinished if state.progress != TRAINED]
    jobs = [Job(sweep, PREPARE, names[:1]) for names in grouped(untrained, lambda field: field.startswith(PREPARED))]
    jobs += packs(TRAIN, grouped(untrained, lambda field: field not in PACKED))
    return jobs + packs(
        EVALUATE, grouped(unfinished if evaluated else [], lambda field: field in ("task", "data.path", "name"))
    )
