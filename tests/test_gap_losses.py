import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gap_jax.adapters.gap_losses import centre_loss, diversity_loss, gap_losses, mask_moments, spread_loss
from gap_jax.adapters.keypoints import spatial_softmax

SQUARE = jnp.array([[0.3, 0.4], [-0.3, 0.4], [0.3, -0.4], [-0.3, -0.4]])  # each corner 0.5 from the middle


def test_centre_is_the_squared_distance_of_the_mean():
    assert centre_loss(SQUARE + 0.1, jnp.array([0.4, -0.3])) == pytest.approx(0.3**2 + 0.4**2)


def test_spread_aims_at_four_fifths_of_the_radius():
    assert spread_loss(SQUARE, jnp.pi * 0.25**2) == pytest.approx((0.5 - 0.2) ** 2)


def test_diversity_counts_only_the_nearest_neighbour_within_the_margin():
    points = jnp.array([[0, 0], [0.05, 0], [0.15, 0], [1, 0]])  # nearest: 0.05, 0.05, 0.1, 0.85
    assert diversity_loss(points, 0.15) == pytest.approx((0.1**2 + 0.1**2 + 0.05**2 + 0) / 4)


def test_mask_moments_are_in_the_keypoints_units():
    mask = np.zeros((1, 4, 8), np.uint8)
    mask[0, :2, 6:] = 1
    np.testing.assert_allclose(mask_moments(mask, 2)[0], [[0.75, -0.5, 4 * 4 / 32], [0, 0, 0]])
    np.testing.assert_allclose(spatial_softmax(99.0 * mask[..., None])[0, 0], [0.75, -0.5], atol=1e-6)


def test_an_entity_out_of_view_is_left_out():
    keypoints = jnp.concatenate([SQUARE, jnp.full((2, 2), 0.9)])[None]
    moments = jnp.array([[[0.1, 0, jnp.pi * 0.25**2], [0, 0, 0]]])
    losses = gap_losses(keypoints, moments, (4, 2), 0.7)
    assert losses == pytest.approx({"centre": 0.01, "spread": 0.09, "diversity": 0.01}, rel=1e-4)
    gradient = jax.grad(lambda points: sum(gap_losses(points, moments, (4, 2), 0.7).values()))(keypoints)
    assert np.all(gradient[0, :4]) and not np.any(gradient[0, 4:])
    assert sum(gap_losses(keypoints, 0 * moments, (4, 2), 0.7).values()) == 0
