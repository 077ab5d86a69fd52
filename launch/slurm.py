"""Slurm, through submitit: a job array for each stage, which waits for the one before. Preempted jobs are requeued."""

import dataclasses
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from data_pipelines import storage
from data_pipelines.errors import UserError
from data_pipelines.progress import say
from gap_jax.launch.base import Launcher, by_stage
from gap_jax.sweeps.jobs import TRAIN, Job, local_files
from gap_jax.sweeps.plan import Plan

ARRAY_SIZE = 1000  # Slurm's usual limit
MAX_TIMEOUTS = 20  # after which a job is no longer requeued
LONGEST_POLL_SECONDS, MAX_FAILED_POLLS = 30, 10


@dataclasses.dataclass
class Task:
    job: Job

    def __call__(self) -> None:
        self.process = self.job.start()
        if status := self.process.wait():
            raise RuntimeError(f"The job ended with status {status}. Its log is {self.job.log}")

    def checkpoint(self) -> Any:
        """submitit calls this shortly before the time limit or a preemption, and then requeues what it returns."""
        import submitit

        if process := getattr(self, "process", None):
            process.terminate()
            os.waitpid(process.pid, 0)  # not `wait`, whose lock the interrupted call still holds
        return submitit.helpers.DelayedSubmission(Task(self.job))


def job_name(sweep: Path) -> str:
    return f"gap-jax-{storage.fingerprint(str(sweep))[:10]}"


@dataclasses.dataclass
class Slurm(Launcher):
    workers: int = 32
    partition: str = ""
    account: str = ""
    qos: str = ""
    constraint: str = ""
    gpus: int = 1  # of a training job
    other_gpus: int = 1  # of a job that renders or pre-trains
    cpus: int = 8
    memory_gb: int = 32
    minutes: int = 240
    poll_seconds: int = LONGEST_POLL_SECONDS

    def queued(self, sweep: Path) -> bool:
        command = ["squeue", "--me", "--noheader", "--format=%i", f"--name={job_name(sweep)}"]
        for _ in range(MAX_FAILED_POLLS):  # a busy controller times out now and then
            if not (listing := subprocess.run(command, capture_output=True, text=True)).returncode:
                return bool(listing.stdout.strip())
            time.sleep(1)
        raise UserError(
            f"Slurm does not answer ({listing.stderr.strip()}). Submitted jobs go on; run the command again later."
        )

    def check(self, sweep: Path, plan: Plan) -> None:
        if "%" in str(sweep) or "\n" in str(sweep):
            raise UserError("Slurm would misread a % or a line break in the folder's name. Use another --workdir.")
        if any("\n" in value for value in (self.partition, self.account, self.qos, self.constraint)):
            raise UserError("A --launch value holds a line break. Remove it.")

    def wait(self, sweep: Path) -> None:
        pause = 1.0
        while self.queued(sweep):
            time.sleep(pause := min(1.3 * pause, self.poll_seconds))

    def wait_for_earlier_jobs(self, sweep: Path) -> None:
        if not shutil.which("sbatch"):
            raise UserError("There is no sbatch here. Run this on a Slurm cluster's login node, or use --launch=local.")
        if self.queued(sweep):
            say(f"Waiting for this sweep's earlier jobs. `scancel --name={job_name(sweep)}` would end them.")
            self.wait(sweep)

    def submit(self, jobs: list[Job], after: list[str]) -> str:
        import submitit

        sweep = jobs[0].sweep
        executor = submitit.SlurmExecutor(local_files(sweep) / "slurm", max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=job_name(sweep),
            time=self.minutes,
            cpus_per_task=self.cpus,
            gpus_per_node=(self.gpus if jobs[0].stage == TRAIN else self.other_gpus) or None,
            mem=f"{self.memory_gb}G",
            array_parallelism=self.workers,
            dependency=f"afterany:{':'.join(after)}" if after else None,
            additional_parameters={"requeue": True},
            stderr_to_stdout=True,
            **{name: getattr(self, name) or None for name in ("partition", "account", "qos", "constraint")},
        )
        try:
            submitted = executor.submit_array([Task(job) for job in jobs])
        except submitit.core.utils.FailedJobError as error:
            raise UserError(
                f"Slurm refused the jobs: {str(error).strip()}\nChange the --launch fields to suit the cluster."
            ) from None
        return submitted[0].job_id.partition("_")[0]

    def run(self, jobs: list[Job]) -> None:
        arrays: list[str] = []
        for stage in by_stage(jobs):
            arrays = [self.submit(stage[n : n + ARRAY_SIZE], arrays) for n in range(0, len(stage), ARRAY_SIZE)]
            say(f"Submitted {len(stage)} {stage[0].stage} jobs as {', '.join(arrays)}.")
        say("They go on if this command is interrupted; run again, it waits for them and writes the report.")
        self.wait(jobs[0].sweep)


LAUNCHER = Slurm
