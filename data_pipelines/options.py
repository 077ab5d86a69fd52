"""What a user may say of a source that does not say it itself. Each field is also a flag of `gap-jax convert`."""

import dataclasses
import math
from typing import Any

from data_pipelines.errors import UserError

MAX_SIDE = 4096  # pixels
ROTATIONS = {"wxyz": 4, "xyzw": 4, "rotvec": 3, "rpy": 3}


def flag(summary: str, default: Any = None, **parsing: Any) -> Any:
    """`parsing` goes to argparse."""
    return dataclasses.field(default_factory=lambda: default, metadata={"help": summary, **parsing})


def switch(summary: str) -> Any:
    return flag(summary, False, action="store_true")


def repeated(summary: str, metavar: str) -> Any:
    return flag(summary + "; may be repeated", (), action="append", metavar=metavar)


def pair(summary: str, *metavar: str, kind: type = float) -> Any:
    return flag(summary, type=kind, nargs=2, metavar=metavar)


@dataclasses.dataclass(frozen=True)
class Options:
    camera: tuple[str, ...] = repeated("keep only these cameras, under these names", "NAME=SOURCE")
    wrist: tuple[str, ...] = repeated("a camera that rides on the gripper, if its name does not say so", "NAME")
    map: tuple[str, ...] = repeated(
        "where action, state, gripper_pose, gripper_opening or goal is, as in state=a[0:3]+b", "KEY=SOURCE"
    )
    rotation: str | None = flag("how the mapped gripper_pose goes on after x, y, z", choices=tuple(ROTATIONS))
    opening_range: tuple[float, float] | None = pair("the mapped gripper_opening at both ends", "SHUT", "OPEN")
    calibration: str | None = flag("a YAML or JSON file of camera matrices and poses", metavar="FILE")
    language: str | None = flag("the instruction of every episode", metavar="TEXT")
    rate: float | None = flag("steps a second", type=float, metavar="HZ")
    control_mode: str | None = flag("what an action means, such as delta_pose or pd_ee_delta_pose", metavar="NAME")
    action_scale: tuple[float, float] | None = pair("what a step and a turn of 1 are", "METRES", "RADIANS")
    gripper_open: float | None = flag("the value of the last action that opens the gripper", type=float, metavar="X")
    flip: str | None = flag("make frames upright: reverse the rows, or turn by 180 degrees", choices=("rows", "turn"))
    resize: tuple[int, int] | None = pair("store frames at this size", "WIDTH", "HEIGHT", kind=int)
    jpeg: bool = switch("store frames as JPEG, which is smaller and changes pixels")
    drop_last_step: bool = switch("the last step holds only a closing observation, as the RLDS specification has it")
    allow_missing_chunks: bool = switch("read absent zarr chunks as the fill value")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), field.metadata.get("choices")
            if choices and value not in (None, *choices):
                raise UserError(f"{field.name} is {value!r}. Choose from: {', '.join(choices)}.")
            if field.metadata.get("action") == "append" and isinstance(value, str):
                object.__setattr__(self, field.name, (value,))
        numbers = [self.rate, self.gripper_open, *(self.opening_range or ()), *(self.action_scale or ())]
        rules = {
            "Numbers in the flags must be finite": all(n is None or math.isfinite(n) for n in numbers),
            "--rate must be positive": self.rate is None or self.rate > 0,
            "--opening_range takes two different values": len(set(self.opening_range or (0, 1))) == 2,
            "--action_scale takes a positive length": not self.action_scale or self.action_scale[0] > 0,
            f"--resize takes sides from 1 to {MAX_SIDE}": all(0 < side <= MAX_SIDE for side in self.resize or ()),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UserError(f"{broken[0]}. Correct the flag.")

    def assignments(self, field: str) -> dict[str, str]:
        pairs = [text.partition("=") for text in getattr(self, field)]
        found = {name.strip(): source.strip() for name, _, source in pairs if name.strip() and source.strip()}
        if len(found) < len(pairs):
            raise UserError(f"Write --{field} as NAME=SOURCE, once for each name. Given: {getattr(self, field)}.")
        return found

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value != getattr(Options(), name)}
