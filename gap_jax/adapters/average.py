"""The baseline that averages the grid, and so keeps only what the features themselves say of places."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from gap_jax.adapters.adapter import Grid, Pooled


class Average(nn.Module):
    @nn.compact
    def __call__(self, grid: Grid) -> Pooled:
        return Pooled(nn.LayerNorm()(grid.mean((1, 2), dtype=jnp.float32)))


def make_pooler(settings: Any) -> Average:
    return Average()
