"""Close-ups: what a camera would see if it turned towards a point and zoomed to a fixed size in metres.

Turning a camera needs no depth, so a close-up is exact for any scene, and so is rolling it for augmentation. Objects
have one size in it wherever they are, and one small network serves every camera, well below the backbone's patch size.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from data_pipelines.episode import Camera
from gap_jax.geometry import View, transform
from gap_jax.layers import Conv, Pointwise

Planes = list[Float[Array, "size size"]]  # one for each channel: XLA's CPU code is slow along a short last axis
SIZE = 32
CENTRE_REACH, EDGE_REACH = 0.055, 0.075  # metres; samples are dense in the middle and thin out for context
HARMONICS = np.array([1, 2, 4])  # an object that looks the same after a half or a quarter turn still shows the higher
UNIT = 0.02  # metres for an output of 1
LEAST_ERROR = 0.0005
GRIP_SIZE = 8
GRIP_VALUES, GRIP_CODE = 3 * GRIP_SIZE**2 + 2, 8


def sample_offsets() -> Float[np.ndarray, "size size 2"]:
    axis = (np.arange(SIZE) + 0.5) / SIZE * 2 - 1
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    return (grid * (CENTRE_REACH + EDGE_REACH * (grid**2).sum(-1, keepdims=True))).astype(np.float32)


class Gaze(NamedTuple):
    """The plane through `centre` that faces a camera."""

    origin: Float[Array, "3"]
    centre: Float[Array, "3"]
    axes: Float[Array, "3 3"]  # right, down and forward, as rows

    @classmethod
    def towards(cls, view: View, centre: Float[Array, "3"], roll: Array | float = 0.0) -> "Gaze":
        forward = normalised(centre - view.origin)
        down = normalised(jnp.cross(forward, view.extrinsics[0, :3]))
        right = jnp.cross(down, forward)
        cos, sin = jnp.cos(roll), jnp.sin(roll)
        return cls(view.origin, centre, jnp.stack([cos * right + sin * down, cos * down - sin * right, forward]))

    @property
    def distance(self) -> Float[Array, ""]:
        return jnp.linalg.norm(self.centre - self.origin)

    def to_space(self, offsets: Float[Array, "... 2"]) -> Float[Array, "... 3"]:
        return self.centre + transform(self.axes[:2].T, offsets)

    def to_plane(self, points: Float[Array, "... 3"]) -> Float[Array, "... 2"]:
        """Where the rays to `points` cross the plane."""
        local = transform(self.axes, points - self.origin)
        return local[..., :2] * self.distance / jnp.maximum(local[..., 2:], 1e-3)

    def yaw_waves(self, yaw: Float[Array, "..."]) -> Float[Array, "... harmonics 2"]:
        """Cosine and sine of multiples of the angle at which a horizontal line of that yaw appears."""
        line = transform(self.axes[:2, :2], jnp.stack([jnp.cos(yaw), jnp.sin(yaw)], axis=-1))
        angles = jnp.arctan2(line[..., 1], line[..., 0])[..., None] * HARMONICS
        return jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=-1)


def normalised(vector: Float[Array, "3"]) -> Float[Array, "3"]:
    return vector / jnp.maximum(jnp.linalg.norm(vector), 1e-6)


def close_up_planes(
    image: UInt8[Array, "height width 3"], view: View, gaze: Gaze, restyle: Callable[[Planes], Planes] = lambda x: x
) -> Planes:
    """Colours in [0, 1], and a last plane that is 1 inside the image. All are 0 outside.

    `restyle` changes the image's own pixels, before they are blended, and may add planes.
    """
    pixels, inside = view.project(gaze.to_space(jnp.asarray(sample_offsets())))
    height, width, _ = image.shape
    places = jnp.unstack(pixels, axis=-1)
    left, top = (jnp.floor(place).clip(0, size - 2) for place, size in zip(places, (width, height), strict=True))
    x, y = (places[0] - left).clip(0, 1), (places[1] - top).clip(0, 1)
    first = (top * width + left).astype(jnp.int32)
    taps = (image.reshape(-1, 3).at[first + step].get(mode="promise_in_bounds") for step in (0, 1, width, width + 1))
    corners = [restyle([plane / 255 for plane in jnp.unstack(tap, axis=-1)]) for tap in taps]
    planes = [(1 - y) * ((1 - x) * a + x * b) + y * ((1 - x) * c + x * d) for a, b, c, d in zip(*corners, strict=True)]
    return [plane * inside for plane in [*planes, jnp.ones_like(x)]]


def close_up(image: UInt8[Array, "height width 3"], view: View, gaze: Gaze) -> Float[Array, "size size 4"]:
    return jnp.stack(close_up_planes(image, view, gaze), axis=-1)


def grip_camera(cameras: list[Camera]) -> Camera | None:
    return next((camera for camera in cameras if camera.mount == "wrist"), None)


def grip_of(picture: Float[Array, "size size 4"], yaw: Float[Array, ""]) -> Float[Array, " grip"]:
    """How an object lies in the fingers: a coarse copy of the wrist camera's close-up of them, and their yaw."""
    coarse = picture[..., :3].reshape(GRIP_SIZE, SIZE // GRIP_SIZE, GRIP_SIZE, -1, 3).mean((1, 3))
    coarse = coarse / (coarse.mean() + 1e-3) - 1
    return jnp.append(coarse, 4 * jnp.stack([jnp.cos(yaw), jnp.sin(yaw)]))


class Sighting(NamedTuple):
    """What one close-up says of each anchor."""

    match: Float[Array, "... anchors"]  # log-odds that it is near the middle
    offset: Float[Array, "... anchors 2"]  # metres, in the close-up's plane
    error: Float[Array, "... anchors"]  # expected size of the offset's error
    waves: Float[Array, "... anchors harmonics 2"]


class CloseUpNetwork(nn.Module):
    anchors: int
    width: int

    @nn.compact
    def __call__(
        self,
        close_ups: Float[Array, "b size size 4"],
        axes: Float[Array, "b 3 3"],
        grips: Float[Array, "#b grip"] | None = None,
    ) -> Sighting:
        x = nn.relu(
            Conv(self.width, kernel=3, stride=2)(4 * close_ups - 2 * close_ups[..., 3:] * np.array([1, 1, 1, 1.5]))
        )
        x = nn.relu(Conv(2 * self.width, kernel=3, stride=2)(x))
        x = nn.relu(Conv(3 * self.width, kernel=3, stride=2)(x))
        x = nn.LayerNorm()(Pointwise(8 * self.width)(x.reshape(len(x), -1)))
        if grips is not None:
            x += nn.Dense(8 * self.width, name="grip")(jnp.tanh(nn.Dense(GRIP_CODE, name="grip_code")(grips)))
        x = nn.silu(x)
        x += nn.silu(Pointwise(8 * self.width)(x))
        outputs = nn.Dense(self.anchors * (4 + 2 * len(HARMONICS)), kernel_init=nn.initializers.zeros)(x)
        match, offset, error, waves = jnp.split(outputs.reshape(len(x), self.anchors, -1), [1, 3, 4], axis=-1)
        # An anchor may hover beside what can be seen. This is all the network learns of where the camera looks, so it
        # cannot learn places by heart.
        hover = self.param("hover", nn.initializers.zeros, (self.anchors, 3))
        offset += 5 * transform(axes[:, None, :2], hover)
        error = LEAST_ERROR + UNIT * jnp.exp(error[..., 0])
        return Sighting(match[..., 0], UNIT * offset, error, waves.reshape(len(x), self.anchors, -1, 2))
