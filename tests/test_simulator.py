import os

import h5py
import numpy as np
import pytest
import simulator_probes as probes
from test_maniskill_h5 import write_file

from data_pipelines import maniskill_h5
from data_pipelines.episode import EnvironmentSpec
from data_pipelines.errors import UserError
from gap_jax.evaluation.protocol import Protocol
from gap_jax.geometry import View
from gap_jax.sim import play, recording, renderer
from gap_jax.sim.environment import describe
from gap_jax.sim.workers import simulator_workers


@pytest.fixture(scope="module")
def worker():
    with simulator_workers(1) as pool:
        yield pool


def solves(worker, task, episode, actions):
    spec = EnvironmentSpec("maniskill", task, "pd_ee_delta_pose", 32)
    worker.submit(play.start, spec, episode.scene_seed).result()
    return worker.submit(play.execute, actions, True).result()[0].successes[-1]


@pytest.mark.parametrize(("task", "actor", "goal"), [("StackCube-v1", "cubeB", False), ("PickCube-v1", "cube", True)])
def test_calibration_puts_a_cube_on_its_pixels_in_both_cameras(worker, task, actor, goal):
    spec, observation, cube = worker.submit(probes.cube_in_each_camera, task, actor).result()
    assert [(camera.name, camera.mount) for camera in spec.cameras] == [("image", "fixed"), ("wrist_image", "wrist")]
    for camera in spec.cameras:
        rows, columns = np.nonzero(observation[camera.mask])
        pixel, in_view = View.of(camera, observation).project(cube)
        assert in_view
        np.testing.assert_allclose(pixel, [columns.mean(), rows.mean()], atol=0.1 * len(rows) ** 0.5)
        colour = observation[camera.name][rows, columns].mean(axis=0)
        assert colour.argmax() == (0 if goal else 1)  # PickCube's is red, StackCube's second green
    calibration = {key for camera in spec.cameras for key in (camera.intrinsics, camera.extrinsics)}
    assert set(spec.arrays) - calibration == {"state", "gripper_pose", "gripper_opening", *["goal"] * goal}


def test_frames_are_the_same_without_the_table_of_a_skys_reflections(worker):
    ours, sapiens, names_table = worker.submit(probes.frames_with_each_shader).result()
    np.testing.assert_array_equal(ours, sapiens)
    assert names_table and not any(names_table)


def test_a_linked_cache_uses_the_renderer_that_is_installed(tmp_path, monkeypatch):
    installed = renderer.software_renderer(own := renderer.RENDERERS["maniskill"])
    (tmp_path / "gap-jax").symlink_to(installed.parents[1])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(renderer.shutil, "rmtree", lambda *_, **__: pytest.fail("it is installed again"))
    assert renderer.software_renderer(own) == installed


def test_five_converted_demonstrations_succeed_in_evaluation_and_fail_negated(worker, planner_demos):
    for number in range(5):
        episode = worker.submit(probes.replay, planner_demos / "StackCube-v1" / "trajectory.h5", number).result()
        assert solves(worker, "StackCube-v1", episode, episode.actions)
        assert not solves(worker, "StackCube-v1", episode, -episode.actions)


def test_a_file_from_maniskills_recorder_is_converted_from_its_recorded_start(worker, tmp_path):
    path = worker.submit(probes.record_with_maniskill, tmp_path, "pd_ee_delta_pos", [1]).result()
    episode = worker.submit(probes.replay, path, 0, wrong_seed=True).result()
    assert episode.actions.shape[1] == 7
    # Observation t precedes action t: the fingers are still open when they are first told to close.
    closing = np.argmax(episode.actions[:, 6] < 0)
    assert episode.arrays["gripper_opening"][closing, 0] > 0.95 > episode.arrays["gripper_opening"][closing + 1, 0]


def test_failed_replays_are_listed_and_counted(tmp_path, capsys):
    with pytest.raises(UserError, match="Only 0 of 2 episodes are usable"):
        recording.replayed_demonstrations(maniskill_h5.open_file(write_file(tmp_path, 2)), "pd_ee_delta_pose", 32, None)
    assert "Left out traj_1: its replay in pd_ee_delta_pose does not solve the task" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("task", "control_mode", "message"),
    [
        ("StackCub-v1", "pd_ee_delta_pose", "Did you mean StackCube-v1"),
        ("this:StackCube-v1", "pd_ee_delta_pose", "has no task"),
        ("StackCube-v1", "pd_wishful", "control mode pd_wishful"),
        ("TwoRobotStackCube-v1", "pd_ee_delta_pose", "exactly one arm"),
    ],
)
def test_what_cannot_be_built_is_refused(worker, task, control_mode, message):
    with pytest.raises(UserError, match=message):
        worker.submit(describe, EnvironmentSpec("maniskill", task, control_mode, 32)).result()


def test_a_crashed_simulator_is_an_error():
    with pytest.raises(UserError, match="simulator crashed"), simulator_workers(1) as pool:
        pool.submit(os._exit, 1).result()


def test_a_missing_driver_is_named(tmp_path):
    no_driver = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(tmp_path / "none.json"))
    assert "Driver" in renderer.draw_a_frame(renderer.renderer_variables() | no_driver)


def test_stored_observations_and_replayed_states_give_the_same_episode(worker, tmp_path, convert):
    (folder := tmp_path / "source").mkdir()
    path = worker.submit(probes.record_with_maniskill, folder, "pd_ee_delta_pose", [1], "rgb", 6).result()
    stored = convert(path, "--no_replay")
    with h5py.File(path, "r+") as file:
        actions = file["traj_0/actions"][:]
        del file["traj_0/obs"]
    replayed = convert(path, "--replay_size=32")
    assert replayed.entries[0]["replay_succeeds"] is False  # it was cut short
    assert (
        Protocol(1, 9, None, "none", 1, 0).compare_environments(stored.spec, replayed.spec, list(replayed.spec.arrays))
        == []
    )
    for episode in (stored[0], replayed[0]):
        np.testing.assert_array_equal(episode.actions, actions)
    for key, values in replayed[0].arrays.items():
        np.testing.assert_allclose(stored[0].arrays[key], values, atol=2e-3, err_msg=key)
    ours, theirs = (dataset[0].frames["wrist_image"].decode().astype(int) for dataset in (replayed, stored))
    assert np.abs(ours - theirs).mean() < 0.2 < np.abs(ours[1:] - theirs[:-1]).mean()
