import dataclasses

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gap_jax import heading
from gap_jax.anchors.alignment import MISSING
from gap_jax.anchors.labels import label, step_labels
from gap_jax.anchors.priors import fit_priors

angles = st.floats(-3, 3)


def labels_of(worlds):
    return label([world.episode() for world in worlds], toy.ACTIONS)


@given(angles, angles, st.floats(-0.2, 0.2), st.sampled_from([-1, 1]))
def test_yaw_and_tilt_come_apart(reference_yaw, yaw, tilt, sign):
    reference = Rotation.from_euler("xz", [np.pi, reference_yaw])
    quaternion = (Rotation.from_euler("yz", [tilt, yaw]) * reference).as_quat(scalar_first=True)
    pose, found = heading.pose_and_tilt(np.r_[1, 2, 3, sign * quaternion], reference.as_quat(scalar_first=True))
    np.testing.assert_allclose([*pose, *found], [1, 2, 3, yaw, 0, tilt], atol=1e-3)


def test_a_grasp_and_a_release_are_the_anchors_and_only_the_grasp_is_oriented():
    worlds = [toy.pick_and_place(seed) for seed in range(5)]
    labels = labels_of(worlds)
    assert labels.kinds == ["grasp", "release"]
    np.testing.assert_allclose(labels.poses, [[world.source, world.target] for world in worlds], atol=1e-5)
    assert fit_priors(labels)["oriented"].tolist() == [True, False]
    assert np.unique(step_labels(labels, 0)["phase"]).tolist() == [0, 1, 2]


def test_an_insertion_is_anchored_ahead_on_the_line_that_it_was_aimed_along():
    worlds = [toy.insertion(seed) for seed in range(5)]
    labels, targets = labels_of(worlds), np.array([world.target for world in worlds])
    assert labels.kinds == ["grasp", "stop"] and labels.fitted.tolist() == [False, True]
    offsets = heading.relative(labels.poses[:, 1], targets)
    np.testing.assert_allclose(offsets[:, 0], 0.06, atol=0.005)
    np.testing.assert_allclose(offsets[:, 1:], 0, atol=1e-5)
    assert not labels_of([toy.pick_and_place(seed) for seed in range(5)]).fitted.any()


def test_an_arm_that_drifts_while_its_fingers_close_is_anchored_where_it_was_sent():
    world = toy.pick_and_place(0)
    episode = world.episode()
    closing = np.flatnonzero(~episode.actions[:, :6].any(axis=1))[1:5]
    episode.arrays["gripper_pose"][closing, 0] += 0.008
    np.testing.assert_allclose(label([episode], toy.ACTIONS).poses[0, 0], world.source, atol=1e-5)


def test_one_demonstration_is_enough():
    assert labels_of([toy.pick_and_place(0)]).kinds == ["grasp", "release"]


def test_two_grasps_give_four_anchors():
    worlds = [toy.pick_and_place(seed) for seed in range(4)]
    for world in worlds:
        other = toy.World(world.seed + 100)
        world.pick(other.source)
        world.place(other.target)
    assert labels_of(worlds).kinds == ["grasp", "release"] * 2


def test_a_push_has_anchors_although_the_fingers_close_on_nothing():
    worlds = [toy.World(seed) for seed in range(5)]
    for world in worlds:
        world.fingers(-1.0, stops_at=0.0)
        world.move(world.source, steps=30)
        world.move(world.target * [1, 1, 0, 1] + [0, 0, 0.02, 0], steps=30)
    labels = labels_of(worlds)
    assert labels.kinds == ["stop", "stop"]
    np.testing.assert_allclose(labels.poses[:, 0, :3], [world.source[:3] for world in worlds], atol=0.003)


def test_pauses_a_miss_and_a_regrasp_do_not_change_the_anchors():
    hesitant, missing, regrasping = (toy.World(seed) for seed in (10, 11, 12))
    hesitant.move(hesitant.target, above=0.1)
    hesitant.pause(15)
    missing.move(missing.source + np.array([0.05, 0, 0, 0]), steps=30)
    missing.fingers(-1.0, stops_at=0.0)
    missing.fingers(1.0)
    regrasping.pick(regrasping.source + np.array([0.04, 0, 0, 0]))
    regrasping.place(regrasping.source)
    first_attempt = len(regrasping.actions) - 5
    for world in (hesitant, missing, regrasping):
        world.pick(world.source)
        world.place(world.target)
    worlds = [regrasping, hesitant, missing, *map(toy.pick_and_place, range(3))]

    labels = labels_of(worlds)

    np.testing.assert_allclose(labels.poses, [[world.source, world.target] for world in worlds], atol=1e-5)
    steps = step_labels(labels, 0)
    assert not steps["usable"][:first_attempt].any() and not steps["ahead"][:first_attempt].any()
    assert steps["usable"][first_attempt + 1 :].all()


def test_a_demonstration_may_go_without_an_anchor():
    worlds = [toy.World(seed) for seed in range(5)]
    for world in worlds:
        if world.seed:
            world.move(toy.World(world.seed + 50).target * [1, 1, 0, 0], steps=30)
        world.pick(world.source)
        world.place(world.target)
    labels = labels_of(worlds)
    assert labels.kinds == ["stop", "grasp", "release"]
    assert labels.steps[0, 0] == MISSING and step_labels(labels, 0)["phase"][0] == 1


@pytest.mark.parametrize("demos", [1, 5])
def test_an_anchor_at_the_declared_goal_needs_no_camera(demos):
    episodes = []
    for world in map(toy.pick_and_place, range(demos)):
        episode = world.episode()
        goal = np.tile(world.target[:3], (len(episode), 1))
        episodes.append(dataclasses.replace(episode, arrays=episode.arrays | {"goal": goal}))
    priors = fit_priors(label(episodes, toy.ACTIONS))
    assert priors["visual"].tolist() == [True, False]
    np.testing.assert_allclose(priors["centre"][1], 0, atol=1e-5)
