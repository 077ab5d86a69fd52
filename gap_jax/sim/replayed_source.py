"""Gives a ManiSkill source the frames that it lacks, and checks that its actions still solve the task."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from data_pipelines import maniskill_h5
from data_pipelines.episode import DatasetSpec, EnvironmentSpec, Episode
from data_pipelines.errors import Damaged, UserError
from data_pipelines.readers.base import RawEpisode, Source
from data_pipelines.readers.own import from_episode
from gap_jax.sim.environment import describe, open_environment
from gap_jax.sim.recording import replay_spec, replayed_episode, worker_count
from gap_jax.sim.workers import simulator_workers


def play(
    spec: EnvironmentSpec, file: maniskill_h5.TrajectoryFile, number: int, frames: bool
) -> tuple[Episode | None, bool]:
    """Runs in a worker. The episode, if `frames` are wanted, and whether its actions succeed."""
    from gap_jax.sim.maniskill import playback

    environment: Any = open_environment(spec)
    if spec.control_mode != file.episodes[number]["control_mode"]:
        if isinstance(converted := replayed_episode(file, environment, number)[1], str):
            raise Damaged(converted)
        return converted, True
    episode = playback.from_states(environment, file, number) if frames else None
    return episode, playback.actions_succeed(environment, file, number)


def as_replayed(
    source: Source, names: list[str], read: Callable[[int], RawEpisode], live: DatasetSpec, replaced: bool
) -> Source:
    assert source.path is not None and live.environment is not None
    return Source.of(
        source.format,
        source.path,
        names,
        read,
        defaults={"control_mode": live.environment.control_mode, "rate": live.environment.control_hz},
        spec=live,
        details=source.details | {"replayed_in": dataclasses.asdict(live.environment)},
        notes=["The stored observations were replaced by replayed ones."] * replaced,
    )


@contextlib.contextmanager
def replayed(source: Source, image_size: int, control_mode: str | None) -> Iterator[Source]:
    """With another `control_mode` the actions are converted, and so the frames are drawn anew."""
    assert source.path is not None
    file, readers = maniskill_h5.open_file(source.path), list(source.episodes)
    recorded_mode = source.defaults["control_mode"]
    spec = replay_spec(file, control_mode or recorded_mode, image_size)
    frames = not source.details["stored"]["cameras"] or spec.control_mode != recorded_mode

    with simulator_workers(worker_count(len(readers))) as pool:
        try:
            live, _ = pool.submit(describe, spec).result()
        except UserError as error:
            if frames:
                raise UserError(f"{error}\n`gap-jax convert --no_replay` converts only what the file holds.") from None
            yield dataclasses.replace(source, notes=[*source.notes, f"The actions were not replayed: {error}"])
            return

        def read(number: int) -> RawEpisode:
            stored = readers[number][1]()
            episode, succeeds = pool.submit(play, spec, file, number, frames).result()
            findings = {"replay_succeeds": succeeds}
            if episode is None:
                return dataclasses.replace(stored, findings=findings)
            rewards = stored.rewards if spec.control_mode == recorded_mode else None
            return from_episode(episode, rewards=rewards, findings=findings)

        redone = as_replayed(source, file.names, read, live, frames and source.details["stored"]["observations"])
        yield redone if frames else dataclasses.replace(redone, spec=source.spec)
