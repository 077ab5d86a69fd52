"""This machine: a worker for each GPU, or a few that share the cores."""

import dataclasses
import os
import queue
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, as_completed

from data_pipelines import storage
from data_pipelines.progress import progress_bar
from gap_jax.launch.base import Launcher, by_stage
from gap_jax.sweeps.jobs import Job

WORKER_BYTES, MAX_CPU_WORKERS = 6e9, 8


def gpus() -> list[str]:
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name and name != "-1"]
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if listing.returncode else listing.stdout.split()


def default_workers() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return len(gpus()) or max(1, min(storage.core_count(), int(memory / WORKER_BYTES), MAX_CPU_WORKERS))


def places(count: int) -> list[tuple[str, ...]]:
    """Command prefixes that give each worker its own GPU and cores. XLA's threads spin, so sharing is slow."""
    cores, cards = sorted(os.sched_getaffinity(0)), gpus()
    prefixes = []
    for n in range(count):
        card = ("env", f"CUDA_VISIBLE_DEVICES={cards[n % len(cards)]}") if cards else ()
        own = cores[n * len(cores) // count : (n + 1) * len(cores) // count] or [cores[n % len(cores)]]
        prefixes.append((*card, "taskset", "--cpu-list", ",".join(map(str, own))))
    return prefixes


@dataclasses.dataclass
class Local(Launcher):
    workers: int = dataclasses.field(default_factory=default_workers)

    def run_stage(self, jobs: list[Job]) -> None:
        free: queue.SimpleQueue[tuple[str, ...]] = queue.SimpleQueue()
        for place in places(count := min(self.workers, len(jobs))):
            free.put(place)
        started: list[subprocess.Popen] = []

        def run_one(job: Job) -> None:
            place = free.get()
            try:
                started.append(process := job.start(place))
                process.wait()
            finally:
                free.put(place)

        with ThreadPoolExecutor(count) as threads, progress_bar(jobs[0].stage.capitalize(), len(jobs), "job") as bar:
            try:
                for future in as_completed([threads.submit(run_one, job) for job in jobs]):
                    future.result()
                    bar.update()
            finally:  # on an interrupt, the jobs save their checkpoints before the command ends
                threads.shutdown(wait=False, cancel_futures=True)
                for process in started:
                    process.terminate()

    def run(self, jobs: list[Job]) -> None:
        for stage in by_stage(jobs):
            self.run_stage(stage)


LAUNCHER = Local
