"""Planning, statistics and reports of sweeps, with no training."""

import csv
import os
import shlex
import subprocess

import numpy as np
import pytest

from data_pipelines import storage
from gap_jax import run_folder
from gap_jax.cli import main, make_parser
from gap_jax.evaluation.statistics import mean_interval, paired_difference, wilson_interval
from gap_jax.launch import local
from gap_jax.launch.tpu import Tpu
from gap_jax.reports.tables import Table, to_csv
from gap_jax.sweeps import state
from gap_jax.sweeps.jobs import Job, make_jobs
from gap_jax.sweeps.plan import make_plan, parse_axis


def plan_of(*axes, overrides=()):
    return make_plan("gap3d", list(overrides), [dict(map(parse_axis, axes))], evaluated=True)


def test_a_run_keeps_its_name_when_the_grid_grows_or_is_spelled_otherwise():
    small = {run.name for run in plan_of("seed=0,1").runs}
    grown = plan_of(
        "config=gap3d,gap", "config.seed = 0:3", "head.widths=(256,256,256), (8,8)", "train.weight_decay=1e-6"
    )
    assert len(grown.runs) == 12 and small < {run.name for run in grown.runs}
    assert grown.runs[1].config().head.widths == (8, 8)
    assert plan_of("augment.warp=false").runs == plan_of(overrides=["--config.augment.warp=False"]).runs


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid=sed=0,1", "Did you mean seed?"),
        ("--grid=seed=0,one", "seed cannot be 'one'"),
        ("--grid=seed=0.5", "of its type, int"),
        ("--grid=seed=0,-1", "seed is -1"),
        ("--grid=seed", "is not FIELD=A,B"),
        ("--grid=seed=0:1000 --grid=train.steps=1:1000", "from 1 to 100000"),
        ("--grid=seed=0 --grid=seed=1", "each --grid field once"),
        ("--grid=config=gap,gap3d --grid=augment.warp=False", "gap has no field augment.warp"),
        ("--grid=head.denoiser=mlp,rnn", "Choose from: mlp, unet"),
        ("--grid=head.horizon=16,4", "must not exceed head.horizon"),
        ("--grid=data.path=nowhere.h5", "does not exist"),
        ("--config.train.step=3", "Did you mean train.steps?"),
        ("--file=demonstration", "Did you mean demonstrations?"),
        ("--launch=slurn", "Did you mean slurm?"),
        ("--launch.worker=2", "Did you mean workers?"),
        ("--launch.workers=0", "at least one worker"),
        ("--launch=tpu", "--launch.cluster, --launch.tpu_type, --launch.image"),
        ("--launch=tpu --launch.cluster=a --launch.tpu_type=b --launch.image=c", "must be gs:// paths"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, refused, flags, message):
    assert message in refused("sweep", f"--workdir={tmp_path / 'sweep'}", *flags.split())
    assert not list(tmp_path.iterdir())


def test_jobs_share_preparation_and_pack_only_what_shares_a_program(tmp_path, capsys):
    plan = plan_of("seed=0:3", "train.learning_rate=1e-3,2e-3", "train.batch_size=8,16")
    jobs = make_jobs(tmp_path, state.states(tmp_path, plan), True, pack=8, workers=1)
    assert [(job.stage, len(job.runs)) for job in jobs] == [
        ("prepare", 1),
        ("train", 6),
        ("train", 6),
        ("evaluate", 8),
        ("evaluate", 4),
    ]
    assert main(["sweep", f"--workdir={tmp_path}", "--file=demonstrations", "--grid=seed=4", "--dry_run"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("waiting ") == 6 and printed.count(" train ") == 6 and not list(tmp_path.iterdir())


def test_local_workers_get_a_gpu_and_cores_of_their_own(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3, 8})
    monkeypatch.setattr(local, "gpus", lambda: ["a", "b"])
    assert [(place[1], place[-1]) for place in local.places(local.Local().workers)] == [
        ("CUDA_VISIBLE_DEVICES=a", "0,1"),
        ("CUDA_VISIBLE_DEVICES=b", "2,3,8"),
    ]


TPU_JOB = Job("gs://bucket/my sweep; $(x)", "train", ["a", "b"])
TPU = Tpu(cluster="pods", tpu_type="v5litepod-16", image="image", project="lab", zone="us-west4-a")


def test_a_workloads_command_is_one_that_we_accept():
    create = TPU.commands(TPU_JOB)[1]
    arguments = make_parser().parse_args(shlex.split(create[-1].removeprefix("--command="))[1:])
    assert (str(arguments.folder), arguments.runs, arguments.distributed) == (TPU_JOB.sweep, ["a", "b"], True)


@pytest.mark.skipif(not os.environ.get("GAP_JAX_TEST_XPK"), reason="set GAP_JAX_TEST_XPK to a Python that has xpk")
def test_xpks_own_parser_accepts_our_commands():
    script = """
import argparse, sys
from xpk.parser.core import set_parser
set_parser(parser := argparse.ArgumentParser(allow_abbrev=False))
print(parser.parse_args().func.__name__)
"""
    commands = [[os.environ["GAP_JAX_TEST_XPK"], "-c", script, *command[1:]] for command in TPU.commands(TPU_JOB)]
    handlers = [subprocess.check_output(command, text=True).split()[-1] for command in commands]
    assert handlers == ["workload_delete", "workload_create", "workload_list"]


def test_intervals_match_textbook_values_and_cover_the_truth():
    assert mean_interval([0.2, 0.4, 0.6]) == pytest.approx((0.4 - 0.4968, 0.4 + 0.4968), abs=1e-4)
    assert paired_difference(np.ones((3, 50)), np.ones((3, 50))) == (0, pytest.approx((-0.06, 0.06), abs=1e-3))
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        ease = rng.uniform(-0.25, 0.25, 50)
        a, b = (rng.random((3, 50)) < mean + ease + rng.uniform(-0.1, 0.1, (3, 1)) for mean in (0.4, 0.6))
        low, high = paired_difference(a * 1.0, b * 1.0)[1]
        covered += low < 0.2 < high
        assert high - low < 0.9
    assert covered >= 0.95 * 300


def pretend_finished(sweep, run, outcomes, shift="none"):
    folder = sweep / "runs" / run.name / ("" if shift == "none" else f"evaluations/shift{shift}")
    storage.write_json_lines(
        folder / "episodes.jsonl", [{"seed": n, "success_once": bool(x)} for n, x in enumerate(outcomes)]
    )
    demos = run.fields["data.num_demos"]
    results = {
        "episodes": len(outcomes),
        "success_once": float(np.mean(outcomes)),
        "first_seed": 0,
        "max_steps": 9,
        "shift": shift,
        "backend": "physx_cpu",
    }
    results |= {
        "success_once_interval": wilson_interval(int(sum(outcomes)), len(outcomes)),
        "environment": {"task": "StackCube-v1"},
    }
    run_folder.write(folder / "results.json", results | {"data": {"demos": demos, "fingerprint": str(demos)}})
    (folder / "report.html").touch()


def test_the_report_pairs_methods_and_gives_no_mean_where_a_seed_failed(tmp_path, capsys):
    (plan := plan_of("config=gap,gap3d", "data.num_demos=5,10", "seed=0,1")).write(tmp_path)
    for run, successes in zip(plan.runs, [2, 4, 4, None, 6, 8, 10, 10], strict=True):
        if successes is None:
            state.record_failure(tmp_path, run.name, "train", "=<script>|_", "a.log")
        else:
            pretend_finished(tmp_path, run, np.arange(10) < successes)
    assert main(["report", str(tmp_path)]) == main(["status", str(tmp_path)]) == 0
    assert "train: =<script>|_\n    log: a.log\n8 runs: 7 done, 1 failed" in capsys.readouterr().out
    tables = (tmp_path / "results.md").read_text()
    for row in [
        "| gap | 5 | 2 | 10 | 0.30 | 0.14 | 0.00 to 1.00 |",
        "| gap | 10 | 2 |  | 1 failed |",
        "| 1.00 | 0.00 | 0.84 to 1.00 |",
    ]:
        assert row in tables
    assert "demos=5 | gap3d | gap | +0.40 |" in tables and "demos=10 |" not in tables
    rows = list(csv.DictReader((tmp_path / "results.csv").open()))
    assert [(row["status"], row["success_once"]) for row in rows[2:4]] == [("done", "0.4"), ("failed", "")]
    page = (tmp_path / "report.html").read_text()
    assert rows[3]["cause"].startswith("'=") and "<script>" not in page and "data:image/png" in page


def test_a_shift_is_set_beside_the_same_seed_and_calibration_errors_are_plotted(tmp_path):
    (plan := plan_of("data.num_demos=5", "seed=0,1")).write(tmp_path)
    for run, successes in zip(plan.runs, [8, 2], strict=True):
        pretend_finished(tmp_path, run, np.arange(10) < successes)
    for shift, successes in (("calibration:1cm:1deg", 6), ("calibration:3cm:2deg", 4)):
        pretend_finished(tmp_path, plan.runs[0], np.arange(10) < successes, shift)
    assert main(["report", str(tmp_path)]) == 0
    assert "| calibration:3cm:2deg | 1 | 0.40 | 0.17 to 0.69 | 50% |" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2


def test_cells_stay_text_in_every_table():
    table = Table("T", "50%", ["a_b"], [["[x]|\\input{y}\nz"]])
    assert r"| \[x\]\|\\input{y} z |" in table.markdown()
    assert r"{}[x]|\textbackslash{}input\{y\} z \\" in table.latex() and r"50\%" in table.latex()
    assert to_csv([{"a": "@x", "b": -1.5}]).splitlines() == ["a,b", "'@x,-1.5"]
