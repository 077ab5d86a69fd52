"""A run's training log: metrics.jsonl, TensorBoard, and Weights & Biases if it is asked for."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines import storage
from data_pipelines.errors import UserError

WANDB_VARIABLE = "GAP_JAX_WANDB"  # the project; a variable, so that a sweep's jobs inherit it
Row = dict[str, float]
Sink = Callable[[Row], None]


class MetricsLog:
    """Writes means over the steps since the last line, with the share of the time that went to waiting for data."""

    def __init__(self, path: Path, step: int, batch_size: int, sink: Sink):
        storage.write_json_lines(path, [row for row in storage.read_json_lines(path) if row["step"] <= step])
        self.path, self.batch_size, self.sink = path, batch_size, sink
        self.start_line()

    def start_line(self) -> None:
        self.pending: list[dict[str, np.ndarray]] = []
        self.started, self.waited = time.perf_counter(), 0.0

    def add(self, metrics: dict[str, np.ndarray], waited: float) -> None:
        self.pending.append(metrics)
        self.waited += waited

    def __len__(self) -> int:
        return sum(len(metrics["loss"]) for metrics in self.pending)

    def write(self, step: int) -> None:
        seconds = time.perf_counter() - self.started
        means = {name: float(np.concatenate([m[name] for m in self.pending]).mean()) for name in self.pending[0]}
        speed = {"samples_per_second": len(self) * self.batch_size / seconds, "data_wait": self.waited / seconds}
        storage.append_json_line(self.path, row := {"step": step} | means | speed)
        self.sink(row)
        self.start_line()


def import_wandb() -> Any:
    try:
        import wandb
    except ImportError:
        raise UserError("Logging to Weights & Biases needs its package. Run: pip install wandb") from None
    return wandb


def start_wandb(folder: Path, name: str, config: dict[str, Any]) -> Any:
    identity = storage.fingerprint(name, config)
    project = os.environ[WANDB_VARIABLE]
    return import_wandb().init(
        project=project, id=identity, name=name, config=config, dir=folder, resume="allow", reinit="create_new"
    )


@contextlib.contextmanager
def dashboards(folder: Path, name: str, config: dict[str, Any]) -> Iterator[Callable[[str, Row], None]]:
    """Yields a function that takes a stage's name and a row of its log."""
    from tensorboardX import SummaryWriter

    with contextlib.ExitStack() as stack:
        online = stack.enter_context(start_wandb(folder, name, config)) if os.environ.get(WANDB_VARIABLE) else None
        boards: dict[str, Any] = {}

        def log(stage: str, row: Row) -> None:
            step = int(row["step"])
            if stage not in boards:  # the purge hides what a killed run logged after its last checkpoint
                boards[stage] = stack.enter_context(SummaryWriter(str(folder / "tensorboard" / stage), purge_step=step))
                if online:
                    online.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
            for key in row.keys() - {"step"}:
                boards[stage].add_scalar(f"{stage}/{key}", row[key], step)
            boards[stage].flush()
            if online:
                online.log({f"{stage}/{key}": value for key, value in row.items()})

        yield log
