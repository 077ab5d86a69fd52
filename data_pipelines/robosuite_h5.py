"""What it takes to replay a robomimic file or a raw robosuite recording: its task, its controller and its states."""

import dataclasses
import re
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np

from data_pipelines.episode import require_length
from data_pipelines.errors import Damaged, how_to_install
from data_pipelines.readers.base import Source

TASKS = {
    "Lift": "robomimic/Lift",
    "PickPlaceCan": "robomimic/Can",
    "NutAssemblySquare": "robomimic/Square",
    "ToolHang": "robomimic/ToolHang",
}
VERSIONS = ("1.4", "1.5")
# All that changes the physics and is plain data. The rest of a file's settings concern its observations.
SETTINGS = ("controller_configs", "control_freq", "table_full_size", "table_friction")


@dataclasses.dataclass(frozen=True)
class Recorded:
    name: str
    states: np.ndarray
    actions: np.ndarray
    model: str  # MuJoCo's XML
    gripper: np.ndarray | None  # where the file says that it was, in the world frame


@dataclasses.dataclass(frozen=True)
class StateFile:
    simulator: ClassVar[str] = "robosuite"
    path: Path
    task: str
    version: str | None
    control_mode: str | None
    options: dict[str, Any]
    episodes: list[str]

    @classmethod
    def of(cls, source: Source, episodes: list[str]) -> "StateFile":
        assert source.path is not None
        details = source.details
        options = {name: value for name in SETTINGS if (value := details["settings"].get(name)) is not None}
        mode = source.defaults.get("control_mode")
        return cls(source.path, TASKS[details["task"]], details["robosuite"], mode, options, episodes)

    def read(self, number: int) -> Recorded:
        with h5py.File(self.path, "r") as file:
            group = file["data"][name := self.episodes[number]]
            if "states" not in group or "actions" not in group or len(group["states"]) != len(group["actions"]):
                raise Damaged("it does not have a state for each action")
            require_length(len(group["actions"]))
            states, actions, model = group["states"][:], group["actions"][:], group.attrs.get("model_file", "")
            if not (np.isfinite(states).all() and np.isfinite(actions).all()):
                raise Damaged("its states or actions are not finite")
            gripper = group["obs/robot0_eef_pos"][:] if "obs/robot0_eef_pos" in group else None
            return Recorded(name, states, actions, model.decode() if isinstance(model, bytes) else model, gripper)


def obstacle(source: Source, installed: str | None) -> str | None:
    """Why its states cannot be replayed, as far as that is known without the simulator."""
    details, ours = source.details, f"robosuite {installed}" if installed else "robosuite 1.5"
    version = re.match(r"\d+\.\d+", details["robosuite"] or "")
    if version and version[0] not in VERSIONS:
        return f"it is from robosuite {details['robosuite']}, and {ours} replays only {' and '.join(VERSIONS)}"
    if not details["has_states"]:
        return "it has no simulator states, or no model_file for them"
    if details["task"] not in TASKS:
        return f"its task is {details['task']}, and gap-jax replays {', '.join(TASKS)}"
    if np.ravel(details["settings"].get("robots", "Panda")).tolist() != ["Panda"]:
        return f"its robot is {details['settings']['robots']}, and gap-jax replays one Panda"
    if np.ravel(gripper := details["settings"].get("gripper_types", "default"))[0] not in ("default", "PandaGripper"):
        return f"its gripper is {gripper}, and gap-jax replays the Panda's own"
    return None if installed else f"robosuite is not installed. {how_to_install('robosuite')}"
