"""Shifts, true states and failure stages, by one set of tests for both simulators."""

import colorsys
import functools

import numpy as np
import pytest
import simulator_probes as probes

from data_pipelines.errors import UserError
from gap_jax.anchors import restyling
from gap_jax.evaluation import keypoint_metrics as metrics
from gap_jax.looks import DEVELOPMENT, REPORTING, TRAINING
from gap_jax.sim import play, shifts
from gap_jax.sim.environment import spec_for
from gap_jax.sim.scenes import Simulators

TASKS = ["StackCube-v1", "robomimic/Lift"]


@pytest.fixture(scope="module")
def worker_for():
    with Simulators() as simulators:

        def worker(task):
            with simulators.scenes(spec_for(task, None, 96), 1) as scenes:
                return scenes.workers[0]

        yield worker


@pytest.fixture(scope="module")
def scene(worker_for):
    @functools.cache
    def start(task, shift, seed=3):
        call = worker_for(task).submit(play.start, spec_for(task, None, 96), seed, play.Setup(shift, with_truth=True))
        outcome, observation = call.result()
        return outcome.truth, observation

    return start


def distance_and_angle(a, b):
    change = a @ np.linalg.inv(b)
    return np.linalg.norm(change[:3, 3]), np.degrees(np.arccos(np.clip((np.trace(change[:3, :3]) - 1) / 2, -1, 1)))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("shift", ["lighting", "table", "distractors", "camera", "object"])
def test_a_shift_changes_the_frames_and_leaves_the_objects_and_the_calibration_true(scene, task, shift):
    (plain, usual), (truth, observation) = scene(task, "none"), scene(task, shift)
    np.testing.assert_allclose(truth.poses[: len(plain.poses), :2], plain.poses[:, :2], atol=1e-6)
    assert len(truth.entities) - len(plain.entities) == 3 * (shift == "distractors")
    changed = np.abs(observation["image"].astype(int) - usual["image"]).max(axis=-1) > 3
    assert changed.mean() > 0.1 if shift in ("lighting", "table", "camera") else 0 < changed.mean() < 0.05
    moved = distance_and_angle(observation["image_extrinsics"], usual["image_extrinsics"])
    assert moved == pytest.approx((0.05, 5) if shift == "camera" else (0, 0), abs=0.002, rel=0.01) or moved < (
        1e-5,
        0.05,
    )
    # Every pixel of the first object, lifted by the simulator's own depth, lands on that object.
    on_it = [metrics.lifted(sight, np.argwhere(sight.mask == 2)[:, ::-1]) for sight in truth.sights.values()]
    local = np.concatenate(on_it) @ np.linalg.inv(truth.poses[1]).T
    half = 0.0205 * shifts.draw(shift, 3).size
    assert len(local) > 10 and np.abs(local[:, :3]).max(axis=1) == pytest.approx(half, abs=0.003)


@pytest.mark.parametrize("task", TASKS)
def test_a_scene_is_the_same_after_any_shift_and_wrong_calibration_changes_nothing_else(scene, task):
    _, usual = scene(task, "none")
    scene.__wrapped__(task, "object", 4)
    _, wrong = scene(task, "calibration:2cm:1.5deg")
    for key, value in usual.items():
        if key.endswith("extrinsics"):
            assert distance_and_angle(wrong[key], value) == pytest.approx((0.02, 1.5), rel=0.01)
        else:
            np.testing.assert_array_equal(wrong[key], value)


def test_a_seed_gives_the_scene_of_stored_robosuite_results(worker_for):
    spec = spec_for("robomimic/Lift", None, 96)
    _, observation = worker_for(spec.task).submit(play.start, spec, 100_000).result()
    np.testing.assert_allclose(observation["state"][:2], [-0.007826, 0.202187], atol=1e-6)  # in robosuite 1.5.1


@pytest.mark.parametrize(
    ("task", "shift"),
    [
        ("StackCube-v1", "object"),
        ("PickCube-v1", "none"),
        ("robomimic/Lift", "distractors"),
        ("robomimic/Can", "none"),
        ("robomimic/Square", "none"),
    ],
)
def test_an_expert_passes_every_stage_and_pressing_on_the_table_is_a_collision(worker_for, task, shift):
    success, clean, pressed = worker_for(task).submit(probes.expert_stages, task, 1, shifts.draw(shift, 1), 40).result()
    assert success and clean["reached"] and clean["grasped"] and clean["carried"] and pressed["collided"]
    assert not clean["collided"] or task in ("robomimic/Can", "robomimic/Square")


def test_objects_that_must_fit_keep_their_size(scene):
    with pytest.raises(UserError, match="object:shade"):
        scene("robomimic/ToolHang", "object")
    assert scene("robomimic/ToolHang", "object:shade")[0].entities == ["gripper", "frame", "tool", "stand"]


def test_distractors_stand_in_the_workspace_and_clear_of_everything():
    boxes = np.array([[[-0.02, -0.02, 0], [0.02, 0.02, 0]], [[0.05, 0.1, 0], [0.09, 0.14, 0]]])
    for seed in range(50):
        places = np.array(shifts.draw("distractors", seed).distractor_places(boxes, np.array([[-1, -1], [1, 0.2]])))
        centres = np.vstack([places, boxes.mean(axis=1)[:, :2]])
        assert np.sort(np.linalg.norm(places[:, None] - centres, axis=-1))[:, 1].min() > 0.079
        assert (places >= -0.12).all() and (places <= [0.19, 0.2]).all()


def test_the_reporting_looks_appear_nowhere_else():
    rng = np.random.default_rng(0)
    others = [looks.colour(rng, (0.5, 1), (0.5, 1)) for looks in (TRAINING, DEVELOPMENT) for _ in range(500)]
    hues = 360 * np.array([colorsys.rgb_to_hsv(*colour)[0] for colour in [*others, *restyling.HUES]])
    assert not any(((low <= hues) & (hues <= high)).any() for low, high in REPORTING.hues)
    assert not {*REPORTING.shapes, *REPORTING.patterns} & {*TRAINING.shapes, *DEVELOPMENT.shapes, *DEVELOPMENT.patterns}
    gains = [shifts.draw("lighting", seed).light.mean() for seed in range(200)]
    assert 0.4 <= min(gains) < 0.45 and 1.55 < max(gains) <= 1.6
