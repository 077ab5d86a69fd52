"""Training and scoring on data that has no simulator."""

import types

import numpy as np
import pytest
from test_conversion import episode, write
from test_readers import LEROBOT

from data_pipelines import storage
from data_pipelines.episode import Episode
from gap_jax import sources
from gap_jax.cli import main
from gap_jax.evaluation import held_out


def test_a_lerobot_folder_trains_and_reports_beside_the_baseline(tmp_path, tiny, toy_proxy, refused):
    assert (
        main(["run", *tiny("gap", tmp_path, data__path=LEROBOT / "v30", proxy__path=toy_proxy, execute_steps=2)]) == 0
    )
    data, results = (storage.read_json(tmp_path / name) for name in ("data.json", "results.json"))
    assert [len(data["episodes"]), data["held_out"][0]["source_id"]] == [3, "episode_3"]
    # Its first dimension grows by 1/8 a step, so holding an action for two steps is off by 1/8 and 2/8.
    assert results["by_dimension"]["repeat_last_error"] == [3 / 16, 0] and results["action_error"] > 0.4
    page = (tmp_path / "report.html").read_text()
    assert "Repeating the last action gives <strong>0.0938" in page and "data:video/mp4" in page
    assert "no simulated task" in refused("eval", tmp_path, "--episodes=3")


def test_data_without_cameras_trains_on_its_state(tmp_path, tiny):
    data = write(tmp_path / "data", [{"action": np.eye(6)[:, :2], "state": np.eye(6)}]).folder
    assert main(["run", *tiny("gap", tmp_path / "run", data__path=data)]) == 0
    assert "no episode was held out" in (tmp_path / "run" / "report.html").read_text()


def test_a_policy_that_knows_the_actions_has_no_error():
    actions = np.random.default_rng(0).random((11, 2))

    class Oracle:
        metadata = {"execute_steps": 4}  # noqa: RUF012
        inputs, history_keys, history_steps = ("step", "past"), ("past",), 4
        method = types.SimpleNamespace(array_keys=inputs)
        fork, reset = lambda self: self, lambda self, seed: None

        def infer(self, observation):
            assert list(observation["past"]) == list(range(1, observation["step"] + 1))[-4:]
            return {"actions": np.resize(actions[observation["step"] :], (16, 2))}

    errors = held_out.errors(Oracle(), Episode("a", {}, dict.fromkeys(Oracle.inputs, np.arange(11)), actions), 0, None)
    assert errors["action_error"] == [0, 0] and min(errors["repeat_last_error"]) > 0


@pytest.mark.parametrize(
    ("validation", "count", "simulated", "trained", "held"),
    [
        (9, None, False, [0, 2, 3], [4]),
        (0, None, False, [0, 2], [3]),
        (0, 1, False, [0], [2, 3]),
        (9, None, True, [0, 2, 3], []),
    ],
)
def test_held_out_episodes_are_never_failures_or_copies_of_training_ones(
    tmp_path, validation, count, simulated, trained, held
):
    episodes = [episode(0), episode(1, success=False), episode(2), episode(3), episode(validation, split="val")]
    divided = sources.divide(write(tmp_path / "data", episodes), count, simulated)
    names = [
        [int(entry["source_id"][-1]) for entry in part]
        for part in (divided.training.entries, divided.held_out, divided.left_out)
    ]
    assert names == [trained, held, [1]]
