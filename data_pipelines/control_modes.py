"""What actions mean, by the name of their control mode."""

import dataclasses

import numpy as np

from data_pipelines.episode import ActionSpec
from data_pipelines.errors import UserError
from data_pipelines.options import Options

UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class Mode:
    arm: int  # values before the gripper's, if there is one
    scale: tuple[float, float] | None  # metres and radians of a unit, if the arm's values are steps of the gripper
    gripper_open: float | None
    normalised: bool  # to -1 and 1


MODES = {
    "delta_pose": Mode(6, (1.0, 1.0), None, False),
    "delta_position": Mode(3, (1.0, 0.0), None, False),
    # ManiSkill's Panda. It scales turns by their lower bound, which reverses their sign.
    "pd_ee_delta_pose": Mode(6, (0.1, -0.1), 1.0, True),
    "pd_ee_delta_pos": Mode(3, (0.1, 0.0), 1.0, True),
    "pd_joint_delta_pos": Mode(7, None, 1.0, True),
    "pd_joint_pos": Mode(7, None, 1.0, False),
    # robosuite
    "OSC_POSE": Mode(6, (0.05, 0.5), -1.0, True),
    "OSC_POSITION": Mode(3, (0.05, 0.0), -1.0, True),
}


def describe(options: Options, size: int, insist: bool) -> ActionSpec:
    """Of a mode that does not fit the actions' width only the name is kept, unless the user `insist`s on it."""
    name = options.control_mode or UNKNOWN
    mode = MODES.get(name)
    if mode and size not in (mode.arm, mode.arm + 1):
        if insist:
            raise UserError(
                f"{name} has {mode.arm} values for the arm and one for the gripper, but the actions have {size}. "
                "Choose another --control_mode, or pick the columns with --map action=SOURCE[A:B]."
            )
        mode = None
    gripper_open = options.gripper_open
    if mode and size > mode.arm and gripper_open is None:
        if (gripper_open := mode.gripper_open) is None:
            raise UserError(f"{name} ends in the gripper's command. Say which value opens it, as in --gripper_open=1.")
    elif mode and size == mode.arm:
        gripper_open = None
    steps = list(range(mode.arm)) if mode and mode.scale else []
    metres, radians = (options.action_scale or mode.scale) if mode and mode.scale else (0.0, 0.0)
    limit = 1.0 if (declared := bool(mode and mode.normalised)) else 0.0
    return ActionSpec(
        control_mode=name,
        low=[-limit] * size,
        high=[limit] * size,
        translation=steps[:3],
        rotation=steps[3:],
        gripper=None if gripper_open is None else size - 1,
        gripper_open=gripper_open,
        metres=metres,
        radians=radians if steps[3:] else 0.0,
        rate_hz=options.rate,
        limits_declared=declared,
    )


def with_extremes(spec: ActionSpec, ranges: list[list[list[float]]]) -> ActionSpec:
    """Limits that nobody declared become the data's extremes, alike for all axes of a step and of a turn."""
    if spec.limits_declared:
        return spec
    low, high = np.min(ranges, axis=(0, 1)), np.max(ranges, axis=(0, 1))
    for part in filter(None, (spec.translation, spec.rotation)):
        high[part] = np.abs([low[part], high[part]]).max()
        low[part] = -high[part]
    return dataclasses.replace(spec, low=low.tolist(), high=high.tolist())
