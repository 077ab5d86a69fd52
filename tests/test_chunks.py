import dataclasses

import numpy as np
import toy
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines.batches import Share, batches
from data_pipelines.chunks import action_chunks, merge_idle_steps
from data_pipelines.episode import Episode
from data_pipelines.table import Column, split_by_size


@given(st.integers(0, 1000), st.integers(1, 60), st.floats(0.1, 2))
def test_merging_keeps_the_path_the_limits_and_the_fingers(seed, steps, threshold):
    rng = np.random.default_rng(seed)
    motion = rng.uniform(-1, 1, (steps, 6)) * rng.choice([0, 0.02, 1], (steps, 1))
    fingers = (-1.0) ** np.cumsum(rng.random(steps) < 0.1)
    episode = Episode("", {}, {"state": np.cumsum(motion, axis=0) - motion}, np.c_[motion, fingers])

    merged = merge_idle_steps(episode, toy.ACTIONS, threshold)

    reached = np.cumsum(merged.actions[:, :6], axis=0)
    np.testing.assert_allclose(reached, np.vstack([merged.arrays["state"][1:], motion.sum(0)]), atol=1e-9)
    assert np.abs(merged.actions).max() <= 1
    assert np.count_nonzero(np.diff(merged.actions[:, 6])) == np.count_nonzero(np.diff(fingers))


def test_a_pause_goes_and_the_wait_for_the_fingers_stays():
    world = toy.World(0)
    world.move(world.source, steps=40)
    world.pause(10)
    world.fingers(-1.0)
    world.move(world.source, above=0.2, steps=40)
    episode = world.episode()
    merged = merge_idle_steps(episode, toy.ACTIONS, 0.5)
    still = np.abs(merged.actions[:, :6]).max(axis=1) == 0
    np.testing.assert_allclose(merged.arrays["gripper_opening"][still, 0], [1, 0.7, toy.HELD])
    absolute = dataclasses.replace(toy.ACTIONS, translation=[], rotation=[])
    assert len(merge_idle_steps(episode, absolute, 0.5)) == len(episode)


def test_past_the_end_the_arm_stays_and_the_fingers_hold():
    actions = np.array([[0.1] * 6 + [1], [0.2] * 6 + [-1]])
    np.testing.assert_array_equal(action_chunks(actions, toy.ACTIONS, 3)[0], [*actions, [0] * 6 + [-1]])


@given(st.integers(1, 30), st.integers(1, 40))
def test_every_epoch_has_every_row_once(rows, batch_size):
    order = np.concatenate([batch["row"] for batch in batches(range(rows), {}, batch_size, rows, 0, Share(0, 1))])
    np.testing.assert_array_equal(np.sort(order.reshape(batch_size, rows)), np.tile(np.arange(rows), (batch_size, 1)))


def test_columns_beyond_the_budget_stream_the_same_rows():
    table = {"small": Column([np.arange(10, dtype=np.int8)]), "large": Column([np.arange(3) * 7, np.arange(3, 10) * 7])}
    resident, streamed = split_by_size(table, budget_bytes=50)
    assert (list(resident), list(streamed)) == (["small"], ["large"])
    for batch in batches(range(10), streamed, 4, 6, 1, Share(0, 1)):
        np.testing.assert_array_equal(batch["large"], 7 * batch["row"])


def test_hosts_share_each_batch_between_them():
    def rows(share):
        return np.stack([batch["row"] for batch in batches(range(5, 15), {}, 6, 4, 0, share)])

    np.testing.assert_array_equal(np.hstack([rows(Share(host, 3)) for host in range(3)]), rows(Share(0, 1)))
    assert set(rows(Share(0, 1)).ravel()) == set(range(5, 15))
