"""Process-wide JAX settings. Whatever the user has set is left alone."""

import os

from data_pipelines import storage


def configure() -> None:
    # By default JAX takes three quarters of a GPU at once, and a renderer on the same card then fails.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if not jax.config.values["jax_compilation_cache_dir"] and jax.default_backend() != "cpu":
        # Not for CPUs: their code is tied to the processor, and a home folder may be shared by different ones.
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_root() / "compiled"))
