"""GeoProp: the robot's state, grounded where its gripper appears in a camera's grid."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gap_jax import geometry
from gap_jax.adapters.adapter import Grid
from gap_jax.geometry import View

FITTED_STEPS = 4


def extrapolate(positions: Float[Array, "... steps 3"], ahead: int) -> Float[Array, "... 3"]:
    """Follows the parabola through the last `FITTED_STEPS` positions for `ahead` more steps."""
    count = min(FITTED_STEPS, positions.shape[-2])
    degree = min(2, count - 1)
    weights = np.vander([ahead], degree + 1) @ np.linalg.pinv(np.vander(np.arange(1 - count, 1), degree + 1))
    return (positions[..., -count:, :] * weights.T).sum(-2)


def locate(views: View, points: Float[Array, "b 3"]) -> tuple[Float[Array, "b 2"], Bool[Array, " b"]]:
    """Unit coordinates, which are 0 for a point that is outside the image or behind the camera."""
    pixels, in_view = jax.vmap(View.project)(views, points)
    return jnp.where(in_view[:, None], geometry.to_unit(pixels, views.size), 0), in_view


class Grounding(nn.Module):
    width: int
    film: bool
    with_height: bool
    state_token: bool
    look_ahead: int  # steps; 0 for no token

    @nn.compact
    def __call__(
        self,
        grid: Grid,
        views: View,
        positions: Float[Array, "b steps 3"],
        posture: Float[Array, "b posture"],
        height: Float[Array, "b 1"],
    ) -> tuple[Grid, Float[Array, "b tokens"]]:
        """The grid with the gripper's cell modulated, and the tokens. One that is out of view is 0, and says so."""
        batch, side, _, channels = grid.shape
        place, in_view = locate(views, positions[:, -1])
        cells = grid.reshape(batch, -1, channels).astype(jnp.float32)
        if self.film:
            state = jnp.concatenate([place, posture, *[height] * self.with_height], axis=-1)
            hidden = nn.silu(nn.Dense(2 * self.width)(state))
            scale, shift = jnp.split(nn.Dense(2 * channels)(hidden)[:, None], 2, axis=-1)
            aligned = jax.nn.one_hot(geometry.bilinear_shares(place, side).argmax(-1), side**2) * in_view[:, None]
            cells += aligned[..., None] * (scale * cells + shift)
        wanted = [(place, in_view)] * self.state_token
        wanted += [locate(views, extrapolate(positions, self.look_ahead))] if self.look_ahead else []
        tokens = [jnp.zeros((batch, 0))]
        for where, seen in wanted:
            sampled = (geometry.bilinear_shares(where, side)[:, None] @ cells)[:, 0]
            # With a learned scale, a token could outgrow its training noise.
            tokens += [nn.standardize(nn.Dense(self.width)(sampled)) * seen[:, None], 1.0 * seen[:, None]]
        return cells.reshape(grid.shape), jnp.concatenate(tokens, axis=-1)
