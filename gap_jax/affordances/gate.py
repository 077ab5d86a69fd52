"""From a set of points to one vector: a transformer, then a learned softmax over the points."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gap_jax.layers import Pointwise


class GatedEncoder(nn.Module):
    width: int
    layers: int
    heads: int
    gate: bool  # else the visible points weigh the same

    @nn.compact
    def __call__(
        self, points: Float[Array, "b points d"], visible: Bool[Array, "b points"]
    ) -> tuple[Float[Array, "b width"], Float[Array, "b points"]]:
        """The summary, and each point's weight in it."""
        identities = self.param("identities", nn.initializers.normal(0.5), (points.shape[1], self.width))
        x = Pointwise(self.width)(nn.gelu(Pointwise(self.width)(points * visible[..., None]) + identities))
        for _ in range(self.layers):
            qkv = Pointwise(3 * self.width)(nn.LayerNorm()(x)).reshape(*x.shape[:2], 3, self.heads, -1)
            query, key, value = jnp.unstack(qkv, axis=2)
            attended = nn.dot_product_attention(query, key, value, mask=visible[:, None, None])
            x += Pointwise(self.width)(attended.reshape(x.shape))
            x += Pointwise(self.width)(nn.gelu(Pointwise(2 * self.width)(nn.LayerNorm()(x))))
        x = nn.LayerNorm()(x)
        scores = Pointwise(1)(nn.relu(Pointwise(2 * self.width)(x)))[..., 0] if self.gate else jnp.zeros(visible.shape)
        weights = nn.softmax(scores, where=visible)
        return (weights[..., None] * x).sum(axis=1), weights
