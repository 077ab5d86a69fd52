"""The pooler of GAP and of its spatial-softmax baseline: two convolutions, then each map's expected place."""

from typing import Any

import flax.linen as nn

from gap_jax.adapters.adapter import Grid, Pooled, expected_places, softmax_over_cells
from gap_jax.layers import Conv, Pointwise
from gap_jax.precision import fast_dtype


def first_layer(grid: Grid, width: int) -> Grid:
    return nn.relu(Conv(width, kernel=3, dtype=fast_dtype(), name="conv")(grid))


class Keypoints(nn.Module):
    width: int
    count: int

    @nn.compact
    def __call__(self, grid: Grid) -> Pooled:
        maps = softmax_over_cells(Pointwise(self.count, name="maps")(first_layer(grid, self.width)))
        return Pooled(expected_places(maps).reshape(len(grid), -1), maps)


def make_pooler(settings: Any) -> Keypoints:
    return Keypoints(settings["width"], sum(settings["keypoints"]))
