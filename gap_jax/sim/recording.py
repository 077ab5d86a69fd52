"""Makes datasets in the simulator: from an expert, from a trajectory file, and for pre-training.

Each episode is cached by itself, so a killed recording resumes, and a larger dataset reuses a smaller one's episodes.
"""

import dataclasses
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from data_pipelines import maniskill_h5, rlds, robosuite_h5, storage
from data_pipelines.episode import DatasetSpec, EnvironmentSpec, Episode
from data_pipelines.errors import UserError
from data_pipelines.progress import progress_bar, say
from gap_jax.affordances.vocabulary import PARTS
from gap_jax.sim.demonstrating import expert_episode, proxy_episode
from gap_jax.sim.environment import describe, installed_version, open_environment, spec_for
from gap_jax.sim.workers import default_worker_count, simulator_workers

RECIPE_VERSION = 2  # part of every cache key: raise it when the same inputs would give other episodes
PROXY_TASK = "GapProxyLift-v1"
PROXY_VERSION = 3  # the same, for the proxy alone
PROXY_SCENES: dict[str, tuple[str, dict[str, Any]]] = {
    "varied": (PROXY_TASK, {}),
    "same_table": (PROXY_TASK, {"bare_table_share": 1.0}),
    "other_table": (PROXY_TASK, {"bare_table_share": 0.0}),
    "robomimic": ("robomimic/Lift", {}),
}
PARTS_TASK, PARTS_VERSION = "GapParts-v1", 2
PROXY_ENTITIES = ["gripper", "object"]
SHARD = "episode.tfrecord"
EPISODES_WORTH_A_WORKER = 5

Replayable = maniskill_h5.TrajectoryFile | robosuite_h5.StateFile
# Runs in a worker: the environment and an episode's number to the episode, or to its name and why there is none.
Recorder = Callable[[Any, int], tuple[str, Episode | str]]


def worker_count(episodes: int) -> int:
    return min(default_worker_count(), -(-episodes // EPISODES_WORTH_A_WORKER))


def replay_spec(file: Replayable, control_mode: str | None, image_size: int) -> EnvironmentSpec:
    return dataclasses.replace(spec_for(file.task, control_mode, image_size), options=file.options)


def replayed_episode(file: Replayable, environment: Any, number: int) -> tuple[str, Episode | str]:
    return importlib.import_module(f"gap_jax.sim.{file.simulator}.replay").demonstration(environment, file, number)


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
        simulator = [installed_version(self.environment.simulator)]
        key = storage.fingerprint(RECIPE_VERSION, dataclasses.asdict(self.environment), self.source, simulator)
        folder = storage.cache_root() / "datasets" / f"{key}-{self.wanted or 'all'}"
        return rlds.Dataset(storage.build_once(folder, partial(self.record, storage.cache_root() / "episodes" / key)))

    def record(self, episode_cache: Path, folder: Path) -> None:
        wanted = self.wanted or self.attempts
        shards: list[tuple[Path, dict[str, Any]]] = []
        rejected = []
        record = partial(record_into, episode_cache, self.environment, self.recorder)
        workers = simulator_workers(worker_count(wanted), self.environment.simulator)
        with workers as pool, progress_bar(self.label, wanted, "episode") as bar:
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
    environment = spec_for(task, control_mode, image_size)
    return Recording("Recording demonstrations", environment, "expert", expert_episode, 2 * count + 4, count).dataset()


def replayed_demonstrations(file: Replayable, control_mode: str, image_size: int, count: int | None) -> rlds.Dataset:
    environment = replay_spec(file, control_mode, image_size)
    source = [storage.file_digest(file.path), file.episodes]
    recorder = partial(replayed_episode, file)
    return Recording("Replaying demonstrations", environment, source, recorder, len(file.episodes), count).dataset()


def proxy_data(scene: str, image_size: int, episodes: int, stride: int) -> rlds.Dataset:
    task, options = PROXY_SCENES[scene]
    return Recording(
        "Recording the proxy",
        spec_for(task, None, image_size, **options),
        ["proxy", PROXY_VERSION, stride],
        partial(proxy_episode, stride),
        attempts=episodes,
        wanted=episodes,
        adjust_spec=lambda spec: dataclasses.replace(spec, actions=None, entities=PROXY_ENTITIES),
    ).dataset()


def parts_episode(environment: Any, seed: int) -> tuple[str, Episode | str]:
    from gap_jax.sim.maniskill import parts_scene

    return f"parts_{seed}", parts_scene.record(environment, seed)


def parts_data(episodes: int) -> rlds.Dataset:
    return Recording(
        "Recording the parts",
        spec_for(PARTS_TASK, None, 224),
        ["parts", PARTS_VERSION],
        parts_episode,
        attempts=episodes,
        wanted=episodes,
        adjust_spec=lambda spec: dataclasses.replace(spec, actions=None, entities=list(PARTS)),
    ).dataset()
