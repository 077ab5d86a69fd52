"""Cameras and rotations. Conventions are those of `data_pipelines.episode`."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

NEAR = 0.01  # metres in front of a camera before which nothing is seen


def transform(matrix: Float[Array, "... m n"], vector: Float[Array, "... n"]) -> Float[Array, "... m"]:
    """A matrix-vector product in full float32; accelerators would round a true one to about a millimetre."""
    return (matrix * vector[..., None, :]).sum(-1)


class View(NamedTuple):
    """One camera at one moment."""

    intrinsics: Float[Array, "3 3"]
    extrinsics: Float[Array, "4 4"]
    size: Float[Array, "2"]  # width, height

    @classmethod
    def of(cls, camera: Any, observation: dict[str, Any]) -> "View":
        size = jnp.array([camera.width, camera.height], jnp.float32)
        return cls(observation[camera.intrinsics], observation[camera.extrinsics], size)

    @property
    def origin(self) -> Float[Array, "3"]:
        return -transform(self.extrinsics[:3, :3].T, self.extrinsics[:3, 3])

    def project(self, points: Float[Array, "... 3"]) -> tuple[Float[Array, "... 2"], Bool[Array, "..."]]:
        """Pixels, and whether each point is in front of the camera and inside the image."""
        local = transform(self.extrinsics[:3, :3], points) + self.extrinsics[:3, 3]
        pixels = transform(self.intrinsics[:2], local / jnp.maximum(local[..., 2:], NEAR))
        return pixels, (local[..., 2] > NEAR) & (jnp.abs(to_unit(pixels, self.size)) < 1).all(-1)


def to_unit(pixels: Any, size: Any) -> Any:
    """To coordinates in which the image's edges are at -1 and 1."""
    return (pixels + 0.5) / size * 2 - 1


def to_pixels(points: Any, size: Any) -> Any:
    return (points + 1) / 2 * size - 0.5


def cell_centres(height: int, width: int) -> Float[Array, "cells 2"]:
    """Unit coordinates (x, y) of a grid's cells, row by row."""
    x, y = jnp.meshgrid(to_unit(jnp.arange(width), width), to_unit(jnp.arange(height), height))
    return jnp.stack([x.ravel(), y.ravel()], axis=-1)


def rotate(quaternion: Float[Array, "... 4"], vector: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    twice = 2 * jnp.cross(quaternion[..., 1:], vector)
    return vector + quaternion[..., :1] * twice + jnp.cross(quaternion[..., 1:], twice)
