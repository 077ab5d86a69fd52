"""The one path from camera frames to frozen features, for training and for acting."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8, UInt16

from data_pipelines import storage
from data_pipelines.errors import UserError
from gap_jax.backbones import dinov2_weights
from gap_jax.backbones.dinov2 import DinoV2
from gap_jax.precision import resolve_dtype

PIXEL_MEAN, PIXEL_STD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
PREPROCESSING_VERSION = 1  # part of the feature cache's key

# bfloat16 values, held as their bits: NumPy files cannot store the type, and XLA's CPU backend widens a whole
# bfloat16 table before it reads a row of it.
PackedFeatures = UInt16[Array | np.ndarray, "*batch grid grid channels"]


def pack(features: Float[Array, "..."]) -> UInt16[Array, "..."]:
    return jax.lax.bitcast_convert_type(features.astype(jnp.bfloat16), jnp.uint16)


def unpack(features: PackedFeatures) -> Float[Array, "*batch grid grid channels"]:
    return jax.lax.bitcast_convert_type(features, jnp.bfloat16)


def preprocess(images: UInt8[Array, "b height width 3"], size: int) -> Float[Array, "b size size 3"]:
    """Resizes without cropping, so a point keeps its place between the image's edges in masks and projections."""
    pixels = jax.image.resize(images / 255, (len(images), size, size, 3), "linear")
    return (pixels - PIXEL_MEAN) / PIXEL_STD


@functools.partial(jax.jit, static_argnums=(0, 1))
def encode(model: DinoV2, size: int, params: Any, images: UInt8[Array, "b height width 3"]) -> PackedFeatures:
    return pack(jnp.asarray(model.apply(params, preprocess(images, size))))


class Backbone:
    """Finds and checks the weights at once, and reads them when the first frame needs them."""

    def __init__(self, name: str, image_size: int, layers: tuple[int, ...], dtype: str):
        self.folder = dinov2_weights.locate(name)
        self.model = dinov2_weights.architecture(self.folder, tuple(layers), resolve_dtype(dtype))
        if image_size % self.model.patch:
            raise UserError(f"backbone.image_size is {image_size}. Use a multiple of {self.model.patch}, such as 224.")
        self.image_size = image_size
        self.weights_digest = dinov2_weights.digest(self.folder)

    def require_weights(self, sha256: str) -> None:
        if self.weights_digest != sha256:
            raise UserError(
                f"The weights in {self.folder} are not those that this policy was trained on (SHA-256 "
                f"{self.weights_digest}, not {sha256}). Restore the original file."
            )

    @property
    def feature_shape(self) -> tuple[int, int, int]:
        grid = self.image_size // self.model.patch
        return grid, grid, self.model.width * len(self.model.layers)

    @property
    def fingerprint(self) -> str:
        model = self.model
        return storage.fingerprint(
            PREPROCESSING_VERSION, self.weights_digest, self.image_size, model.heads, model.layers, model.dtype
        )

    @functools.cached_property
    def params(self) -> Any:
        return jax.device_put(dinov2_weights.read_params(self.folder, self.model, self.image_size))

    def __call__(self, images: UInt8[Array | np.ndarray, "b height width 3"]) -> PackedFeatures:
        return encode(self.model, self.image_size, self.params, images)
