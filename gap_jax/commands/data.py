"""convert, inspect, merge and subset."""

import argparse
import dataclasses
import json
import os
from typing import Any

from data_pipelines.options import Options
from gap_jax.commands.paths import local_argument


def announce(dataset: Any) -> None:
    from data_pipelines.progress import say
    from data_pipelines.summary import replay_check
    from gap_jax.reports.dataset_text import replay_line

    steps = sum(entry["steps"] for entry in dataset.entries)
    say(f"Wrote {len(dataset)} episodes of {steps} steps in all; {len(dataset.rejected)} were left out.")
    if check := replay_check(dataset):
        say(replay_line(check) + ".")
    print(dataset.folder)


def convert(arguments: argparse.Namespace) -> None:
    from gap_jax.convert import Replay, convert

    given = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)}
    options = Options(**{name: value for name, value in given.items() if value is not None})
    replay = Replay(not arguments.no_replay, arguments.replay_size, arguments.to_control_mode)
    announce(
        convert(arguments.source, arguments.destination, options, replay, arguments.skip_damaged, arguments.overwrite)
    )


def inspect(arguments: argparse.Namespace) -> None:
    from data_pipelines import rlds, storage
    from data_pipelines.summary import summarise
    from gap_jax.reports.contact_sheet import write_contact_sheet
    from gap_jax.reports.dataset_text import describe

    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # a few projections are no reason to take an accelerator
    dataset = rlds.Dataset(arguments.dataset)
    summary: dict[str, Any] = summarise(dataset) | {"contact_sheet": None}
    if dataset.spec.cameras:
        sheet = arguments.sheet or storage.cache_root() / "sheets" / f"{dataset.fingerprint}.png"
        summary["problems"] += write_contact_sheet(dataset, sheet)
        summary["contact_sheet"] = str(sheet)
    print(json.dumps(summary, indent=2) if arguments.json else describe(summary))


def merge(arguments: argparse.Namespace) -> None:
    from data_pipelines.editing import merge

    announce(merge(arguments.sources, arguments.destination, arguments.overwrite))


def subset(arguments: argparse.Namespace) -> None:
    from data_pipelines.editing import subset

    choice = (arguments.episodes, arguments.split, arguments.val)
    announce(subset(arguments.source, arguments.destination, *choice, arguments.overwrite))


def register(add_command: Any) -> None:
    def add_writer(handler: Any, summary: str, source: str, **count: Any) -> argparse.ArgumentParser:
        command = add_command(handler.__name__, summary, handler)
        command.add_argument(source, type=local_argument, metavar="SRC", **count)
        command.add_argument("destination", type=local_argument, metavar="DST")
        command.add_argument("--overwrite", action="store_true", help="replace the dataset that DST holds")
        return command

    command = add_writer(convert, "write demonstrations in any supported format as RLDS", "source")
    command.add_argument("--skip_damaged", action="store_true", help="list damaged episodes and go on without them")
    for field in dataclasses.fields(Options):
        command.add_argument(f"--{field.name}", **field.metadata)
    command.add_argument("--no_replay", action="store_true", help="use no simulator, and convert what the file holds")
    command.add_argument("--replay_size", type=int, default=224, metavar="PIXELS", help="of replayed frames")
    command.add_argument("--to_control_mode", metavar="NAME", help="convert ManiSkill actions, as to pd_ee_delta_pose")

    command = add_command("inspect", "show a dataset's counts, schema, action ranges, problems and frames", inspect)
    command.add_argument("dataset", type=local_argument, metavar="DATASET")
    command.add_argument("--json", action="store_true", help="print JSON, for scripts")
    command.add_argument(
        "--sheet", type=local_argument, metavar="FILE", help="where the contact sheet goes; else into the cache"
    )

    add_writer(merge, "join datasets whose actions and observations mean the same", "sources", nargs="+")

    command = add_writer(subset, "copy some of a dataset's episodes, or make a validation split", "source")
    command.add_argument(
        "--episodes", default=":", metavar="0:10,15", help="counted from 0; a range leaves its end out"
    )
    command.add_argument("--split", help="take only this split, and count within it")
    command.add_argument("--val", type=int, default=0, metavar="N", help="move the last N training episodes to val")
