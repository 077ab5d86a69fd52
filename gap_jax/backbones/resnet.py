"""The ResNets of ImageNet and R3M. Batch normalisation keeps its published statistics, even when it is trained."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gap_jax.layers import Conv

Maps = Float[Array, "b height width channels"]
STEM_WIDTH, EXPANSION = 64, 4


class Normalised(nn.Module):
    """A convolution and its batch normalisation, whose mean is in the convolution's bias."""

    width: int
    kernel: int
    stride: int
    dtype: str

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        y = Conv(self.width, self.kernel, self.stride, self.dtype, name="conv")(x)
        scale = self.param("scale", nn.initializers.ones, (self.width,))
        return y * scale + self.param("shift", nn.initializers.zeros, (self.width,))


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    dtype: str

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        if self.bottleneck:
            convolutions = [(self.width, 1, 1), (self.width, 3, self.stride), (EXPANSION * self.width, 1, 1)]
        else:
            convolutions = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, sizes in enumerate(convolutions, start=1):
            y = Normalised(*sizes, self.dtype, name=f"conv{number}")(nn.relu(y) if number > 1 else y)
        if y.shape != x.shape:
            x = Normalised(y.shape[-1], 1, self.stride, self.dtype, name="downsample")(x)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Normalised pixels to the maps of the stages in `layers`, joined on the grid of the finest."""

    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    layers: tuple[int, ...] = (4,)
    width: int = STEM_WIDTH
    dtype: str = "float32"

    @property
    def patch(self) -> int:
        return 2 ** (max(self.layers) + 1)

    def feature_shape(self, image_size: int) -> tuple[int, int, int]:
        grid, widths = image_size >> (min(self.layers) + 1), [self.width << (stage - 1) for stage in self.layers]
        return grid, grid, sum(widths) * (EXPANSION if self.bottleneck else 1)

    @nn.compact
    def __call__(self, pixels: Float[Array, "b size size 3"]) -> Float[Array, "b grid grid channels"]:
        x = nn.relu(Normalised(self.width, 7, 2, self.dtype, name="conv1")(pixels))
        x = nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])
        outputs = []
        for stage, blocks in enumerate(self.blocks[: max(self.layers)], start=1):
            for number in range(blocks):
                sizes = self.width << (stage - 1), 2 if stage > 1 and not number else 1
                x = Block(*sizes, self.bottleneck, self.dtype, name=f"layer{stage}_{number}")(x)
            if stage in self.layers:
                coarser = 2 ** (stage - min(self.layers))
                outputs.append(x.repeat(coarser, axis=1).repeat(coarser, axis=2))
        return jnp.concatenate(outputs, axis=-1)
