"""The two main methods, trained through the command line on the toy world, with no simulator."""

import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import toy

import gap_jax
from data_pipelines import storage
from data_pipelines.errors import UserError
from gap_jax.backbones.feature_cache import cached_features
from gap_jax.cli import main
from gap_jax.training import checkpoints


@pytest.fixture(scope="module")
def train(tiny, toy_proxy, tmp_path_factory):
    """Deletes the dataset afterwards, since a policy must not need it."""

    def train(config, episodes, **fields):
        folder = tmp_path_factory.mktemp(Path(config).stem)
        data = toy.write_dataset(folder / "data", episodes)
        assert main(["train", *tiny(config, folder / "run", data__path=data, proxy__path=toy_proxy, **fields)]) == 0
        shutil.rmtree(data)
        return folder / "run"

    return train


@pytest.fixture(scope="module", params=["gap", "gap3d"])
def run(request, train, toy_episodes):
    return request.param, train(request.param, [toy.without_masks(episode) for episode in toy_episodes])


@pytest.fixture(scope="module")
def policy(run):
    return gap_jax.load_policy(run[1])


@pytest.fixture
def observation():
    return toy.pick_and_place(7).observations[5]


def weights(folder):
    return jax.tree.leaves(checkpoints.read_model(checkpoints.latest(folder / "checkpoints")))


def test_masks_and_simulator_state_do_not_reach_the_weights(run, train, toy_episodes):
    privileged = [
        dataclasses.replace(episode, arrays=episode.arrays | {"object_pose": np.ones((len(episode), 7), np.float32)})
        for episode in toy_episodes
    ]
    for ours, theirs in zip(weights(train(run[0], privileged)), weights(run[1]), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_run_folder_has_what_users_rely_on(run, policy):
    assert storage.read_json(run[1] / "config.json")["train"]["steps"] == 4
    assert {"step", "loss", "data_wait"} <= set(storage.read_json_lines(run[1] / "metrics.jsonl")[-1])
    actions = policy.infer(policy.example_observation())["actions"]
    assert actions.shape == (policy.metadata["horizon"], 7) and np.abs(actions).max() <= 1
    assert policy.metadata["execute_steps"] == 8


def test_a_reset_repeats_an_episode_whatever_the_order_of_keys(policy, observation):
    def episode(policy, observation, seed):
        policy.reset(seed)
        return np.stack([policy.infer(observation)["actions"] for _ in range(3)])

    first = episode(policy, observation, 0)
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(episode(policy, observation, 1), first)
    np.testing.assert_array_equal(episode(policy.fork(), dict(reversed(observation.items())), 0), first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda o: {k.replace("wrist_image", "hand"): v for k, v in o.items()},
            r"lacks \['wrist_image'.*\['image', 'wr",
        ),
        (lambda o: o | {"image": o["image"] / 255}, "image is float64.*Pass uint8"),
        (lambda o: o | {"image": o["image"].T}, r"shape \(3, 28, 28\)"),
        (lambda o: o | {"gripper_opening": [np.nan]}, "gripper_opening.*not finite"),
        (lambda o: o | {"gripper_pose": np.zeros(7)}, "unit quaternion"),
    ],
)
def test_a_bad_observation_is_refused_by_name(policy, observation, change, message):
    with pytest.raises(UserError, match=message):
        policy.infer(change(observation))


def test_acting_sees_the_features_that_training_saw(policy, toy_episodes):
    frames = toy_episodes[0].frames
    images = {camera.name: frames[camera.name].decode()[9] for camera in toy.CAMERAS}
    for name, features in policy._program.features(policy.backbone.params, images).items():
        cached = cached_features(policy.backbone, frames[name])[9]
        assert np.abs(np.asarray(features, int) - cached).max() <= 1  # in the last bit of a bfloat16


def test_one_camera_is_enough(run, train, toy_episodes, observation):
    episodes = [toy.keep(toy.without_masks(e), lambda key: not key.startswith("wrist")) for e in toy_episodes[:1]]
    policy = gap_jax.load_policy(train(run[0], episodes, pretrain__steps=0))
    assert np.isfinite(policy.infer(observation)["actions"]).all()
    assert list(policy.landmarks(observation)) == ["image"]


def test_the_grip_is_seen_only_on_the_way_to_an_insertion(train, observation):
    policy = gap_jax.load_policy(train("gap3d", [toy.insertion(seed).episode() for seed in range(5)]))
    assert np.isfinite(policy.infer(observation)["actions"]).all()
    seen = jax.device_put(observation)
    grips = [policy.method.grip(policy._weights[2], seen, seen["state"], phase) for phase in range(3)]
    assert [bool(grip.any()) for grip in grips] == [False, True, False]


def test_data_without_geometry_is_sent_to_a_method_that_trains_on_it(tmp_path, tiny, refused, train, toy_episodes):
    episodes = [toy.keep(episode, lambda key: key in ("image", "state")) for episode in toy_episodes]
    message = refused(
        "train", *tiny("gap3d", tmp_path / "run", data__path=toy.write_dataset(tmp_path / "data", episodes))
    )
    assert "gripper_pose, image_intrinsics, image_extrinsics" in message and "--config=gap," in message
    assert list(gap_jax.load_policy(train("gap", episodes)).example_observation()) == ["image", "state"]


def test_other_backbone_weights_are_refused(run, tmp_path):
    folder = shutil.copytree(run[1], tmp_path / "run")
    record = folder / "checkpoints" / "4" / "record" / "metadata"
    storage.write_json(record, storage.read_json(record) | {"backbone_sha256": "0"})
    with pytest.raises(UserError, match="not those that this policy was trained on"):
        gap_jax.load_policy(folder)


def test_the_backbone_may_have_moved(run, policy, tiny_backbone, tmp_path, observation):
    moved = gap_jax.load_policy(run[1], backbone=str(shutil.copytree(tiny_backbone, tmp_path / "model")))
    assert moved.backbone.file.path.parent == tmp_path / "model"
    np.testing.assert_array_equal(moved.infer(observation)["actions"], policy.fork().infer(observation)["actions"])


def test_unfinished_training_is_not_taken_for_a_policy(run, tmp_path):
    folder = shutil.copytree(run[1], tmp_path / "run")
    (folder / "checkpoints" / "4").rename(folder / "checkpoints" / "2")
    with pytest.raises(UserError, match="stopped at step 2 of 4"):
        gap_jax.load_policy(folder)


def test_the_report_keeps_users_text_as_text(run, tmp_path):
    folder = shutil.copytree(run[1], tmp_path / "run")
    storage.write_json(folder / "config.json", storage.read_json(folder / "config.json") | {"task": "<script>x"})
    assert main(["report", str(folder)]) == 0
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;x" in page and "<script" not in page and "has not been evaluated" in page


def test_the_ablation_of_the_lift_trains_its_keypoints_on_the_anchors(train, toy_episodes):
    folder = train(str(Path(__file__).parents[1] / "benchmarks" / "without_lift.py"), toy_episodes)
    assert 0 < storage.read_json_lines(folder / "metrics.jsonl")[0]["anchors"] < 4
