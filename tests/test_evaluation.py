"""The whole job, small, in the real simulator."""

import dataclasses
import functools
import json
import os
import re
import shutil
from pathlib import Path

import av
import jax
import pytest

import gap_jax
from data_pipelines import storage
from data_pipelines.episode import DatasetSpec
from data_pipelines.errors import UserError
from gap_jax import sources
from gap_jax.cli import main
from gap_jax.evaluation import evaluate as evaluation
from gap_jax.evaluation.protocol import Protocol
from gap_jax.evaluation.rollouts import Onlooker, rollouts
from gap_jax.evaluation.statistics import wilson_interval
from gap_jax.sim.renderer import BACKEND_VARIABLE, renderer_variables
from gap_jax.sim.scenes import Simulators, WorkerScenes

PROTOCOL = Protocol(episodes=12, first_seed=500, max_steps=9, shift="none", num_envs=1, videos=0)


@pytest.fixture(scope="module")
def arguments(tiny, tmp_path_factory):
    sizes = {"data__image_size": 32, "proxy__image_size": 32, "data__num_demos": 2, "proxy__episodes": 2}
    evaluation = {"eval__episodes": 2, "eval__max_steps": 12, "eval__videos": 1, "eval__num_envs": 1}
    evaluation["eval__keypoint_episodes"] = 1
    folder = tmp_path_factory.mktemp("run")
    return folder, ["run", *tiny("gap", folder, **sizes, **evaluation)]


@pytest.fixture(scope="module")
def run(arguments):
    assert main(arguments[1]) == 0
    return arguments[0]


@pytest.fixture(scope="module")
def policy(run):
    return gap_jax.load_policy(run)


@pytest.fixture(scope="module")
def evaluate():
    with Simulators() as simulators:
        yield functools.partial(evaluation.evaluate, simulators=simulators)


def test_wilson_intervals_match_published_values():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_results_rebuild_from_the_episodes_and_say_what_made_them(run):
    results, rows = storage.read_json(run / "results.json"), storage.read_json_lines(run / "episodes.jsonl")
    assert [(row["seed"], row["steps"], row["timed_out"]) for row in rows] == [(100_000, 12, True), (100_001, 12, True)]
    assert json.loads(json.dumps(evaluation.summarise(rows))).items() <= results.items()
    assert (results["backend"], results["data"]["demos"], results["max_steps"]) == ("physx_cpu", 2, 12)
    assert results["environment"]["versions"]["mani_skill"] and results["versions"]["jax"]


def test_the_report_is_one_file_with_curves_and_a_playable_video(run):
    page = (run / "report.html").read_text()
    kinds = [source.partition(";")[0] for source in re.findall(r'(?:src|href)="([^"]*)"', page)]
    assert sorted(kinds) == ["data:image/jpeg", *["data:image/png"] * 2, "data:video/mp4"]
    assert "0.00 to 0.66" in page and "How far rollouts came" in page and "<td>pre-trained</td>" in page
    assert len(list(av.open(run / "videos" / "100000.mp4").decode(video=0))) == 7


def test_keypoints_are_measured_before_and_after_training_for_each_camera_and_entity(run):
    rows = storage.read_json(run / "results.json")["keypoints"]
    assert {(row["stage"], row["camera"]) for row in rows if row["entity"] == "gripper"} == {
        (stage, camera) for stage in ("pre-trained", "trained") for camera in ("image", "wrist_image")
    }
    assert {"cubeA", "cubeB"} & {row["entity"] for row in rows}
    assert all(row["frames"] <= 2 and 0 < row["sharpness"] < 0.9 for row in rows)  # its maps are nearly flat


def test_a_shift_changes_each_start_and_is_recorded(run, policy, evaluate, tmp_path):
    results = evaluate(policy, dataclasses.replace(Protocol.of(policy.config), shift="table:dev", videos=0), tmp_path)
    plain, shifted = (storage.read_json_lines(folder / "episodes.jsonl") for folder in (run, tmp_path))
    assert results["shift"] == "table:dev" and [row["seed"] for row in plain] == [row["seed"] for row in shifted]
    assert not {row["start"] for row in plain} & {row["start"] for row in shifted}


def test_a_finished_run_does_nothing_again(run, arguments, python):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*.*") if path.name != ".lock"}
    script = "import sys; from gap_jax.cli import main; main(sys.argv[1:]); print('jax' in sys.modules)"
    assert python("-c", script, *arguments[1]).split()[-2:] == [str(run / "report.html"), "False"]
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_the_proxy_has_masks_and_no_actions_and_demonstrations_the_reverse(run, policy):
    proxy, demos = sources.proxy(policy.config), sources.demonstrations(policy.config).training
    assert proxy[0].actions is None and proxy[0].frames["wrist_image_mask"].decode().max() == 2
    assert proxy.spec.environment.task != demos.spec.environment.task
    assert set(demos[0].frames) == {"image", "wrist_image"} and len(demos[0].actions) == len(demos[0])


def test_scenes_and_records_depend_neither_on_the_number_of_environments_nor_on_a_kill(
    policy, evaluate, tmp_path, monkeypatch
):
    def records(num_envs):
        evaluate(policy, dataclasses.replace(PROTOCOL, num_envs=num_envs), tmp_path / str(num_envs))
        return storage.read_json_lines(tmp_path / str(num_envs) / "episodes.jsonl")

    start, played = WorkerScenes.start, []

    def interrupted(scenes, seeds, setup):
        played.extend(seeds.values())
        if max(played) >= 505 and stop:
            raise KeyboardInterrupt
        start(scenes, seeds, setup)

    monkeypatch.setattr(WorkerScenes, "start", interrupted)
    stop = True
    with pytest.raises(KeyboardInterrupt):
        records(1)
    assert not (tmp_path / "1" / "results.json").exists()
    stop = False
    alone = records(1)
    assert played.count(500) == 1 and len({row["start"] for row in alone}) == 12
    assert records(2) == records(5) == alone


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
def test_inference_and_rendering_alternate_on_one_gpu(policy):
    assert jax.default_backend() == "gpu" and renderer_variables()[BACKEND_VARIABLE] == "cuda"
    with Simulators() as simulators, simulators.scenes(policy.spec.environment, 1) as scenes:
        frames = []
        list(
            rollouts(
                policy, scenes, [0], 100, onlooker=Onlooker(lambda shot: frames.append(shot.observation["image"]), 2)
            )
        )
    assert len(frames) == 51 and min(frame.std() for frame in frames) > 1


@pytest.mark.parametrize(("backend", "count"), [("physx_cpu", 1), ("physx_cuda", 3)])
def test_batched_scenes_start_as_single_ones_do_and_hand_their_frames_to_jax(run, python, backend, count):
    if backend == "physx_cuda" and not shutil.which("nvidia-smi"):
        pytest.skip("needs a GPU")
    python(Path(__file__).with_name("parallel_job.py"), run, backend, count)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a machine without a GPU")
def test_physics_is_never_switched_silently(policy, evaluate, tmp_path):
    from_gpu = policy.fork()
    from_gpu.spec = dataclasses.replace(
        policy.spec, environment=dataclasses.replace(policy.spec.environment, backend="physx_cuda")
    )
    protocol = dataclasses.replace(PROTOCOL, episodes=1, backend="physx_cpu", success_at_end=True)
    results = evaluate(from_gpu, protocol, tmp_path / "asked")
    assert (results["backend"], results["success_at_end"]) == ("physx_cpu", 0)
    assert results["mismatches"] == ["environment.backend: 'physx_cuda' there, 'physx_cpu' now"]
    with pytest.raises(UserError, match="--backend=physx_cpu"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", os.environ.copy())
        evaluate(from_gpu, PROTOCOL, tmp_path / "unasked")


def test_other_scenes_never_overwrite_a_result(run, refused, tmp_path):
    own = (run / "results.json").read_bytes()
    assert "no trained policy" in refused("eval", tmp_path, run, "--episodes=1", "--videos=0")  # and goes on
    assert storage.read_json(run / "evaluations" / "episodes1" / "results.json")["episodes"] == 1
    assert "another policy or other scenes" in refused("eval", run, "--out", run / "evaluations" / "episodes1")
    assert "Scene 0 is both" in refused("eval", run, "--first_seed=0", "--out", tmp_path)
    assert (run / "results.json").read_bytes() == own


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("task", "PickCube-v1"),
        ("robot", "fetch"),
        ("control_mode", "pd_ee_target_delta_pose"),
        ("control_hz", 10.0),
        ("backend", "physx_cuda"),
        ("versions", {"mani_skill": "3.0.0", "sapien": "3.0.3"}),
    ],
)
def test_each_change_of_the_environment_is_refused_with_both_values(policy, field, value):
    altered = policy.spec.to_json()
    altered["environment"][field] = value
    with pytest.raises(UserError, match=rf"environment\.{field}\S*: \S+ there, \S+ now"):
        PROTOCOL.compare_environments(DatasetSpec.from_json(altered), policy.spec, [])


def test_a_mismatch_stops_evaluation_unless_allowed_and_is_then_recorded(policy, evaluate, tmp_path):
    stale = policy.fork()
    stale.spec = dataclasses.replace(
        policy.spec, environment=dataclasses.replace(policy.spec.environment, control_hz=5.0)
    )
    with pytest.raises(UserError, match=r"control_hz: 5\.0 there, 20\.0 now"):
        evaluate(stale, PROTOCOL, tmp_path)
    assert not list(tmp_path.iterdir())
    results = evaluate(stale, dataclasses.replace(PROTOCOL, episodes=1, allow_mismatch=True), tmp_path)
    assert results["mismatches"] == ["environment.control_hz: 5.0 there, 20.0 now"]


def test_the_step_limit_follows_the_task_then_the_demonstrations_and_warns_when_short(capsys):
    demos, free = [{"steps": 40}, {"steps": 60}, {"steps": 90}], dataclasses.replace(PROTOCOL, max_steps=None)
    assert (free.step_limit(200, demos), free.step_limit(None, demos), capsys.readouterr().err) == (200, 180, "")
    assert PROTOCOL.step_limit(200, demos) == 9
    assert "after 9 steps, and the median demonstration takes 60" in capsys.readouterr().err


@pytest.mark.skipif(
    not os.environ.get("GAP_JAX_TEST_OPENPI"), reason="set GAP_JAX_TEST_OPENPI to a Python with openpi-client"
)
def test_openpis_own_client_drives_rollouts_through_the_server(run, python):
    assert json.loads(python(Path(__file__).with_name("openpi_job.py"), run, 2, 24))["largest_difference"] == 0
