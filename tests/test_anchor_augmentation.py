import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

from data_pipelines import rlds
from gap_jax import heading
from gap_jax.anchors import conditioning, restyling, warping
from gap_jax.anchors.demonstrations import Demonstrations
from gap_jax.configs.gap3d import get_config


@pytest.fixture(scope="module")
def demos(toy_dataset):
    return Demonstrations(get_config(), rlds.Dataset(toy_dataset), toy.ACTIONS)


@pytest.fixture(scope="module")
def rows(demos):
    return {name: column.load() for name, column in demos.policy_table(seed=0).items()}


def motion(actions):
    return np.concatenate([actions[..., :3] * toy.GAINS[0], actions[..., 5:6] * toy.GAINS[1]], axis=-1)


def test_the_controllers_gains_are_measured(demos):
    np.testing.assert_allclose(demos.gains, toy.GAINS, rtol=1e-4)


def test_warped_actions_still_close_and_open_at_the_moved_anchors(demos):
    episode, variety = demos.episodes[0], warping.measure_variety(demos.episodes, demos.priors)
    poses, actions, anchors = warping.warp(
        episode, toy.ACTIONS, demos.gains, demos.priors, variety, 50, np.random.default_rng(0)
    )
    reached = poses[:, :1] + np.cumsum(motion(actions), axis=1)
    np.testing.assert_allclose(reached[:, :-1], poses[:, 1:], atol=1e-4)
    switches = np.flatnonzero(np.diff(episode.actions[:, 6]))
    np.testing.assert_allclose(reached[:, switches], anchors, atol=1e-4)
    assert np.all(anchors.std(axis=0)[:, [0, 1, 3]] > 0.02)
    np.testing.assert_allclose(anchors[..., 2], np.tile([0.02, 0.06], (50, 1)), atol=1e-4)


def test_warping_asks_for_no_step_that_the_controller_would_clip(demos):
    def longest_step(actions):
        return np.linalg.norm(actions[..., :2], axis=-1).max()

    episode, variety = demos.episodes[0], warping.measure_variety(demos.episodes, demos.priors)
    limit = 1.1 * longest_step(episode.actions)
    slow = dataclasses.replace(toy.ACTIONS, high=[limit] * 7)
    actions = warping.warp(episode, slow, demos.gains, demos.priors, variety, 200, np.random.default_rng(0))[1]
    assert 0.95 * limit < longest_step(actions) < limit + 1e-5


def test_a_displaced_gripper_is_led_back_to_the_same_place(demos, rows):
    batch = {name: jnp.asarray(column[:300]) for name, column in rows.items()}
    moved = conditioning.displace(batch, jax.random.key(0), 0.01, toy.ACTIONS, demos.gains)

    def anchors_after_the_chunk(batch):
        return heading.relative(np.asarray(batch["anchors"]), motion(np.asarray(batch["actions"])).sum(1)[:, None])

    assert np.abs(moved["anchors"] - batch["anchors"]).max() > 0.01
    np.testing.assert_allclose(anchors_after_the_chunk(moved), anchors_after_the_chunk(batch), atol=1e-4)
    at_work = np.asarray(batch["slack"]) == 0
    np.testing.assert_allclose(moved["actions"][at_work], batch["actions"][at_work], atol=1e-6)


def test_fingers_that_closed_on_nothing_open_rise_and_return_to_the_grasp(rows):
    empty = rows["opening"][:, 0] < 0.04
    assert 0.02 < empty.mean() < 0.3
    assert np.all(rows["actions"][empty, :, 6] == 1) and np.all(rows["next_phases"][empty] == 0)
    height_above_grasp = motion(rows["actions"][empty]).sum(1)[:, 2] - rows["anchors"][empty, 0, 2]
    assert height_above_grasp.min() > 0.07


def test_restyling_repaints_the_table_or_else_objects_and_says_when_it_changed_an_object():
    table, red = np.float32([0.7, 0.45, 0.28]), np.float32([0.6, 0, 0])
    picture = np.where(np.arange(32)[:, None, None] < 16, 0.8 * table, red) * np.ones((32, 32, 1), np.float32)

    def restyled(key):
        return jax.numpy.stack(restyling.draw_style(key, table).restyle(list(np.moveaxis(picture, -1, 0))), axis=-1)

    styled = np.asarray(jax.jit(jax.vmap(restyled))(jax.random.split(jax.random.key(0), 400)))
    change = np.abs(styled[..., :3] - picture).max(axis=-1)
    assert (change[:, 0, 0] > 0).mean() == pytest.approx(0.6, abs=0.07) and not styled[:, :16, :, 3].any()
    assert (change[:, -1, 0] > 0).mean() == pytest.approx(0.2, abs=0.07)
    np.testing.assert_allclose(styled[:, 16:, :, 3], change[:, 16:], atol=1e-6)
