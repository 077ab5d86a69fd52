"""Where to look: a heatmap for each anchor from GAP's adapter, at the backbone's patch size."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from data_pipelines.episode import Camera
from data_pipelines.table import Table
from gap_jax import geometry
from gap_jax.adapters.adapter import Adapter, Grid
from gap_jax.adapters.keypoints import first_layer
from gap_jax.geometry import View
from gap_jax.layers import Pointwise, mean_where
from gap_jax.training.step import Batch, Metrics, Objective

FLOOR = 0.1  # the least that a camera can say for a place: it may be occluded, or the heatmap wrong
PLAUSIBLE_SHARE = 0.25  # of an image's cells, which is what a cell's probability is compared with


class Heatmaps(nn.Module):
    """In place of GAP's pooler, and with its first convolution."""

    width: int
    anchors: int

    @nn.compact
    def __call__(self, grid: Grid) -> Float[Array, "b anchors cells+1"]:
        """Log-probabilities of each cell and, last, of being out of view."""
        maps = Pointwise(self.anchors, name="anchors")(first_layer(grid, self.width))
        absent = self.param("out_of_view", nn.initializers.zeros, (self.anchors,))
        logits = [maps.reshape(len(maps), -1, self.anchors), jnp.broadcast_to(absent, (len(maps), 1, self.anchors))]
        return nn.log_softmax(jnp.concatenate(logits, axis=1), axis=1).swapaxes(1, 2)


def cell_shares(view: View, points: Float[Array, "n 3"], grid: int) -> Float[Array, "n cells+1"]:
    """Each point spread bilinearly over the cells that it projects between, or all on "out of view"."""
    pixels, in_view = view.project(points)
    cells = geometry.bilinear_shares(geometry.to_unit(pixels, view.size), grid)
    return jnp.concatenate([cells * in_view[:, None], ~in_view[:, None]], axis=-1)


def support(view: View, heatmap: Float[Array, " cells+1"], points: Float[Array, "n 3"]) -> Float[Array, " n"]:
    """The log-odds that one camera lends to the anchor being at each point."""
    cells = len(heatmap) - 1
    grid = round(cells**0.5)
    pixels, in_view = view.project(points)
    place = geometry.to_pixels(geometry.to_unit(pixels, view.size), grid)
    chances = jnp.exp(heatmap)
    inside = jax.scipy.ndimage.map_coordinates(chances[:-1].reshape(grid, grid), [*place.T[::-1]], 1, "nearest")
    return jnp.log(FLOOR + jnp.where(in_view, PLAUSIBLE_SHARE * cells * inside, 2 * chances[-1]))


def objective(network: Adapter, cameras: list[Camera], adapters: Callable[[Array], Any], table: Table) -> Objective:
    def init(key: Array) -> Any:
        params = {}
        for camera, camera_key in zip(cameras, jax.random.split(key, len(cameras)), strict=True):
            fresh = network.init(camera_key, table[camera.name].head())["params"]
            start = adapters(key)[camera.mount]["params"]
            params[camera.name] = {"params": start | {"pooler": {**fresh["pooler"], "conv": start["pooler"]["conv"]}}}
        return params

    def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        losses = {}
        for camera in cameras:
            grid = batch[camera.name].shape[1]

            def shares(row: Batch, camera: Camera = camera, grid: int = grid) -> Array:
                return cell_shares(View.of(camera, row), row["anchors"][:, :3], grid)

            log_chances = jnp.asarray(network.apply(params[camera.name], batch[camera.name]))
            surprise = -(jax.vmap(shares)(batch) * log_chances).sum(-1)
            losses[camera.name] = mean_where(surprise, batch["watched"])
        return jnp.mean(jnp.stack(list(losses.values()))), losses

    return Objective(table, init, loss)
