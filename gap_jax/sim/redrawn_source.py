"""Gives a robomimic or robosuite source frames, calibration and an environment, drawn from its states."""

import contextlib
from collections.abc import Iterator
from typing import Any

from data_pipelines.episode import EnvironmentSpec, Episode
from data_pipelines.readers.base import RawEpisode, Source
from data_pipelines.readers.own import from_episode
from data_pipelines.robosuite_h5 import StateFile
from gap_jax.sim.environment import describe, open_environment
from gap_jax.sim.recording import replay_spec, worker_count
from gap_jax.sim.replayed_source import as_replayed
from gap_jax.sim.workers import simulator_workers


def play(spec: EnvironmentSpec, file: StateFile, number: int) -> tuple[Episode, bool]:
    """Runs in a worker. The episode, and whether its actions alone still succeed."""
    from gap_jax.sim.robosuite import replay

    environment: Any = open_environment(spec)
    return replay.from_states(environment, file, number), replay.actions_succeed(environment, file, number)


@contextlib.contextmanager
def redrawn(source: Source, image_size: int) -> Iterator[Source]:
    names, readers = zip(*source.episodes, strict=True)
    file = StateFile.of(source, list(names))
    spec = replay_spec(file, file.control_mode, image_size)
    with simulator_workers(worker_count(len(names)), file.simulator) as pool:
        live, _ = pool.submit(describe, spec).result()

        def read(number: int) -> RawEpisode:
            stored = readers[number]()
            episode, succeeds = pool.submit(play, spec, file, number).result()
            kept = {name: getattr(stored, name) for name in ("language", "rewards", "split")}
            return from_episode(episode, **kept, findings={"replay_succeeds": succeeds})

        yield as_replayed(source, file.episodes, read, live, replaced=source.format == "robomimic")
