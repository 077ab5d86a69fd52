"""What a sweep asks of a launcher."""

import abc
import dataclasses
import importlib
import pkgutil
import shlex
from pathlib import Path
from typing import Any

from data_pipelines.errors import UserError, suggestion
from gap_jax.sweeps.jobs import STAGES, Job
from gap_jax.sweeps.plan import Plan


@dataclasses.dataclass
class Launcher(abc.ABC):
    """Its fields are set with --launch.FIELD=VALUE."""

    workers: int = 1  # jobs that run at once

    def check(self, sweep: Path, plan: Plan) -> None:  # noqa: B027
        """Refuses a sweep that it cannot run."""

    def wait_for_earlier_jobs(self, sweep: Path) -> None:  # noqa: B027
        """Jobs on a cluster outlive the command that submitted them."""

    def log_of(self, job: Job) -> str:
        return str(job.log)

    def describe(self, jobs: list[Job]) -> list[str]:
        return [shlex.join(["gap-jax", *job.arguments(job.log)]) for job in jobs]

    @abc.abstractmethod
    def run(self, jobs: list[Job]) -> None:
        """Runs each stage after the one before, whether or not its jobs succeeded, and returns when all have ended."""


def by_stage(jobs: list[Job]) -> list[list[Job]]:
    return [group for stage in STAGES if (group := [job for job in jobs if job.stage == stage])]


def make_launcher(name: str, flags: list[str]) -> Launcher:
    known = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name != "base"]
    if name not in known:
        raise UserError(f"There is no launcher {name!r}. {suggestion(name, known)}Choose from: {', '.join(known)}.")
    kind = importlib.import_module(f"gap_jax.launch.{name}").LAUNCHER
    types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(kind)}
    values = {}
    for flag in flags:
        field, equals, value = flag.removeprefix("--launch.").partition("=")
        if field not in types or not equals:
            raise UserError(
                f"{name} does not take {flag}. {suggestion(field, types)}"
                f"Set, as --launch.FIELD=VALUE: {', '.join(types)}."
            )
        if types[field] is int and not (value.isdecimal() and (int(value) or field != "workers")):
            raise UserError(f"--launch.{field} is {value!r}. Give a whole number, and at least one worker.")
        values[field] = types[field](value)
    return kind(**values)
