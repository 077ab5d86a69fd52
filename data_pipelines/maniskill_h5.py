"""Reads ManiSkill trajectory files: an .h5 of actions and states, and the .json beside it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np
from jaxtyping import Float

from data_pipelines import storage
from data_pipelines.episode import require_length
from data_pipelines.errors import Damaged, UserError

# Faster than 3 m/s at ManiSkill's 20 Hz is a reset in mid-episode, not motion.
MAX_JUMP_METRES = 0.15
# Keys of `env_kwargs` that say how the recording was watched or run, not what the scene is.
RECORDING_OPTIONS = {
    "obs_mode", "control_mode", "reward_mode", "render_mode", "sim_backend", "render_backend", "num_envs",
    "shader_dir", "sensor_configs", "human_render_camera_configs", "viewer_camera_configs", "reconfiguration_freq",
    "max_episode_steps", "parallel_in_single_scene",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Trajectory:
    name: str
    seed: int
    control_mode: str
    actions: Float[np.ndarray, "steps action"]
    first_state: dict[str, Any] | None
    success: bool
    damage: str | None


@dataclasses.dataclass(frozen=True)
class TrajectoryFile:
    simulator: ClassVar[str] = "maniskill"
    control_mode: ClassVar[None] = None  # any, since its actions are converted
    path: Path
    task: str  # empty if the file names none
    options: dict[str, Any]
    episodes: list[dict[str, Any]]
    details: dict[str, Any]  # how it was recorded

    @property
    def names(self) -> list[str]:
        return [f"traj_{entry['episode_id']}" for entry in self.episodes]

    def states(self, number: int) -> dict[str, Any] | None:
        with open_h5(self.path) as file:
            states = file[f"traj_{self.episodes[number]['episode_id']}"].get("env_states")
            return None if states is None else rows(states, slice(None))

    def read(self, number: int) -> Trajectory:
        entry = self.episodes[number]
        name = f"traj_{entry['episode_id']}"
        with open_h5(self.path) as file:
            group = file[name]
            if isinstance(group["actions"], h5py.Group):
                raise UserError(
                    f"{self.path} has actions for several robots, and gap-jax drives one. Choose another task."
                )
            require_length(len(group["actions"]), f"{name} in {self.path}")
            actions = group["actions"][:]
            states = group.get("env_states")
            damage = find_damage(actions, states)
            first_state = None if states is None else rows(states, slice(1))
        success = bool(entry.get("success", True))
        return Trajectory(name, entry["seed"], entry["control_mode"], actions, first_state, success, damage)


@contextlib.contextmanager
def open_h5(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (KeyError, OSError, RuntimeError) as error:  # h5py raises each of these on a damaged file
        raise Damaged(f"{path} is cut off, damaged or not an HDF5 file ({error}). Copy it again.") from None


def rows(tree: Any, wanted: slice) -> dict[str, Any]:
    """Those rows of every array in a group or a nested dict."""
    return {key: item[wanted] if hasattr(item, "shape") else rows(item, wanted) for key, item in tree.items()}


def find_damage(actions: np.ndarray, states: h5py.Group | None) -> str | None:
    if not len(actions) or not np.isfinite(actions).all():
        return "its actions are missing or not finite"
    for name, actor in (states or {}).get("actors", {}).items():
        jumps = np.linalg.norm(np.diff(actor[:, :3], axis=0), axis=1)
        if jumps.max(initial=0) > MAX_JUMP_METRES:
            return f"{name} jumps by {jumps.max() * 100:.0f} cm after step {jumps.argmax()}: two episodes were joined"
    return None


def open_file(path: Path) -> TrajectoryFile:
    with open_h5(path) as file:
        names = {name for name in file if name.startswith("traj_")}
    json_path = path.with_suffix(".json")
    if not json_path.exists():
        raise UserError(f"{json_path} is missing. ManiSkill writes it beside the .h5; copy both files.")
    record = storage.read_json(json_path)
    try:
        info = record["env_info"] or {"env_id": "", "env_kwargs": {}}  # null for a task that is not registered
        task, options = str(info["env_id"]), info["env_kwargs"]
        episodes = [
            entry | {"seed": int(np.ravel(entry["episode_seed"])[0]), "control_mode": entry["control_mode"]}
            for entry in sorted(record["episodes"], key=lambda entry: int(entry["episode_id"]))
        ]
        details = {
            "sim_backend": options.get("sim_backend"),
            "commit": (record.get("commit_info") or {}).get("commit_id"),
        }
        options = {key: value for key, value in options.items() if key not in RECORDING_OPTIONS}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{json_path} is not what ManiSkill's recorder writes ({error!r}). It needs env_info.env_id and "
            "env_kwargs, and episode_id, episode_seed and control_mode for each episode."
        ) from None
    if unmatched := sorted(names ^ {f"traj_{entry['episode_id']}" for entry in episodes}):
        raise UserError(f"{unmatched[0]} is in only one of {path} and {json_path.name}. Copy both files again.")
    return TrajectoryFile(path, task, options, episodes, details)
