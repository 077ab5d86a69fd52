"""GAP's adapter: convolutions over frozen features, then a spatial softmax."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gap_jax.backbones.backbone import PackedFeatures, unpack
from gap_jax.geometry import cell_centres
from gap_jax.layers import Conv, Pointwise


class Trunk(nn.Module):
    width: int
    bottleneck: int  # a 1 x 1 convolution ahead of the 3 x 3 one, which makes it affordable on a CPU; 0 for none

    @nn.compact
    def __call__(self, features: PackedFeatures) -> Float[Array, "b grid grid width"]:
        x = unpack(features)
        if self.bottleneck:
            x = Pointwise(self.bottleneck, name="bottleneck")(x)
        return nn.relu(Conv(self.width, kernel=3, name="conv")(x))


def spatial_softmax(maps: Float[Array, "b height width k"]) -> Float[Array, "b k 2"]:
    """The expected place of each map, with the image's edges at -1 and 1."""
    batch, height, width, _ = maps.shape
    weights = nn.softmax(maps.reshape(batch, height * width, -1), axis=1)
    return jnp.einsum("bck,cd->bkd", weights, cell_centres(height, width), precision="highest")


class KeypointAdapter(nn.Module):
    width: int
    bottleneck: int
    keypoints: int

    @nn.compact
    def __call__(self, features: PackedFeatures) -> Float[Array, "b keypoints 2"]:
        hidden = Trunk(self.width, self.bottleneck, name="trunk")(features)
        return spatial_softmax(Pointwise(self.keypoints, name="maps")(hidden))


def make_adapter(config: Any) -> KeypointAdapter:
    return KeypointAdapter(config.adapter.width, config.adapter.bottleneck, sum(config.adapter.keypoints))
