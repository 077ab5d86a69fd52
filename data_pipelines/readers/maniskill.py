"""ManiSkill trajectories as they are stored, with whatever observations they have."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from data_pipelines import maniskill_h5
from data_pipelines.episode import (
    GOAL,
    GRIPPER_OPENING,
    GRIPPER_POSE,
    PANDA_OPENING,
    STATE,
    DatasetSpec,
    EnvironmentSpec,
)
from data_pipelines.errors import Damaged, UserError
from data_pipelines.options import Options
from data_pipelines.readers import hdf5
from data_pipelines.readers.base import ACTION, RawEpisode, Rows, Source

FORMAT = "maniskill"
CAMERA_NAMES = {"base_camera": "image", "hand_camera": "wrist_image"}  # the names that RLDS readers expect
# SAPIEN puts the image's corner at (0, 0); OpenCV puts the first pixel's centre there.
HALF_PIXEL = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]], np.float32)
ROOT_STATE = 13  # values of an articulation's state before its joints'


def recognises(path: Path) -> bool:
    return any(name.startswith("traj_") for name in hdf5.top_names(path))


def robot_state(group: h5py.Group, joints: np.ndarray) -> tuple[str, np.ndarray] | None:
    """The robot is the articulation whose joints are the agent's."""
    for name, states in group.get("env_states/articulations", {}).items():
        own = states[0, ROOT_STATE : ROOT_STATE + len(joints)]
        if own.shape == joints.shape and np.allclose(own, joints, atol=1e-4):
            return name, states[0]
    return None


def in_base_frame(group: h5py.Group, columns: dict[str, Any], cameras: dict[str, str]) -> dict[str, np.ndarray]:
    """Takes from `columns` what the schema has a place for. ManiSkill's poses are in the world's frame."""
    if "obs/agent/qpos" not in columns:
        return {}
    known = {STATE: columns.pop("obs/agent/qpos")[:]}
    if not (robot := robot_state(group, known[STATE][0])):
        return known
    origin, turn = robot[1][:3], Rotation.from_quat(robot[1][3:7], scalar_first=True)
    base_to_world = np.r_[np.c_[turn.as_matrix(), origin], [[0, 0, 0, 1]]]
    for key, name in ((GRIPPER_POSE, "tcp_pose"), (GOAL, "goal_pos"), (GOAL, "goal_pose")):
        if f"obs/extra/{name}" in columns:
            poses = columns.pop(f"obs/extra/{name}")[:]
            known[key] = turn.inv().apply(poses[:, :3] - origin)
            if poses.shape[1] > 3:
                turned = turn.inv() * Rotation.from_quat(poses[:, 3:], scalar_first=True)
                known[key] = np.c_[known[key], turned.as_quat(scalar_first=True)]
    if robot[0] in ("panda", "panda_wristcam"):
        known[GRIPPER_OPENING] = known[STATE][:, -2:].sum(axis=1, keepdims=True) / PANDA_OPENING
    for uid, name in cameras.items():
        if f"obs/sensor_param/{uid}/extrinsic_cv" in columns:
            known[f"{name}_intrinsics"] = columns.pop(f"obs/sensor_param/{uid}/intrinsic_cv")[:] - HALF_PIXEL
            rows = columns.pop(f"obs/sensor_param/{uid}/extrinsic_cv")[:] @ base_to_world
            known[f"{name}_extrinsics"] = np.insert(rows, 3, [0, 0, 0, 1], axis=1)
    return {key: values.astype(np.float32) for key, values in known.items()}


def open_source(path: Path, options: Options) -> Source:
    trajectories, file = maniskill_h5.open_file(path), h5py.File(path, "r")
    if len(modes := sorted({entry["control_mode"] for entry in trajectories.episodes})) > 1:
        raise UserError(f"{path} mixes the control modes {' and '.join(modes)}. Record each to a file of its own.")
    first = file[trajectories.names[0]]
    sensors = {uid: sensor["rgb"] for uid, sensor in dict(first.get("obs/sensor_data", {})).items() if "rgb" in sensor}
    cameras = {uid: CAMERA_NAMES.get(uid, uid) for uid in sensors}

    def read(number: int) -> RawEpisode:
        trajectory = trajectories.read(number)
        if trajectory.damage:
            raise Damaged(trajectory.damage)
        group, steps = file[trajectory.name], len(trajectory.actions)
        stored = group.get("obs", {})
        # A flat observation holds the objects' poses, so it is not proprioception.
        arrays = (
            {"simulator_state": stored}
            if isinstance(stored, h5py.Dataset)
            else hdf5.arrays_under(stored, "obs/")
            if stored
            else {}
        )
        if uneven := [name for name, array in arrays.items() if len(array) != steps + 1]:
            raise Damaged(f"it has {len(arrays[uneven[0]])} rows of {uneven[0]} for {steps} actions, not one more")
        columns: dict[str, Any] = {name: Rows(array, 0, steps) for name, array in arrays.items()}
        columns |= {name: columns.pop(f"obs/sensor_data/{uid}/rgb") for uid, name in cameras.items()}
        columns = {key: column for key, column in columns.items() if not key.endswith("/rgb")}
        return RawEpisode(
            trajectory.name,
            columns,
            in_base_frame(group, columns, cameras) | {ACTION: trajectory.actions},
            rewards=group["rewards"][:].ravel() if "rewards" in group else None,
            success=trajectory.success,
            scene_seed=trajectory.seed,
        )

    size = next((frames.shape[1] for frames in sensors.values()), 0)
    backend = "physx_cuda" if trajectories.details["sim_backend"] in ("gpu", "cuda", "physx_cuda") else "physx_cpu"
    environment = EnvironmentSpec(FORMAT, trajectories.task, modes[0], size, backend, trajectories.options)
    stored = {
        "cameras": bool(cameras),
        "observations": bool(len(first.get("obs", ()))),
        "states": "env_states" in first,
    }
    return Source.of(
        FORMAT,
        path,
        trajectories.names,
        read,
        defaults={"control_mode": modes[0]},
        spec=DatasetSpec([], {}, None, environment if cameras and trajectories.task else None),
        details=trajectories.details | {"task": trajectories.task, "stored": stored},
    )
