"""The heading frame: the base frame turned about the vertical with the gripper. Works on NumPy and JAX arrays alike.

A pose is (x, y, z, yaw). Policies act in this frame, which is also the one that a wrist camera sees.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

Values = Any  # a NumPy or a JAX array


def wrap(angle: Values) -> Values:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def circular_mean(angles: Float[np.ndarray, "samples ..."]) -> Float[np.ndarray, "..."]:
    return np.angle(np.nanmean(np.exp(1j * angles), axis=0))


def turn(vectors: Float[Values, "... n"], angle: Float[Values, "..."]) -> Float[Values, "... n"]:
    """Turns the first two components about the vertical."""
    xp = vectors.__array_namespace__()
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], xp.cos(angle), xp.sin(angle)
    return xp.concat([xp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1), vectors[..., 2:]], axis=-1)


def pose_and_tilt(
    gripper_pose: Float[Values, "... 7"], reference: Float[Values, "4"]
) -> tuple[Float[Values, "... 4"], Float[Values, "... 2"]]:
    """Splits the rotation from `reference` into a yaw and a tilt, which is in the heading frame and about radians."""
    xp = gripper_pose.__array_namespace__()
    scalar, vector = gripper_pose[..., 3:4], gripper_pose[..., 4:]
    w = scalar[..., 0] * reference[0] + (vector * reference[1:]).sum(-1)
    axis = reference[0] * vector - scalar * reference[1:] - xp.cross(vector, reference[1:])
    half_yaw = xp.atan2(axis[..., 2], w)
    pose = xp.concat([gripper_pose[..., :3], wrap(2 * half_yaw)[..., None]], axis=-1)
    return pose, 2 * turn(axis[..., :2], -half_yaw)


def relative(poses: Float[Values, "... 4"], origin: Float[Values, "... 4"]) -> Float[Values, "... 4"]:
    """`poses` as seen from `origin`."""
    xp = poses.__array_namespace__()
    difference = turn(poses - origin, -origin[..., 3])
    return xp.concat([difference[..., :3], wrap(difference[..., 3:])], axis=-1)


def turn_actions(actions: Float[Values, "... action"], angle: Float[Values, "..."], spec: Any) -> Values:
    """Turns the step and the rotation of each action about the vertical."""
    xp = actions.__array_namespace__()
    columns = list(xp.unstack(actions, axis=-1))
    for x, y, _ in filter(None, (spec.translation, spec.rotation)):
        turned = turn(xp.stack([columns[x], columns[y]], axis=-1), angle)
        columns[x], columns[y] = turned[..., 0], turned[..., 1]
    return xp.stack(columns, axis=-1)
