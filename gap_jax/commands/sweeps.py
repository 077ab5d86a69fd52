"""sweep, status, and the job that a launcher starts."""

import argparse
import signal
from typing import Any

from data_pipelines.errors import Stopped, UserError
from gap_jax.commands.paths import folder_argument
from gap_jax.commands.runs import add_config, add_training_flags, start_training

DEFAULT_PACK = 8


def stop(*_: Any) -> None:
    raise Stopped


def sweep(arguments: argparse.Namespace) -> int:
    from data_pipelines import buckets
    from gap_jax.launch.base import make_launcher
    from gap_jax.sweeps import state
    from gap_jax.sweeps.plan import make_plan, parse_axis, read_grids
    from gap_jax.sweeps.sweep import dry_run, run_sweep

    start_training(arguments)
    launch_flags = [flag for flag in arguments.overrides if flag.startswith("--launch.")]
    launcher = make_launcher(arguments.launch, launch_flags)
    axes = dict(map(parse_axis, arguments.grid))
    if len(axes) < len(arguments.grid) or arguments.pack < 1:
        raise UserError("Give each --grid field once, with all its values, and a --pack of at least 1.")
    grids = [grid | axes for grid in (read_grids(arguments.file) if arguments.file else [{}])]
    overrides = [flag for flag in arguments.overrides if flag not in launch_flags]
    plan = make_plan(arguments.config, overrides, grids, evaluated=not arguments.train_only)
    folder = buckets.absolute(arguments.workdir)
    if arguments.dry_run:
        print(dry_run(folder, plan, launcher, arguments.pack))
        return 0
    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        found = run_sweep(folder, plan, launcher, arguments.pack)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    from gap_jax.reports.sweep_report import write_sweep_report

    report, scores = write_sweep_report(folder)
    print(scores, state.describe(found), report, sep="\n")
    return int(any(run.status != state.DONE for run in found))


def status(arguments: argparse.Namespace) -> None:
    from gap_jax.sweeps import state
    from gap_jax.sweeps.plan import Plan

    print(state.describe(state.states(arguments.folder, Plan.read(arguments.folder))))


def job(arguments: argparse.Namespace) -> int:
    from gap_jax.sweeps.worker import work

    start_training(arguments)
    return int(not work(arguments.folder, arguments.stage, arguments.runs, arguments.log))


def register(add_command: Any) -> None:
    add_config(command := add_command("sweep", "run a grid of configs, and end with their table", sweep))
    command.add_argument("--workdir", type=folder_argument, required=True, help="the sweep's folder")
    command.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="FIELD=A,B",
        help="an axis; config is a field too, and 0:8 a range",
    )
    command.add_argument("--file", help="grids from a file, or from one in configs/sweeps/; --grid replaces its axes")
    command.add_argument(
        "--launch", default="local", help="local, slurm or tpu; set its fields with --launch.FIELD=VALUE"
    )
    command.add_argument(
        "--pack", type=int, default=DEFAULT_PACK, metavar="N", help="the most runs that train in one program"
    )
    command.add_argument("--train_only", action="store_true", help="leave the evaluation to a later command")
    command.add_argument("--dry_run", action="store_true", help="print the runs and the jobs, and start nothing")
    add_training_flags(command, several_hosts=False)

    command = add_command("status", "show how far a sweep's runs have come", status)
    command.add_argument("folder", type=folder_argument, metavar="DIR")

    command = add_command("job", "one job of a sweep; launchers start it", job)
    command.add_argument("folder", type=folder_argument, metavar="DIR")
    command.add_argument("stage", choices=("prepare", "train", "evaluate"))
    command.add_argument("runs", nargs="+", metavar="RUN")
    command.add_argument("--log", default="", help="where its output goes, to be named if a run fails")
    add_training_flags(command, several_hosts=True)
