"""The vision transformer of DINOv2, with or without registers, and of VC-1."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gap_jax.layers import Pointwise
from gap_jax.precision import matmul


def attention(qkv: Float[Array, "b n 3 heads d"], dtype: str) -> Float[Array, "b n heads d"]:
    if dtype == "bfloat16" and jax.default_backend() == "gpu":
        return jax.nn.dot_product_attention(*jnp.unstack(qkv.astype(dtype), axis=2), implementation="cudnn")
    query, key, value = qkv.transpose(2, 0, 3, 1, 4)
    scores = matmul(query * query.shape[-1] ** -0.5, key.swapaxes(-1, -2), dtype)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    # Dividing after the product touches n x d values instead of n x n.
    return (matmul(weights, value, dtype) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The exact one. JAX's goes through erfc, which takes a CPU three times as long."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


class Block(nn.Module):
    heads: int
    dtype: str

    @nn.compact
    def __call__(self, x: Float[Array, "b n d"]) -> Float[Array, "b n d"]:
        batch, tokens, width = x.shape
        qkv = Pointwise(3 * width, self.dtype, name="qkv")(nn.LayerNorm(name="norm1")(x))
        attended = attention(qkv.reshape(batch, tokens, 3, self.heads, -1), self.dtype).reshape(x.shape)
        x += Pointwise(width, self.dtype, name="out")(attended) * self.param("scale1", nn.initializers.ones, (width,))
        hidden = gelu(Pointwise(4 * width, self.dtype, name="fc1")(nn.LayerNorm(name="norm2")(x)))
        return x + Pointwise(width, self.dtype, name="fc2")(hidden) * self.param(
            "scale2", nn.initializers.ones, (width,)
        )


class VisionTransformer(nn.Module):
    """Normalised pixels to the patch tokens of `layers`, each after the final norm, joined on the last axis."""

    width: int = 384
    heads: int = 6
    layers: tuple[int, ...] = (12,)
    patch: int = 14
    registers: int = 0
    dtype: str = "float32"

    def feature_shape(self, image_size: int) -> tuple[int, int, int]:
        return image_size // self.patch, image_size // self.patch, self.width * len(self.layers)

    @nn.compact
    def __call__(self, pixels: Float[Array, "b size size 3"]) -> Float[Array, "b grid grid channels"]:
        batch, grid = len(pixels), pixels.shape[1] // self.patch
        patches = pixels.reshape(batch, grid, self.patch, grid, self.patch, 3).swapaxes(2, 3)
        x = Pointwise(self.width, self.dtype, name="embed")(patches.reshape(batch, grid * grid, -1))
        class_token = self.param("class_token", nn.initializers.zeros, (self.width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, (batch, 1, self.width)), x], axis=1)
        x += self.param("positions", nn.initializers.normal(0.02), (1 + grid * grid, self.width))
        if self.registers:
            registers = self.param("register_tokens", nn.initializers.zeros, (self.registers, self.width))
            x = jnp.concatenate([jnp.broadcast_to(registers, (batch, *registers.shape)), x], axis=1)
        norm = nn.LayerNorm(name="norm")
        outputs = []
        for layer in range(1, max(self.layers) + 1):
            x = Block(self.heads, self.dtype, name=f"block{layer}")(x)
            if layer in self.layers:
                outputs.append(norm(x[:, -grid * grid :]))
        return jnp.concatenate(outputs, axis=-1).reshape(batch, grid, grid, -1)
