"""TPU pods, through xpk: a workload for each training job. TPU hosts cannot render, so this machine evaluates."""

import dataclasses
import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from data_pipelines import buckets, storage
from data_pipelines.errors import STOPPED_STATUS, UserError
from data_pipelines.progress import say
from gap_jax.launch.base import Launcher
from gap_jax.launch.local import Local
from gap_jax.sweeps.jobs import EVALUATE, TRAIN, Job
from gap_jax.sweeps.plan import Plan
from gap_jax.training.log import WANDB_VARIABLE

REQUIRED = ("cluster", "tpu_type", "image")
assert STOPPED_STATUS >= 127, "xpk restarts a workload only after these statuses"


def workload(job: Job) -> str:
    """The same for the same job, so that the cluster never runs two of it."""
    return f"gap-jax-{storage.fingerprint(str(job.sweep), job.runs)[:16]}"


@dataclasses.dataclass
class Tpu(Launcher):
    cluster: str = ""
    tpu_type: str = ""
    image: str = ""  # built from launch/Dockerfile
    project: str = ""
    zone: str = ""
    priority: str = "medium"
    restarts: int = 20

    def check(self, sweep: Path, plan: Plan) -> None:
        if missing := [name for name in REQUIRED if not getattr(self, name)]:
            raise UserError(
                f"The tpu launcher needs {', '.join(f'--launch.{name}' for name in missing)}. "
                "docs/sweeps.md has an example."
            )
        paths = {"--workdir": [sweep], "data.path": [run.fields["data.path"] for run in plan.runs]}
        paths["proxy.path"] = [run.fields["proxy.path"] for run in plan.runs if run.fields["pretrain.steps"]]
        prompted = [
            run.fields for run in plan.runs if "affordance.path" in run.fields and not run.fields["adapter.regions"]
        ]
        paths["affordance.path"] = [fields["affordance.path"] for fields in prompted]
        if local := [name for name, values in paths.items() if not all(map(buckets.is_remote, values))]:
            raise UserError(
                f"TPU hosts neither render nor see this machine's files, so {' and '.join(local)} must be gs:// paths. "
                "Make the datasets with `gap-jax collect` and `gap-jax pretrain`, and copy them there."
            )

    def xpk(self, action: str, *flags: str) -> list[str]:
        place = [f"--{name}={value}" for name in ("cluster", "project", "zone") if (value := getattr(self, name))]
        return ["xpk", "workload", action, *place, *flags]

    def commands(self, job: Job) -> list[list[str]]:
        """Clear an ended workload of that name, create it, wait for it."""
        name = workload(job)
        wandb = [f"--wandb={project}"] if (project := os.environ.get(WANDB_VARIABLE)) else []  # pods inherit nothing
        command = shlex.join(["gap-jax", *job.arguments(self.log_of(job)), "--distributed", *wandb])
        settings = [f"--tpu-type={self.tpu_type}", f"--docker-image={self.image}", f"--priority={self.priority}"]
        settings += [f"--max-restarts={self.restarts}", "--termination-grace-period-seconds=120"]
        return [
            self.xpk("delete", f"--workload={name}", "--force"),
            self.xpk("create", f"--workload={name}", *settings, f"--command={command}"),
            self.xpk("list", f"--wait-for-job-completion={name}"),
        ]

    def log_of(self, job: Job) -> str:
        return f"Cloud Logging, workload {workload(job)}" if job.stage == TRAIN else str(job.log)

    def describe(self, jobs: list[Job]) -> list[str]:
        on_pods = [shlex.join(command) for job in jobs if job.stage == TRAIN for command in self.commands(job)]
        return on_pods + super().describe([job for job in jobs if job.stage == EVALUATE])

    def wait_for_earlier_jobs(self, sweep: Path) -> None:
        if not shutil.which("xpk"):
            raise UserError(
                "xpk is not installed. Run `pip install xpk`, in an environment of its own, and put it on PATH."
            )
        if (listing := subprocess.run(self.xpk("list"), capture_output=True, text=True)).returncode:
            raise UserError(
                f"xpk cannot list the workloads of {self.cluster}: {listing.stdout[-500:]}\nCheck the --launch fields."
            )

    def train(self, job: Job) -> None:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        with job.log.open("ab") as log:
            clear, create, wait = self.commands(job)
            subprocess.call(clear, stdin=subprocess.DEVNULL, stdout=log, stderr=log)  # fails if there is none
            if subprocess.call(create, stdin=subprocess.DEVNULL, stdout=log, stderr=log):
                raise UserError(f"xpk could not create the workload {workload(job)}. Its messages are in {job.log}.")
            subprocess.call(wait, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def run(self, jobs: list[Job]) -> None:
        training = [job for job in jobs if job.stage == TRAIN]
        say(f"Training on {self.cluster}: {len(training)} workloads, {self.workers} at a time.")
        with ThreadPoolExecutor(self.workers) as threads:
            list(threads.map(self.train, training))
        Local().run([job for job in jobs if job.stage == EVALUATE])


LAUNCHER = Tpu
