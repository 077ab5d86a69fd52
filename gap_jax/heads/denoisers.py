"""Networks from a noisy chunk, its diffusion step and a condition to a chunk."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gap_jax.layers import Conv, Pointwise, Upsample, mish
from gap_jax.precision import fast_dtype

Chunks = Float[Array, "b horizon action"]
STEP_WIDTH = 64


def step_features(step: Int[Array, " b"], width: int) -> Float[Array, "b width"]:
    angles = step[:, None] * np.exp(-np.log(10_000) * np.arange(width // 2) / (width // 2 - 1))
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class Mlp(nn.Module):
    """Residual blocks over the flattened chunk; `widths` gives each block's hidden width."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, noisy: Chunks, step: Int[Array, " b"], condition: Float[Array, "b condition"]) -> Chunks:
        width = self.widths[0]
        context = jnp.concatenate([step_features(step, STEP_WIDTH // 4), condition], axis=-1)
        context = nn.silu(nn.Dense(width)(context))
        x = nn.Dense(width)(noisy.reshape(len(noisy), -1))
        for hidden in self.widths:
            inner = nn.Dense(hidden)(jnp.concatenate([nn.LayerNorm()(x), context], axis=-1))
            x += nn.Dense(width)(nn.silu(inner))
        return nn.Dense(noisy[0].size, kernel_init=nn.initializers.zeros)(nn.silu(x)).reshape(noisy.shape)


class ConvBlock(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "b time channels"]) -> Float[Array, "b time width"]:
        # Rounding the kernel pays only if a batch shares it. It would nearly double the time to sample one chunk.
        dtype = fast_dtype() if len(x) > 1 else "float32"
        return mish(nn.GroupNorm(num_groups=8, epsilon=1e-5)(Conv(self.width, kernel=5, dtype=dtype)(x)))


class FilmBlock(nn.Module):
    width: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "b time channels"], context: Float[Array, "b c"]
    ) -> Float[Array, "b time width"]:
        scale, shift = jnp.split(nn.Dense(2 * self.width)(context)[:, None], 2, axis=-1)
        y = ConvBlock(self.width)(scale * ConvBlock(self.width)(x) + shift)
        return y + (x if x.shape[-1] == self.width else Pointwise(self.width)(x))


class UNet(nn.Module):
    """Diffusion Policy's 1-D U-Net; `widths` gives each level's."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, noisy: Chunks, step: Int[Array, " b"], condition: Float[Array, "b condition"]) -> Chunks:
        step_width = min(self.widths[0], 2 * STEP_WIDTH)
        embedded = nn.Dense(step_width)(mish(nn.Dense(4 * step_width)(step_features(step, step_width))))
        context = mish(jnp.concatenate([embedded, condition], axis=-1))

        def level(x: Array, width: int) -> Array:
            for _ in range(2):
                x = FilmBlock(width)(x, context)
            return x

        x, skips = level(noisy, self.widths[0]), []
        for width in self.widths[1:]:
            x = level(Conv(x.shape[-1], kernel=3, stride=2)(x), width)
            skips.append(x)
        x = level(x, self.widths[-1])
        for width in reversed(self.widths[:-1]):
            x = Upsample()(level(jnp.concatenate([x, skips.pop()], axis=-1), width))
        return Pointwise(noisy.shape[-1])(ConvBlock(self.widths[0])(x))


DENOISERS = {"mlp": Mlp, "unet": UNet}
