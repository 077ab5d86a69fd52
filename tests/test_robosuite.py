"""Files that robosuite 1.4 and robomimic wrote, replayed in 1.5."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from robomimic_files import write as robomimic_made_up

from data_pipelines import storage
from gap_jax.cli import main
from gap_jax.geometry import View

ROBOMIMIC = Path(robomimic_made_up.__file__).with_name("image.hdf5")


def first_episode(source, target, steps=slice(None)):
    with h5py.File(shutil.copyfile(source, target), "r+") as file:
        first, *others = sorted(file["data"])
        for name in others:
            del file["data"][name]
        file.pop("mask", None)
        for key in ("states", "actions"):
            file["data"][first][key] = file["data"][first].pop(key)[steps]
    return target


@pytest.fixture
def human(samples):
    return samples / "robomimic/robosuite_lift_raw/demo.hdf5"


@pytest.fixture
def path(human, tmp_path):
    """Our robomimic file was stripped of its models, and borrows one of the same version."""
    with h5py.File(human) as lender, h5py.File(own := first_episode(ROBOMIMIC, tmp_path / "image.hdf5"), "r+") as file:
        file["data/demo_1"].attrs["model_file"] = lender["data/demo_1"].attrs["model_file"]
    return own


def test_replayed_frames_are_those_that_robomimic_drew(path, convert):
    stored, replayed = convert(path, "--no_replay"), convert(path, "--replay_size=64")
    assert (replayed.spec.environment.task, replayed.spec.actions.metres) == ("robomimic/Lift", 0.05)
    np.testing.assert_array_equal(replayed[0].actions, stored[0].actions)
    turns = [dataset[0].arrays["gripper_pose"][:, 3:] for dataset in (replayed, stored)]
    np.testing.assert_allclose(np.abs((turns[0] * turns[1]).sum(axis=1)), 1, atol=1e-4)
    for ours, theirs in zip(replayed.spec.cameras, stored.spec.cameras, strict=True):
        small = replayed[0].frames[ours.name].decode().reshape(-1, 16, 4, 16, 4, 3).mean(axis=(2, 4))
        frames = stored[0].frames[theirs.name].decode()
        assert np.abs(small - frames).mean() < min(8, np.abs(small[:, ::-1] - frames).mean() / 2)


def test_a_human_recording_is_replayed_upright_trained_on_and_evaluated(human, tmp_path, tiny, convert):
    path = first_episode(human, tmp_path / "demo.hdf5", slice(261, None, 20))
    dataset = convert(path, "--replay_size=96")
    episode, camera = dataset[0], dataset.spec.cameras[0]
    # It ends with the red cube between the fingers.
    row = {key: values[-1] for key, values in episode.arrays.items()}
    x, y = np.round(View.of(camera, row).project(row["gripper_pose"][:3])[0]).astype(int)
    red, green, _ = episode.frames[camera.name].decode()[-1, y - 1 : y + 2, x - 1 : x + 2].mean(axis=(0, 1))
    assert episode.success and red > 1.5 * green
    sizes = {"data__image_size": 32, "eval__episodes": 1, "eval__max_steps": 9, "eval__videos": 0}
    assert main(["run", *tiny("gap", tmp_path / "run", data__path=path, pretrain__steps=0, **sizes)]) == 0
    results = storage.read_json(tmp_path / "run" / "results.json")
    assert results["backend"] == "mujoco" and results["environment"]["options"]["controller_configs"]["kp"] == 150


@pytest.mark.parametrize(("fault", "cause"), [("joint", "other joints"), ("place", "mm from where the file has it")])
def test_a_file_that_would_not_be_replayed_faithfully_is_refused_with_both_versions(
    path, tmp_path, refused, fault, cause
):
    with h5py.File(path, "r+") as file:
        demo = file["data/demo_1"]
        if fault == "joint":
            demo.attrs["model_file"] = demo.attrs["model_file"].replace("cube_joint0", "hinge")
        else:
            demo["obs/robot0_eef_pos"][1] += 0.01
    message = refused("convert", path, tmp_path / "out", "--replay_size=16")
    assert cause in message and "robosuite 1.4.1" in message and "robosuite 1.5.2" in message


def test_a_file_of_another_task_keeps_its_own_frames(path, convert, capsys):
    with h5py.File(path, "r+") as file:
        file["data"].attrs["env_args"] = json.dumps(json.loads(file["data"].attrs["env_args"]) | {"env_name": "Door"})
    assert convert(path).spec.environment is None and "its task is Door" in "".join(capsys.readouterr())
