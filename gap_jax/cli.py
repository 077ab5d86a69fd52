"""The `gap-jax` command. Each command imports what it needs, so that help and mistakes are answered at once."""

import argparse
import errno
import logging
import sys
from pathlib import Path

from data_pipelines.errors import UserError

DEFAULT_CONFIG = "gap3d"
PIPELINE_COMMANDS = {
    "run": "every stage: data, proxy, pre-training, training, evaluation and report",
    "collect": "stop after recording or replaying the demonstrations",
    "pretrain": "stop after pre-training the adapter",
    "train": "stop after training the policy",
}
EVALUATION_FLAGS = {
    "episodes": (int, "how many scenes"),
    "first_seed": (int, "scene i has the seed first_seed + i"),
    "num_envs": (int, "simulator processes; the score does not depend on it"),
    "max_steps": (int, "the step limit of a rollout"),
    "shift": (str, "the domain shift"),
    "videos": (int, "how many successes, and how many failures, to film"),
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gap-jax", description="Teach a robot arm a task from a few demonstrations.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in PIPELINE_COMMANDS.items():
        epilog = "Set any field with --config.FIELD=VALUE. Run again, the command resumes and skips what is done."
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        command.add_argument("--config", default=DEFAULT_CONFIG, help="gap3d (default), gap, gap:paper, or a file")
        command.add_argument("--workdir", type=Path, help="the run's folder; by default one under runs/")
    command = commands.add_parser("eval", help="evaluate a trained run", epilog="Defaults are the run's own settings.")
    command.add_argument("folder", type=Path, metavar="DIR")
    for name, (kind, summary) in EVALUATION_FLAGS.items():
        command.add_argument(f"--{name}", type=kind, help=summary)
    command.add_argument("--backbone", help="where the backbone's weights are, if not where they were in training")
    command.add_argument("--out", type=Path, help="the folder for results.json and the rest")
    command.add_argument(
        "--allow_mismatch", action="store_true", help="accept a simulator that differs from the data's"
    )
    commands.add_parser("report", help="rebuild a run's report.html").add_argument("folder", type=Path, metavar="DIR")
    commands.add_parser("doctor", help="check devices, weights and renderer, and say how to mend them")
    return parser


def print_score(folder: Path) -> None:
    from gap_jax import run_folder

    results = run_folder.read(folder / run_folder.RESULTS)
    low, high = results["success_once_interval"]
    print(
        f"Success {results['success_once']:.2f} on {results['episodes']} scenes (95% interval {low:.2f} to {high:.2f})"
    )


def run_pipeline(arguments: argparse.Namespace, overrides: list[str]) -> Path:
    from gap_jax import config, pipeline

    product = pipeline.run(
        config.load(arguments.config, overrides), arguments.config, arguments.workdir, arguments.command
    )
    if arguments.command == "run":
        print_score(product.parent)
    return product


def run_evaluation(arguments: argparse.Namespace) -> Path:
    from gap_jax.pipeline import evaluate_run

    settings = {name: value for name in EVALUATION_FLAGS if (value := getattr(arguments, name)) is not None}
    report = evaluate_run(arguments.folder, settings, arguments.allow_mismatch, arguments.out, arguments.backbone)
    print_score(report.parent)
    return report


def dispatch(argv: list[str] | None) -> int:
    parser = make_parser()
    arguments, overrides = parser.parse_known_args(argv)
    if arguments.command in PIPELINE_COMMANDS:
        print(run_pipeline(arguments, overrides))
    elif overrides:
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    elif arguments.command == "eval":
        print(run_evaluation(arguments))
    elif arguments.command == "report":
        from gap_jax.reports.run_report import write_report

        print(write_report(arguments.folder))
    else:
        from gap_jax.doctor import doctor

        return 0 if doctor() else 1
    return 0


def explain(error: BaseException) -> str | None:
    """A message for whatever the user can mend. Anything else is our fault, and keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    # Orbax and its storage library report a full disk in errors of their own.
    if any(text in str(error) for text in ("No space left on device", "Disk quota exceeded")):
        return (
            "The disk is full. Make room, or move the run (--workdir) or the cache (XDG_CACHE_HOME) to a larger one. "
            "Finished work is kept, and the same command resumes."
        )
    if isinstance(error, OSError) and error.errno in errno.errorcode and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return None


def main(argv: list[str] | None = None) -> int:
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax and TFDS log through it; failures reach us as errors
    try:
        return dispatch(argv)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr)
        return 130
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        return 1
