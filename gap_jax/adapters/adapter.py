"""From one camera's features to a vector: a 1 x 1 convolution, then the pooler that `adapter.pooler` names."""

import importlib
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gap_jax.backbones.backbone import PackedFeatures, unpack
from gap_jax.geometry import cell_centres
from gap_jax.layers import Pointwise
from gap_jax.precision import fast_dtype

Grid = Float[Array, "b grid grid channels"]
Maps = Float[Array, "b cells k"]  # each sums to 1 over the cells of a square grid
PEAK_CELLS = 1.5  # reaches all four cells that a point lies between


class Pooled(NamedTuple):
    vector: Float[Array, "b width"]
    maps: Maps | None = None  # where it looked


class Adapter(nn.Module):
    pooler: nn.Module
    bottleneck: int  # makes the pooler affordable on a CPU; 0 for none

    def setup(self) -> None:
        self.neck = Pointwise(self.bottleneck, fast_dtype())

    def grid(self, features: PackedFeatures) -> Grid:
        return self.neck(unpack(features)) if self.bottleneck else unpack(features)

    def pool(self, grid: Grid) -> Any:
        return self.pooler(grid)

    def __call__(self, features: PackedFeatures) -> Any:
        return self.pool(self.grid(features))


def make_adapter(settings: Any) -> Any:
    """`settings` are the config's `adapter`."""
    pooler = importlib.import_module(f"gap_jax.adapters.{settings['pooler']}").make_pooler(settings)
    return Adapter(pooler, settings["bottleneck"])


def softmax_over_cells(logits: Float[Array, "b grid grid k"]) -> Maps:
    return nn.softmax(logits.reshape(len(logits), -1, logits.shape[-1]), axis=1)


def centres_of(maps: Maps) -> Float[Array, "cells 2"]:
    side = round(maps.shape[1] ** 0.5)
    return cell_centres(side, side)


def expected_places(maps: Maps) -> Float[Array, "b k 2"]:
    """With the image's edges at -1 and 1."""
    return jnp.einsum("bck,cd->bkd", maps, centres_of(maps), precision="highest")


def squared_distances(maps: Maps) -> Float[Array, "b cells k"]:
    """Of each cell from each map's point."""
    return ((centres_of(maps)[:, None] - expected_places(maps)[:, None]) ** 2).sum(-1)


def sharpness(maps: Maps) -> Float[Array, "b k"]:
    """The share of each map that lies within `PEAK_CELLS` of its point."""
    return (maps * (squared_distances(maps) <= (PEAK_CELLS * 2 / np.sqrt(maps.shape[1])) ** 2)).sum(1)
