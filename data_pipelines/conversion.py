"""Converts a source to a dataset: episodes in parallel, each staged by itself, so that a killed conversion resumes."""

import collections
import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock

from data_pipelines import control_modes, rlds, storage
from data_pipelines.episode import DatasetSpec
from data_pipelines.errors import Damaged, UserError
from data_pipelines.mapping import Mapping
from data_pipelines.options import Options
from data_pipelines.progress import progress_bar, say
from data_pipelines.readers.base import READ_ERRORS, RawEpisode, Source
from data_pipelines.records import differences

RECIPE_VERSION = 1  # raise it when the same source and flags would give other bytes
SHARD, STAGED = "episode.tfrecord", "staged.json"


def require_free(destination: Path, sources: Iterable[Path], overwrite: bool) -> None:
    for source in sources:
        a, b = source.resolve(), destination.resolve()
        if a.is_relative_to(b) or b.is_relative_to(a):
            raise UserError(f"{destination} and the source {source} lie one inside the other. Write to another folder.")
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        if not (destination / rlds.MANIFEST).exists():
            raise UserError(f"{destination} exists and is not one of our datasets. Write to another folder.")
        if not overwrite:
            raise UserError(f"{destination} already holds a dataset. Write to another folder, or add --overwrite.")
        ours = {rlds.MANIFEST, "dataset_info.json", "features.json"}
        if foreign := [
            path.name for path in destination.iterdir() if path.name not in ours and ".tfrecord-" not in path.name
        ]:
            raise UserError(f"--overwrite would also delete {destination / foreign[0]}. Move it away first.")


@contextlib.contextmanager
def building(destination: Path, sources: list[Path], overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """Yields a scratch folder, which outlives a failure, and an empty one that becomes `destination` at the end."""
    require_free(destination, sources, overwrite)
    destination = destination.resolve()
    scratch = destination.with_name(f".{destination.name}.partial")
    try:
        lock = filelock.FileLock(scratch / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"Another gap-jax is writing {destination}. Wait for it, or write to another folder.") from None
    with lock:
        new, old = scratch / "dataset", scratch / "replaced"
        shutil.rmtree(new, ignore_errors=True)
        new.mkdir()
        try:
            yield scratch, new
        except UserError:
            if not any(scratch.glob(f"*/*/{SHARD}")) and not old.exists():
                shutil.rmtree(scratch)
            raise
        require_free(destination, sources, overwrite)
        if destination.exists():
            shutil.rmtree(old, ignore_errors=True)
            destination.rename(old)
        new.rename(destination)
        shutil.rmtree(scratch)


def stage(folder: Path, mapping: Mapping, name: str, read: Callable[[], RawEpisode]) -> dict[str, Any]:
    """The episode's entry, spec and notes, or an entry with the reason why there is no episode."""

    def write(partial: Path) -> None:
        try:
            raw = read()
            episode, spec, notes = mapping(raw)
        except READ_ERRORS as error:
            raise Damaged(f"it cannot be read ({type(error).__name__}: {error})") from None
        assert episode.actions is not None
        record = {
            "entry": rlds.write_shard(partial / SHARD, episode) | raw.findings,
            "spec": spec.to_json(),
            "notes": notes,
            "extremes": [episode.actions.min(axis=0).tolist(), episode.actions.max(axis=0).tolist()],
        }
        storage.write_json(partial / STAGED, record)

    try:
        return storage.read_json(storage.build_once(folder, write) / STAGED) | {"shard": folder / SHARD}
    except Damaged as error:
        return {"entry": {"source_id": name, "reason": str(error).rstrip(".")}}


def in_order(jobs: Iterable[Callable[[], Any]]) -> Generator[Any]:
    """Runs a few jobs ahead of the caller. Threads use all cores, since codecs let go of the interpreter."""
    running: collections.deque[Future] = collections.deque()
    with ThreadPoolExecutor(cores := storage.core_count()) as threads:
        for job in jobs:
            running.append(threads.submit(job))
            if len(running) > cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def convert(
    source: Source, destination: Path, options: Options, skip_damaged: bool = False, overwrite: bool = False
) -> rlds.Dataset:
    mapping, rejected = Mapping(source, options), []
    lenses = storage.file_digest(Path(options.calibration).expanduser()) if options.calibration else None
    flags = options.given() | ({"calibration": lenses} if lenses else {})

    def reject(entry: rlds.Entry) -> None:
        if not skip_damaged:
            raise UserError(
                f"Episode {entry['source_id']} is damaged: {entry['reason']}.\nMend the source, or leave such episodes "
                "out with `gap-jax convert --skip_damaged`."
            )
        say(f"Left out {entry['source_id']}: {entry['reason']}.")
        rejected.append(entry)

    with building(destination, [source.path] if source.path else [], overwrite) as (scratch, folder):
        stamp = source.path and storage.tree_stamp(source.path)
        episodes = scratch / f"episodes-{storage.fingerprint(RECIPE_VERSION, stamp, source.details, flags)}"
        for earlier in scratch.glob("episodes-*"):
            if earlier != episodes or not source.path:
                shutil.rmtree(earlier)
        jobs = (
            functools.partial(stage, episodes / str(number), mapping, name, read)
            for number, (name, read) in enumerate(source.episodes)
        )
        staged, specs = [], {}
        for note in source.notes:
            say(f"Note: {note}")
        with progress_bar("Converting", source.count, "episode") as bar, contextlib.closing(in_order(jobs)) as records:
            for record in records:
                if "spec" in record:
                    specs[key := storage.fingerprint(record["spec"])] = record["spec"]
                    staged.append(record | {"spec": key})
                else:
                    reject(record["entry"])
                bar.update()
        if not staged:
            raise UserError("The source has no usable episode. Nothing was written.")
        usual = collections.Counter(record["spec"] for record in staged).most_common(1)[0][0]
        for record in staged:
            if changed := differences(specs[record["spec"]], specs[usual], ("here", "in most")):
                reject(
                    {"source_id": record["entry"]["source_id"], "reason": f"it is unlike the others in {changed[0]}"}
                )
        staged = [record for record in staged if record["spec"] == usual]

        spec = DatasetSpec.from_json(specs[usual])
        assert spec.actions is not None
        actions = control_modes.with_extremes(spec.actions, [record["extremes"] for record in staged])
        notes = list(dict.fromkeys(note for record in staged for note in record["notes"]))
        for note in notes:
            say(f"Note: {note}")
        origin = {"format": source.format, "details": source.details, "flags": flags, "notes": source.notes + notes}
        shards = [(record["shard"], record["entry"]) for record in staged]
        rlds.assemble(folder, dataclasses.replace(spec, actions=actions), shards, rejected, origin)
    return rlds.Dataset(destination)
