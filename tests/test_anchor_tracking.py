import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

from gap_jax.anchors import heatmaps, tracking
from gap_jax.anchors.closeups import Gaze, Sighting, close_up, sample_offsets
from gap_jax.anchors.labels import label
from gap_jax.anchors.priors import fit_priors
from gap_jax.geometry import View

SIZE, GRID = 224, 16
CAMERAS = [toy.looking_down([0.5, 0.1, 0.45], 0.4), toy.looking_down([0.65, -0.1, 0.3], -1.0)]
VIEWS = [View(jnp.array(toy.intrinsics(SIZE)), jnp.array(camera), jnp.full(2, SIZE)) for camera in CAMERAS]
HERE, THERE = np.array([0.62, -0.13, 0.02]), np.array([0.55, 0.03, 0.02])


def picture_of(camera, place):
    return jnp.repeat(255 * toy.mask_of(camera, [] if place is None else [place], SIZE, radius=5)[..., None], 3, -1)


def find_the_dot(close_ups, axes):
    """A stand-in for the network: the centroid of what is bright."""
    offsets = sample_offsets()
    weights = close_ups[..., 0] * (np.linalg.norm(offsets, axis=-1) < 0.05)
    total = weights.sum((1, 2))
    offset = (weights[..., None] * offsets).sum((1, 2)) / (total[:, None] + 1e-6)
    match = jnp.where(total > 1, 6 - 100 * jnp.linalg.norm(offset, axis=-1), -6.0)
    sighting = Sighting(match, offset, jnp.full(len(total), 1e-3), jnp.zeros((len(total), 3, 2)))
    return jax.tree.map(lambda x: jnp.stack([x, x], axis=1), sighting)


@pytest.fixture(scope="module")
def look(toy_episodes):
    priors = jax.tree.map(jnp.asarray, fit_priors(label(toy_episodes, toy.ACTIONS)))

    @functools.partial(jax.jit, static_argnums=0)
    def update(cameras, belief, images, proposed):
        maps = [jnp.log(heatmaps.cell_shares(view, jnp.stack([proposed] * 2), GRID) + 1e-6) for view in VIEWS]
        gripper = jnp.array([0.6, 0, 0.2, 0])
        scene = tracking.Scene(
            images[:cameras], VIEWS[:cameras], lambda: maps[:cameras], find_the_dot, gripper, jnp.zeros(3)
        )
        return tracking.track(scene, jax.random.key(0), belief, priors, jnp.array([True, False]))

    def look(belief, place, cameras=2):
        images = [picture_of(camera, place) for camera in CAMERAS]
        return update(cameras, belief or tracking.Belief.blank(2), images, THERE if place is None else place)

    return look


@pytest.mark.parametrize("roll", [0.0, 2.0])
def test_a_close_up_shows_a_point_where_its_label_says(roll):
    gaze = Gaze.towards(VIEWS[1], jnp.array(HERE + np.array([0.012, -0.006, 0.01])), roll)
    sighting = find_the_dot(close_up(picture_of(CAMERAS[1], HERE), VIEWS[1], gaze)[None], None)
    np.testing.assert_allclose(sighting.offset[0, 0], gaze.to_plane(HERE), atol=0.002)


@pytest.mark.parametrize("cameras", [1, 2])
def test_one_camera_or_two_lift_an_anchor_to_millimetres(look, cameras):
    np.testing.assert_allclose(look(None, HERE, cameras).position[0], HERE, atol=0.003)


def test_a_wrong_first_detection_is_revised(look):
    belief = look(None, THERE)
    np.testing.assert_allclose(belief.position[0], THERE, atol=0.003)
    revised = look(belief, HERE)
    np.testing.assert_allclose(revised.position[0], HERE, atol=0.003)
    np.testing.assert_array_equal(revised.position[1], belief.position[1])  # it lies behind, and stays


def test_an_anchor_that_is_hidden_for_a_while_is_remembered(look):
    belief = look(None, HERE)
    for _ in range(10):
        belief = look(belief, None)
    np.testing.assert_allclose(belief.position[0], HERE, atol=0.003)
