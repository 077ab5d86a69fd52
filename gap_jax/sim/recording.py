"""Makes datasets in the simulator: from an expert, from a trajectory file, and for pre-training.

Each episode is cached by itself, so a killed recording resumes, and a larger dataset reuses a smaller one's episodes.
"""

import dataclasses
import importlib.metadata
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from data_pipelines import maniskill_h5, rlds, storage
from data_pipelines.episode import DatasetSpec, EnvironmentSpec, Episode
from data_pipelines.errors import UserError
from data_pipelines.progress import progress_bar, say
from gap_jax.sim.environment import describe, open_environment
from gap_jax.sim.workers import default_worker_count, simulator_workers

RECIPE_VERSION = 2  # part of every cache key: raise it when the same inputs would give other episodes
PROXY_TASK = "GapProxyLift-v1"
PROXY_ENTITIES = ["gripper", "object"]
SHARD = "episode.tfrecord"
EPISODES_WORTH_A_WORKER = 5

# Runs in a worker: the environment and an episode's number to the episode, or to its name and why there is none.
Recorder = Callable[[Any, int], tuple[str, Episode | str]]


def worker_count(episodes: int) -> int:
    return min(default_worker_count(), -(-episodes // EPISODES_WORTH_A_WORKER))


def expert_episode(environment: Any, seed: int) -> tuple[str, Episode | str]:
    from gap_jax.sim.maniskill import experts

    return f"expert_{seed}", experts.record(environment, seed)


def proxy_episode(stride: int, environment: Any, seed: int) -> tuple[str, Episode | str]:
    from gap_jax.sim.maniskill import proxy_scene

    return f"proxy_{seed}", proxy_scene.record(environment, seed, stride)


def replayed_episode(file: maniskill_h5.TrajectoryFile, environment: Any, number: int) -> tuple[str, Episode | str]:
    from gap_jax.sim.maniskill import replay

    trajectory = file.read(number)
    return trajectory.name, replay.replay(environment, trajectory)


def record_into(cache: Path, spec: EnvironmentSpec, recorder: Recorder, number: int) -> Path:
    def record(folder: Path) -> None:
        name, outcome = recorder(open_environment(spec), number)
        if isinstance(outcome, str):
            storage.write_json(folder / "entry.json", {"source_id": name, "reason": outcome})
        else:
            storage.write_json(folder / "entry.json", rlds.write_shard(folder / SHARD, outcome))

    return storage.build_once(cache / f"{number:06d}", record)


@dataclasses.dataclass(frozen=True)
class Recording:
    label: str
    environment: EnvironmentSpec
    source: object  # whatever else decides the episodes, for the cache key
    recorder: Recorder
    attempts: int
    wanted: int | None  # None takes every attempt that works
    adjust_spec: Callable[[DatasetSpec], DatasetSpec] = lambda spec: spec

    def dataset(self) -> rlds.Dataset:
        simulator = [package.version for package in importlib.metadata.distributions(name="mani_skill")]
        key = storage.fingerprint(RECIPE_VERSION, dataclasses.asdict(self.environment), self.source, simulator[:1])
        folder = storage.cache_root() / "datasets" / f"{key}-{self.wanted or 'all'}"
        return rlds.Dataset(storage.build_once(folder, partial(self.record, storage.cache_root() / "episodes" / key)))

    def record(self, episode_cache: Path, folder: Path) -> None:
        wanted = self.wanted or self.attempts
        shards: list[tuple[Path, dict[str, Any]]] = []
        rejected = []
        record = partial(record_into, episode_cache, self.environment, self.recorder)
        with simulator_workers(worker_count(wanted)) as pool, progress_bar(self.label, wanted, "episode") as bar:
            described = pool.submit(describe, self.environment)
            tried = 0
            while numbers := range(tried, min(tried + wanted - len(shards), self.attempts)):
                tried = numbers.stop
                for episode in pool.map(record, numbers):
                    entry = storage.read_json(episode / "entry.json")
                    if "reason" in entry:
                        say(f"Left out {entry['source_id']}: {entry['reason']}.")
                        rejected.append(entry)
                    else:
                        shards.append((episode / SHARD, entry))
                        bar.update()
            spec, _ = described.result()
        if len(shards) < (self.wanted or 1):
            raise UserError(
                f"Only {len(shards)} of {tried} episodes are usable, and {self.wanted or 1} are needed. "
                "Lower --config.data.num_demos, or bring more demonstrations."
            )
        rlds.assemble(folder, self.adjust_spec(spec), shards, rejected)


def expert_demonstrations(task: str, control_mode: str, image_size: int, count: int) -> rlds.Dataset:
    environment = EnvironmentSpec("maniskill", task, control_mode, image_size)
    return Recording("Recording demonstrations", environment, "expert", expert_episode, 2 * count + 4, count).dataset()


def replayed_demonstrations(
    file: maniskill_h5.TrajectoryFile, control_mode: str, image_size: int, count: int | None
) -> rlds.Dataset:
    environment = EnvironmentSpec("maniskill", file.task, control_mode, image_size, options=file.options)
    source = [storage.file_digest(file.path), file.episodes]
    recorder = partial(replayed_episode, file)
    return Recording("Replaying demonstrations", environment, source, recorder, len(file.episodes), count).dataset()


def proxy_data(image_size: int, episodes: int, stride: int) -> rlds.Dataset:
    return Recording(
        "Recording the proxy",
        EnvironmentSpec("maniskill", PROXY_TASK, "pd_ee_delta_pose", image_size),
        ["proxy", stride],
        partial(proxy_episode, stride),
        attempts=episodes,
        wanted=episodes,
        adjust_spec=lambda spec: dataclasses.replace(spec, actions=None, entities=PROXY_ENTITIES),
    ).dataset()
