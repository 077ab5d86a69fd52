"""New datasets from old ones: merging and subsets. Shards are linked, and the old ones stay as they are."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from data_pipelines import control_modes, rlds
from data_pipelines.conversion import building
from data_pipelines.episode import TRAIN, VALIDATION, DatasetSpec
from data_pipelines.errors import UserError
from data_pipelines.progress import say
from data_pipelines.records import differences


def meaning(spec: DatasetSpec) -> dict[str, Any]:
    """All that two datasets must agree on to be one."""
    record: dict[str, Any] = spec.to_json() | {"environment": None}
    record["cameras"] = {camera["name"]: camera for camera in record["cameras"]}
    if spec.actions and not spec.actions.limits_declared:
        record["actions"] |= {"low": None, "high": None, "size": spec.actions.size}
    return record


def merge(sources: list[Path], destination: Path, overwrite: bool = False) -> rlds.Dataset:
    first, *others = datasets = [rlds.Dataset(source) for source in sources]
    spec = first.spec
    for other in others:
        if changed := differences(meaning(spec), meaning(other.spec), (f"in {first.folder}", f"in {other.folder}")):
            raise UserError(
                "These datasets do not mean the same by their actions or observations:\n  "
                + "\n  ".join(changed)
                + "\n"
                "Convert them with flags that make them alike, or keep them apart."
            )
    if spec.actions:
        if others and spec.actions.control_mode == control_modes.UNKNOWN:
            raise UserError(
                "What these actions mean is unknown and may differ. Convert each with the same --control_mode=NAME."
            )
        limits = [[dataset.spec.actions.low, dataset.spec.actions.high] for dataset in datasets if dataset.spec.actions]
        spec = dataclasses.replace(spec, actions=control_modes.with_extremes(spec.actions, limits))
    if any(other.spec.environment != spec.environment for other in others):
        say("Note: the datasets come from different environments, so the merged one names none.")
        spec = dataclasses.replace(spec, environment=None)
    shards = [shard for dataset in datasets for shard in zip(dataset.shards, dataset.entries, strict=True)]
    rejected = [entry for dataset in datasets for entry in dataset.rejected]
    origin = {"format": "merged", "details": {"parts": [dataset.origin for dataset in datasets]}}
    with building(destination, sources, overwrite) as (_, folder):
        rlds.assemble(folder, spec, shards, rejected, origin)
    return rlds.Dataset(destination)


def parse_numbers(text: str, count: int) -> list[int]:
    """`0:10,15`, with the end of a range left out."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(?:(\d*)\s*:\s*(\d*)|(\d+))\s*", part)
        if not match:
            raise UserError(f"--episodes cannot read {part!r}. Write numbers and ranges, as in 0:10,15.")
        span = (
            range(int(match[3]), int(match[3]) + 1) if match[3] else range(int(match[1] or 0), int(match[2] or count))
        )
        if not span or span.stop > count:
            raise UserError(f"--episodes asks for {part.strip()}, and there are episodes 0 to {count - 1}. Correct it.")
        numbers += span
    return list(dict.fromkeys(numbers))


def subset(
    source: Path,
    destination: Path,
    episodes: str = ":",
    split: str | None = None,
    val: int = 0,
    overwrite: bool = False,
) -> rlds.Dataset:
    """`episodes` count within `split`. The last `val` training episodes of those move to the validation split."""
    whole = rlds.Dataset(source)
    if not (dataset := whole.where(lambda entry: split in (None, entry["split"]))):
        splits = ", ".join(dict.fromkeys(entry["split"] for entry in whole.entries))
        raise UserError(f"{source} has no split {split!r}. It has: {splits}.")
    dataset = dataset.select(parse_numbers(episodes, len(dataset)))
    entries = [dict(entry) for entry in dataset.entries]
    training = [entry for entry in entries if entry["split"] == TRAIN]
    if val and not 0 < val < len(training):
        raise UserError(f"--val is {val}, and the subset has {len(training)} training episodes. Leave at least one.")
    for entry in training[len(training) - val :]:
        entry["split"] = VALIDATION
    origin = dataset.origin | {"subset": {"episodes": episodes, "split": split, "val": val}}
    with building(destination, [source], overwrite) as (_, folder):
        rlds.assemble(folder, dataset.spec, list(zip(dataset.shards, entries, strict=True)), dataset.rejected, origin)
    return rlds.Dataset(destination)
