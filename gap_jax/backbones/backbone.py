"""The one path from camera frames to frozen features, for training and for acting."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8, UInt16

from data_pipelines import storage
from data_pipelines.errors import UserError
from gap_jax.backbones import resnet_weights, vit_weights
from gap_jax.backbones.files import WeightFile
from gap_jax.precision import resolve_dtype

PIXEL_MEAN, PIXEL_STD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
PREPROCESSING_VERSION = 2  # part of the feature cache's key
CPU_BATCH = 4  # the activations of more images do not fit a processor's cache
FAMILIES: list[Any] = [vit_weights, resnet_weights]

# bfloat16 values, held as their bits: NumPy files cannot store the type, and XLA's CPU backend widens a whole
# bfloat16 table before it reads a row of it.
PackedFeatures = UInt16[Array | np.ndarray, "*batch grid grid channels"]


def pack(features: Float[Array, "..."]) -> UInt16[Array, "..."]:
    return jax.lax.bitcast_convert_type(features.astype(jnp.bfloat16), jnp.uint16)


def unpack(features: PackedFeatures) -> Float[Array, "*batch grid grid channels"]:
    """Those of a backbone that is being trained were never packed."""
    return (
        jax.lax.bitcast_convert_type(features, jnp.bfloat16) if features.dtype == jnp.uint16 else jnp.asarray(features)
    )


def preprocess(images: UInt8[Array, "b height width 3"], size: int) -> Float[Array, "b size size 3"]:
    """Resizes without cropping, so a point keeps its place between the image's edges in masks and projections."""
    pixels = jax.image.resize(images / 255, (len(images), size, size, 3), "linear")
    return (pixels - PIXEL_MEAN) / PIXEL_STD


@functools.partial(jax.jit, static_argnums=(0, 1))
def encode(model: Any, size: int, params: Any, images: UInt8[Array, "b height width 3"]) -> PackedFeatures:
    def encode_part(part: Array) -> PackedFeatures:
        return pack(jnp.asarray(model.apply(params, preprocess(part, size))))

    if jax.default_backend() != "cpu" or len(images) <= CPU_BATCH:
        return encode_part(images)
    parts = images.reshape(-1, math.gcd(len(images), CPU_BATCH), *images.shape[1:])
    return jax.lax.collapse(jax.lax.map(encode_part, parts), 0, 2)


class Backbone:
    """Finds and checks the weights at once, and reads them when the first frame needs them."""

    def __init__(self, name: str, image_size: int, layers: tuple[int, ...], dtype: str):
        """`layers` count a transformer's blocks or a ResNet's stages from 1, or back from the last, which is -1."""
        self.file = file = WeightFile.locate(name)
        known = [family for family in FAMILIES if family.SIGNATURE in file.shapes(family.RENAMES)]
        if not known:
            raise UserError(f"{file.path} holds no DINOv2, VC-1, R3M or ResNet. docs/methods.md lists the backbones.")
        self.family, self.image_size = known[0], image_size
        depth = self.family.depth(file.shapes(self.family.RENAMES))
        if not layers or not all(1 <= abs(layer) <= depth for layer in layers):
            raise UserError(f"backbone.layers is {layers}, but the model has layers 1 to {depth}. Choose among those.")
        layers = tuple(sorted({layer if layer > 0 else depth + 1 + layer for layer in layers}))
        with file.reading():
            self.model = self.family.architecture(file, layers, resolve_dtype(dtype))
        if image_size % self.model.patch:
            raise UserError(f"backbone.image_size is {image_size}. Use a multiple of {self.model.patch}, such as 224.")
        self.feature_shape: tuple[int, int, int] = self.model.feature_shape(image_size)
        self.weights_digest = storage.file_digest(file.path)

    def require_weights(self, sha256: str) -> None:
        if self.weights_digest != sha256:
            raise UserError(
                f"The weights in {self.file.path} are not those that this policy was trained on (SHA-256 "
                f"{self.weights_digest}, not {sha256}). Restore the original file."
            )

    @functools.cached_property
    def fingerprint(self) -> str:
        model = self.model
        return storage.fingerprint(
            PREPROCESSING_VERSION, self.weights_digest, self.image_size, model.layers, model.dtype
        )

    @functools.cached_property
    def params(self) -> Any:
        with self.file.reading():
            tensors = self.file.tensors(self.family.RENAMES)
            return jax.device_put(self.family.convert(tensors, self.model, self.image_size))

    def __call__(self, images: UInt8[Array | np.ndarray, "b height width 3"]) -> PackedFeatures:
        return encode(self.model, self.image_size, self.params, images)
