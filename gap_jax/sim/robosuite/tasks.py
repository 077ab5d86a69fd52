"""What differs between RoboMimic's tasks, by the names in their MuJoCo models."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

GRIP_SITE, HAND = "gripper0_right_grip_site", "gripper0_right_right_gripper"
FINGERS = ("gripper0_right_leftfinger", "gripper0_right_rightfinger")


class Layout(NamedTuple):
    name: str  # robosuite's
    objects: dict[str, str]  # bodies by entity; the first is the one to be grasped first
    camera: str = "agentview"
    step_limit: int = 400
    tables: tuple[str, ...] = ("table",)  # the objects start on the first
    resizable: bool = False


TASKS = {
    "robomimic/Lift": Layout("Lift", {"cube": "cube_main"}, resizable=True),
    "robomimic/Can": Layout("PickPlaceCan", {"can": "Can_main"}, tables=("bin1", "bin2"), resizable=True),
    "robomimic/Square": Layout("NutAssemblySquare", {"nut": "SquareNut_main", "peg": "peg1"}),
    "robomimic/ToolHang": Layout(
        "ToolHang", {"frame": "frame_root", "tool": "tool_root", "stand": "stand_root"}, "sideview", 700
    ),
}


def pose_of(part: Any) -> Float[np.ndarray, "4 4"]:
    """Of a body, a site or a camera, in the world frame."""
    pose = np.eye(4)
    pose[:3] = np.c_[part.xmat.reshape(3, 3), part.xpos]
    return pose
