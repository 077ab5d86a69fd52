"""The pooler of GAP and of its spatial-softmax baseline: two convolutions, then each map's expected place."""

from typing import Any

import flax.linen as nn

from gap_jax.adapters.adapter import Grid, Pooled, expected_places, softmax_over_cells
from gap_jax.layers import Conv, Pointwise


class Keypoints(nn.Module):
    width: int
    count: int

    @nn.compact
    def __call__(self, grid: Grid) -> Pooled:
        hidden = nn.relu(Conv(self.width, kernel=3, name="conv")(grid))
        maps = softmax_over_cells(Pointwise(self.count, name="maps")(hidden))
        return Pooled(expected_places(maps).reshape(len(grid), -1), maps)


def make_pooler(settings: Any) -> Keypoints:
    return Keypoints(settings["width"], sum(settings["keypoints"]))
