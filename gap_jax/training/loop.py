"""The one loop behind pre-training and every stage of every method."""

import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from data_pipelines import storage
from data_pipelines.batches import batches as grain_batches
from data_pipelines.errors import UserError
from data_pipelines.progress import progress_bar
from data_pipelines.table import Table, split_by_size
from gap_jax.training import checkpoints
from gap_jax.training.step import Loss, Settings, Trainer

MAX_STEPS_A_CALL = 50
MAX_STREAMED_BYTES_A_CALL = 64e6
LOG_EVERY = 50


@dataclasses.dataclass(frozen=True)
class Objective:
    table: Table
    init: Callable[[Array], Any]
    loss: Loss
    constants: Any = dataclasses.field(default_factory=dict)  # not trained, but passed to the loss and saved
    rate_scales: dict[str, float] = dataclasses.field(default_factory=dict)


def require_even_split(field: str, batch_size: int) -> None:
    if batch_size % (devices := jax.device_count()):
        raise UserError(f"{field} is {batch_size}, which {devices} devices cannot share. Use a multiple of {devices}.")


def steps_a_call(settings: Settings, streamed: Table) -> int:
    """A divisor of the checkpoint interval, so that a resumed run makes the very calls that it would have made."""
    batch_bytes = settings.batch_size * sum(column.nbytes / len(column) for column in streamed.values())
    most = min(MAX_STEPS_A_CALL, max(1, int(MAX_STREAMED_BYTES_A_CALL / max(batch_bytes, 1))))
    return max(steps for steps in range(1, most + 1) if settings.checkpoint_every % steps == 0)


class MetricsLog:
    """Writes means over the steps since the last line, with the share of the time that went to waiting for data."""

    def __init__(self, path: Path, step: int, batch_size: int):
        storage.write_json_lines(path, [row for row in storage.read_json_lines(path) if row["step"] <= step])
        self.path, self.batch_size = path, batch_size
        self.start_line()

    def start_line(self) -> None:
        self.pending: list[dict[str, np.ndarray]] = []
        self.started, self.waited = time.perf_counter(), 0.0

    def __len__(self) -> int:
        return sum(len(metrics["loss"]) for metrics in self.pending)

    def write(self, step: int) -> None:
        seconds = time.perf_counter() - self.started
        means = {name: float(np.concatenate([m[name] for m in self.pending]).mean()) for name in self.pending[0]}
        speed = {"samples_per_second": len(self) * self.batch_size / seconds, "data_wait": self.waited / seconds}
        storage.append_json_line(self.path, {"step": step} | means | speed)
        self.start_line()


def fit(
    label: str,
    folder: Path,
    settings: Settings,
    seed: int,
    make_objective: Callable[[], Objective],
    record: dict[str, Any] | None = None,
    make_batches: Callable[..., Any] = grain_batches,
) -> Path:
    """Trains in `folder` from its newest checkpoint on, and returns the last. A finished stage prepares no data."""
    checkpoint = checkpoints.latest(folder / "checkpoints")
    step = int(checkpoint.name) if checkpoint else 0
    if checkpoint and step >= settings.steps:
        return checkpoint
    objective = make_objective()
    trainer = Trainer(objective.init, objective.loss, settings, objective.rate_scales)
    resident, streamed = split_by_size(objective.table, settings.device_data_gb * 1e9)
    columns = {name: jax.device_put(column.load(), trainer.replicated) for name, column in resident.items()}
    constants = jax.device_put(objective.constants, trainer.replicated)
    rows = len(next(iter(objective.table.values())))
    batches = make_batches(rows, streamed, settings.batch_size, settings.steps, seed)
    if checkpoint:
        batches.set_state(checkpoints.read_record(checkpoint)["data_position"])
        state = checkpoints.read_state(checkpoint, jax.eval_shape(trainer.init, seed))
        state = jax.device_put(state, trainer.replicated)
    else:
        state = trainer.init(seed)

    block = steps_a_call(settings, streamed)
    with (
        checkpoints.open_manager(folder / "checkpoints") as manager,
        progress_bar(label, settings.steps, "step", step) as bar,
    ):
        log = MetricsLog(folder / "metrics.jsonl", step, settings.batch_size)
        while step < settings.steps:
            count = min(block, settings.steps - step)
            asked = time.perf_counter()
            stacked = jax.tree.map(join_steps, *(next(batches) for _ in range(count)))
            log.waited += time.perf_counter() - asked
            state, metrics = trainer.advance(state, constants, columns, stacked)
            log.pending.append(jax.device_get(metrics))
            losses = log.pending[-1]["loss"]
            if not math.isfinite(losses.sum()):
                raise UserError(
                    f"{label}: the loss is not finite at step {step + 1 + np.argmin(np.isfinite(losses))}. "
                    "Lower the stage's learning_rate, and use a new --workdir."
                )
            step += count
            bar.update(count)
            saving = step % settings.checkpoint_every == 0 or step == settings.steps
            if saving or len(log) >= LOG_EVERY:
                log.write(step)
            if saving:
                checkpoints.save(manager, state, constants, (record or {}) | {"data_position": batches.get_state()})
    return folder / "checkpoints" / str(step)


def join_steps(*batches: np.ndarray) -> np.ndarray:
    return np.stack(batches) if len(batches) > 1 else batches[0][None]
