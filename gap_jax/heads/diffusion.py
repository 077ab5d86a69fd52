"""Diffusion over chunks of actions in [-1, 1]."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gap_jax.heads.denoisers import DENOISERS, Chunks

# How much fresh noise a sampling step adds. DDPM is the same update with all of the posterior's variance.
SAMPLER_NOISE = {"ddim": 0.0, "ddpm": 1.0}


def signal_shares(steps: int) -> Float[np.ndarray, " steps"]:
    """The cumulative alphas of the capped squared-cosine schedule."""
    curve = np.cos((np.arange(steps + 1) / steps + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.cumprod(1 - np.minimum(1 - curve[1:] / curve[:-1], 0.999))


@dataclasses.dataclass(frozen=True)
class Diffusion:
    action_size: int
    horizon: int = 16
    denoiser: str = "mlp"
    widths: tuple[int, ...] = (256, 256, 256)
    prediction: str = "sample"
    diffusion_steps: int = 100
    sampler: str = "ddim"
    sample_steps: int = 10
    noise_draws: int = 1  # for each condition in a batch; more of them spread the cost of computing it

    @property
    def network(self) -> nn.Module:
        return DENOISERS[self.denoiser](tuple(self.widths))

    def init(self, key: Array, condition_size: int) -> Any:
        noisy = jnp.zeros((1, self.horizon, self.action_size))
        return self.network.init(key, noisy, jnp.zeros(1, jnp.int32), jnp.zeros((1, condition_size)))

    def loss(
        self, params: Any, key: Array, condition: Float[Array, "b condition"], clean: Chunks, blur: Any = None
    ) -> Float[Array, ""]:
        """`blur` is the spread of noise on the condition, which is new for each draw."""
        condition, clean = (jnp.repeat(x, self.noise_draws, axis=0) for x in (condition, clean))
        step_key, noise_key = jax.random.split(key)
        if blur is not None:
            condition += blur * jax.random.normal(jax.random.fold_in(key, 2), condition.shape)
        step = jax.random.randint(step_key, (len(clean),), 0, self.diffusion_steps)
        noise = jax.random.normal(noise_key, clean.shape)
        share = jnp.asarray(signal_shares(self.diffusion_steps))[step, None, None]
        noisy = share**0.5 * clean + (1 - share) ** 0.5 * noise
        predicted = jnp.asarray(self.network.apply(params, noisy, step, condition))
        return jnp.mean((predicted - (noise if self.prediction == "noise" else clean)) ** 2)

    def sample(self, params: Any, key: Array, condition: Float[Array, "b condition"]) -> Chunks:
        # Counted down from the noisiest step, so that sampling starts from what it is given: pure noise.
        steps = np.round(np.linspace(self.diffusion_steps, 0, self.sample_steps, endpoint=False)).astype(int) - 1
        shares = signal_shares(self.diffusion_steps)[steps]
        next_shares = np.append(shares[1:], 1.0)
        variances = SAMPLER_NOISE[self.sampler] * (1 - next_shares) / (1 - shares) * (1 - shares / next_shares)
        kept_noise = np.sqrt(np.maximum(1 - next_shares - variances, 0))
        draws = jax.random.normal(key, (self.sample_steps + 1, len(condition), self.horizon, self.action_size))

        def denoise(x: Chunks, inputs: tuple[Array, ...]) -> tuple[Chunks, None]:
            step, signal, noise, next_signal, kept, fresh, draw = inputs
            predicted = jnp.asarray(self.network.apply(params, x, jnp.full(len(x), step), condition))
            clean = jnp.clip((x - noise * predicted) / signal if self.prediction == "noise" else predicted, -1, 1)
            return next_signal * clean + kept * (x - signal * clean) / noise + fresh * draw, None

        schedule = (steps, shares**0.5, (1 - shares) ** 0.5, next_shares**0.5, kept_noise, variances**0.5, draws[1:])
        return jax.lax.scan(denoise, draws[0], jax.tree.map(jnp.asarray, schedule))[0]
