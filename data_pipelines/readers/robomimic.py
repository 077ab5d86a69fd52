"""robomimic's HDF5 files, and the raw robosuite recordings that they are made from."""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_pipelines.episode import GRIPPER_OPENING, GRIPPER_POSE, MAX_STEPS, STATE, TRAIN, VALIDATION
from data_pipelines.errors import Damaged, UserError
from data_pipelines.options import Options
from data_pipelines.readers import hdf5
from data_pipelines.readers.base import ACTION, UNASSIGNED, RawEpisode, Source

POSITION, QUATERNION, FINGERS = (f"obs/robot0_{name}" for name in ("eef_pos", "eef_quat", "gripper_qpos"))
PANDA_OPENING = 0.08  # metres
SPLIT_MASKS = {"train": TRAIN, "valid": VALIDATION}  # in this order, so that an episode in both is not trained on
RAW = "robosuite"


def recognises(path: Path) -> bool:
    return "data" in hdf5.top_names(path)


def action_meaning(settings: dict[str, Any]) -> dict[str, Any]:
    meaning = {"rate": float(settings["control_freq"])} if "control_freq" in settings else {}
    arm = settings.get("controller_configs")
    if not isinstance(arm, dict):
        return meaning
    arm = arm.get("body_parts", {}).get("right", arm)  # robosuite 1.5 has a controller for each part
    if not arm.get("control_delta", True) or arm.get("input_type") == "absolute":
        return meaning | {"control_mode": f"{arm['type']}_absolute"}
    if arm["type"] in ("OSC_POSE", "OSC_POSITION") and "output_max" in arm:
        scale = np.broadcast_to(arm["output_max"], 6 if arm["type"] == "OSC_POSE" else 3) / np.max(
            arm.get("input_max", 1)
        )
        meaning["action_scale"] = (float(scale[0]), float(scale[-1]))  # type: ignore[assignment]
    return meaning | {"control_mode": arm["type"]}


def proprioception(columns: dict[str, Any], is_panda: bool) -> dict[str, np.ndarray]:
    if not all(name in columns for name in (POSITION, QUATERNION, FINGERS)):
        return {}
    position, xyzw, fingers = (columns[name][:] for name in (POSITION, QUATERNION, FINGERS))
    known = {STATE: np.c_[position, xyzw, fingers], GRIPPER_POSE: np.c_[position, np.roll(xyzw, 1, axis=1)]}
    return known | ({GRIPPER_OPENING: (fingers[:, :1] - fingers[:, 1:2]) / PANDA_OPENING} if is_panda else {})


def open_source(path: Path, options: Options) -> Source:
    file = h5py.File(path, "r")
    data, attributes = file["data"], dict(file["data"].attrs)
    names = sorted(data, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
    if raw := "env_info" in attributes and "env_args" not in attributes:
        task, version, settings = (
            attributes.get("env"),
            attributes.get("repository_version"),
            json.loads(attributes["env_info"]),
        )
    else:
        arguments = json.loads(attributes.get("env_args", "{}"))
        task, version, settings = (
            arguments.get("env_name"),
            arguments.get("env_version"),
            arguments.get("env_kwargs", {}),
        )
    if not names:
        raise UserError(f"{path} has no episodes under data/. Check that the recording was saved.")
    language = json.loads(attributes.get("problem_info", "{}")).get("language_instruction", "")
    masks = {name: set(np.char.decode(mask[:].astype("S"))) for name, mask in file.get("mask", {}).items()}
    splits = {name: split for mask, split in SPLIT_MASKS.items() for name in masks.get(mask, ())}
    notes = [
        f"The filter mask/{name} is not a split, and was not carried over." for name in masks if name not in SPLIT_MASKS
    ]
    if missing := sorted(set(splits) - set(names)):
        notes.append(f"The masks name {len(missing)} episodes that the file lacks, such as {missing[0]}.")
    if "total" in attributes and attributes["total"] != (steps := sum(len(data[n].get("actions", ())) for n in names)):
        notes.append(f"The file gives its total as {attributes['total']} steps, and has {steps}.")

    def read(number: int) -> RawEpisode:
        group = data[name := names[number]]
        columns = {k: x for k, x in hdf5.arrays_under(group).items() if not k.startswith("next_obs/") and k != "dones"}
        if (steps := max(map(len, columns.values()), default=0)) > MAX_STEPS:
            raise Damaged(f"it has {steps} steps, and the limit is {MAX_STEPS}")
        if (promised := group.attrs.get("num_samples", steps)) != len(columns["actions"]):
            raise Damaged(f"it has {len(columns['actions'])} actions, and should have {promised}")
        if "states" in columns and len(states := columns.pop("states")):
            columns["simulator_state"] = states
        rewards = columns.pop("rewards", None)
        return RawEpisode(
            name,
            columns,
            proprioception(columns, np.ravel(settings.get("robots", "")).tolist() == ["Panda"]),
            json.loads(group.attrs.get("ep_meta", "{}")).get("lang") or language,
            None if rewards is None else rewards[:],
            splits.get(name, UNASSIGNED if "train" in masks else TRAIN),
        )

    return Source.of(
        RAW if raw or "obs" not in data[names[0]] else "robomimic",
        path,
        names,
        read,
        roles={ACTION: "actions"},
        defaults=action_meaning(settings),
        details={"task": task and str(task), "robosuite": version and str(version), "settings": settings},
        notes=notes,
    )
