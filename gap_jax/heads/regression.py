"""An MLP that gives the chunk directly."""

import flax.linen as nn
from jaxtyping import Array, Float

from gap_jax.heads.denoisers import Chunks


class Regression(nn.Module):
    action_size: int
    horizon: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, condition: Float[Array, "b condition"]) -> Chunks:
        x = condition
        for width in self.widths:
            x = nn.gelu(nn.Dense(width)(x))
        return nn.Dense(self.horizon * self.action_size)(x).reshape(len(x), self.horizon, -1)
