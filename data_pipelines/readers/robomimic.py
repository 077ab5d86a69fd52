"""robomimic's HDF5 files, and the raw robosuite recordings that they are made from."""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_pipelines.episode import (
    GRIPPER_OPENING,
    GRIPPER_POSE,
    PANDA_OPENING,
    STATE,
    TRAIN,
    VALIDATION,
    require_length,
)
from data_pipelines.errors import Damaged, UserError
from data_pipelines.options import Options
from data_pipelines.readers import hdf5
from data_pipelines.readers.base import ACTION, UNASSIGNED, RawEpisode, Source

POSITION, QUATERNION, FINGERS = (f"obs/robot0_{name}" for name in ("eef_pos", "eef_quat", "gripper_qpos"))
SPLIT_MASKS = {"train": TRAIN, "valid": VALIDATION}  # in this order, so that an episode in both is not trained on
RAW, FORMATS = "robosuite", ("robosuite", "robomimic")


def recognises(path: Path) -> bool:
    return "data" in hdf5.top_names(path)


def arm_controller(settings: dict[str, Any]) -> dict[str, Any] | None:
    arm = settings.get("controller_configs")
    # robosuite 1.5 has a controller for each part.
    return arm.get("body_parts", {}).get("right", arm) if isinstance(arm, dict) else None


def action_meaning(settings: dict[str, Any]) -> dict[str, Any]:
    meaning: dict[str, Any] = {"rate": float(settings["control_freq"])} if "control_freq" in settings else {}
    if not (arm := arm_controller(settings)):
        return meaning
    if not arm.get("control_delta", True) or arm.get("input_type") == "absolute":
        return meaning | {"control_mode": f"{arm['type']}_absolute"}
    if arm["type"] in ("OSC_POSE", "OSC_POSITION") and "output_max" in arm:
        scale = np.broadcast_to(arm["output_max"], 6 if arm["type"] == "OSC_POSE" else 3) / np.max(
            arm.get("input_max", 1)
        )
        meaning["action_scale"] = (float(scale[0]), float(scale[-1]))
    return meaning | {"control_mode": arm["type"]}


def proprioception(columns: dict[str, Any], is_panda: bool) -> dict[str, np.ndarray]:
    if not all(name in columns for name in (POSITION, QUATERNION, FINGERS)):
        return {}
    position, xyzw, fingers = (columns[name][:] for name in (POSITION, QUATERNION, FINGERS))
    known = {STATE: np.c_[position, xyzw, fingers], GRIPPER_POSE: np.c_[position, np.roll(xyzw, 1, axis=1)]}
    return known | ({GRIPPER_OPENING: (fingers[:, :1] - fingers[:, 1:2]) / PANDA_OPENING} if is_panda else {})


def description(attributes: dict[str, Any]) -> dict[str, Any]:
    arguments = json.loads(attributes.get("env_args", "{}"))
    task = arguments.get("env_name") or attributes.get("env")
    version = arguments.get("env_version") or attributes.get("repository_version")
    settings = arguments.get("env_kwargs") or json.loads(attributes.get("env_info", "{}"))
    return {"task": task and str(task), "robosuite": version and str(version), "settings": settings}


def open_source(path: Path, options: Options) -> Source:
    file = h5py.File(path, "r")
    data, attributes = file["data"], dict(file["data"].attrs)
    names = sorted(data, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
    details, raw = description(attributes), "env_info" in attributes and "env_args" not in attributes
    settings = details["settings"]
    if not names:
        raise UserError(f"{path} has no episodes under data/. Check that the recording was saved.")
    details["has_states"] = "states" in data[names[0]] and "model_file" in data[names[0]].attrs
    language = json.loads(attributes.get("problem_info", "{}")).get("language_instruction", "")
    masks = {name: set(np.char.decode(mask[:].astype("S"))) for name, mask in file.get("mask", {}).items()}
    splits = {name: split for mask, split in SPLIT_MASKS.items() for name in masks.get(mask, ())}
    notes = [
        f"The filter mask/{name} is not a split, and was not carried over." for name in masks if name not in SPLIT_MASKS
    ]
    splits = dict.fromkeys(names, UNASSIGNED if "train" in masks else TRAIN) | splits
    if missing := sorted(set(splits) - set(names)):
        notes.append(f"The masks name {len(missing)} episodes that the file lacks, such as {missing[0]}.")
    if "total" in attributes and attributes["total"] != (steps := sum(len(data[n].get("actions", ())) for n in names)):
        notes.append(f"The file gives its total as {attributes['total']} steps, and has {steps}.")
    defaults = action_meaning(settings)
    if attributes.get("macros_image_convention") in ("opengl", b"opengl"):  # as LIBERO's files say
        defaults["flip"] = "rows"
        notes += [] if options.flip else ["The file says that its frames are upside down, so their rows were reversed."]

    def read(number: int) -> RawEpisode:
        group = data[name := names[number]]
        columns = {k: x for k, x in hdf5.arrays_under(group).items() if not k.startswith("next_obs/") and k != "dones"}
        require_length(max(map(len, columns.values()), default=0))
        if (steps := len(columns["actions"])) != group.attrs.get("num_samples", steps):
            raise Damaged(f"it has {steps} actions, and should have {group.attrs['num_samples']}")
        # MimicGen and others add arrays that describe the whole episode.
        apart = [k for k, x in columns.items() if len(x) != steps and not k.startswith("obs/") and k != "rewards"]
        columns = {key: column for key, column in columns.items() if key not in apart}
        if "states" in columns:
            columns["simulator_state"] = columns.pop("states")
        rewards = columns.pop("rewards", None)
        return RawEpisode(
            name,
            columns,
            proprioception(columns, np.ravel(settings.get("robots", "")).tolist() == ["Panda"]),
            json.loads(group.attrs.get("ep_meta", "{}")).get("lang") or language,
            None if rewards is None else rewards[:],
            splits[name],
            notes=[f"{key} was left out: it does not have a row for each step." for key in apart],
        )

    return Source.of(
        RAW if raw or "obs" not in data[names[0]] else "robomimic",
        path,
        names,
        read,
        roles={ACTION: "actions"},
        defaults=defaults,
        details=details,
        notes=notes,
        splits=splits,
    )
