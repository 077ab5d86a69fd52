"""Finds, records, replays or converts the demonstrations and the proxy that a config asks for."""

import dataclasses
from typing import Any

from data_pipelines import buckets, conversion, maniskill_h5, rlds, robosuite_h5, storage
from data_pipelines.episode import TRAIN, VALIDATION
from data_pipelines.errors import UserError, how_to_install
from data_pipelines.options import Options
from data_pipelines.readers import detection, maniskill, own, robomimic
from data_pipelines.records import flatten
from gap_jax.config import PATHS, located
from gap_jax.convert import Replay, convert
from gap_jax.sim import recording
from gap_jax.sim.environment import installed_version, spec_for
from gap_jax.sim.renderer import simulator_installed

DEFAULT_TASK = "StackCube-v1"
HELD_OUT_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    training: rlds.Dataset
    held_out: list[rlds.Entry]  # only where there is no simulator to score the policy in
    left_out: list[rlds.Entry]


def open_source(location: str) -> rlds.Dataset | recording.Replayable:
    """A simulator's file is left to be replayed, since only as many of its episodes as are needed will be."""
    path, reader = detection.find(buckets.local_data(location))
    if reader is own:
        return rlds.Dataset(path)
    if reader is maniskill and simulator_installed() and (file := maniskill_h5.open_file(path)).task:
        return file
    if reader is robomimic:
        source = detection.open_source(path, Options())
        if not robosuite_h5.obstacle(source, installed_version("robosuite")):
            return robosuite_h5.StateFile.of(
                source, [name for name, _ in source.episodes if source.splits[name] == TRAIN]
            )
    key = storage.fingerprint(conversion.RECIPE_VERSION, storage.tree_stamp(path))
    with storage.lock_beside(folder := storage.cache_root() / "datasets" / f"converted-{key}"):
        return rlds.Dataset(folder) if folder.exists() else convert(path, folder, Options(), Replay())


def usable(entry: rlds.Entry) -> bool:
    return entry["split"] == TRAIN and entry["success"]


def resolve(config: Any) -> str | None:
    """Completes the config from the data, checks what needs no simulator, and returns a hash of the data."""
    data = config.data
    config.update_from_flattened_dict({f: located(f, path) for f, path in flatten(config.to_dict()) if f in PATHS})
    if not data.path:
        config.task = config.task or DEFAULT_TASK
        data.control_mode = spec_for(config.task, data.control_mode, data.image_size).control_mode
        data.num_demos = data.num_demos or data.expert_demos
        return None
    source = open_source(data.path)
    if isinstance(source, rlds.Dataset):
        task = source.spec.environment.task if source.spec.environment else config.task
        count, content = len(source.where(usable)), source.fingerprint
        mode = source.spec.actions and source.spec.actions.control_mode
        if mode and data.control_mode not in (None, mode):
            raise UserError(
                f"The dataset's actions are {mode}, but data.control_mode is {data.control_mode}. Set "
                f"--config.data.control_mode={mode}, or give the original .h5 as data.path to have it converted."
            )
    else:
        task, count, content = source.task, len(source.episodes), storage.file_digest(source.path)
        mode = spec_for(task, data.control_mode or source.control_mode, data.image_size).control_mode
    if config.task and config.task != task:
        raise UserError(f"task is {config.task}, but the demonstrations are of {task}. Leave task unset.")
    if count < (data.num_demos or 1):
        raise UserError(
            f"{data.path} holds {count} episodes, and {data.num_demos or 1} are needed; failures and other splits than "
            "train do not count. Lower --config.data.num_demos, or bring more demonstrations."
        )
    config.task, data.control_mode = task, mode
    return content


def divide(dataset: rlds.Dataset, count: int | None, simulated: bool) -> Demonstrations:
    failures = [entry for entry in dataset.entries if not entry["success"]]
    left_out = dataset.rejected + [
        {"source_id": e["source_id"], "reason": "it is recorded as a failure"} for e in failures
    ]
    candidates = dataset.where(usable)

    def unlike(entries: list[rlds.Entry], training: list[rlds.Entry]) -> list[rlds.Entry]:
        seen = {entry["actions_sha256"] for entry in training}
        return [entry for entry in entries if entry["success"] and entry["actions_sha256"] not in seen]

    held_out = unlike([entry for entry in dataset.entries if entry["split"] == VALIDATION], candidates.entries[:count])
    if not simulated and not held_out:
        count = count or max(1, len(candidates) - max(1, round(HELD_OUT_SHARE * len(candidates))))
        held_out = unlike(candidates.entries[count:], candidates.entries[:count])
    return Demonstrations(candidates.select(range(len(candidates))[:count]), [] if simulated else held_out, left_out)


def demonstrations(config: Any) -> Demonstrations:
    data = config.data
    if not data.path:
        dataset = recording.expert_demonstrations(config.task, data.control_mode, data.image_size, data.num_demos)
    elif isinstance(source := open_source(data.path), rlds.Dataset):
        dataset = source
    else:
        dataset = recording.replayed_demonstrations(source, data.control_mode, data.image_size, data.num_demos)
    if config.task and not dataset.spec.environment:
        size = next((camera.height for camera in dataset.spec.cameras), data.image_size)
        environment = spec_for(config.task, data.control_mode, size)
        dataset.spec = dataclasses.replace(dataset.spec, environment=environment)
    return divide(dataset, data.num_demos, simulated=bool(config.task))


def proxy(config: Any) -> rlds.Dataset:
    if not (own := config.proxy).path:
        if own.scene != "robomimic" and not simulator_installed():
            raise UserError(
                f"Pre-training records its proxy in ManiSkill, which is missing. {how_to_install('maniskill')}. "
                "Or give a recorded proxy as --config.proxy.path, or skip it with --config.pretrain.steps=0."
            )
        return recording.proxy_data(own.scene, own.image_size, own.episodes, own.stride)
    dataset = rlds.Dataset(buckets.local_data(config.proxy.path))
    if len(dataset.spec.entities) != len(config.adapter.keypoints):
        raise UserError(f"{config.proxy.path} has no masks of a gripper and an object. Give a proxy dataset.")
    return dataset


def proxy_identity(config: Any) -> Any:
    """What decides the proxy's content, known without recording it."""
    versions = [recording.RECIPE_VERSION, recording.PROXY_VERSION]
    return proxy(config).fingerprint if config.proxy.path else [versions, config.proxy.to_dict()]
