"""The jitted, data-parallel training step, for one run or for several that share a program."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from data_pipelines.table import Table
from gap_jax.runtime import over_first_axis

Batch = dict[str, Array]
Metrics = dict[str, Array]
# Parameters, constants, a batch and a key to the loss and whatever else is worth logging.
Loss = Callable[[Any, Any, Batch, Array], tuple[Array, Metrics]]
ADAM = optax.scale_by_adam(b1=0.95, b2=0.999)


@dataclasses.dataclass(frozen=True)
class Settings:
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 1e-6
    warmup_steps: int = 100
    ema: bool = True
    checkpoint_every: int = 1000
    device_data_gb: float = 2.5  # larger columns stream from disk


@dataclasses.dataclass(frozen=True)
class Objective:
    table: Table
    init: Callable[[Array], Any]
    loss: Loss
    constants: Any = dataclasses.field(default_factory=dict)  # not trained, but passed to the loss and saved
    rate_scales: dict[str, float] = dataclasses.field(default_factory=dict)


class TrainState(NamedTuple):
    step: Array
    key: Array
    params: Any
    ema: Any
    optimiser: Any


class Given(NamedTuple):
    """What a run brings to each step beside its state. Runs that differ only in these share a program."""

    constants: Any
    learning_rate: Any
    weight_decay: Any


def ema_decay(step: Array) -> Array:
    return jnp.minimum(1 - (1.0 + step) ** -0.75, 0.9999)


def make_mesh(devices: list[Any], runs: int) -> Mesh:
    """Runs are spread over each host's devices as far as they divide, and batches over the rest, host by host."""
    devices = sorted(devices, key=lambda device: (device.process_index, device.id))
    per_host = len(devices) // len({device.process_index for device in devices})
    return Mesh(np.array(devices).reshape(-1, math.gcd(runs, per_host)), ("data", "run"))


class Trainer:
    """AdamW with warm-up and cosine decay, several steps in each call. States have a leading axis of runs.

    `rate_scales` multiplies the rate of top-level groups of parameters.
    """

    def __init__(
        self, init: Callable[[Array], Any], loss: Loss, settings: Settings, rate_scales: dict[str, float], mesh: Mesh
    ):
        self.init_params, self.loss, self.settings, self.rate_scales, self.mesh = (
            init,
            loss,
            settings,
            rate_scales,
            mesh,
        )
        warmup = min(settings.warmup_steps, settings.steps // 4)
        self.schedule = optax.warmup_cosine_decay_schedule(1 / (warmup + 1), 1, warmup, settings.steps)
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.by_run = NamedSharding(mesh, PartitionSpec("run"))
        self.by_row = NamedSharding(mesh, PartitionSpec("run", None, "data"))
        self.init = jax.jit(self._init)
        self.advance = jax.jit(
            self._advance,
            in_shardings=(self.by_run, self.by_run, self.replicated, self.by_row),
            out_shardings=(self.by_run, self.replicated),
            donate_argnums=0,
        )
        self.gather = jax.jit(lambda states: states, out_shardings=self.replicated)

    def _init(self, seed: int) -> TrainState:
        """Of one run."""
        init_key, key = jax.random.split(jax.random.key(seed))
        params = self.init_params(init_key)
        return TrainState(jnp.zeros((), jnp.int32), jax.random.key_data(key), params, params, ADAM.init(params))

    def _update(self, state: TrainState, given: Given, batch: Batch) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        (loss, metrics), grads = jax.value_and_grad(self.loss, has_aux=True)(state.params, given.constants, batch, key)
        directions, optimiser = ADAM.update(grads, state.optimiser)
        directions = optax.tree.add_scale(directions, given.weight_decay, state.params)
        rate = given.learning_rate * self.schedule(state.step)
        params = {
            name: optax.tree.add_scale(part, -rate * self.rate_scales.get(name, 1.0), directions[name])
            for name, part in state.params.items()
        }
        ema = optax.incremental_update(params, state.ema, 1 - ema_decay(state.step)) if self.settings.ema else params
        return TrainState(state.step + 1, state.key, params, ema, optimiser), {"loss": loss} | metrics

    def _advance(self, states: TrainState, given: Given, columns: Batch, batches: Batch) -> tuple[TrainState, Metrics]:
        """`batches` has leading axes of runs and steps; its `row` picks from the `columns` kept on the device."""

        def advance_one(run: tuple[TrainState, Given, Batch]) -> tuple[TrainState, Metrics]:
            def update(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
                return self._update(
                    state, run[1], batch | {name: column[batch["row"]] for name, column in columns.items()}
                )

            return jax.lax.scan(update, run[0], run[2])

        return over_first_axis(advance_one, (states, given, batches), side_by_side=self.mesh.shape["run"] > 1)
