import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from data_pipelines.table import Column
from gap_jax.heads.diffusion import Diffusion, signal_shares
from gap_jax.layers import Conv, Upsample, mish, project
from gap_jax.normalisation import denormalise, fit_range, normalise
from gap_jax.training.loop import Member, fit
from gap_jax.training.step import Objective, Settings

KEY = jax.random.key(0)
MEAN, SPREAD = 0.2, 0.15


class GaussianOracle(nn.Module):
    """The best possible denoiser for data drawn from one Gaussian."""

    prediction: str

    def __call__(self, noisy, step, condition):
        share = jnp.asarray(signal_shares(100))[step, None, None]
        clean = MEAN + share**0.5 * SPREAD**2 * (noisy - share**0.5 * MEAN) / (share * SPREAD**2 + 1 - share)
        return clean if self.prediction == "sample" else (noisy - share**0.5 * clean) / (1 - share) ** 0.5


@dataclasses.dataclass(frozen=True)
class OracleDiffusion(Diffusion):
    @property
    def network(self):
        return GaussianOracle(self.prediction)


def test_the_schedule_is_the_capped_squared_cosine():
    shares = signal_shares(100)
    assert shares[49] == pytest.approx(np.cos(0.508 / 1.008 * np.pi / 2) ** 2 / np.cos(0.008 / 1.008 * np.pi / 2) ** 2)
    assert shares[99] / shares[98] == pytest.approx(0.001)


@pytest.mark.parametrize("prediction", ["noise", "sample"])
@pytest.mark.parametrize("sampler", ["ddpm", "ddim"])
def test_samplers_reproduce_a_known_distribution(prediction, sampler):
    head = OracleDiffusion(4, prediction=prediction, sampler=sampler, sample_steps=100)
    samples = head.sample({}, KEY, jnp.zeros((200, 1)))
    assert samples.mean() == pytest.approx(MEAN, abs=0.01)
    assert samples.std() == pytest.approx(SPREAD, rel=0.12)


@pytest.mark.parametrize(("denoiser", "widths"), [("mlp", (64, 64)), ("unet", (16, 32))])
def test_denoisers_learn_to_follow_the_condition(tmp_path, denoiser, widths):
    head = Diffusion(1, horizon=4, denoiser=denoiser, widths=widths)
    ramp = jnp.linspace(0.2, 0.8, 4)[:, None]

    def loss(params, constants, batch, key):
        return head.loss(params["head"], key, batch["sign"], batch["sign"][:, None] * ramp), {}

    signs = np.array([[-1.0], [1.0]], np.float32)
    objective = Objective({"sign": Column([signs])}, lambda key: {"head": head.init(key, 1)}, loss)
    learned = fit("Test", Member(tmp_path, 0, Settings(400, 16, 5e-3), lambda: objective))
    np.testing.assert_allclose(jax.jit(head.sample)(learned["head"], KEY, signs), signs[:, None] * ramp, atol=0.1)


def test_the_unet_has_the_published_size():
    head = Diffusion(4, denoiser="unet", widths=(64, 128, 256))
    shapes = jax.eval_shape(lambda key: head.init(key, 150), KEY)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == pytest.approx(4.5e6, rel=0.05)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [
        ((2, 8, 3), 5, 1),
        ((2, 1, 3), 5, 1),
        ((2, 8, 3), 3, 2),
        ((2, 6, 7, 3), 3, 2),
        ((1, 9, 2, 3), 7, 2),
        ((2, 5, 4, 3), 1, 2),
    ],
)
def test_convolutions_and_their_gradients_match_pytorch(shape, kernel, stride):
    x, conv = np.random.default_rng(0).normal(size=shape).astype(np.float32), Conv(4, kernel, stride)
    ours, params = conv.init_with_output(KEY, x)
    weight = torch.tensor(np.array(params["params"]["taps"]["kernel"])).reshape(*[kernel] * (x.ndim - 2), 3, 4)
    convolve, same = torch.conv1d if x.ndim == 3 else torch.conv2d, torch.tensor(x, requires_grad=True)
    theirs = convolve(same.movedim(-1, 1), weight.movedim((-1, -2), (0, 1)), None, stride, kernel // 2)
    np.testing.assert_allclose(ours, theirs.detach().movedim(1, -1), atol=1e-5)
    (theirs**2).sum().backward()
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: (conv.apply(params, x) ** 2).sum()))(x), same.grad, atol=1e-4)


def test_the_unet_predicts_the_same_alone_as_in_a_batch_to_bfloat16():
    head, rng = Diffusion(4, denoiser="unet", widths=(16, 32)), np.random.default_rng(0)
    inputs = rng.normal(size=(2, 16, 4)), np.array([3, 70]), rng.normal(size=(2, 6))
    predict, params = jax.jit(head.network.apply), jax.jit(head.init, static_argnums=1)(KEY, 6)
    alone, together = predict(params, *(x[:1] for x in inputs)), predict(params, *inputs)[:1]
    assert np.linalg.norm(together - alone) < 0.03 * np.linalg.norm(alone)


def test_upsampling_and_mish_match_pytorch():
    x = 9 * np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    ours, params = Upsample().init_with_output(KEY, x)
    kernel = torch.tensor(np.array(params["params"]["Dense_0"]["kernel"])).reshape(2, 3, 2, 3)
    weight = kernel.flip(0).permute(1, 3, 0, 2).reshape(3, 3, 4)
    np.testing.assert_allclose(ours, torch.conv_transpose1d(torch.tensor(x).mT, weight, None, 2, 1).mT, atol=1e-4)
    np.testing.assert_allclose(mish(x), torch.nn.functional.mish(torch.tensor(x)), atol=1e-5)


def test_flat_dimensions_are_named_stay_bounded_and_come_back(capsys):
    values = np.c_[np.full(50, 0.7), np.linspace(0, 1e-3, 50), np.linspace(-3, 5, 50)]
    span = fit_range(values, "action")
    assert "action dimensions [0, 1]" in capsys.readouterr().err
    np.testing.assert_allclose(denormalise(normalise(values, span), span), values, atol=1e-12)
    assert np.abs(normalise(np.array([0.71, 0.02, 5]), span)).max() <= 1  # an outlier of twenty times the range
    assert denormalise(np.ones(3), span)[0] == 0.7


def test_the_gradient_through_frozen_features_is_the_plain_one_to_bfloat16():
    features, kernel = jax.random.normal(KEY, (300, 6), jnp.bfloat16), jax.random.normal(KEY, (6, 4))
    ours, plain = (
        jax.grad(lambda kernel, f=f: (f(features, kernel) ** 2).mean())(kernel)
        for f in (lambda x, k: project(x, k, "bfloat16"), jnp.matmul)
    )
    np.testing.assert_allclose(ours, plain, atol=0.01)


def test_a_projections_own_gradients_are_those_of_a_matrix_product():
    inputs = jax.random.normal(KEY, (30, 6)), jax.random.normal(KEY, (6, 4))
    ours, plain = (
        jax.jit(jax.grad(lambda x, k, f=f: (f(x, k) ** 3).mean(), (0, 1)))(*inputs)
        for f in (lambda x, k: project(x, k, "float32"), jnp.matmul)
    )
    for own, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-4, atol=1e-5)
