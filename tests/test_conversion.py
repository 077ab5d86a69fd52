"""What conversion promises whatever the format, and the commands that work on its datasets."""

import io
import json
import tracemalloc

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from test_readers import LEROBOT, write_zarr

import gap_jax
from data_pipelines import conversion, pictures, rlds, storage
from data_pipelines.errors import UserError
from gap_jax.cli import main


def episode(seed=0, steps=5, **more):
    rng = np.random.default_rng(seed)
    return {
        "action": rng.normal(size=(steps, 4)).astype(np.float32),
        "top": rng.integers(0, 256, (steps, 8, 12, 3), np.uint8),
    } | more


def write(folder, episodes, **flags):
    return rlds.Dataset(gap_jax.write_dataset(folder, episodes, **flags))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@given(
    st.lists(
        st.tuples(st.integers(1, 6), st.sampled_from(["train", "val", "test"]), st.text(), st.booleans()),
        min_size=1,
        max_size=4,
    ),
    st.lists(st.tuples(st.integers(8, 20), st.integers(8, 20)), max_size=3),
    st.integers(1, 30),
    st.sampled_from([np.float32, np.float64, np.int64, np.uint8, bool]),
)
def test_random_episodes_come_back_as_they_were_written(tmp_path_factory, details, sizes, width, dtype):
    rng = np.random.default_rng(width)
    episodes = [
        {
            "action": rng.normal(size=(steps, width)).astype(np.float32),
            "split": split,
            "language": text,
            "success": success,
        }
        | {f"camera{n}": rng.integers(0, 256, (steps, *size, 3), np.uint8) for n, size in enumerate(sizes)}
        | {
            "extra": (rng.random((steps, 2, 3)) * 2**40).astype(np.int64).astype(dtype),
            "reward": rng.random(steps, np.float32),
        }
        for steps, split, text, success in details
    ]
    dataset = write(tmp_path_factory.mktemp("round") / "data", iter(episodes))
    for written, read in zip(episodes, dataset, strict=True):
        assert (read.split, read.language, read.success) == (written["split"], written["language"], written["success"])
        arrays = (
            {"action": read.actions, "reward": read.rewards}
            | read.arrays
            | {k: f.decode() for k, f in read.frames.items()}
        )
        assert len(arrays) == len(written) - 3
        for key, values in arrays.items():
            np.testing.assert_array_equal(values, written[key])


def test_a_generator_may_reuse_its_buffers(tmp_path):
    def recorder(buffer):
        for number in range(9):
            buffer["action"][:] = number
            yield buffer

    assert [e.actions[0, 0] for e in write(tmp_path / "data", recorder(episode()))] == list(range(9))


def test_a_killed_conversion_resumes_and_gives_the_same_bytes(tmp_path, python, convert, monkeypatch):
    script = """
import os, sys
from data_pipelines import rlds, storage
from gap_jax.cli import main
write_shard, storage.core_count = rlds.write_shard, lambda: 1
rlds.write_shard = lambda path, e: (write_shard(path, e), e.source_id == "episode_2" and os._exit(0))[0]
main(sys.argv[1:])
"""
    arguments = ["convert", str(LEROBOT / "v30"), str(tmp_path / "out")]
    before = storage.tree_stamp(LEROBOT / "v30")
    whole = contents(convert(LEROBOT / "v30").folder)
    python("-c", script, *arguments)
    assert not (tmp_path / "out").exists()
    write_shard, written = rlds.write_shard, []
    monkeypatch.setattr(rlds, "write_shard", lambda path, e: written.append(e.source_id) or write_shard(path, e))
    assert main(arguments) == 0
    assert sorted(written) == ["episode_2", "episode_3"] and contents(tmp_path / "out") == whole
    assert storage.tree_stamp(LEROBOT / "v30") == before and not list(tmp_path.glob(".*"))


def test_nothing_is_overwritten_unasked(tmp_path, refused):
    source, out = write_zarr(tmp_path / "buffer.zarr", None), write(tmp_path / "out", [episode()]).folder
    assert "must be a local path" in refused("convert", source, "gs://lab/out")
    assert "add --overwrite" in refused("convert", source, out)
    assert "one inside the other" in refused("convert", source, source / "rlds")
    assert "one inside the other" in refused("convert", out, out, "--overwrite")
    (out / "notes.txt").touch()
    assert "would also delete" in refused("convert", source, out, "--overwrite")
    (out / "notes.txt").rename(tmp_path / "notes.txt")
    assert "not one of our datasets" in refused("convert", source, tmp_path / "notes.txt", "--overwrite")
    assert "has no 'nothing'" in refused("convert", source, out, "--overwrite", "--map=state=nothing")
    assert len(rlds.Dataset(out)) == 1
    assert main(["convert", str(source), str(out), "--overwrite"]) == 0 and len(rlds.Dataset(out)) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"action": np.full((5, 4), np.nan)}, "action is not finite at step 0"),
        ({"action": np.zeros((5, 3))}, "unlike the others in actions"),
        ({"action": np.zeros((0, 4))}, "has 0 steps"),
        ({"action": [[1], [1, 2]]}, "inhomogeneous"),
        ({"top": np.zeros((6, 8, 12, 3), np.uint8)}, "more frames for 5 actions"),
        ({"top": np.full((5, 8, 12, 3), -1.0)}, "not 0 to 1 or 0 to 255"),
        ({"top": np.zeros((5, 8, 4097, 3), np.uint8)}, "limit is 4096 pixels"),
        ({"state": np.zeros((4, 2))}, "4 rows of state for 5 actions"),
        ({"gripper_pose": np.zeros((5, 7))}, "unit quaternion"),
    ],
)
def test_a_damaged_episode_stops_the_conversion_unless_skipped(tmp_path, change, cause):
    episodes = [episode(0) | change, episode(1), episode(2)]
    with pytest.raises(UserError, match=f"episode_0 is damaged: .*{cause}"):
        write(tmp_path / "out", episodes)
    dataset = write(tmp_path / "out", episodes, skip_damaged=True)
    assert [entry["source_id"] for entry in dataset.entries + dataset.rejected] == [
        "episode_1",
        "episode_2",
        "episode_0",
    ]


def test_limits_are_enforced_before_memory_is_spent(tmp_path, refused, monkeypatch):
    import zarr

    for name, steps, side, cause in [("long", 10**8, 8, "from 1 to 50000"), ("wide", 2, 20_000, "limit is 4096")]:
        group = zarr.open_group(tmp_path / name, mode="w", zarr_format=2)
        group.create_array("meta/episode_ends", data=np.array([steps]))
        group.create_array("data/action", shape=(steps, 2), chunks=(steps, 2), dtype="f4")
        group.create_array("data/img", shape=(steps, side, side, 3), chunks=(1, side, side, 3), dtype="u1")
        tracemalloc.start()
        assert cause in refused("convert", tmp_path / name, tmp_path / "out", "--allow_missing_chunks")
        assert tracemalloc.get_traced_memory()[1] < 50e6
        tracemalloc.stop()
    monkeypatch.setattr(pictures, "MAX_EPISODE_BYTES", 1000)
    with pytest.raises(UserError, match="--jpeg or --resize"):
        write(tmp_path / "out", [episode()])


def test_only_a_few_episodes_are_read_ahead(monkeypatch):
    monkeypatch.setattr(storage, "core_count", lambda: 2)
    taken = []
    results = conversion.in_order(taken.append(n) or (lambda n=n: n) for n in range(100))
    assert (next(results), len(taken), list(results)) == (0, 3, list(range(1, 100)))


def test_flags_map_cameras_state_and_actions(tmp_path):
    turn = Rotation.from_euler("xyz", [0.1, 0.2, 0.3])
    robot = np.tile([1, 2, 3, *turn.as_quat(), 0.06, 0.1, 0.2, 0.3, *turn.as_rotvec()], (5, 1))
    source = episode(robot=robot, side=np.zeros((5, 8, 8, 3), np.uint8))
    for form, columns in {"xyzw": "[3:7]", "rpy": "[8:11]", "rotvec": "[-3:]"}.items():
        dataset = write(
            tmp_path / form,
            [source],
            camera=["wrist_image=top"],
            map=[f"gripper_pose=robot[:3] + robot{columns}", "gripper_opening=robot[7]"],
            rotation=form,
            opening_range=(0.08, 0),
            control_mode="delta_position",
            gripper_open=0,
            flip="rows",
            language="push",
        )
        read, actions = dataset[0], dataset.spec.actions
        np.testing.assert_allclose(
            read.arrays["gripper_pose"][0], [1, 2, 3, *turn.as_quat(scalar_first=True)], atol=1e-6
        )
    np.testing.assert_array_equal(read.frames["wrist_image"].decode(), source["top"][:, ::-1])
    assert (read.arrays["gripper_opening"][0, 0], read.language, list(read.frames)) == (0.25, "push", ["wrist_image"])
    assert (actions.translation, actions.gripper, actions.gripper_open, actions.rate_hz) == ([0, 1, 2], 3, 0, None)
    assert actions.high[:3] == [np.abs(source["action"][:, :3]).max()] * 3 and not actions.limits_declared
    assert "side was left out" in " ".join(dataset.origin["notes"])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--map=stat=state", "Did you mean state?"),
        ("--map=state=observation.stat", "Did you mean observation.state?"),
        ("--map=state=state[2:9]", "reaches past the 3 values"),
        ("--map=gripper_pose=state+state", "--rotation=wxyz or xyzw"),
        ("--map=gripper_opening=state[1]", "--opening_range SHUT OPEN"),
        ("--map=state=top", "not a column of up to"),
        ("--camera=top", "NAME=SOURCE"),
        ("--camera=a/b=top", "cannot be named"),
        ("--wrist=hand", "The cameras are: top, wrist"),
        ("--control_mode=OSC_POSE", "the actions have 2"),
        ("--rate=0", "--rate must be positive"),
        ("--calibration=nowhere.yaml", "nowhere.yaml: No such file"),
        ("--to_control_mode=pd_ee_delta_pose", "replays a ManiSkill file"),
    ],
)
def test_a_mistaken_flag_is_named_and_leaves_nothing(tmp_path, refused, flag, message):
    assert message in refused("convert", LEROBOT / "v21", tmp_path / "out", flag, "--skip_damaged")
    assert not list(tmp_path.iterdir())


def inspect(folder, capsys, *flags):
    capsys.readouterr()
    assert main(["inspect", str(folder), *map(str, flags)]) == 0
    return capsys.readouterr().out


def test_inspect_finds_constant_clipped_idle_still_and_leaked_data(tmp_path, capsys):
    ramp = np.r_[np.zeros(10), np.linspace(0.3, 0.9, 30)]
    actions = np.c_[ramp, np.zeros(40), np.minimum(ramp, 0.6) - 0.1 * ramp**2 * (ramp < 0.4), np.arange(40) > 20]
    actions[:, 0] *= (-1) ** np.arange(40)
    source = {"action": actions, "top": np.zeros((40, 8, 8, 3), np.uint8), "language": "\x1b[2Jpush"}
    write(tmp_path / "data", [source, source | {"split": "valid", "success": False}], control_mode="pd_ee_delta_pos")
    summary = json.loads(inspect(tmp_path / "data", capsys, "--json"))
    assert (summary["episodes"], summary["steps"], summary["splits"]["val"]) == (2, 80, {"episodes": 1, "steps": 40})
    assert [summary["actions"][name] for name in ("constant", "clipped", "idle_share")] == [[1], [2], 0.25]
    text = inspect(tmp_path / "data", capsys)
    for finding in [
        "top shows one still picture",
        "1 of 2 episodes are recorded as fail",
        "in another split",
        "unknown rate",
    ]:
        assert finding in text
    assert "\x1b" not in text


def test_the_contact_sheet_marks_the_gripper_where_it_projects(tmp_path, toy_dataset, capsys):
    inspect(toy_dataset, capsys, "--sheet", tmp_path / "sheet.png")
    tile = np.asarray(Image.open(io.BytesIO((tmp_path / "sheet.png").read_bytes())))[:224, 3 * 226 : 3 * 226 + 224]
    first = rlds.Dataset(toy_dataset)[0]
    step = int(np.linspace(0, len(first) - 1, 6)[3])
    pixel = toy.project(first.arrays["image_extrinsics"][step], first.arrays["gripper_pose"][step, :3], toy.SIZE)
    np.testing.assert_allclose(np.argwhere((tile == [255, 255, 0]).all(-1)).mean(0)[::-1], (pixel + 0.5) * 8, atol=1)


def test_merge_and_subset(tmp_path, refused):
    a, b = (
        write(tmp_path / name, [episode(s), episode(s + 1)], control_mode="mine") for name, s in (("a", 0), ("b", 2))
    )
    assert main(["merge", str(a.folder), str(b.folder), str(tmp_path / "ab")]) == 0
    merged = rlds.Dataset(tmp_path / "ab")
    assert merged.spec.actions.high == np.max([e.actions for e in merged], axis=(0, 1)).tolist()
    assert main(["subset", str(tmp_path / "ab"), str(tmp_path / "part"), "--episodes=3,0:2", "--val=1"]) == 0
    part = rlds.Dataset(tmp_path / "part")
    assert [e.split for e in part] == ["train", "train", "val"]
    np.testing.assert_array_equal([e.actions for e in part], [episode(seed)["action"] for seed in (3, 0, 1)])
    assert "episodes 0 to 3" in refused("subset", tmp_path / "ab", tmp_path / "x", "--episodes=2:9")
    for name, flags in {
        "control_mode": {"control_mode": "yours"},
        "gripper": {"gripper_open": 1},
        "rate_hz": {"rate": 5},
    }.items():
        other = write(tmp_path / name, [episode()], **{"control_mode": "mine"} | flags).folder
        assert f"actions.{name}: " in refused("merge", a.folder, other, tmp_path / "x")
    unknown = write(tmp_path / "unknown", [episode()]).folder
    assert "is unknown" in refused("merge", unknown, unknown, tmp_path / "x")
