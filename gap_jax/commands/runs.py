"""run and its stages, eval, report and doctor."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from data_pipelines.errors import UserError
from gap_jax.commands.paths import folder_argument, local_argument

DEFAULT_CONFIG = "gap3d"
CONFIG_HELP = (
    "gap3d (default), gap, spatial_softmax, average_pool, afa, end_to_end, geoprop or afford2act, most of them also as "
    "NAME:paper, or a file"
)
BACKBONE_HELP = "where the backbone's weights are, if not where they were in training"
STAGES = {
    "run": "every stage: data, proxy, pre-training, training, evaluation and report",
    "collect": "stop after recording, replaying or converting the demonstrations",
    "pretrain": "stop after pre-training the adapter",
    "train": "stop after training the policy",
}
EVALUATION_FLAGS = {
    "episodes": (int, "how many scenes"),
    "first_seed": (int, "scene i has the seed first_seed + i"),
    "num_envs": (int, "scenes at once; the score does not depend on it"),
    "max_steps": (int, "the step limit of a rollout"),
    "shift": (str, "lighting, table, distractors, camera, calibration:2cm:1deg or object; see docs/evidence.md"),
    "keypoint_episodes": (int, "how many scenes the keypoint metrics are measured in"),
    "videos": (int, "how many successes, and how many failures, to film"),
}


def start_training(arguments: argparse.Namespace) -> None:
    if arguments.wandb:
        from gap_jax.training.log import WANDB_VARIABLE, import_wandb

        import_wandb()
        os.environ[WANDB_VARIABLE] = arguments.wandb
    cluster = [getattr(arguments, name, None) for name in ("coordinator", "processes", "process")]
    if getattr(arguments, "distributed", False) or any(value is not None for value in cluster):
        from gap_jax.hosts import Cluster

        Cluster(*cluster).join()


def add_training_flags(command: argparse.ArgumentParser, several_hosts: bool) -> None:
    command.add_argument("--wandb", metavar="PROJECT", help="also log to Weights & Biases")
    if several_hosts:
        command.add_argument(
            "--distributed", action="store_true", help="train on all hosts of a TPU pod or a Slurm step"
        )
        command.add_argument(
            "--coordinator", metavar="HOST:PORT", help="or name them yourself: the first one's address,"
        )
        command.add_argument("--processes", type=int, metavar="N", help="how many there are,")
        command.add_argument("--process", type=int, metavar="I", help="and which of them this is")


def print_score(report: Path) -> None:
    from gap_jax import run_folder

    results = run_folder.read(report.with_name(run_folder.RESULTS))
    if "success_once" in results:
        low, high = results["success_once_interval"]
        print(
            f"Success {results['success_once']:.2f} on {results['episodes']} scenes "
            f"(95% interval {low:.2f} to {high:.2f})"
        )
        if "success_at_end" in results:
            print(
                "At the last step {:.2f} ({:.2f} to {:.2f})".format(
                    results["success_at_end"], *results["success_at_end_interval"]
                )
            )
    elif results["episodes"]:
        print(
            f"Action error {results['action_error']:.3g} on {results['episodes']} held-out episodes "
            f"(repeating the last action: {results['repeat_last_error']:.3g})"
        )
    else:
        print("No episode was held out, so the policy has no score.")
    print(report)


def run(arguments: argparse.Namespace) -> None:
    from gap_jax import config, pipeline

    settings = config.load(arguments.config, arguments.overrides)
    start_training(arguments)
    product = pipeline.run(settings, arguments.config, arguments.workdir, arguments.command)
    (print_score if arguments.command == "run" else print)(product)


def run_folders(folder: Path) -> list[Path]:
    from gap_jax.sweeps.plan import PLAN, RUNS, Plan

    return [folder / RUNS / run.name for run in Plan.read(folder).runs] if (folder / PLAN).exists() else [folder]


def evaluate(arguments: argparse.Namespace) -> int:
    """One run that cannot be evaluated does not hold up the others."""
    from gap_jax.pipeline import evaluate_run
    from gap_jax.reports.sweep_report import write_sweep_report
    from gap_jax.sim.scenes import Simulators

    settings = {name: value for name in EVALUATION_FLAGS if (value := getattr(arguments, name)) is not None}
    settings |= {name: getattr(arguments, name) for name in ("allow_mismatch", "success_at_end", "backend")}
    runs = {given: run_folders(given) for given in arguments.folders}
    folders, failures = [folder for own in runs.values() for folder in own], 0
    if arguments.out and len({folder.name for folder in folders}) < len(folders):
        raise UserError("Two of the runs have the same name, and --out has a folder for each name. Leave it out.")
    with Simulators() as simulators:
        for folder in folders:
            out = arguments.out and (arguments.out / folder.name if len(folders) > 1 else arguments.out)
            try:
                print_score(evaluate_run(folder, settings, out, arguments.backbone, simulators))
            except UserError as error:
                if len(folders) == 1:
                    raise
                print(f"Error: {folder}: {error}", file=sys.stderr)
                failures += 1
    for sweep in (given for given, own in runs.items() if own != [given]):
        write_sweep_report(sweep)
    return int(bool(failures))


def report(arguments: argparse.Namespace) -> None:
    from data_pipelines import buckets
    from gap_jax.reports.run_report import write_report
    from gap_jax.reports.sweep_report import write_sweep_report
    from gap_jax.sweeps.plan import PLAN

    if (arguments.folder / PLAN).exists():
        print(write_sweep_report(arguments.folder)[0])
        return
    with buckets.working_copy(arguments.folder) as local:
        print(arguments.folder / write_report(local).name)


def doctor(arguments: argparse.Namespace) -> int:
    from gap_jax.doctor import doctor

    return 0 if doctor() else 1


def add_config(command: argparse.ArgumentParser) -> None:
    command.epilog = "Set any field with --config.FIELD=VALUE. Run again, the command resumes and skips what is done."
    command.add_argument("--config", default=DEFAULT_CONFIG, help=CONFIG_HELP)
    command.set_defaults(overrides=[])


def register(add_command: Any) -> None:
    for name, summary in STAGES.items():
        add_config(command := add_command(name, summary, run))
        command.add_argument("--workdir", type=folder_argument, help="the run's folder; by default one under runs/")
        add_training_flags(command, several_hosts=name == "train")
    command = add_command("eval", "evaluate trained runs or sweeps; defaults are each run's own settings", evaluate)
    command.add_argument("folders", type=folder_argument, metavar="DIR", nargs="+")
    command.add_argument(
        "--success_at_end", action="store_true", help="play on to the limit, and also score the last step"
    )
    command.add_argument("--backend", choices=("physx_cpu", "physx_cuda"), help="other physics than the data's")
    for name, (kind, summary) in EVALUATION_FLAGS.items():
        command.add_argument(f"--{name}", type=kind, help=summary)
    command.add_argument("--backbone", help=BACKBONE_HELP)
    command.add_argument("--out", type=local_argument, help="the folder for results.json and the rest")
    command.add_argument(
        "--allow_mismatch", action="store_true", help="accept a simulator that differs from the data's"
    )
    add_command("report", "rebuild the report of a run or a sweep", report).add_argument(
        "folder", type=folder_argument, metavar="DIR"
    )
    add_command("doctor", "check devices, weights and renderer, and say how to mend them", doctor)
