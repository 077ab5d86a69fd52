"""GAP's three losses and our two, on one entity's points, in coordinates where the image's edges are at -1 and 1."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from gap_jax.adapters.adapter import Maps, expected_places, squared_distances
from gap_jax.geometry import cell_centres
from gap_jax.layers import mean_where

Points = Float[Array, "... n 2"]
Moments = Float[Array, "... 3"]
MAX_GROWTH = 2.0  # a mask that grows faster is coming into view
SPREAD_RATIO = 0.8  # of the radius of a disc with the mask's area
IMAGE_AREA = 4


def mask_moments(
    masks: UInt8[np.ndarray, "steps height width"], entities: int
) -> Float[np.ndarray, "steps entities 3"]:
    """Centroid x, centroid y and area of every entity: all that the losses need of a mask."""
    centres = np.asarray(cell_centres(*masks.shape[1:]))
    inside = masks.reshape(len(masks), 1, -1) == np.arange(1, entities + 1)[:, None]
    pixels = inside.sum(-1, keepdims=True)
    centroids = inside.astype(np.float32) @ centres / np.maximum(pixels, 1)
    return np.concatenate([centroids, IMAGE_AREA * pixels / len(centres)], axis=-1, dtype=np.float32)


def length(vectors: Float[Array, "... 2"]) -> Float[Array, "..."]:
    """With a finite gradient where points coincide."""
    return jnp.sqrt((vectors**2).sum(-1) + 1e-12)


def centre_loss(points: Points, centroid: Float[Array, "... 2"]) -> Float[Array, "..."]:
    return ((points.mean(-2) - centroid) ** 2).sum(-1)


def target_spread(area: Float[Array, "..."]) -> Float[Array, "..."]:
    return SPREAD_RATIO * jnp.sqrt(area / np.pi)


def spread_loss(points: Points, area: Float[Array, "..."]) -> Float[Array, "..."]:
    spread = length(points - points.mean(-2, keepdims=True)).mean(-1)
    return (spread - target_spread(area)) ** 2


def diversity_loss(points: Points, margin: Float[Array, "..."] | float) -> Float[Array, "..."]:
    distances = length(points[..., :, None, :] - points[..., None, :, :])
    nearest = jnp.where(np.eye(points.shape[-2], dtype=bool), np.inf, distances).min(-1)
    return (jnp.maximum(0, jnp.asarray(margin)[..., None] - nearest) ** 2).mean(-1)


def sharpness_loss(maps: Maps) -> Float[Array, " b"]:
    """The maps' variance about their points."""
    return (maps * squared_distances(maps)).sum(1).mean(-1)


def repeatability_loss(points: Points, moments: Moments, later: Points, later_moments: Moments) -> Float[Array, "..."]:
    """How far points end up from where their mask's shift and growth would have carried them."""
    growth = jnp.sqrt(later_moments[..., 2] / jnp.maximum(moments[..., 2], 1e-9))[..., None, None]
    carried = later_moments[..., None, :2] + growth.clip(max=MAX_GROWTH) * (points - moments[..., None, :2])
    return ((later - carried) ** 2).sum(-1).mean(-1)


def gap_losses(
    maps: Maps,
    moments: Float[Array, "b entities 3"],
    shares: tuple[int, ...],
    margin: float,
    margin_scale: float = 0.0,
    later: tuple[Maps, Float[Array, "b entities 3"]] | None = None,
) -> dict[str, Float[Array, ""]]:
    """Each loss as a mean over the entities that are in view. Entity i owns the next `shares[i]` maps.

    With a `margin_scale`, the margin is at most that many times the entity's target spread.
    """
    by_entity, ends = [], np.cumsum([0, *shares])
    for entity, own in enumerate(map(slice, ends, ends[1:])):
        points, mask = expected_places(maps)[:, own], moments[:, entity]
        area, seen = mask[:, 2], mask[:, 2] > 0
        least = jnp.minimum(margin, margin_scale * target_spread(area)) if margin_scale else margin
        losses = {
            "centre": (centre_loss(points, mask[:, :2]), seen),
            "spread": (spread_loss(points, area), seen),
            "diversity": (diversity_loss(points, least), seen),
            "sharpness": (sharpness_loss(maps[..., own]), seen),
        }
        if later:
            after = expected_places(later[0])[:, own], later[1][:, entity]
            losses["repeatability"] = repeatability_loss(points, mask, *after), seen & (after[1][:, 2] > 0)
        by_entity.append(losses)
    stacked = jax.tree.map(lambda *values: jnp.stack(values), *by_entity)
    return {name: mean_where(*pair) for name, pair in stacked.items()}
