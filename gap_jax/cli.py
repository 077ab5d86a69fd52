"""The `gap-jax` command."""

import argparse
import logging
import sys
from collections.abc import Callable

from data_pipelines.errors import STOPPED_STATUS, Stopped, explain
from gap_jax.commands import data, deploy, runs, sweeps


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gap-jax", description="Teach a robot arm a task from a few demonstrations.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, summary: str, handler: Callable[[argparse.Namespace], int | None]
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=handler)
        return command

    for group in (runs, sweeps, data, deploy):
        group.register(add_command)
    return parser


def dispatch(argv: list[str] | None) -> int:
    parser = make_parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown and "overrides" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.overrides = unknown
    return arguments.handler(arguments) or 0


def main(argv: list[str] | None = None) -> int:
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax and TFDS log through it; failures reach us as errors
    try:
        return dispatch(argv)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr)
        return 130
    except Stopped:
        print("\nStopped by SIGTERM. The same command resumes.", file=sys.stderr)
        return STOPPED_STATUS
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        return 1
