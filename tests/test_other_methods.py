"""The baselines, GeoProp and AFFORD2ACT, trained through the command line on the toy world."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import toy
import transformers
from test_serving import client, serving

import gap_jax
from data_pipelines import storage
from data_pipelines.chunks import histories
from data_pipelines.errors import UserError
from data_pipelines.options import Options
from gap_jax import config as configs
from gap_jax.adapters.geoprop import Grounding, extrapolate
from gap_jax.cli import main
from gap_jax.geometry import View
from gap_jax.serving.translation import Translation
from gap_jax.sweeps.plan import make_plan, read_grids

OBSERVATIONS = toy.pick_and_place(0).observations


def since_last_call(policy, start, stop):
    steps = OBSERVATIONS[start:stop]
    return steps[-1] | {key: np.stack([step[key] for step in steps]) for key in policy.metadata["history_keys"]}


@pytest.fixture(scope="module")
def trained(tiny, toy_dataset, toy_proxy, tmp_path_factory):
    @functools.cache
    def train(config, **fields):
        folder, fields = tmp_path_factory.mktemp(config), {"pretrain__steps": 0} | fields
        assert main(["train", *tiny(config, folder, data__path=toy_dataset, proxy__path=toy_proxy, **fields)]) == 0
        return gap_jax.load_policy(folder), folder

    return train


@pytest.fixture(scope="module")
def marked_run(trained):
    y, x = np.argwhere(OBSERVATIONS[0]["image_mask"] == 1).mean(axis=0)
    return trained("afford2act", adapter__regions=f"('image:{x},{y}',)", adapter__object_points=4, adapter__layers=1)


@pytest.fixture(scope="module")
def afford2act(marked_run):
    return marked_run[0]


def test_an_export_acts_alike_without_its_marks(marked_run, tmp_path):
    policy, folder = marked_run
    assert main(["export", str(folder), str(tmp_path)]) == 0
    assert policy.config.adapter.regions[0] not in (tmp_path / "policy.json").read_text()
    chunks = [
        own.infer(since_last_call(own, 0, 1))["actions"] for own in (policy.fork(), gap_jax.load_policy(tmp_path))
    ]
    np.testing.assert_array_equal(*chunks)


@pytest.mark.parametrize(("config", "points"), [("average_pool", 0), ("afa", 8)])
def test_a_baseline_acts_on_what_it_sees(trained, config, points):
    policy, _ = trained(config)
    dark = OBSERVATIONS[5] | {"wrist_image": OBSERVATIONS[5]["wrist_image"] // 2}
    assert not np.array_equal(*(policy.fork().infer(seen)["actions"] for seen in (OBSERVATIONS[5], dark)))
    assert policy.landmarks(dark)["image"].shape[1] == points


@pytest.mark.parametrize("name", ["spatial_softmax", "average_pool", "afa", "geoprop"])
@pytest.mark.parametrize("variant", ["", ":paper"])
def test_baselines_share_all_that_is_not_their_own(name, variant):
    ours, gap = (configs.to_json(configs.load(f"{own}{variant}", [])) for own in (name, "gap"))
    assert {group for group in gap if ours[group] != gap[group]} <= {"name", "adapter", "pretrain"}
    assert ours["adapter"]["noise"] == gap["adapter"]["noise"]


def test_end_to_end_trains_its_backbone(trained, tmp_path):
    torch.manual_seed(0)
    transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=4, hidden_sizes=[16], depths=[1])
    ).save_pretrained(tmp_path)
    policy, _ = trained("end_to_end", backbone__name=tmp_path, backbone__image_size=16)
    published, params, _ = policy._weights
    for before, after in zip(*map(jax.tree.leaves, (published, params["backbones"]["image"])), strict=True):
        assert 0 < np.abs(after - before).max() < 0.01
    assert np.isfinite(policy.infer(OBSERVATIONS[5])["actions"]).all()
    assert np.nanmax(np.abs(policy.landmarks(OBSERVATIONS[5])["image"] - 13.5)) < 13


def test_the_further_losses_are_trained_and_logged(trained):
    weights = {f"pretrain__loss_weights__{name}": 1 for name in ("sharpness", "repeatability")}
    _, folder = trained("gap", pretrain__steps=2, train__steps=1, pretrain__margin_scale=1, **weights)
    row = storage.read_json_lines(folder / "stages" / "pre-training" / "metrics.jsonl")[0]
    own = 0.3 * row["centre"] + 0.5 * row["spread"] + 2 * row["diversity"] + row["sharpness"] + row["repeatability"]
    assert row["loss"] == pytest.approx(own, rel=1e-4) and row["repeatability"] > 0


def test_look_ahead_follows_a_parabola():
    path = np.polynomial.polynomial.polyval(np.arange(12.0), np.random.default_rng(0).normal(size=(3, 3))).T
    np.testing.assert_allclose(extrapolate(path[:8], 4), path[11])
    np.testing.assert_allclose(extrapolate(histories(path, 8)[0], 4), path[0])


@pytest.mark.parametrize(
    ("place", "cell"), [([0.6 + 0.125, 0.375, 0], (0, 2)), ([2, 0, 0], None), ([0.6, 0, 0.9], None)]
)
def test_geoprop_modulates_only_the_grippers_cell_and_none_if_it_is_out_of_view_or_behind(place, cell):
    view = View(toy.intrinsics(28)[None], toy.looking_down([0.6, 0, 0.5])[None], jnp.array([[28.0, 28]]))
    grid = jax.random.normal(jax.random.key(0), (1, 4, 4, 3))
    inputs = grid, view, jnp.array([[place] * 4]), jnp.ones((1, 7)), jnp.zeros((1, 1))
    (modulated, tokens), _ = Grounding(5, True, True, True, 4).init_with_output(jax.random.key(1), *inputs)
    assert [tuple(own) for own in np.argwhere((modulated != grid)[0].any(-1))] == [cell] * bool(cell)
    assert tokens.shape == (1, 12) and bool(tokens.all()) == bool(tokens.any()) == bool(cell)


def test_geoprop_needs_the_steps_between_calls_locally_and_through_a_key_map(trained):
    policy, _ = trained("geoprop", adapter__pooler="attention")
    assert policy.metadata["history_keys"] == ["gripper_pose"]
    with pytest.raises(UserError, match="1 to 8 steps since the last call"):
        policy.infer(OBSERVATIONS[16])
    moving, still = (policy.fork().infer(since_last_call(policy, start, 17))["actions"] for start in (9, 16))
    assert not np.array_equal(moving, still)
    message = since_last_call(policy, 9, 17)
    message["xyz"], message["wxyz"] = np.split(message.pop("gripper_pose"), [3], axis=1)
    with (
        serving(Translation(policy, Options(map=["gripper_pose=xyz+wxyz"], rotation="wxyz"))) as port,
        client(port) as ask,
    ):
        np.testing.assert_array_equal(ask(message)["actions"], moving)


def test_afford2act_tracks_in_rollouts_as_it_did_in_training(afford2act, toy_episodes):
    policy, follower = afford2act.fork(), afford2act._watcher
    recorded = follower.through(toy_episodes[0].select(np.arange(17)), 8)
    assert np.isfinite(recorded).any()
    for start, stop in ((0, 1), (1, 9), (9, 17)):
        actions = policy.infer(since_last_call(policy, start, stop))["actions"]
        np.testing.assert_allclose(np.concatenate([t.pixels for t in policy._watched]), recorded[stop - 1], atol=0.01)
    found = policy.points(since_last_call(policy, 16, 17))[0]["image"]
    assert found.weights.sum() == pytest.approx(1) and np.ptp(found.weights[0, :4]) > 0
    with serving(Translation(afford2act, Options())) as port, client(port) as ask:
        replies = [ask(since_last_call(policy, *steps)) for steps in ((0, 1), (1, 9), (9, 17))]
        assert "steps since the last call" in ask(OBSERVATIONS[17])
    np.testing.assert_array_equal(replies[-1]["actions"], actions)


@pytest.mark.parametrize(
    ("name", "runs"), [("paper", 498), ("losses", 21), ("proxy_domain", 9), ("evidence", 18), ("proprioception", 10)]
)
def test_the_shipped_sweeps_make_their_plans(name, runs, tmp_path, monkeypatch):
    monkeypatch.setenv("GAP_JAX_PAPER", str(tmp_path))
    for file in ("can.hdf5", "square.hdf5", "tool_hang.hdf5", "StackCube-v1", "vc1_vitb.pth", "r3m_50.pt"):
        (tmp_path / file).touch()
    assert len(make_plan("gap3d", [], read_grids(name), True).runs) == runs
