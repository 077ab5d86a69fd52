"""`gap-jax sweep`: hands what is left of a plan to a launcher, and accounts for every run afterwards."""

from pathlib import Path

from data_pipelines.errors import UserError
from data_pipelines.progress import say
from gap_jax import run_folder
from gap_jax.launch.base import Launcher
from gap_jax.sweeps import state
from gap_jax.sweeps.jobs import EVALUATE, TRAIN, Job, local_files, make_jobs
from gap_jax.sweeps.plan import PLAN, Plan

FILES = ("results.csv", "results.md", "results.tex", "report.html")


def require_launchable(sweep: Path, plan: Plan, launcher: Launcher) -> None:
    if not (sweep / PLAN).exists() and (
        taken := [name for name in (run_folder.CONFIG, *FILES) if (sweep / name).exists()]
    ):
        raise UserError(f"{sweep} holds {taken[0]} but is not a sweep. Use another --workdir.")
    launcher.check(sweep, plan)


def dry_run(sweep: Path, plan: Plan, launcher: Launcher, pack: int) -> str:
    require_launchable(sweep, plan, launcher)
    lines, states = [], state.states(sweep, plan)
    jobs = make_jobs(sweep, states, plan.evaluated, pack, launcher.workers)
    for found in states:
        values = " ".join(f"{axis}={found.run.fields.get(axis)}" for axis in plan.axes)
        lines.append(f"{found.status:8}{found.run.name}  {values}")
    return "\n".join([*lines, *launcher.describe(jobs), f"{len(plan.runs)} runs, {len(jobs)} jobs"])


def blame_the_silent(sweep: Path, plan: Plan, jobs: list[Job], launcher: Launcher) -> None:
    """A job that was killed has recorded nothing."""
    by_run = {(job.stage, name): job for job in jobs for name in job.runs}
    for found in state.states(sweep, plan):
        if found.status not in (state.DONE, state.FAILED):
            job = by_run[EVALUATE if found.status == state.TRAINED else TRAIN, found.run.name]
            cause = "Its job ended before it was done: killed, out of memory or out of time. The same command resumes."
            state.record_failure(sweep, found.run.name, job.stage, cause, launcher.log_of(job))


def run_sweep(sweep: Path, plan: Plan, launcher: Launcher, pack: int) -> list[state.State]:
    require_launchable(sweep, plan, launcher)
    with run_folder.exclusive(local_files(sweep)):
        launcher.wait_for_earlier_jobs(sweep)
        plan.write(sweep)
        for found in (states := state.states(sweep, plan)):
            if found.failure:
                state.failure_path(sweep, found.run.name).unlink()
        if jobs := make_jobs(sweep, states, plan.evaluated, pack, launcher.workers):
            say(f"{len(plan.runs)} runs, {len(jobs)} jobs. `gap-jax status {sweep}` shows their progress.")
            launcher.run(jobs)
            blame_the_silent(sweep, plan, jobs, launcher)
    return state.states(sweep, plan)
