"""What only a simulator knows. It scores and explains rollouts, and never reaches a policy."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

GRIPPER, DISTRACTOR = "gripper", "distractor"
STAGES = ("reached", "grasped", "carried", "collided")
REACH, CARRY = 0.015, 0.05  # metres
LEAST_FORCE = 0.5  # newtons


class Sight(NamedTuple):
    """One camera's."""

    mask: UInt8[np.ndarray, "height width"]  # i + 1 marks entity i
    depth: Float[np.ndarray, "height width"]  # metres along the camera's axis
    intrinsics: Float[np.ndarray, "3 3"]
    extrinsics: Float[np.ndarray, "4 4"]


class Truth(NamedTuple):
    entities: list[str]  # the gripper, the task's objects, and any distractors
    poses: Float[np.ndarray, "entities 4 4"]  # in the robot's base frame
    sights: dict[str, Sight]


class Touch(NamedTuple):
    """Of the object that the task has the robot move."""

    distance: float  # from the point between the fingertips to the box around it
    position: Float[np.ndarray, "3"]
    gripped: bool  # both fingers press on it, on opposite sides
    collision: bool  # the robot presses on something that it is not meant to move


def is_gripped(presses: Float[np.ndarray, "fingers 3"]) -> bool:
    return bool(np.linalg.norm(presses, axis=1).min() > LEAST_FORCE and presses[0] @ presses[1] < 0)


def distance_to_box(point: Float[np.ndarray, "3"], corners: Float[np.ndarray, "2 3"]) -> float:
    return float(np.linalg.norm(point - np.clip(point, *corners)))


@dataclasses.dataclass
class Progress:
    """Which of `STAGES` a rollout has shown so far."""

    start: Float[np.ndarray, "3"]
    stages: dict[str, bool] = dataclasses.field(default_factory=lambda: dict.fromkeys(STAGES, False))

    def take_in(self, touch: Touch) -> None:
        carried = touch.gripped and np.linalg.norm(touch.position - self.start) >= CARRY
        now = (touch.distance <= REACH or touch.gripped, touch.gripped, carried, touch.collision)
        self.stages = {name: self.stages[name] or bool(shown) for name, shown in zip(STAGES, now, strict=True)}
