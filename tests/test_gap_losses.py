import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gap_jax.adapters import adapter
from gap_jax.adapters.adapter import expected_places, softmax_over_cells
from gap_jax.adapters.gap_losses import (
    centre_loss,
    diversity_loss,
    gap_losses,
    mask_moments,
    repeatability_loss,
    sharpness_loss,
    spread_loss,
)
from gap_jax.geometry import bilinear_shares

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
    np.testing.assert_allclose(
        expected_places(softmax_over_cells(99.0 * mask[:, :, 4:, None]))[0, 0], [0.5, -0.5], atol=1e-6
    )


gap_losses = jax.jit(gap_losses, static_argnums=(2, 3, 4))


@jax.jit
def maps_at(points):
    return bilinear_shares(points, 20).T[None]


def test_an_entity_out_of_view_is_left_out():
    maps = maps_at(jnp.concatenate([SQUARE, jnp.full((2, 2), 0.9)]))
    moments = jnp.array([[[0.1, 0, jnp.pi * 0.25**2], [0, 0, 0]]])
    losses = gap_losses(maps, moments, (4, 2), 0.7)
    # Each point lies between four cells, 0.05 away along both axes.
    assert losses == pytest.approx({"centre": 0.01, "spread": 0.09, "diversity": 0.01, "sharpness": 0.005}, rel=1e-3)
    gradient = jax.grad(lambda maps: sum(gap_losses(maps, moments, (4, 2), 0.7).values()))(maps)
    assert np.any(gradient[..., :4]) and not np.any(gradient[..., 4:])
    assert sum(gap_losses(maps, 0 * moments, (4, 2), 0.7).values()) == 0


@pytest.mark.parametrize(("scale", "margin"), [(3.25, 0.65), (10, 0.7)])
def test_the_margin_scales_with_the_object_up_to_the_papers(scale, margin):
    losses = gap_losses(maps_at(SQUARE), jnp.array([[[0, 0, jnp.pi * 0.25**2]]]), (4,), 0.7, scale)
    assert losses["diversity"] == pytest.approx((margin - 0.6) ** 2, rel=1e-3)


def test_a_map_with_two_far_peaks_is_not_sharp():
    sharpness = jax.jit(adapter.sharpness)
    one, two = (
        maps_at(jnp.array([[0.3, 0.4]])),
        maps_at(jnp.array([[0.55, 0.05], [-0.45, 0.05]])).mean(-1, keepdims=True),
    )
    assert (sharpness(one).item(), sharpness(two).item()) == pytest.approx((1, 0))
    assert sharpness(jnp.full((1, 256, 1), 1 / 256)).item() == pytest.approx(4 / 256)
    assert sharpness_loss(two).item() == pytest.approx(0.5**2, rel=1e-4)


def test_points_that_move_and_grow_with_their_mask_are_repeatable():
    now, later = jnp.array([0, 0, 0.1]), jnp.array([0.2, 0, 0.225])
    assert repeatability_loss(SQUARE, now, 1.5 * SQUARE + later[:2], later) == pytest.approx(0, abs=1e-9)
    assert repeatability_loss(SQUARE, now, 1.5 * SQUARE, later) == pytest.approx(0.2**2)
