"""The server, exports and keypoints, with a tiny gap3d policy of the toy world."""

import contextlib
import http.client
import runpy
import shutil
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from test_calibration import CLEAN
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import gap_jax
from data_pipelines import storage
from data_pipelines.errors import UserError
from data_pipelines.options import Options
from gap_jax import saved
from gap_jax.cli import main
from gap_jax.reports.video import encode_video
from gap_jax.serving import protocol, server, session
from gap_jax.serving.translation import Translation


@pytest.fixture(scope="module")
def run(tiny, toy_dataset, toy_proxy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    assert main(["train", *tiny("gap3d", folder, data__path=toy_dataset, proxy__path=toy_proxy)]) == 0
    return folder


@pytest.fixture(scope="module")
def policy(run):
    return gap_jax.load_policy(run)


@contextlib.contextmanager
def serving(translation, api_key=None):
    with server.Service(translation, None, api_key).on(listener := server.listen("127.0.0.1", 0, api_key)) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield listener.getsockname()[1]


@pytest.fixture(scope="module")
def port(policy):
    with serving(Translation(policy, Options())) as port:
        yield port


@contextlib.contextmanager
def client(port, **options):
    with connect(f"ws://127.0.0.1:{port}", proxy=None, **options) as connection:

        def ask(message):
            connection.send(protocol.pack(message) if isinstance(message, dict) else message)
            return reply if isinstance(reply := connection.recv(), str) else protocol.unpack(reply)

        ask.metadata = protocol.unpack(connection.recv())
        yield ask


def observations(seed):
    return toy.pick_and_place(seed).observations[:8:2]


def locally(policy, episode, seed=0):
    (policy := policy.fork()).reset(seed)
    return np.array([policy.infer(observation)["actions"] for observation in episode])


def test_four_clients_at_once_each_get_what_local_inference_gives(policy, port):
    barrier = threading.Barrier(4)

    def play(seed):
        with client(port) as ask:
            assert ask.metadata == policy.metadata
            return [(barrier.wait(60), ask(observation)["actions"])[1] for observation in observations(seed)]

    with ThreadPoolExecutor(4) as threads:
        for seed, served in enumerate(threads.map(play, range(4))):
            np.testing.assert_array_equal(served, locally(policy, observations(seed)))


def test_a_batch_gives_each_episode_its_own_actions(policy):
    forks, episodes = [policy.fork(), None, policy.fork()], [observations(seed) for seed in range(3)]
    forks[2].reset(5)
    batches = [
        {key: np.stack([np.asarray(o[key], dtype) for o in step]) for key, (_, dtype) in policy.inputs.items()}
        for step in zip(*episodes, strict=True)
    ]
    chunks = np.stack([policy.infer_together(forks, batch) for batch in batches], axis=1)
    np.testing.assert_allclose(
        chunks[[0, 2]], [locally(policy, episodes[0]), locally(policy, episodes[2], 5)], atol=1e-5
    )


def test_an_episode_starts_with_a_reset_a_jump_or_a_return_after_a_pause(policy, port, monkeypatch):
    whole, fresh = toy.pick_and_place(0).observations, observations(1)
    with client(port) as ask:
        for first in ({"reset": True, "seed": 3}, {}):
            assert [ask(observation)["new_episode"] for observation in whole[:50:4]][1:] == [False] * 12
            served = [ask(observation | (first if not n else {}))["actions"] for n, observation in enumerate(fresh)]
            np.testing.assert_array_equal(served, locally(policy, fresh, first.get("seed", 0)))
        assert ask({"reset": True}) and not any([ask(o)["new_episode"] for o in whole[:30:2] + whole[30:12:-2]][1:])
        monkeypatch.setattr(session, "PAUSE_SECONDS", 0)
        assert any(ask(observation)["new_episode"] for observation in whole[12::-2])


def test_a_bad_message_gets_a_reason_and_leaves_the_episode_as_it_was(policy, port, monkeypatch, capfd):
    first, second, *_ = observations(0)
    objects = {b"__ndarray__": True, b"data": bytes(8), b"dtype": "O", b"shape": [1]}
    monkeypatch.setattr(server, "MAX_MESSAGE_BYTES", 2**20)
    mistakes = [
        ({key.replace("wrist_image", "hand"): value for key, value in second.items()}, "has no 'wrist_image'"),
        (second | {"image": second["image"] / 255}, "image is float64"),
        (second | {"image": second["image"][1:]}, "shape (28, 28, 3)"),
        (second | {"gripper_pose": np.full(7, np.nan)}, "not finite"),
        (second | {"gripper_pose": "up"}, "Pass float32 of shape (7,)"),
        (second | {"gripper_opening": [1e300]}, "not finite"),
        (second | {"gripper_opening": [[1], []]}, "different lengths"),
        (second | {"reset": "no"}, "true or false"),
        (second | {"reset": True, "seed": -1}, "seed is -1"),
        (second | {"state": objects}, "not binary msgpack"),
        (second | {"scan": np.zeros(2**18)}, "the limit is 1"),
        ("hello", "not binary msgpack"),
        (b"\x93\x01\x02\x03", "Send one map"),
    ]
    with client(port) as ask:
        ask(first)
        for message, reason in mistakes:
            assert reason in ask(message)
        np.testing.assert_array_equal(ask(second)["actions"], locally(policy, [first, second])[1])
    assert "Traceback" not in capfd.readouterr().err


def test_only_loopback_is_open_without_a_key_and_never_to_web_pages(run, policy, refused, monkeypatch):
    monkeypatch.delenv(server.KEY_VARIABLE, raising=False)
    assert server.KEY_VARIABLE in refused("serve", run, "--host=0.0.0.0")
    monkeypatch.setattr(server, "MAX_MESSAGE_BYTES", 100)
    key = {"additional_headers": {"Authorization": "Api-Key secret"}}
    with serving(Translation(policy, Options()), "secret") as port:
        assert "Choose another --host or --port" in refused("serve", run, f"--port={port}")
        for options in (
            {},
            {"additional_headers": {"Authorization": "Api-Key guess"}},
            key | {"origin": "http://localhost"},
        ):
            with pytest.raises(InvalidStatus, match=r"40[13]"), client(port, **options):
                pass
        with pytest.raises(ConnectionClosed, match="too big"), client(port, **key) as ask:
            ask(bytes(201))
        (health := http.client.HTTPConnection("127.0.0.1", port)).request("GET", "/healthz")
        assert health.getresponse().read() == b"OK\n"


def test_a_key_map_and_a_calibration_file_give_the_policy_what_it_expects(policy, tmp_path):
    doubled = CLEAN.replace("28", "56").replace("14", "28").replace("13.5", "27.5").replace("0.001", "0")
    (tmp_path / "cameras.yaml").write_text(doubled)
    options = Options(
        camera=("image=images/high", "wrist_image=images/low"),
        map=("gripper_pose=observation/state[:6]", "gripper_opening=observation/state[6]"),
        rotation="rotvec",
        opening_range=(0, 0.04),
        calibration=tmp_path / "cameras.yaml",
    )
    translation, true = (
        Translation(policy, options, channels_first=True, resize=True),
        toy.pick_and_place(0).observations[40],
    )
    turn = Rotation.from_quat(true["gripper_pose"][3:], scalar_first=True).as_rotvec()
    images = {name: np.full((3, 56, 56), n, np.uint8) for n, name in enumerate(["high", "low"])}
    translated = translation(
        {"images": images, "observation/state": np.r_[true["gripper_pose"][:3], turn, 0.04], "prompt": "go"}
    )
    for key in policy.method.array_keys:
        np.testing.assert_allclose(np.abs(translated[key]), np.abs(true[key]), atol=1e-6, err_msg=key)
    np.testing.assert_array_equal(translated["wrist_image"], np.ones((28, 28, 3)))
    assert translation.inputs()["images/high"]["shape"] == [3, 56, 56] and len(translation.inputs()) == 4
    with pytest.raises(UserError, match="Add --resize"):
        Translation(policy, options)


@given(st.integers(0, 1000))
def test_actions_never_take_the_gripper_out_of_the_workspace_or_further_from_it(seed):
    rng, box = np.random.default_rng(seed), session.Workspace(np.zeros(3), np.full(3, 0.3))
    position, actions = rng.uniform(-0.1, 0.4, 3), rng.uniform(-1, 1, (16, 7))
    confined = box.confine(actions, position, toy.ACTIONS)
    path = position + 0.1 * np.cumsum(np.vstack([np.zeros(3), confined[:, :3]]), axis=0)
    assert (np.diff(np.abs(path - path.clip(0, 0.3)), axis=0) < 1e-9).all()
    np.testing.assert_array_equal(confined[:, 3:], actions[:, 3:])
    np.testing.assert_array_equal(box.confine(actions / 100, np.full(3, 0.15), toy.ACTIONS), actions / 100)


def test_the_example_loop_has_an_action_for_every_tick_of_a_policy_that_takes_three():
    """100 ms at 30 Hz. Time is counted in the robot's steps, so a loop that waited for the policy would never end."""
    taken, ticked = [], threading.Condition()

    def infer(observation):
        assert list(observation["past"]) == list(range(observation["time"] + 1))[-8:]
        with ticked:
            assert observation.get("reset") or ticked.wait_for(
                lambda: len(taken) >= observation["time"] + 3, timeout=30
            )
        return {"actions": observation["time"] + np.arange(16)}

    def step(action):
        with ticked:
            taken.append(action)
            ticked.notify_all()

    robot = types.SimpleNamespace(observe=lambda: {"time": len(taken), "past": len(taken)}, step=step)
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "control_loop.py"))
    example["run_episode"](
        types.SimpleNamespace(infer=infer),
        {"execute_steps": 8, "horizon": 16, "history_keys": ["past"]},
        robot,
        40,
        lead=4,
    )
    assert taken == list(range(40))


def test_an_export_acts_alike_offline_by_its_hub_name_with_no_simulator_or_pytorch(
    run, policy, tmp_path, python, refused, toy_dataset
):
    model = tmp_path / "hub" / "models--lab--stack"
    export = model / "snapshots" / ("a" * 40)
    assert main(["export", str(run), str(export)]) == 0
    storage.write_bytes(model / "refs" / "main", b"a" * 40)
    assert sorted(path.name for path in export.iterdir()) == [
        "adapter.safetensors",
        "policy.json",
        "policy.safetensors",
    ]
    assert str(toy_dataset) not in (export / "policy.json").read_text() and "not empty" in refused(
        "export", run, export
    )
    script = """
import sys
import gap_jax
policy = gap_jax.load_policy("lab/stack")
print(policy.infer(policy.example_observation())["actions"].tolist())
assert not {"mani_skill", "sapien", "torch", "tensorflow", "orbax", "grain"} & set(sys.modules)
"""
    printed = python("-c", script, HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="1")
    assert printed.strip() == str(locally(policy, [policy.example_observation()])[0].tolist())
    content = (export / "policy.safetensors").read_bytes()
    for damaged, message in [(content[:-4], "cut off"), (content[:-4] + b"1234", "not the file")]:
        (export / "policy.safetensors").write_bytes(damaged)
        with pytest.raises(UserError, match=message):
            gap_jax.load_policy(export)
    with pytest.raises(UserError, match="holds no trained policy"):
        gap_jax.load_policy("runs/mistyped")


def test_keypoints_scale_with_any_image_and_are_drawn_on_a_video(run, tmp_path, refused):
    shutil.copy(run / "adapter.safetensors", tmp_path)
    find, image = gap_jax.load_keypoints(tmp_path), np.full((30, 40, 3), 90, np.uint8)
    small, large = find(image), find(np.full((90, 80, 3), 90, np.uint8))
    assert (small["gripper"].shape, small["object"].shape) == ((4, 2), (12, 2))
    np.testing.assert_allclose(large["object"] + 0.5, (small["object"] + 0.5) * [2, 3], atol=0.5)
    assert not np.allclose(find(image, "wrist")["object"], small["object"])
    (tmp_path / "in.mp4").write_bytes(encode_video([image] * 3, 10))
    assert main(["keypoints", *map(str, [tmp_path, tmp_path / "in.mp4", tmp_path / "out.mp4"])]) == 0
    frames = [frame.to_ndarray(format="rgb24") for frame in av.open(tmp_path / "out.mp4").decode(video=0)]
    x, y = ((small["object"][-1] + 0.5) * len(frames[0]) / 30).astype(int)
    assert len(frames) == 3 and frames[0][y, x, 0] > 150 > frames[0][0, 0, 0]
    assert "exists" in refused("keypoints", tmp_path, tmp_path / "in.mp4", tmp_path / "in.mp4")
    assert "cannot be decoded" in refused("keypoints", tmp_path, tmp_path / "adapter.safetensors", tmp_path / "x.mp4")


def test_fingers_that_open_unasked_mark_a_new_episode():
    here, holding = np.zeros(3), np.tile([0, 0, 0, 0, 0, 0, -1.0], (16, 1))
    boundaries = session.Boundaries(here)
    for chunk, crossed in [(holding, False), (holding, True), (-holding, False)]:
        boundaries.note(here, toy.HELD, chunk, toy.ACTIONS)
        assert (boundaries.crossed(here, 1.0), boundaries.crossed(here, toy.HELD)) == (crossed, False)


def test_an_export_names_no_folder_of_its_maker_that_acting_does_not_need():
    for field in ("data.path", "proxy.path", "affordance.path", "affordance.text_encoder"):
        assert saved.shareable(field, "/home/someone/private") is None
    assert saved.shareable("affordance.text_encoder", "lab/encoder") == "lab/encoder"
    assert saved.shareable("backbone.name", "/models/dinov2") == "/models/dinov2"
