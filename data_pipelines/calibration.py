"""The calibration file: OpenCV's camera matrix, lens distortion and a pose for each camera. See docs/convert.md."""

import dataclasses
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from data_pipelines.errors import UserError, suggestion

MAX_BYTES = 2**20
MAX_METRES = {"fixed": 10.0, "wrist": 1.0}  # beyond these, the file is in other units
ROUNDING = 0.02  # how far a typed rotation matrix may be from a true one
POSES = {
    "base_to_camera": "fixed",
    "camera_to_base": "fixed",
    "gripper_to_camera": "wrist",
    "camera_to_gripper": "wrist",
}
REQUIRED = ("width", "height", "camera_matrix")


@dataclasses.dataclass(frozen=True)
class Calibration:
    size: tuple[int, int]  # width, height
    intrinsics: Float[np.ndarray, "3 3"]
    distortion: list[float] | None
    mount: str
    mount_to_camera: Float[np.ndarray, "4 4"]

    def extrinsics(
        self, steps: int, gripper_poses: Float[np.ndarray, "steps 7"] | None
    ) -> Float[np.ndarray, "steps 4 4"]:
        mount_to_base = np.tile(np.eye(4), (steps, 1, 1))
        if self.mount == "wrist":
            if gripper_poses is None:
                raise UserError("A wrist camera's calibration needs the gripper's pose. Add --map gripper_pose=SOURCE.")
            mount_to_base[:, :3, :3] = Rotation.from_quat(gripper_poses[:, 3:], scalar_first=True).as_matrix()
            mount_to_base[:, :3, 3] = gripper_poses[:, :3]
        return self.mount_to_camera @ np.linalg.inv(mount_to_base)


class Loader(yaml.BaseLoader):
    """Leaves every value as text, and refuses a key that is given twice."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice in the block", problem_mark=node.start_mark)
        return mapping


def numbers(fields: dict[str, Any], name: str, counts: tuple[int, ...]) -> Float[np.ndarray, " count"]:
    value = fields[name]
    value = value.get("data") if isinstance(value, dict) else value  # a matrix as OpenCV and ROS write it
    rows = value if isinstance(value, list) else [value]
    texts: list[Any] = [text for row in rows for text in (row if isinstance(row, list) else [row])]
    if len(texts) not in counts:
        wanted = " or ".join(map(str, counts))
        raise ValueError(
            f"{name} has {len(texts)} numbers, not {wanted}. Use decimal points, and commas between numbers"
        )
    try:
        values = np.array([float(text) for text in texts])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} holds something that is not a number ({error})") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds a number that is not finite")
    return values


def rigid_transform(fields: dict[str, Any], name: str) -> Float[np.ndarray, "4 4"]:
    matrix = np.append(numbers(fields, name, (16, 12)), [0, 0, 0, 1])[:16].reshape(4, 4)
    rotation = matrix[:3, :3]
    if matrix[3].tolist() != [0, 0, 0, 1]:
        raise ValueError(f"the last row of {name} is not 0, 0, 0, 1. Write the matrix row by row")
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > ROUNDING or np.linalg.det(rotation) < 0:
        raise ValueError(f"{name} does not begin with a rotation. Check its digits and signs")
    if (distance := np.linalg.norm(matrix[:3, 3])) > MAX_METRES[POSES[name]]:
        raise ValueError(f"{name} puts the camera {distance:.0f} m away. Write lengths in metres")
    matrix[:3, :3] = Rotation.from_matrix(rotation).as_matrix()
    return np.linalg.inv(matrix) if name.startswith("camera") else matrix


def parse_camera(fields: Any) -> Calibration:
    known = [*REQUIRED, "dist_coeffs", *POSES]
    if not isinstance(fields, dict):
        raise ValueError(f"it is not a block of fields. Each name at the top is a camera, with {', '.join(REQUIRED)}")
    if unknown := [name for name in fields if name not in known]:
        raise ValueError(f"there is no field {unknown[0]}. {suggestion(unknown[0], known)}Known: {', '.join(known)}")
    poses = [name for name in POSES if name in fields]
    if len(poses) != 1 or not all(name in fields for name in REQUIRED):
        raise ValueError(f"it needs {', '.join(REQUIRED)} and exactly one of {', '.join(POSES)}")
    width, height = (int(numbers(fields, name, (1,))[0]) for name in ("width", "height"))
    matrix = numbers(fields, "camera_matrix", (9,)).reshape(3, 3)
    if matrix[2].tolist() != [0, 0, 1] or matrix[1, 0] or min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise ValueError("camera_matrix is not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy")
    lens = numbers(fields, "dist_coeffs", (4, 5, 8)) if "dist_coeffs" in fields else np.zeros(8)
    distortion = np.pad(lens, (0, 8 - len(lens))).tolist() if lens.any() else None
    return Calibration((width, height), matrix, distortion, POSES[poses[0]], rigid_transform(fields, poses[0]))


def read(path: Path) -> dict[str, Calibration]:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of 1 MB for a calibration file. Check the path.")
    content = path.read_bytes()
    try:
        # As people type it: with tabs, pasted no-break spaces, and // comments.
        text = unicodedata.normalize("NFKC", content.decode(json.detect_encoding(content))).expandtabs(2)
        cameras = yaml.load(re.sub(r"(?<!\S)//", "#", text), Loader)
    except (RecursionError, UnicodeError, yaml.YAMLError) as error:
        raise UserError(f"{path} is not YAML or JSON in Unicode: {error}\nCorrect it, and save it as UTF-8.") from None
    if not cameras or not isinstance(cameras, dict):
        raise UserError(f"{path} names no cameras. docs/convert.md has an example of a calibration file.")
    calibrations = {}
    for name, fields in cameras.items():
        try:
            calibrations[name] = parse_camera(fields)
        except ValueError as error:
            raise UserError(f"{path}, camera {name}: {error}.") from None
    return calibrations
