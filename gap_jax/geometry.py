"""Cameras and rotations. Conventions are those of `data_pipelines.episode`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

NEAR = 0.01  # metres in front of a camera before which nothing is seen
LENS_RADII = np.linspace(0, 6, 601)  # tangents of the angle from a camera's axis


def transform(matrix: Float[Array, "... m n"], vector: Float[Array, "... n"]) -> Float[Array, "... m"]:
    """A matrix-vector product in full float32; accelerators would round a true one to about a millimetre."""
    # Added term by term, since XLA's reduction over so short an axis is several times slower on a CPU.
    first, *others = (matrix[..., n] * vector[..., n, None] for n in range(vector.shape[-1]))
    return sum(others, first)


def distort(points: Float[Array, "... 2"], lens: Any) -> tuple[Float[Array, "... 2"], Bool[Array, "..."]]:
    """OpenCV's lens model, and whether it holds: far outside the image its polynomial folds points back in."""
    k1, k2, p1, p2, k3, k4, k5, k6 = lens

    def radial(r2: Any) -> Any:
        return (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))

    grows = np.append(np.diff(LENS_RADII * radial(LENS_RADII**2)) > 0, False)
    valid = (points**2).sum(-1) < LENS_RADII[np.argmin(grows)] ** 2
    x, y = jnp.unstack(points * valid[..., None], axis=-1)
    r2 = x**2 + y**2
    tangential = [2 * p1 * x * y + p2 * (r2 + 2 * x**2), p1 * (r2 + 2 * y**2) + 2 * p2 * x * y]
    return points * radial(r2)[..., None] + jnp.stack(tangential, axis=-1), valid


@jax.tree_util.register_static
class Lens(tuple[float, ...]):
    """Known when compiling, so that a pinhole costs nothing."""


class View(NamedTuple):
    """One camera at one moment."""

    intrinsics: Float[Array, "3 3"]
    extrinsics: Float[Array, "4 4"]
    size: Float[Array, "2"]  # width, height
    lens: Lens = Lens()

    @classmethod
    def of(cls, camera: Any, observation: dict[str, Any]) -> "View":
        size = jnp.array([camera.width, camera.height], jnp.float32)
        return cls(observation[camera.intrinsics], observation[camera.extrinsics], size, Lens(camera.distortion or ()))

    @property
    def origin(self) -> Float[Array, "3"]:
        return -transform(self.extrinsics[:3, :3].T, self.extrinsics[:3, 3])

    def project(self, points: Float[Array, "... 3"]) -> tuple[Float[Array, "... 2"], Bool[Array, "..."]]:
        """Pixels, and whether each point is in front of the camera and inside the image."""
        local = transform(self.extrinsics[:3, :3], points) + self.extrinsics[:3, 3]
        rays, seen = local / jnp.maximum(local[..., 2:], NEAR), local[..., 2] > NEAR
        if self.lens:
            bent, valid = distort(rays[..., :2], self.lens)
            rays, seen = rays.at[..., :2].set(bent), seen & valid
        pixels = transform(self.intrinsics[:2], rays)
        across, down = (jnp.abs(to_unit(pixels[..., n], self.size[n])) < 1 for n in range(2))
        return pixels, seen & across & down


def to_unit(pixels: Any, size: Any) -> Any:
    """To coordinates in which the image's edges are at -1 and 1."""
    return (pixels + 0.5) / size * 2 - 1


def to_pixels(points: Any, size: Any) -> Any:
    return (points + 1) / 2 * size - 0.5


def cell_centres(height: int, width: int) -> Float[Array, "cells 2"]:
    """Unit coordinates (x, y) of a grid's cells, row by row."""
    x, y = jnp.meshgrid(to_unit(jnp.arange(width), width), to_unit(jnp.arange(height), height))
    return jnp.stack([x.ravel(), y.ravel()], axis=-1)


def bilinear_shares(places: Float[Array, "n 2"], side: int) -> Float[Array, "n cells"]:
    """Each place, in unit coordinates, spread over the cells of a square grid that it lies between."""
    x, y = jnp.maximum(0, 1 - jnp.abs(to_pixels(places, side).clip(0, side - 1).T[..., None] - jnp.arange(side)))
    return (y[:, :, None] * x[:, None]).reshape(len(places), -1)


def rotate(quaternion: Float[Array, "... 4"], vector: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    twice = 2 * jnp.cross(quaternion[..., 1:], vector)
    return vector + quaternion[..., :1] * twice + jnp.cross(quaternion[..., 1:], twice)
