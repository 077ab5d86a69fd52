"""Convolutions as one matrix product over shifted slices.

Inside a scanned training step, XLA's CPU convolution is 10 to 100 times slower than this form.
"""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gap_jax.precision import matmul


@jax.custom_vjp
def project_frozen(
    features: Float[Array, "rows channels"], kernel: Float[Array, "channels width"]
) -> Float[Array, "rows width"]:
    """For the backbone's bfloat16 features, which are multiplied as they are and need no gradient."""
    return matmul(features, kernel, "bfloat16")


def kernel_gradient(features: Array, upstream: Array) -> tuple[None, Array]:
    # Left to itself, XLA transposes the large operand instead of the two small ones, at nearly twice the cost.
    keep = jax.lax.optimization_barrier
    return None, keep(matmul(keep(upstream.astype(jnp.bfloat16).T), features, "bfloat16")).T


project_frozen.defvjp(lambda features, kernel: (project_frozen(features, kernel), features), kernel_gradient)


class Conv(nn.Module):
    """Over every axis between the first and the last, with PyTorch's symmetric padding of `kernel // 2`."""

    width: int
    kernel: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "b *space channels"]) -> Float[Array, "b *strided width"]:
        space, margin = x.shape[1:-1], self.kernel // 2
        padded = jnp.pad(x, [(0, 0), *[(margin, margin)] * len(space), (0, 0)])
        taps = [
            padded[:, *(slice(start, start + size, self.stride) for start, size in zip(starts, space, strict=True))]
            for starts in itertools.product(range(self.kernel), repeat=len(space))
        ]
        return Pointwise(self.width, name="taps")(jnp.concatenate(taps, axis=-1))


class Pointwise(nn.Module):
    """A dense layer on the last axis. Flattening the others first keeps its gradient a plain matrix product."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... width"]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        rows = x.reshape(-1, x.shape[-1])
        y = project_frozen(rows, kernel) if x.dtype == jnp.bfloat16 else rows @ kernel
        return (y + bias).reshape(*x.shape[:-1], self.width)


class Upsample(nn.Module):
    """A transposed convolution along time with kernel 4, stride 2 and padding 1."""

    @nn.compact
    def __call__(self, x: Float[Array, "b time width"]) -> Float[Array, "b doubled width"]:
        batch, time, width = x.shape
        padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0)])
        # Each pair of neighbours gives the two outputs that lie between them.
        pairs = nn.Dense(2 * width, use_bias=False)(jnp.concatenate([padded[:, :-1], padded[:, 1:]], axis=-1))
        return pairs.reshape(batch, 2 * time + 2, width)[:, 1:-1] + self.param("bias", nn.initializers.zeros, (width,))


def mish(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """x * tanh(softplus(x)), with one exponential in place of three."""
    grown = jnp.exp(jnp.minimum(x, 20))
    n = grown * (grown + 2)
    return x * n / (n + 2)


def mean_where(values: Float[Array, "*shape"], counted: Bool[Array, "*shape"]) -> Float[Array, ""]:
    """0 where nothing is counted."""
    return jnp.where(counted, values, 0).sum() / jnp.maximum(counted.sum(), 1)
