"""Files and folders that are either complete or absent, whenever the process dies."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from data_pipelines.errors import UserError


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gap-jax"


def fingerprint(*parts: Any) -> str:
    """A short name for JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_stamp(path: Path) -> str:
    """Changes whenever a file at or under `path` does, and reads none of them."""
    files = sorted(file for file in [path, *path.rglob("*")] if file.is_file())
    return fingerprint([(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files])


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, target)


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def lock_beside(path: Path, timeout: float = -1) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"), timeout=timeout)


def build_once(folder: Path, build: Callable[[Path], object]) -> Path:
    """Has `build` fill `folder`, unless it exists. Processes that want the same folder wait for the first."""
    if folder.exists():
        return folder
    with lock_beside(folder):
        if not folder.exists():
            partial = folder.with_name(f".{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def write_bytes(path: Path, content: bytes) -> None:
    if not isinstance(path, Path):  # in a bucket, an object appears whole or not at all
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Check the path, or restore the file.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it from a complete copy.") from None


def write_json_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    write_bytes(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def append_json_line(path: Path, row: dict[str, Any]) -> None:
    with path.open("a") as file:
        file.write(json.dumps(row) + "\n")


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """The rows of a log, without a last line that a kill cut short. No file means no rows."""
    if not path.exists():
        return []
    return [json.loads(line) for line in path.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")]


def require_format(record: dict[str, Any], newest: int, source: object) -> None:
    found = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{source} was not written by gap-jax: it has no format version. Use another folder.")
    if found > newest:
        raise UserError(
            f"{source} has format version {found}, and this gap-jax reads versions up to {newest}. Upgrade gap-jax."
        )
