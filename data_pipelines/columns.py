"""Picks columns by the expressions of `--map`, for a conversion and for the server."""

import re
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from data_pipelines.episode import GRIPPER_OPENING, GRIPPER_POSE, require_length
from data_pipelines.errors import Damaged, UserError, suggestion
from data_pipelines.options import ROTATIONS, Options
from data_pipelines.readers.base import Pictures

MAX_VALUES = 2048  # in one step of a column that is not a camera
TERM = re.compile(r"(?P<name>.+?)(?:\[\s*(?P<start>-?\d*)\s*(?P<colon>:?)\s*(?P<stop>-?\d*)\s*\])?")


def short_name(name: str) -> str:
    """Without the format's prefix, and fit for a TFDS key."""
    return re.sub(r"\W", "_", re.sub(r"^(observations?|obs)[./](images?[./])?", "", name))


def find(name: str, columns: dict[str, Any], owner: str = "source") -> str:
    if matches := [key for key in columns if key == name] or [key for key in columns if short_name(key) == name]:
        return matches[0]
    raise UserError(f"The {owner} has no {name!r}. {suggestion(name, columns)}It has: {', '.join(columns)}.")


def is_numbers(column: Any) -> bool:
    return (
        not isinstance(column, Pictures) and column.dtype.kind in "biuf" and 0 < np.prod(column.shape[1:]) <= MAX_VALUES
    )


def load(name: str, column: Any) -> np.ndarray:
    if not is_numbers(column):
        raise UserError(f"{name} is not a column of up to {MAX_VALUES} numbers a step. Map another one.")
    require_length(column.shape[0], name)
    values = np.asarray(column[:])
    return values[:, None] if values.ndim == 1 else values


def gather(expression: str, columns: dict[str, Any], used: set[str], owner: str) -> Float[np.ndarray, "steps width"]:
    """Evaluates `a[0:3]+b`, and adds the columns that it takes whole to `used`."""
    parts = []
    for term in expression.split("+"):
        if not (match := TERM.fullmatch(term.strip())):
            raise UserError(f"--map cannot read {expression!r}. Write it as SOURCE[A:B]+SOURCE.")
        name = find(match["name"], columns, owner)
        values = load(name, columns[name])
        values = values.reshape(len(values), -1)
        start, stop = (int(match[end]) if (match[end] or "").strip("-") else None for end in ("start", "stop"))
        if start is not None and not match["colon"]:
            stop = start + 1 or None
        width, picked = values.shape[1], values[:, start:stop]
        if not picked.size or any(abs(end or 0) > width for end in (start, stop)):
            raise UserError(f"{term} reaches past the {width} values of {name}. Count from 0, and leave the end out.")
        used |= {name} if picked.shape == values.shape else set()
        parts.append(picked)
    if len({len(part) for part in parts}) > 1:
        raise Damaged(f"the parts of {expression} differ in length")
    return np.hstack(parts)


def gripper_poses(values: Float[np.ndarray, "steps width"], form: str | None) -> Float[np.ndarray, "steps 7"]:
    if form is None or values.shape[1] != 3 + ROTATIONS[form]:
        raise UserError(
            f"gripper_pose has {values.shape[1]} values. It takes x, y, z and a rotation, whose form you name: "
            "--rotation=wxyz or xyzw (4 values), rotvec or rpy (3 values, radians)."
        )
    position, turn = np.split(values, [3], axis=1)
    if form in ("wxyz", "xyzw"):
        return np.c_[position, np.roll(turn, int(form == "xyzw"), axis=1)]
    if not np.isfinite(turn).all():
        raise Damaged("its gripper_pose is not finite")
    rotations = Rotation.from_rotvec(turn) if form == "rotvec" else Rotation.from_euler("xyz", turn)
    return np.c_[position, rotations.as_quat(scalar_first=True)]


def mapped_arrays(
    roles: dict[str, str], columns: dict[str, Any], options: Options, used: set[str], owner: str = "source"
) -> dict[str, np.ndarray]:
    mapped = {key: gather(text, columns, used, owner) for key, text in roles.items()}
    if GRIPPER_POSE in mapped:
        mapped[GRIPPER_POSE] = gripper_poses(mapped[GRIPPER_POSE], options.rotation)
    if GRIPPER_OPENING in mapped and options.opening_range:
        shut, wide = options.opening_range
        mapped[GRIPPER_OPENING] = (mapped[GRIPPER_OPENING] - shut) / (wide - shut)
    return mapped
