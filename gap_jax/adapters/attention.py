"""Attentive Feature Aggregation (AFA): one trained query attends to the grid, with several heads."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from gap_jax.adapters.adapter import Grid, Pooled, softmax_over_cells
from gap_jax.layers import Pointwise


class Attention(nn.Module):
    width: int
    heads: int

    @nn.compact
    def __call__(self, grid: Grid) -> Pooled:
        # A fixed query times projected keys is one linear map, and values can be projected after they are averaged.
        maps = softmax_over_cells(Pointwise(self.heads, name="scores")(grid))
        cells = grid.reshape(len(grid), -1, grid.shape[-1]).astype(jnp.float32)
        shape = (self.heads, grid.shape[-1], -(-self.width // self.heads))
        to_values = self.param("values", nn.initializers.lecun_normal(batch_axis=0), shape)
        values = jnp.einsum("bhc,hcv->bhv", maps.swapaxes(1, 2) @ cells, to_values)
        return Pooled(nn.LayerNorm()(values.reshape(len(grid), -1)), maps)


def make_pooler(settings: Any) -> Attention:
    return Attention(settings["width"], settings["heads"])
