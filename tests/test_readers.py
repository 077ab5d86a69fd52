"""Each format, from files that its own tools wrote wherever those can be had."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from lerobot_files import write as made_up
from PIL import Image
from robomimic_files import write as robomimic_made_up
from scipy.spatial.transform import Rotation
from test_maniskill_h5 import write_file

from data_pipelines.readers import replay_buffer
from gap_jax import convert as converting
from gap_jax.reports.video import encode_video

LEROBOT = Path(made_up.__file__).parent
RNG = np.random.default_rng(0)


def test_rlds_from_tfds_converts_and_tensorflow_reads_it_back_by_name_as_octo_does(tmp_path, python, convert, refused):
    ours = tmp_path / "data_dir" / "mine" / "1.0.0"
    printed = python(Path(__file__).with_name("tfds_round_trip.py"), tmp_path / "foreign", ours, tmp_path / "data_dir")
    totals, times = json.loads(printed.splitlines()[-1])
    assert totals == {"train": [5, 15, 60], "val": [2, 6, 57]}
    assert times == [1.7e9, 1.7e9 + 0.1, 1.7e9 + 0.2]
    dataset = convert(ours)
    assert [episode.frames["top"].decode()[2, 0, 0, 0] for episode in dataset] == [2, 12, 22, 32, 42, 72, 82]
    assert dataset[0].frames["raw"].decode()[:, 0, 0, 0].tolist() == [0, 1, 2] and dataset[0].language == "go"
    assert "observation/depth" in dataset.origin["details"]["notes"][0]
    assert "--map action=SOURCE, from:" in refused("convert", tmp_path / "foreign", tmp_path / "x")
    shards = sorted((tmp_path / "foreign").rglob("*train.tfrecord*"))
    assert len(shards) > 1
    shards[-1].unlink()
    assert f"{shards[-1]} is missing" in refused(
        "convert", tmp_path / "foreign", tmp_path / "x", "--map=action=action/arm"
    )


def test_the_samples_have_their_episodes_steps_and_action_sums(samples, convert):
    expected = {
        "maniskill/pickcube_panda": [2, 100, -32.4716],
        "robomimic/robosuite_lift_raw": [3, 1384, -955.100],
        "robomimic/robosuite_wipe_raw": [1, 174, -94.4936],
        "lerobot_v21/unitree_g1_bottle": [2, 498, 4302.36],
        "zarr/pusht_first12": [12, 1684, 807092],
        "rlds/octo_bridge_debug": [50, 500, 2 * 179.192],
    }
    for name, totals in expected.items():
        dataset = convert(samples / name, "--no_replay", *["--resize", 32, 24] * ("g1" in name))
        actions = np.concatenate([episode.actions for episode in dataset])
        assert [len(dataset), len(actions), actions.sum(dtype=float)] == pytest.approx(totals, rel=3e-6)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lerobot_v30/reachy2_apple_storage", "file-000.mp4 is missing"),
        ("robomimic/robosuite_wipe_raw", "from robosuite 1.0.0, and robosuite 1.5.2 replays only"),
        ("", "holds 7 datasets"),
    ],
)
def test_samples_that_cannot_be_converted_are_refused_for_their_cause(samples, tmp_path, refused, name, cause):
    assert cause in refused("convert", samples / name, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_joined_episode_stops_a_conversion_by_name(planner_demos, tmp_path, refused, convert):
    path = planner_demos / "StackCube-v1" / "trajectory.none.pd_ee_delta_pos.physx_cpu.h5"
    assert "traj_4 is damaged" in refused("convert", path, tmp_path / "out", "--no_replay")
    assert [entry["source_id"] for entry in convert(path, "--no_replay", "--skip_damaged").rejected] == ["traj_4"]


def test_states_without_a_simulator_are_refused(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(converting, "simulator_installed", lambda: False)
    assert "has no observations" in refused("convert", write_file(tmp_path), tmp_path / "out")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("version", ["v20", "v21", "v30"])
def test_lerobot_rows_frames_and_tasks_stay_together(version, tmp_path, convert):
    source = shutil.copytree(LEROBOT / version.replace("20", "21"), tmp_path / "source")
    edit_json(
        source / "meta/info.json",
        codebase_version=f"v{version[1]}.{version[2]}",
        splits={"train": "0:3", "valid": "3:4"},
    )
    dataset = convert(source)
    assert [(entry["steps"], entry["split"]) for entry in dataset.entries] == [
        (7, "train"),
        (12, "train"),
        (9, "train"),
        (5, "val"),
    ]
    assert dataset.spec.actions.rate_hz == 30 and [camera.mount for camera in dataset.spec.cameras] == [
        "fixed",
        "wrist",
    ]
    for number, episode in enumerate(dataset):
        top, wrist = (episode.frames[name].decode().astype(int) for name in ("top", "wrist"))
        for step in range(len(episode)):
            frame = made_up.frame(number, step)
            assert np.abs(top[step] - frame["observation.images.top"]).max() < 8  # the next frame differs by 18
            np.testing.assert_array_equal(wrist[step], frame["observation.images.wrist"])
            np.testing.assert_array_equal(episode.arrays["state"][step], frame["observation.state"])
            np.testing.assert_array_equal(episode.actions[step], frame["action"])
    assert dataset[0].language == "stack" and dataset[2].language == ["stack"] * 4 + ["größer"] * 5


def cut(path):
    path.write_bytes(path.read_bytes()[:-200])


@pytest.mark.parametrize(
    ("version", "file", "damage", "lost", "cause"),
    [
        ("v21", "videos/*/*/*1.mp4", Path.unlink, [1], "is missing"),
        ("v21", "videos/*/*/*1.mp4", cut, [1], "its video"),
        (
            "v21",
            "videos/*/*/*0.mp4",
            lambda p: shutil.copy(p.with_stem("episode_000001"), p),
            [0],
            "12 frames for 7 rows",
        ),
        ("v21", "data/*/*2.parquet", cut, [2], "cannot be read"),
        (
            "v21",
            "meta/episodes.jsonl",
            lambda p: p.write_text("".join(p.read_text().splitlines(True)[:3])),
            [3],
            "not list",
        ),
        ("v21", "meta/episodes.jsonl", lambda p: p.write_text(p.read_text().replace(": 12", ": 13")), [1], "says 13"),
        ("v30", "data/*/*1.parquet", Path.unlink, [2, 3], "is missing"),
        ("v30", "videos/*/*/*0.mp4", lambda p: shutil.copy(p.with_stem("file-001"), p), [1], "no frame at"),
    ],
)
def test_damage_to_lerobot_files_is_named_and_costs_only_its_episodes(
    tmp_path, refused, convert, version, file, damage, lost, cause
):
    source = shutil.copytree(LEROBOT / version, tmp_path / "source")
    damage(next(source.glob(file)))
    message = refused("convert", source, tmp_path / "out")
    assert f"episode_{lost[0]} is damaged" in message and cause in message and not (tmp_path / "out").exists()
    dataset = convert(source, "--skip_damaged")
    assert [entry["source_id"] for entry in dataset.rejected] == [f"episode_{n}" for n in lost]
    assert len(dataset) == 4 - len(lost)


def test_lerobot_metadata_that_is_stale_old_or_leads_elsewhere(tmp_path, refused, convert):
    source = shutil.copytree(LEROBOT / "v21", tmp_path / "source")
    tasks = source / "meta/tasks.jsonl"
    tasks.write_text(tasks.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    edit_json(source / "meta/info.json", total_frames=999)
    assert "total_frames as 999, and the episode table adds up to 33" in convert(source).origin["notes"][0]
    edit_json(source / "meta/info.json", data_path="../{episode_index}.parquet")
    assert "leads out of the dataset" in refused("convert", source, tmp_path / "out")
    edit_json(source / "meta/info.json", codebase_version="v1.6")
    assert "is LeRobot v1.6" in refused("convert", source, tmp_path / "out")


def write_zarr(path, pictures, **more):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    arrays = {"data/action": np.arange(1, 21, dtype=np.float32).reshape(10, 2), "meta/episode_ends": np.array([4, 10])}
    for name, array in (arrays | {"data/img": pictures} | more).items():
        if array is not None:
            group.create_array(name, data=array, chunks=(3, *array.shape[1:]))
    return path


@pytest.mark.parametrize("form", ["uint8", "0 to 255", "0 to 1", "channels first", "zipped", "zipped folder"])
def test_zarr_pictures_come_out_the_same_in_every_form(tmp_path, convert, form):
    pictures = RNG.integers(0, 256, (10, 8, 12, 3), np.uint8)
    pictures[:4] %= 2  # so dark that this episode alone would pass for 0 to 1
    forms = {
        "0 to 255": pictures.astype(np.float32),
        "0 to 1": pictures / 255,
        "channels first": np.moveaxis(pictures, 3, 1),
    }
    source = write_zarr(tmp_path / "buffer.zarr", forms.get(form, pictures), **{"data/arm/force": np.ones(10)})
    if form.startswith("zipped"):
        folders = (source, ".") if form == "zipped" else (tmp_path, source.name)
        source = shutil.make_archive(str(source), "zip", *folders)
    first, second = convert(source)
    np.testing.assert_array_equal(np.r_[first.frames["img"].decode(), second.frames["img"].decode()], pictures)
    assert (first.actions[-1, 1], second.actions[0, 0], second.arrays["arm_force"].shape) == (8, 9, (6, 1))


def test_a_missing_chunk_is_not_read_as_zeros_unasked(tmp_path, refused, convert):
    source = write_zarr(tmp_path / "buffer.zarr", None)
    (source / "data/action/2.0").unlink()
    assert "episode_1 is damaged: the chunk data/action/2.0 is missing" in refused("convert", source, tmp_path / "out")
    assert not convert(source, "--allow_missing_chunks")[1].actions[2:5].any()
    source = write_zarr(tmp_path / "cut.zarr", None, **{"meta/episode_ends": np.array([4, 11])})
    assert "has 10 rows, and meta/episode_ends ends at 11" in refused("convert", source, tmp_path / "out")


def test_zarr_codecs_that_run_code_are_refused_and_jpeg_2000_is_read(tmp_path, refused, convert):
    pictures = RNG.integers(0, 256, (10, 8, 8, 3), np.uint8)
    source = write_zarr(tmp_path / "buffer.zarr", pictures)
    edit_json(source / "data/img/.zarray", compressor={"id": replay_buffer.JPEG_2000, "level": 50}, chunks=[1, 8, 8, 3])
    for step, picture in enumerate(pictures):
        Image.fromarray(picture).save(buffer := io.BytesIO(), "jpeg2000")
        (source / f"data/img/{step}.0.0.0").write_bytes(buffer.getvalue())
    np.testing.assert_array_equal(convert(source)[1].frames["img"].decode(), pictures[4:])
    edit_json(source / "data/img/.zarray", filters=[{"id": "pickle", "protocol": 5}])
    assert "uses the codec pickle" in refused("convert", source, tmp_path / "out")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    assert "no dataset in a known format" in refused("convert", tmp_path / "other.zip", tmp_path / "out")


def test_a_real_robots_videos_are_sampled_at_the_buffers_rate(tmp_path, convert):
    write_zarr(tmp_path / "real/replay_buffer.zarr", None, **{"data/timestamp": 1.7e9 + np.arange(10) / 10})
    for episode, steps in enumerate([4, 6]):
        (folder := tmp_path / f"real/videos/{episode}").mkdir(parents=True)
        (folder / "0.mp4").write_bytes(
            encode_video([np.full((16, 16, 3), 12 * n, np.uint8) for n in range(3 * steps)], 30)
        )
    dataset = convert(tmp_path / "real")
    np.testing.assert_allclose(dataset[1].frames["camera_0"].decode()[:, 0, 0, 0], 36 * np.arange(6), atol=5)
    assert dataset.spec.actions.rate_hz == 10 and dataset[1].arrays["timestamp"][1, 0] == 1.7e9 + 0.5


@pytest.mark.parametrize(
    ("controller", "mode", "metres"),
    [
        ({"type": "OSC_POSE", "control_delta": True, "output_max": [0.02] * 3 + [0.5] * 3}, "OSC_POSE", 0.02),
        (
            {"type": "BASIC", "body_parts": {"right": {"type": "OSC_POSE", "input_type": "absolute"}}},
            "OSC_POSE_absolute",
            0,
        ),
    ],
)
def test_robomimic_order_masks_quaternions_and_controllers(tmp_path, convert, controller, mode, metres):
    pictures = RNG.integers(0, 256, (3, 8, 8, 3), np.uint8)
    with h5py.File(tmp_path / "image.hdf5", "w") as file:
        for n in range(12):
            observations = {
                "robot0_eye_in_hand_image": pictures,
                "robot0_eef_pos": np.ones((3, 3)),
                "object": np.ones((3, 10)),
            }
            observations |= {"robot0_eef_quat": [[0.6, 0, 0, 0.8]] * 3, "robot0_gripper_qpos": [[0.02, -0.02]] * 3}
            arrays = {f"{group}/{key}": value for key, value in observations.items() for group in ("obs", "next_obs")}
            for key, value in (
                arrays | {"actions": np.full((3, 7), n / 3), "dones": [0, 1, 1], "rewards": [0, 1, 1]}
            ).items():
                file[f"data/demo_{n}/{key}"] = value
        file["data/demo_0/src_demo_inds"], file["data"].attrs["macros_image_convention"] = [4, 2], "opengl"
        masks = {"train": range(10), "valid": [10], "20_percent_train": [0, 1]}
        for name, numbers in masks.items():
            file[f"mask/{name}"] = np.array([f"demo_{n}" for n in numbers], "S")
        settings = {"robots": ["Panda"], "control_freq": 20, "controller_configs": controller}
        file["data"].attrs.update(total=40, env_args=json.dumps({"env_name": "Lift", "env_kwargs": settings}))
    dataset = convert(tmp_path / "image.hdf5")
    assert [episode.actions[0, 0] for episode in dataset] == pytest.approx(np.arange(12) / 3)
    assert [entry["split"] for entry in dataset.entries] == ["train"] * 10 + ["val", "unassigned"]
    episode, actions = dataset[0], dataset.spec.actions
    np.testing.assert_array_equal(episode.frames["robot0_eye_in_hand_image"].decode(), pictures[:, ::-1])
    assert episode.arrays["gripper_pose"][0] == pytest.approx([1, 1, 1, 0.8, 0.6, 0, 0])
    assert (episode.arrays["gripper_opening"][0, 0], episode.arrays["state"].shape, episode.rewards.tolist()) == (
        0.5,
        (3, 9),
        [0, 1, 1],
    )
    assert (actions.control_mode, actions.metres, actions.rate_hz) == (mode, metres, 20)
    notes = " ".join(dataset.origin["notes"])
    assert "upside down" in notes and "src_demo_inds was left out" in notes
    assert (
        "total as 40 steps, and has 36" in notes and "mask/20_percent_train" in notes and "action was narrowed" in notes
    )


def test_a_file_from_robomimics_own_scripts(convert):
    dataset = convert(Path(robomimic_made_up.__file__).parent, "--no_replay")
    assert [entry["source_id"] for entry in dataset.entries] == [f"demo_{n}" for n in range(1, 12)]
    assert sorted(entry["split"] for entry in dataset.entries) == ["train"] * 10 + ["val"]
    actions = sorted((episode.actions for episode in dataset), key=lambda actions: actions[0, 5])
    np.testing.assert_allclose(actions, [[robomimic_made_up.action(n)] * 3 for n in range(11)], atol=1e-7)
    assert [camera.mount for camera in dataset.spec.cameras] == ["fixed", "wrist"]
    pose = dataset[0].arrays["gripper_pose"]
    # It points down, and sinks.
    assert Rotation.from_quat(pose[0, 3:], scalar_first=True).apply([0, 0, 1])[2] < -0.95 and pose[2, 2] < pose[0, 2]
    assert (dataset.spec.actions.metres, dataset.spec.actions.gripper_open) == (0.05, -1)


def test_actions_that_are_mapped_anew_do_not_keep_their_declared_meaning(convert, toy_dataset):
    assert convert(toy_dataset).spec.actions.translation == [0, 1, 2]
    assert convert(toy_dataset, "--map=action=action[6]+action[0:6]").spec.actions.translation == []
