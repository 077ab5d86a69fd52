"""Sets each stage beside the least time that this machine's matrix products, or its memory, would allow."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import parts

from gap_jax import config as configs
from gap_jax.heads.diffusion import Diffusion
from gap_jax.precision import fast_dtype, matmul


def machine_rates() -> tuple[float, float]:
    """Operations and bytes a second."""
    side = 1024 if jax.default_backend() == "cpu" else 8192
    square, many = jax.random.normal(parts.KEY, (side, side), fast_dtype()), jnp.ones(side * 2**17)
    multiply, add = jax.jit(lambda x: matmul(x, x, fast_dtype())), jax.jit(jnp.sum)
    products, sums = (parts.time_calls(call)["median_ms"] for call in (lambda: multiply(square), lambda: add(many)))
    return 2e3 * side**3 / products, 1e3 * many.nbytes / sums


def work_of(function: Callable[..., Any], *inputs: Any) -> np.ndarray:
    """XLA's count of its operations, and the bytes of its inputs. It must hold no loop, whose body counts once."""
    operations = jax.jit(function).lower(*inputs).cost_analysis()["flops"]
    return np.array([operations, sum(leaf.nbytes for leaf in jax.tree.leaves(inputs))], float)


def backbone(width: int) -> tuple[float, np.ndarray]:
    function, *inputs = parts.random_encoding(width, batch=2)
    return parts.time_calls(lambda: function(*inputs))["median_ms"], work_of(function, *inputs)


def training_step(overrides: list[str], make_batches: Any) -> tuple[float, np.ndarray]:
    config = configs.load("gap", overrides)
    rate = parts.time_training("gap", overrides, parts.few_steps(), make_batches)["samples_per_second"]
    objective = parts.random_objective(config)
    batch = {key: column.take(np.arange(config.train.batch_size)) for key, column in objective.table.items()}
    inputs = jax.jit(objective.init)(parts.KEY), objective.constants, batch, parts.KEY
    return 1e3 * config.train.batch_size / rate, work_of(jax.grad(objective.loss, has_aux=True), *inputs)


def sampler() -> tuple[float, np.ndarray]:
    head = Diffusion(7)
    inputs = head.init(parts.KEY, 74), jnp.zeros((1, head.horizon, 7)), jnp.zeros(1, int), jnp.zeros((1, 74))
    return parts.time_sampler()["median_ms"], head.sample_steps * work_of(head.network.apply, *inputs)


def time_limits(make_batches: Any) -> dict[str, Any]:
    rates = machine_rates()
    stages = {
        "backbone_small_batch_2": backbone(384),
        "backbone_base_batch_2": backbone(768),
        "gap_step": training_step([], make_batches),
        "gap_unet_step": training_step(parts.UNET, make_batches),
        "sampler_mlp_ddim_10": sampler(),
    }
    found: dict[str, Any] = {"gflops": rates[0] / 1e9, "gb_per_second": rates[1] / 1e9}
    for name, (measured, work) in stages.items():
        arithmetic, memory = 1e3 * work / rates
        found[name] = {"measured_ms": measured, "arithmetic_ms": arithmetic, "memory_ms": memory}
    return found
