"""The jitted, data-parallel training step."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

Batch = dict[str, Array]
Metrics = dict[str, Array]
# Parameters, constants, a batch and a key to the loss and whatever else is worth logging.
Loss = Callable[[Any, Any, Batch, Array], tuple[Array, Metrics]]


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


class TrainState(NamedTuple):
    step: Array
    key: Array
    params: Any
    ema: Any
    optimiser: Any


def make_optimiser(settings: Settings, rate_scales: dict[str, float]) -> optax.GradientTransformation:
    """AdamW with warm-up and cosine decay. `rate_scales` multiplies the rate of top-level groups of parameters."""
    warmup = min(settings.warmup_steps, settings.steps // 4)
    schedule = optax.warmup_cosine_decay_schedule(
        settings.learning_rate / (warmup + 1), settings.learning_rate, warmup, settings.steps
    )
    scale_groups = optax.stateless(
        lambda updates, _: {name: optax.tree.scale(rate_scales.get(name, 1.0), part) for name, part in updates.items()}
    )
    return optax.chain(optax.adamw(schedule, b1=0.95, b2=0.999, weight_decay=settings.weight_decay), scale_groups)


def ema_decay(step: Array) -> Array:
    return jnp.minimum(1 - (1.0 + step) ** -0.75, 0.9999)


class Trainer:
    """Runs several steps in each call. The state is replicated, and each batch is split over all devices."""

    def __init__(self, init: Callable[[Array], Any], loss: Loss, settings: Settings, rate_scales: dict[str, float]):
        self.init_params, self.loss, self.settings = init, loss, settings
        self.optimiser = make_optimiser(settings, rate_scales)
        mesh = Mesh(np.array(jax.devices()), ("data",))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.split = NamedSharding(mesh, PartitionSpec(None, "data"))
        self.init = jax.jit(self._init, out_shardings=self.replicated)
        self.advance = jax.jit(
            self._advance,
            in_shardings=(self.replicated, self.replicated, self.replicated, self.split),
            out_shardings=self.replicated,
            donate_argnums=0,
        )

    def _init(self, seed: int) -> TrainState:
        init_key, key = jax.random.split(jax.random.key(seed))
        params = self.init_params(init_key)
        ema = jax.tree.map(jnp.copy, params)
        return TrainState(jnp.zeros((), jnp.int32), jax.random.key_data(key), params, ema, self.optimiser.init(params))

    def _advance(self, state: TrainState, constants: Any, columns: Batch, batches: Batch) -> tuple[TrainState, Metrics]:
        """`batches` has a leading axis of steps; its `row` picks from the `columns` that are kept on the device."""

        def update(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
            batch = batch | {name: column[batch["row"]] for name, column in columns.items()}
            key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
            (loss, metrics), grads = jax.value_and_grad(self.loss, has_aux=True)(state.params, constants, batch, key)
            updates, optimiser = self.optimiser.update(grads, state.optimiser, state.params)
            params = optax.apply_updates(state.params, updates)
            ema = (
                optax.incremental_update(params, state.ema, 1 - ema_decay(state.step)) if self.settings.ema else params
            )
            return TrainState(state.step + 1, state.key, params, ema, optimiser), {"loss": loss} | metrics

        return jax.lax.scan(update, state, batches)
