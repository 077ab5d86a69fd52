"""Process-wide JAX settings. Whatever the user has set is left alone."""

import os
from collections.abc import Callable
from typing import Any

from data_pipelines import storage

COMPILED_BYTES = 2 * 10**9


def configure() -> None:
    # By default JAX takes three quarters of a GPU at once, and a renderer on the same card then fails.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from gap_jax.precision import processor

    if not jax.config.values["jax_compilation_cache_dir"]:
        # Compiled code is tied to the processor, and a home folder may be shared by different ones.
        folder = storage.cache_root() / "compiled" / storage.fingerprint(processor(), jax.default_backend())
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", COMPILED_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


def over_first_axis(function: Callable[[Any], Any], rows: Any, side_by_side: bool = False) -> Any:
    """Side by side on an accelerator, and in turn on a CPU, which is faster there and gives the bits of one alone."""
    import jax

    # A single row is never mapped side by side, which would run both branches of every condition.
    if side_by_side or (jax.default_backend() != "cpu" and len(jax.tree.leaves(rows)[0]) > 1):
        return jax.vmap(function)(rows)
    return jax.lax.map(function, rows)
