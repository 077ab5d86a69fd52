"""Finds, records or replays the demonstrations and the proxy that a config asks for."""

from pathlib import Path
from typing import Any

from data_pipelines import maniskill_h5, rlds, storage
from data_pipelines.errors import UserError
from gap_jax.sim import recording

DEFAULT_TASK = "StackCube-v1"


def existing(field: str, path: str) -> str:
    if not (resolved := Path(path).expanduser().resolve()).exists():
        raise UserError(f"{field} is {path}, which does not exist. Check the path.")
    return str(resolved)


def open_source(path: Path) -> rlds.Dataset | maniskill_h5.TrajectoryFile:
    if (path / rlds.MANIFEST).exists():
        return rlds.Dataset(path)
    if path.suffix == ".h5":
        return maniskill_h5.open_file(path)
    raise UserError(f"{path} is neither a ManiSkill .h5 file nor a dataset that gap-jax wrote. Give one of those.")


def resolve(config: Any) -> str | None:
    """Completes the config from the data, checks what needs no simulator, and returns a hash of the data."""
    if Path(config.backbone.name).expanduser().is_dir():
        config.backbone.name = existing("backbone.name", config.backbone.name)
    if config.proxy.path:
        config.proxy.path = existing("proxy.path", config.proxy.path)
    if not config.data.path:
        config.task = config.task or DEFAULT_TASK
        config.data.num_demos = config.data.num_demos or config.data.expert_demos
        return None
    config.data.path = existing("data.path", config.data.path)
    source = open_source(Path(config.data.path))
    if isinstance(source, rlds.Dataset):
        task = source.spec.environment.task if source.spec.environment else config.task
        count, content = len(source), source.fingerprint
        if source.spec.actions and source.spec.actions.control_mode != config.data.control_mode:
            mode = source.spec.actions.control_mode
            raise UserError(
                f"The dataset's actions are {mode}, but data.control_mode is {config.data.control_mode}. Set "
                f"--config.data.control_mode={mode}, or give the original .h5 as data.path to have it converted."
            )
    else:
        task, count, content = source.task, len(source.episodes), storage.file_digest(source.path)
    if config.task and config.task != task:
        raise UserError(f"task is {config.task}, but the demonstrations are of {task}. Leave task unset.")
    if count < (config.data.num_demos or 1):
        raise UserError(
            f"{config.data.path} holds {count} episodes, and {config.data.num_demos or 1} are needed. "
            "Lower --config.data.num_demos, or bring more demonstrations."
        )
    config.task = task
    return content


def demonstrations(config: Any) -> rlds.Dataset:
    data = config.data
    if not data.path:
        return recording.expert_demonstrations(config.task, data.control_mode, data.image_size, data.num_demos)
    source = open_source(Path(data.path))
    if isinstance(source, rlds.Dataset):
        return rlds.Dataset(source.folder, data.num_demos)
    return recording.replayed_demonstrations(source, data.control_mode, data.image_size, data.num_demos)


def proxy(config: Any) -> rlds.Dataset:
    if not config.proxy.path:
        families = len(config.adapter.keypoints) - 1
        return recording.proxy_data(config.proxy.image_size, config.proxy.episodes, config.proxy.stride, families)
    dataset = rlds.Dataset(Path(config.proxy.path))
    if len(dataset.spec.entities) != len(config.adapter.keypoints):
        raise UserError(
            f"{config.proxy.path} has masks of {len(dataset.spec.entities)} entities, and adapter.keypoints has counts "
            f"for {len(config.adapter.keypoints)}. Give a proxy dataset, and one count for each of its entities."
        )
    return dataset


def proxy_identity(config: Any) -> Any:
    """What decides the proxy's content, known without recording it."""
    return proxy(config).fingerprint if config.proxy.path else [recording.RECIPE_VERSION, config.proxy.to_dict()]
