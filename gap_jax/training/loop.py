"""The one loop behind pre-training and every stage of every method. It trains one run, or several in one program."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from data_pipelines import buckets, storage
from data_pipelines.batches import Share
from data_pipelines.batches import batches as grain_batches
from data_pipelines.errors import Stopped, UserError
from data_pipelines.progress import progress_bar
from data_pipelines.table import Table, concatenate, length, split_by_size
from gap_jax import hosts
from gap_jax.training import checkpoints
from gap_jax.training.log import MetricsLog, Sink
from gap_jax.training.step import Given, Objective, Settings, Trainer, TrainState, make_mesh

MAX_STEPS_A_CALL = 50
MAX_STREAMED_BYTES_A_CALL = 16e6  # joining batches copies them while the device waits
LOG_EVERY = 50


@dataclasses.dataclass(frozen=True)
class Member:
    """One of the runs that train together.

    They may differ in their seeds, rates, tables and constants. All else is taken from the first.
    """

    folder: Path
    seed: int
    settings: Settings
    make_objective: Callable[[], Objective]  # not called if the run is finished
    record: dict[str, Any] = dataclasses.field(default_factory=dict)
    sink: Sink = lambda row: None


Outcome = Any  # the averaged parameters, or the UserError that ended the run


def require_even_split(field: str, batch_size: int) -> None:
    if batch_size % (devices := jax.device_count()):
        raise UserError(f"{field} is {batch_size}, which {devices} devices cannot share. Use a multiple of {devices}.")


def steps_a_call(settings: Settings, streamed: Table) -> int:
    """A divisor of the checkpoint interval, so that a resumed run makes the very calls that it would have made."""
    batch_bytes = settings.batch_size * sum(column.nbytes / len(column) for column in streamed.values())
    most = min(MAX_STEPS_A_CALL, max(1, int(MAX_STREAMED_BYTES_A_CALL / max(batch_bytes, 1))))
    return max(steps for steps in range(1, most + 1) if settings.checkpoint_every % steps == 0)


def stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves) if len(leaves) > 1 else np.asarray(leaves[0])[None], *trees)


def pick(tree: Any, number: int) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf[number]), tree)


def place(tree: Any, sharding: Any) -> Any:
    """Each host gives its own share of an axis that is split between hosts."""
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, leaf), tree)


@contextlib.contextmanager
def noting_sigterm() -> Iterator[threading.Event]:
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, earlier)


class Pack:
    """Members at the same step, on the devices."""

    def __init__(self, members: list[Member], step: int, devices: list[Any], make_batches: Callable[..., Any]):
        self.members, self.step, self.settings = members, step, members[0].settings
        self.objectives = [member.make_objective() for member in members]
        first, mesh = self.objectives[0], make_mesh(devices, len(members))
        self.trainer = trainer = Trainer(first.init, first.loss, self.settings, first.rate_scales, mesh)
        processes = sorted({device.process_index for device in devices})
        self.share = Share(processes.index(jax.process_index()), len(processes))

        tables = {id(objective.table): objective.table for objective in self.objectives}
        starts = dict(zip(tables, np.cumsum([0, *map(length, tables.values())]).tolist(), strict=False))
        resident, streamed = split_by_size(concatenate(list(tables.values())), self.settings.device_data_gb * 1e9)
        self.columns = {name: place(column.load(), trainer.replicated) for name, column in resident.items()}
        self.block = steps_a_call(self.settings, streamed)
        self.batches, states, given = [], [], []
        for member, objective in zip(members, self.objectives, strict=True):
            rows = range(start := starts[id(objective.table)], start + length(objective.table))
            sizes = (self.settings.batch_size, self.settings.steps)
            self.batches.append(batches := make_batches(rows, streamed, *sizes, member.seed, self.share))
            if step:
                checkpoint = member.folder / "checkpoints" / str(step)
                batches.set_state(checkpoints.read_record(checkpoint)["data_position"])
                states.append(checkpoints.read_state(checkpoint, jax.eval_shape(trainer.init, member.seed)))
            else:
                states.append(trainer.init(member.seed))
            rates = np.array([member.settings.learning_rate, member.settings.weight_decay], np.float32)
            given.append(Given(objective.constants, *rates))
        self.states, self.given = place((stack(states), stack(given)), trainer.by_run)

    def advance(self) -> tuple[dict[str, np.ndarray], float]:
        """The metrics of one call, by member and step, and how long it waited for data."""
        count, asked = min(self.block, self.settings.steps - self.step), time.perf_counter()
        batches = stack([stack([next(batches) for _ in range(count)]) for batches in self.batches])
        waited = time.perf_counter() - asked
        self.states, metrics = self.trainer.advance(
            self.states, self.given, self.columns, place(batches, self.trainer.by_row)
        )
        self.step += count
        return jax.device_get(metrics), waited

    def save(self, numbers: list[int]) -> TrainState:
        states = jax.device_get(self.trainer.gather(self.states))
        for n in [] if self.share.host else numbers:
            member = self.members[n]
            record = member.record | {"data_position": self.batches[n].get_state()}
            checkpoints.save(member.folder / "checkpoints", pick(states, n), self.objectives[n].constants, record)
            buckets.publish(member.folder)
        return states


def train(label: str, pack: Pack) -> list[Outcome]:
    settings, outcomes, together = pack.settings, {}, pack.share.hosts > 1
    logs = {
        n: MetricsLog(member.folder / "metrics.jsonl", pack.step, settings.batch_size, member.sink)
        for n, member in enumerate([] if pack.share.host else pack.members)
    }
    healthy = list(range(len(pack.members)))
    label += f" ({len(healthy)} runs)" * (len(healthy) > 1)
    with noting_sigterm() as sigterm, progress_bar(label, settings.steps, "step", pack.step) as bar:
        while healthy and pack.step < settings.steps:
            before = pack.step
            metrics, waited = pack.advance()
            bar.update(pack.step - before)
            for n in [n for n in healthy if not np.isfinite(metrics["loss"][n]).all()]:
                healthy.remove(n)
                first = before + 1 + np.argmin(np.isfinite(metrics["loss"][n]))
                outcomes[n] = UserError(
                    f"{label}: the loss is not finite at step {first}. "
                    "Lower the stage's learning_rate, and use a new --workdir."
                )
            stopping = hosts.anyone(sigterm.is_set()) if together else sigterm.is_set()
            saving = stopping or pack.step % settings.checkpoint_every == 0 or pack.step == settings.steps
            for n in set(healthy) & set(logs):
                logs[n].add(pick(metrics, n), waited)
                if saving or len(logs[n]) >= LOG_EVERY:
                    logs[n].write(pack.step)
            if saving:
                states = pack.save(healthy)
            if stopping:
                raise Stopped
    if sigterm.is_set() and not together:
        raise Stopped
    return [outcomes.get(n) or pick(states.ema, n) for n in range(len(pack.members))]


def fit_together(
    label: str,
    members: list[Member],
    devices: list[Any] | None = None,
    make_batches: Callable[..., Any] = grain_batches,
) -> list[Outcome]:
    """Trains each member from its newest checkpoint on. A loss that is not finite ends only its own run."""
    steps = [checkpoints.latest_step(member.folder / "checkpoints") for member in members]
    outcomes: dict[int, Outcome] = {}
    for step in sorted(set(steps)):
        numbers = [n for n, own in enumerate(steps) if own == step]
        if step >= members[0].settings.steps:
            found = [checkpoints.read_model(members[n].folder / "checkpoints" / str(step))[0] for n in numbers]
        else:
            found = train(label, Pack([members[n] for n in numbers], step, devices or jax.devices(), make_batches))
        outcomes.update(zip(numbers, found, strict=True))
    return [outcomes[n] for n in range(len(members))]


def fit(label: str, member: Member, **options: Any) -> Any:
    """The averaged parameters of one run."""
    if isinstance(outcome := fit_together(label, [member], **options)[0], UserError):
        raise outcome
    return outcome


def fit_once(label: str, member: Member) -> Any:
    """For what all runs share through the cache. On this host alone, since each may have a cache of its own."""
    with storage.lock_beside(member.folder):
        return fit(label, member, devices=jax.local_devices())
