"""What a run's folder says of itself: its config and its data. Neither may change once training has begun."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from data_pipelines import buckets, storage
from data_pipelines.errors import UserError
from data_pipelines.records import differences

FORMAT_VERSION = 1
CONFIG, DATA, RESULTS, EPISODES, REPORT = "config.json", "data.json", "results.json", "episodes.jsonl", "report.html"
STAGES, VIDEOS, EVALUATIONS = "stages", "videos", "evaluations"


def read(path: Path) -> dict[str, Any]:
    record = storage.read_json(path)
    storage.require_format(record, FORMAT_VERSION, path)
    return {key: value for key, value in record.items() if key != "format_version"}


def write(path: Path, record: dict[str, Any]) -> None:
    storage.write_json(path, {"format_version": FORMAT_VERSION} | record)


def is_trained(folder: Path, steps: int) -> bool:
    if buckets.is_remote(folder):
        return any(name.startswith(f"checkpoints/{steps}/") for name in buckets.read_index(folder))
    return (folder / "checkpoints" / str(steps)).exists()


def finished_results(folder: Path, identity: str) -> dict[str, Any] | None:
    if not (folder / RESULTS).exists():
        return None
    if (results := read(folder / RESULTS))["evaluation"] != identity:
        raise UserError(f"{folder} holds the results of another policy or other scenes. Choose another --out.")
    return results


def require_same_config(folder: Path, config: dict[str, Any]) -> None:
    if not (folder / CONFIG).exists():
        if taken := [
            name for name in ("checkpoints", STAGES, "metrics.jsonl", RESULTS, REPORT) if (folder / name).exists()
        ]:
            raise UserError(f"{folder} holds {taken[0]} but no {CONFIG}, so it is not our run. Use another --workdir.")
    elif changed := differences(read(folder / CONFIG), config):
        raise UserError(
            f"{folder} holds a run with a different config:\n  " + "\n  ".join(changed) + "\n"
            "Use another --workdir, or `gap-jax eval` to evaluate that run in another way."
        )


def require_same_data(folder: Path, field: str, value: str | None) -> None:
    if (folder / DATA).exists() and read(folder / DATA)[field] != value:
        raise UserError(
            f"The demonstrations are no longer those that {folder} was started with. Restore them, or use another "
            "--workdir."
        )


@contextlib.contextmanager
def exclusive(folder: Path, wait: bool = False) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=-1 if wait else 0)
    except filelock.Timeout:
        raise UserError(f"Another gap-jax is working in {folder}. Wait for it, or use another folder.") from None
    with lock:
        yield
