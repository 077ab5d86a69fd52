import json
import shutil
import tracemalloc

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines import rlds
from data_pipelines.episode import Camera, DatasetSpec, Episode, Frames
from data_pipelines.errors import UserError

READ_WITH_TENSORFLOW = """
import json, sys, tensorflow_datasets as tfds
episodes = tfds.builder_from_directory(sys.argv[1]).as_dataset(split="train")
summary = {}
for episode in episodes:
    steps = next(episode["steps"].batch(10_000).as_numpy_iterator())
    summary[episode["episode_metadata"]["source_id"].numpy().decode()] = {
        "actions": steps["action"].tolist(),
        "extrinsics": steps["observation"]["wrist_image_extrinsics"].tolist(),
        "image": steps["observation"]["image"][3].tolist(),
        "mask": steps["observation"]["image_mask"][3, ..., 0].tolist(),
        "flags": [steps[flag].nonzero()[0].tolist() for flag in ("is_first", "is_last", "is_terminal", "reward")],
    }
print(json.dumps(summary))
"""


@given(
    st.integers(1, 5), st.integers(1, 9), st.integers(1, 9), st.text(), st.none() | st.integers(0, 2**40), st.booleans()
)
def test_any_episode_survives_a_round_trip(steps, height, width, text, seed, success):
    rng = np.random.default_rng([steps, height, width])
    images = rng.integers(0, 256, (steps, height, width, 3), np.uint8)
    arrays = {"state": rng.normal(size=(steps, width, 2)).astype(np.float32)}
    actions = rng.normal(size=(steps, 7)).astype(np.float32)
    episode = Episode(text, {"top": Frames.encode(images)}, arrays, actions, seed, success, text)
    spec = DatasetSpec([Camera("top", height, width, "fixed")], {"state": [width, 2]}, toy.ACTIONS)

    back = rlds.parse(rlds.serialize(episode), DatasetSpec.from_json(json.loads(json.dumps(spec.to_json()))))

    assert (back.source_id, back.language, back.scene_seed, back.success) == (text, text, seed, success)
    np.testing.assert_array_equal(back.frames["top"].decode(), images)
    np.testing.assert_array_equal(back.arrays["state"], arrays["state"])
    np.testing.assert_array_equal(back.actions, actions)


def test_tensorflow_reads_our_shards(tmp_path, toy_episodes, python):
    seen = json.loads(python("-c", READ_WITH_TENSORFLOW, toy.write_dataset(tmp_path / "data", toy_episodes)))
    assert len(seen) == len(toy_episodes)
    for episode in toy_episodes:
        read, last = seen[episode.source_id], len(episode) - 1
        np.testing.assert_array_equal(read["actions"], episode.actions)
        np.testing.assert_array_equal(read["extrinsics"], episode.arrays["wrist_image_extrinsics"])
        np.testing.assert_array_equal(read["image"], episode.frames["image"].decode()[3])
        np.testing.assert_array_equal(read["mask"], episode.frames["image_mask"].decode()[3])
        assert read["flags"] == [[0], [last], [last], [last]]


def test_writing_and_reading_import_no_tensorflow_and_repeat_exactly(tmp_path, toy_dataset, python):
    script = """
import pathlib, sys, toy
from data_pipelines import rlds
episodes = [toy.without_masks(toy.pick_and_place(seed).episode()) for seed in range(3)]
dataset = rlds.Dataset(toy.write_dataset(pathlib.Path(sys.argv[1]), episodes))
print(len(list(dataset)), dataset.fingerprint, *{"tensorflow", "torch", "flax"} & set(sys.modules))
"""
    assert python("-c", script, tmp_path / "data").split() == ["3", rlds.Dataset(toy_dataset).fingerprint]


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:5], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_a_damaged_shard_is_named(tmp_path, toy_dataset, damage):
    shard = sorted(shutil.copytree(toy_dataset, tmp_path / "data").glob("*.tfrecord-*"))[1]
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(UserError, match=shard.name):
        list(rlds.Dataset(tmp_path / "data"))


def test_an_opencv_that_fails_to_load_leaves_no_trace(tmp_path, toy_dataset, python):
    (tmp_path / "cv2.py").write_text("import sys; sys.path.insert(1, 'litter'); print('tried'); raise ImportError")
    script = """
import pathlib, sys
from data_pipelines import rlds
dataset = rlds.Dataset(pathlib.Path(sys.argv[1]))
dataset[0], rlds.tfds_features(dataset.spec)
print("litter" in sys.path)
"""
    assert python("-c", script, toy_dataset, PYTHONPATH=str(tmp_path)).split() == ["tried", "False"]


def test_a_missing_shard_is_noticed_although_enough_are_left(tmp_path, toy_dataset):
    sorted(shutil.copytree(toy_dataset, tmp_path / "data").glob("*.tfrecord-*"))[0].unlink()
    with pytest.raises(UserError, match="lacks some of its shards"):
        rlds.Dataset(tmp_path / "data")


def test_reading_holds_one_episode_at_a_time(tmp_path, toy_episodes):
    dataset = toy.write_dataset(tmp_path / "data", toy_episodes[:1] * 40)
    peaks = []
    for limit in (4, 4, 40):  # the first pass pays for imports
        tracemalloc.start()
        assert sum(map(len, rlds.Dataset(dataset).select(range(limit)))) == limit * len(toy_episodes[0])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
