"""GAP's three losses on the points of one entity, in coordinates where the image's edges are at -1 and 1."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from gap_jax.geometry import cell_centres
from gap_jax.layers import mean_where

Points = Float[Array, "... n 2"]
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


def spread_loss(points: Points, area: Float[Array, "..."]) -> Float[Array, "..."]:
    spread = length(points - points.mean(-2, keepdims=True)).mean(-1)
    return (spread - SPREAD_RATIO * jnp.sqrt(area / np.pi)) ** 2


def diversity_loss(points: Points, margin: float) -> Float[Array, "..."]:
    distances = length(points[..., :, None, :] - points[..., None, :, :])
    nearest = jnp.where(np.eye(points.shape[-2], dtype=bool), margin, distances).min(-1)
    return (jnp.maximum(0, margin - nearest) ** 2).mean(-1)


def gap_losses(
    keypoints: Float[Array, "b k 2"], moments: Float[Array, "b entities 3"], shares: tuple[int, ...], margin: float
) -> dict[str, Float[Array, ""]]:
    """Each loss as a mean over the entities that are in view. Entity i owns the next `shares[i]` keypoints."""
    centroids, areas = moments[..., :2], moments[..., 2]
    groups = list(enumerate(jnp.split(keypoints, np.cumsum(shares)[:-1], axis=1)))
    losses = {
        "centre": [centre_loss(points, centroids[:, entity]) for entity, points in groups],
        "spread": [spread_loss(points, areas[:, entity]) for entity, points in groups],
        "diversity": [diversity_loss(points, margin) for _, points in groups],
    }
    return {name: mean_where(jnp.stack(values, axis=1), areas > 0) for name, values in losses.items()}
