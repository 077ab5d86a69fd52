"""Which number format matrix products use on this hardware."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@functools.cache
def processor() -> list[str]:
    """The CPU's model and its instruction sets."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    return sorted({line for line in lines if line.startswith(("model name", "flags", "Features"))})


def fast_dtype() -> str:
    """bfloat16 where the hardware multiplies it natively, else float32."""
    return "bfloat16" if jax.default_backend() != "cpu" or "avx512_bf16" in str(processor()) else "float32"


def resolve_dtype(name: str) -> str:
    return fast_dtype() if name == "auto" else name


def matmul(x: Float[Array, "... m k"], y: Float[Array, "... k n"], dtype: str) -> Float[Array, "... m n"]:
    """Multiplies in `dtype` and accumulates in float32, which is also the only fast bfloat16 form on a CPU."""
    precision = "highest" if dtype == "float32" else None
    return jnp.matmul(x.astype(dtype), y.astype(dtype), precision=precision, preferred_element_type=jnp.float32)
