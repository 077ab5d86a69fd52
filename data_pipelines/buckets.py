"""Folders in a bucket, such as gs://bucket/run. Work happens in a local copy, which is published as it grows.

A bucket has neither locks nor an atomic rename. So a run's files are uploaded first and an index of them last, and a
reader takes only what the index lists.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from data_pipelines import storage
from data_pipelines.errors import UserError

INDEX, FORMAT_VERSION = "index.json", 1
TRANSFERS = 16
_published: dict[Path, Any] = {}  # working copy -> its folder in the bucket


def is_remote(path: object) -> bool:
    return "://" in str(path)


def locate(path: str | os.PathLike[str]) -> Path:
    """A bucket's path has the methods of a local one."""
    if not is_remote(path):
        return Path(path).expanduser()
    if not str(path).startswith("gs://"):
        raise UserError(f"{path} is neither a local path nor a gs:// one. Copy it to one of those.")
    from etils import epath

    return epath.Path(path)  # type: ignore[return-value]


def absolute(path: Path) -> Path:
    """epath would take a bucket's path for a relative one."""
    return path if is_remote(path) else path.resolve()


def copy(source: Any, target: Any) -> None:
    if not is_remote(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 2**22)


def copy_all(source: Any, target: Any, names: list[str]) -> None:
    with ThreadPoolExecutor(TRANSFERS) as threads:
        list(threads.map(lambda name: copy(source / name, target / name), names))


def files_under(remote: Any) -> list[Any]:
    return [file for child in remote.iterdir() for file in (files_under(child) if child.is_dir() else [child])]


def local_data(path: str) -> Path:
    """`path` itself, or a copy in the cache, which is made again only if the bucket's files have changed."""
    if not is_remote(path):
        return Path(path)
    remote: Any = locate(path)
    if remote.is_dir():
        files = files_under(remote)
    else:  # a ManiSkill file has its .json beside it
        files = [file for file in (remote, remote.with_suffix(".json")) if file.exists()]
    names = sorted(str(file.relative_to(remote.parent)) for file in files)
    with ThreadPoolExecutor(TRANSFERS) as threads:
        stamps = [(status.length, status.mtime) for status in threads.map(lambda n: (remote.parent / n).stat(), names)]
    folder = storage.cache_root() / "downloads" / storage.fingerprint(path, names, stamps)
    return storage.build_once(folder, lambda partial: copy_all(remote.parent, partial, names)) / remote.name


def read_index(remote: Any) -> dict[str, str]:
    if not (remote / INDEX).exists():
        return {}
    storage.require_format(index := storage.read_json(remote / INDEX), FORMAT_VERSION, remote / INDEX)
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in index["files"]):
        raise UserError(f"{remote / INDEX} names files outside its folder. Restore it from a complete copy.")
    return index["files"]


def digests(local: Path) -> dict[str, str]:
    files = [path for path in local.rglob("*") if path.is_file() and path.suffix not in (".lock", ".partial")]
    return {str(path.relative_to(local)): storage.file_digest(path) for path in files}


def pull(remote: Any, local: Path) -> None:
    wanted, present = read_index(remote), digests(local)
    for name in present.keys() - wanted.keys():
        (local / name).unlink()
    for folder, _, _ in os.walk(local, topdown=False):
        with contextlib.suppress(OSError):  # only empty ones go
            os.rmdir(folder)
    local.mkdir(parents=True, exist_ok=True)
    copy_all(remote, local, [name for name in wanted if wanted[name] != present.get(name)])


def publish(path: Path) -> None:
    """Uploads what has changed in the working copy that `path` lies in, if it lies in one."""
    for local in set(_published) & {path, *path.parents}:
        remote = _published[local]
        if (old := read_index(remote)) != (new := digests(local)):
            copy_all(local, remote, [name for name in new if new[name] != old.get(name)])
            storage.write_bytes(remote / INDEX, json.dumps({"format_version": FORMAT_VERSION, "files": new}).encode())
            for name in old.keys() - new.keys():
                (remote / name).unlink(missing_ok=True)


@contextlib.contextmanager
def working_copy(folder: Path, writes: bool = True, reader: int = 0) -> Iterator[Path]:
    """`folder` itself if it is local. Processes that use one folder at once each give their own `reader` number."""
    if not is_remote(folder):
        yield folder
        return
    local = storage.cache_root() / "working_copies" / storage.fingerprint(str(folder), writes, reader)
    with storage.lock_beside(local):
        pull(folder, local)
        _published.update({local: folder} if writes else {})
        try:
            yield local
        finally:
            publish(local)
            _published.pop(local, None)
