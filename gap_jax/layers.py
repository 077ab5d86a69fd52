"""Convolutions as one matrix product over shifted slices.

Inside a scanned training step, XLA's CPU convolution is 10 to 100 times slower than this form.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gap_jax.precision import matmul


def pinned(x: Array) -> Array:
    """Laid out row by row. A barrier alone leaves XLA free to choose the layout, and so to undo a transposition."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def project(
    rows: Float[Array, "rows channels"], kernel: Float[Array, "channels width"], dtype: str
) -> Float[Array, "rows width"]:
    return matmul(rows, kernel, dtype)


def project_gradients(dtype: str, inputs: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    # Left to itself, XLA widens and transposes the large operand instead of the small ones, at five times the cost.
    rows, kernel = inputs
    if len(rows) < len(kernel):  # the kernel is the large one, as in a U-Net
        to_kernel = matmul(pinned(rows.T), upstream, dtype)
        to_rows = pinned(matmul(kernel, pinned(upstream.T), dtype)).T
    else:
        to_kernel = pinned(matmul(pinned(upstream.T), rows, dtype)).T
        to_rows = matmul(upstream, pinned(kernel.T), dtype)
    return to_rows.astype(rows.dtype), to_kernel.astype(kernel.dtype)


project.defvjp(lambda rows, kernel, dtype: (project(rows, kernel, dtype), (rows, kernel)), project_gradients)


class Pointwise(nn.Module):
    """A dense layer on the last axis, which multiplies in `dtype`, or else in that of its input."""

    width: int
    dtype: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... width"]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        dtype = self.dtype or x.dtype.name
        multiply = matmul if dtype == "float32" else project  # in float32, XLA's own gradients are the faster
        y = multiply(x.reshape(-1, x.shape[-1]), kernel, dtype)
        return (y + bias).reshape(*x.shape[:-1], self.width)


def with_neighbours(x: Float[Array, "*before channels"], axis: int, count: int, stride: int) -> Array:
    """Joins the channels of the `count` places around each one along `axis`, with zeros beyond its ends."""

    def shifted(by: int) -> Array:
        edges = [(-by, by, 0) if own == axis else (0, 0, 0) for own in range(x.ndim)]
        return jax.lax.slice_in_dim(jax.lax.pad(x, jnp.zeros((), x.dtype), edges), 0, None, stride, axis)

    return jnp.concatenate([shifted(tap - count // 2) for tap in range(count)], axis=-1)


class Conv(nn.Module):
    """Over every axis between the first and the last, with PyTorch's symmetric padding of `kernel // 2`."""

    width: int
    kernel: int
    stride: int = 1
    dtype: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "b *space channels"]) -> Float[Array, "b *strided width"]:
        # An axis at a time takes fewer copies than a tap at a time, above all in the gradient.
        for axis in reversed(range(1, x.ndim - 1)):
            x = with_neighbours(x, axis, self.kernel, self.stride)
        return Pointwise(self.width, self.dtype, name="taps")(x)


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
