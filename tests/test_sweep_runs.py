"""Sweeps and runs on several processes, in buckets and on Slurm, with tiny runs that need no simulator."""

import contextlib
import csv
import os
import random
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import fsspec
import jax
import numpy as np
import portpicker
import pytest
from etils.epath import backend, gpath
from fsspec.implementations.local import LocalFileSystem
from tensorboardX.proto.event_pb2 import Event

import gap_jax
from data_pipelines import buckets, storage, tfrecord
from gap_jax.cli import main
from gap_jax.launch import tpu
from gap_jax.sweeps import worker
from gap_jax.sweeps.jobs import Job
from gap_jax.training import checkpoints

COMMAND = [sys.executable, "-m", "gap_jax"]


@pytest.fixture(scope="module")
def arguments(tiny, toy_dataset):
    def build(command, folder, *flags, **fields):
        fields = {"data__path": toy_dataset, "pretrain__steps": 0, "eval__videos": 0} | fields
        return [command, *tiny("gap", folder, **fields), *flags]

    return build


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """Saves starting JAX for each. Lists the jobs that ran."""
    ran = []

    def start(job, prefix=()):
        ran.append((job.stage, len(job.runs)))
        main(job.arguments(job.log))
        return types.SimpleNamespace(wait=int, terminate=int)

    monkeypatch.setattr(Job, "start", start)
    monkeypatch.setattr(worker, "ctypes", types.SimpleNamespace(CDLL=lambda _: types.SimpleNamespace(prctl=max)))
    return ran


def table(sweep):
    return list(csv.DictReader((sweep / "results.csv").read_text().splitlines(keepends=True)))


def weights(folder):
    return np.concatenate(
        [x.ravel() for x in jax.tree.leaves(checkpoints.read_model(checkpoints.latest(folder / "checkpoints")))]
    )


def test_a_sweep_packs_its_runs_reports_a_failure_and_later_runs_only_what_is_new(
    tmp_path, arguments, jobs_in_this_process, capsys
):
    sweep, flags = tmp_path / "sweep", ["--grid=train.learning_rate=2e-3,1e30", "--launch.workers=1"]
    assert main(arguments("sweep", sweep, *flags, "--grid=seed=1")) == 1
    good, wild = table(sweep)
    assert (good["status"], wild["status"], wild["action_error"]) == ("done", "failed", "") and "not finite" in wild[
        "cause"
    ]
    assert (
        jobs_in_this_process == [("prepare", 1), ("train", 2), ("evaluate", 2)]
        and wild["log"] in capsys.readouterr().out
    )

    assert main(arguments("run", tmp_path / "alone", seed=1)) == 0
    folder = sweep / "runs" / good["run"]
    np.testing.assert_allclose(weights(folder), weights(tmp_path / "alone"), atol=1e-5)
    assert float(good["action_error"]) == pytest.approx(
        storage.read_json(tmp_path / "alone/results.json")["action_error"], abs=1e-4
    )
    assert main(arguments("run", folder, seed=1)) == 0  # it is an ordinary run's folder
    (events,) = folder.glob("tensorboard/policy/*")
    values = [
        value
        for span in tfrecord.index(events)
        for value in Event.FromString(tfrecord.read(events, *span)).summary.value
    ]
    loss = storage.read_json_lines(folder / "metrics.jsonl")[0]["loss"]
    assert [value.simple_value for value in values if value.tag == "policy/loss"] == [pytest.approx(loss)]

    before = storage.tree_stamp(folder / "checkpoints")
    assert main(arguments("sweep", sweep, "--grid=seed=1,2")) == main(arguments("sweep", sweep, "--grid=seed=1,2")) == 0
    assert jobs_in_this_process[3:] == [("prepare", 1), ("train", 1), ("evaluate", 1)]
    assert table(sweep)[0]["run"] == good["run"] and storage.tree_stamp(folder / "checkpoints") == before


def test_a_job_that_dies_without_a_word_fails_its_runs(tmp_path, arguments, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    assert main(arguments("sweep", tmp_path, "--grid=seed=0,1")) == 1
    assert [(row["status"], "killed" in row["cause"], Path(row["log"]).exists()) for row in table(tmp_path)] == [
        ("failed", True, True)
    ] * 2


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """gs://lab is a local folder, behind the file system interface that etils.epath calls."""

    class Bucket(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).replace("gs://lab", str(tmp_path / "bucket")))

    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)  # or TensorFlow's client would go to Google's
    real = backend.fsspec_backend._get_filesystem
    monkeypatch.setattr(
        backend.fsspec_backend, "_get_filesystem", lambda name: Bucket(auto_mkdir=True) if name == "gcs" else real(name)
    )
    monkeypatch.setattr(fsspec.spec.AbstractFileSystem, "cachable", False)
    return tmp_path / "bucket"


@pytest.mark.parametrize("command", ["status gs://lab/x", "run --config.data.path=gs://lab/x", "export gs://lab/x out"])
def test_a_bucket_that_cannot_be_reached_is_named(bucket, monkeypatch, refused, command):
    def unreachable(name):
        raise RuntimeError("Could not resolve hostname")

    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", unreachable)
    message = refused(*command.split())
    assert message.startswith("gs://lab/x") and "Could not resolve hostname" in message and "credentials" in message


def test_the_tpu_launcher_trains_in_a_bucket_and_evaluates_here(
    bucket, arguments, toy_dataset, jobs_in_this_process, monkeypatch
):
    def xpk(command, **streams):
        if command[2] == "create":
            with monkeypatch.context() as pod:
                pod.setenv("XDG_CACHE_HOME", str(bucket.with_name("pod")))
                assert main(tpu.shlex.split(command[-1])[1:-1]) == 0
        return 0

    buckets.copy_all(toy_dataset, buckets.locate("gs://lab/data"), os.listdir(toy_dataset))
    monkeypatch.setattr(tpu.Tpu, "wait_for_earlier_jobs", lambda *_: None)
    monkeypatch.setattr(tpu, "subprocess", types.SimpleNamespace(call=xpk, DEVNULL=None))
    flags = ["--launch=tpu", "--launch.cluster=a", "--launch.tpu_type=b", "--launch.image=c", "--grid=seed=1"]
    assert main(arguments("sweep", "gs://lab/sweep", *flags, data__path="gs://lab/data")) == 0
    (row,) = table(bucket / "sweep")
    assert jobs_in_this_process == [("evaluate", 1)] and float(row["action_error"]) > 0
    assert gap_jax.load_policy(f"gs://lab/sweep/runs/{row['run']}").config.seed == 1


def test_an_upload_that_is_cut_short_leaves_the_earlier_state(bucket, monkeypatch):
    remote = buckets.locate("gs://lab/run")
    with buckets.working_copy(remote) as local:
        storage.write_bytes(local / "checkpoints/1/a", b"1")
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError), buckets.working_copy(remote) as local:
        (local / "checkpoints/1").rename(local / "checkpoints/2")
        broken.setattr(storage, "write_bytes", lambda *_: 1 / 0)
    assert (bucket / "run/checkpoints/2/a").exists()
    with buckets.working_copy(remote) as local:
        assert [path.name for path in (local / "checkpoints").iterdir()] == ["1"]


def test_wandb_gets_the_log_only_when_asked(tmp_path, arguments, monkeypatch, refused):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "pip install wandb" in refused(*arguments("train", tmp_path, "--wandb=lab"))
    rows = []
    online = contextlib.nullcontext(types.SimpleNamespace(log=rows.append, define_metric=lambda *_, **__: None))
    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(init=lambda project, **_: {"lab": online}[project]))
    monkeypatch.setenv("GAP_JAX_WANDB", "")
    assert main(arguments("train", tmp_path, "--wandb=lab", seed=1)) == 0
    assert rows[0]["policy/loss"] == storage.read_json_lines(tmp_path / "metrics.jsonl")[0]["loss"]


def two_processes(arguments):
    flags = [f"--coordinator=127.0.0.1:{portpicker.pick_unused_port()}", "--processes=2"]
    commands = [[*COMMAND, *map(str, own), *flags, f"--process={n}"] for n, own in enumerate(arguments)]
    return [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def test_two_processes_that_do_not_share_the_folder_stop_before_training(tmp_path, arguments):
    for process in two_processes([arguments("train", tmp_path / name) for name in "ab"]):
        assert "Not every process sees the same" in process.communicate()[1] and process.returncode == 1


@pytest.mark.slow
def test_two_processes_match_one_and_resume_after_one_is_killed(tmp_path, arguments, toy_proxy):
    fields = {
        "train__steps": 60,
        "train__checkpoint_every": 20,
        "train__device_data_gb": 1e-4,
        "pretrain__steps": 4,
        "proxy__path": toy_proxy,
    }
    assert main(arguments("train", tmp_path / "one", **fields)) == 0
    first, second = two_processes([arguments("train", tmp_path / "two", **fields)] * 2)
    wait_until(lambda: (tmp_path / "two/checkpoints/20").exists() or first.poll())
    second.kill()
    message = first.communicate()[1]
    assert first.returncode and checkpoints.latest_step(tmp_path / "two/checkpoints") in (20, 40), message
    for process in two_processes([arguments("train", tmp_path / "two", **fields)] * 2):
        message = process.communicate()[1]
        assert not process.returncode, message
    assert [row["step"] for row in storage.read_json_lines(tmp_path / "two/metrics.jsonl")] == [20, 40, 60]
    np.testing.assert_allclose(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-3)


@pytest.fixture(scope="module")
def twelve(arguments, toy_proxy, tmp_path_factory):
    """The command of a 12-run sweep, and a check that a folder has the results of its undisturbed local run."""

    def command(folder, *flags):
        fields = {"train__steps": 200, "train__checkpoint_every": 50, "pretrain__steps": 4, "proxy__path": toy_proxy}
        return [
            *COMMAND,
            *arguments(
                "sweep", folder, "--grid=seed=0:6", "--grid=train.learning_rate=1e-3,3e-3", "--pack=6", *flags, **fields
            ),
        ]

    def check(folder):
        assert table(folder) == table(reference) and len(table(folder)) == len(list((folder / "runs").iterdir())) == 12
        for run in (folder / "runs").iterdir():
            np.testing.assert_array_equal(weights(run), weights(reference / "runs" / run.name))
            assert [row["step"] for row in storage.read_json_lines(run / "metrics.jsonl")] == [50, 100, 150, 200]

    subprocess.run(command(reference := tmp_path_factory.mktemp("reference")), check=True)
    return command, check


@pytest.mark.slow
def test_a_sweep_killed_at_ten_random_moments_ends_with_the_same_results(tmp_path, twelve):
    (command, check), rng = twelve, random.Random(0)
    for number in range(10):
        # After some progress, or most kills would land in the imports.
        def progress():
            return len([*tmp_path.glob("runs/*/checkpoints/*0"), *tmp_path.glob("runs/*/*.json")]), sum(
                path.stat().st_size for path in tmp_path.glob("runs/*/metrics.jsonl")
            )

        before, sweep = progress(), subprocess.Popen(command(tmp_path), start_new_session=True)
        wait_until(lambda before=before: progress() != before)
        time.sleep(rng.uniform(0, 0.5))
        assert sweep.poll() is None
        (os.kill if number % 2 else os.killpg)(sweep.pid, signal.SIGKILL)
        sweep.wait()
    subprocess.run(command(tmp_path), check=True)
    check(tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("GAP_JAX_TEST_SLURM"), reason="needs tests/one_node_slurm.sh")
def test_a_sweep_on_slurm_survives_a_requeue_and_a_preemption_notice_and_equals_the_local_one(tmp_path, twelve):
    command, check = twelve
    flags = [f"--launch.{field}" for field in ("gpus=0", "other_gpus=0", "cpus=1", "workers=2", "poll_seconds=2")]
    sweep = subprocess.Popen(command(tmp_path, "--launch=slurm", *flags))

    def logged():
        return sum(len(storage.read_json_lines(path)) for path in tmp_path.glob("runs/*/metrics.jsonl"))

    for interruption in (["scontrol", "requeue"], ["scancel", "--signal=USR2"]):
        wait_until(lambda before=logged(): logged() > before + 6)  # noqa: B008
        running = subprocess.check_output(
            ["squeue", "--noheader", "--states=RUNNING", "--format=%i"], text=True
        ).split()
        subprocess.run([*interruption, running[0]], check=True)
    assert sweep.wait() == 0
    scheduler_logs = "".join(path.read_text() for path in tmp_path.glob("slurm/*.out"))
    assert "DUE TO JOB REQUEUE" in scheduler_logs and "Requeued job" in scheduler_logs
    assert "Stopped by SIGTERM" in "".join(path.read_text() for path in tmp_path.glob("logs/train*"))
    check(tmp_path)
