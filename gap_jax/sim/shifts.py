"""Domain shifts: from a name and a scene's seed to plain values, which each simulator then applies."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from data_pipelines.errors import UserError, suggestion
from gap_jax.looks import DEVELOPMENT, REPORTING, Colour, Looks

NONE = "none"
Transform = Float[np.ndarray, "4 4"]
OPTIONS = {"dev": "dev", "shade": "shade", "cm": r"(\d+\.?\d*|\.\d+)cm", "deg": r"(\d+\.?\d*|\.\d+)deg"}
MAX_CM, MAX_DEGREES, MAX_CAMERAS = 100, 180, 16
DISTRACTOR_COUNT = 3
CLEARANCE, MARGIN = 0.06, 0.1  # metres: from every other object's side, and around the box that holds the task's


@dataclasses.dataclass(frozen=True)
class Shift:
    kind: str = NONE
    looks: Looks = REPORTING
    metres: float = 0.0
    degrees: float = 0.0
    resize: bool = True


@dataclasses.dataclass(frozen=True)
class Distractor:
    shape: str
    colour: Colour
    yaw: float


@dataclasses.dataclass(frozen=True)
class Variation:
    """How one scene differs from the unshifted one of the same seed."""

    light: Colour | None = None  # a gain for each channel
    light_turn: Transform | None = None
    table: UInt8[np.ndarray, "side side 3"] | None = None
    distractors: tuple[Distractor, ...] = ()
    spots: Float[np.ndarray, "tries 2"] | None = None  # where to try them, as shares of the workspace
    camera: Transform | None = None  # in each fixed camera's own frame
    miscalibration: tuple[Transform, ...] = ()  # for each camera, in its own frame
    size: float = 1.0
    shade: tuple[float, float] | None = None

    def shaded(self, colours: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 3"]:
        (saturation, value), brightest = self.shade or (1, 1), colours.max(axis=-1, keepdims=True)
        return value * (brightest - saturation * (brightest - colours))

    def distractor_places(self, boxes: Float[np.ndarray, "n 2 3"], table: Float[np.ndarray, "2 2"]) -> list[np.ndarray]:
        """Among the boxes around the task's objects, and clear of them. Each has its least and its greatest corner."""
        assert self.spots is not None
        taken = boxes[..., :2]
        low, high = np.clip([taken[:, 0].min(0) - MARGIN, taken[:, 1].max(0) + MARGIN], *table)
        spots = (low + self.spots * (high - low))[:, None]
        for _ in self.distractors:
            room = np.linalg.norm(spots - spots.clip(taken[:, 0], taken[:, 1]), axis=-1).min(1)
            taken = np.vstack([taken, [spots[np.minimum(room, CLEARANCE).argmax()] + [[-0.02], [0.02]]]])
        return list(taken[len(boxes) :].mean(axis=1))


UNCHANGED = Variation()


def displacement(rng: np.random.Generator, metres: float, degrees: float) -> Transform:
    """Exactly that far, in a direction and about an axis that are drawn at random."""
    from scipy.spatial.transform import Rotation

    direction, axis = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    transform = np.eye(4)
    transform[:3] = np.c_[Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix(), metres * direction]
    return transform


def lighting(shift: Shift, rng: np.random.Generator) -> Variation:
    tint, yaw = shift.looks.colour(rng, (0.15, 0.3), (1, 1)), rng.uniform(np.pi / 3, 5 * np.pi / 3)
    turn = np.eye(4)
    turn[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    return Variation(light=rng.uniform(0.4, 1.6) * tint / tint.mean(), light_turn=turn @ displacement(rng, 0, 25))


def distractors(shift: Shift, rng: np.random.Generator) -> Variation:
    drawn = [
        Distractor(rng.choice(shift.looks.shapes), shift.looks.colour(rng, (0.7, 1), (0.6, 1)), rng.uniform(0, np.pi))
        for _ in range(DISTRACTOR_COUNT)
    ]
    return Variation(distractors=tuple(drawn), spots=rng.random((200, 2)))


def other_object(shift: Shift, rng: np.random.Generator) -> Variation:
    saturation, value = np.power(shift.looks.shade, rng.uniform(0.5, 1))
    return Variation(shade=(saturation, value), size=rng.uniform(0.8, 1.2) if shift.resize else 1.0)


KINDS: dict[str, tuple[Callable[[Shift, np.random.Generator], Variation], dict[str, Any]]] = {
    # How to draw it, and its options with their defaults.
    NONE: (lambda shift, rng: UNCHANGED, {}),
    "lighting": (lighting, {"dev": None}),
    "table": (lambda shift, rng: Variation(table=shift.looks.texture(rng, (0.3, 0.8))), {"dev": None}),
    "distractors": (distractors, {"dev": None}),
    "camera": (
        lambda shift, rng: Variation(camera=displacement(rng, shift.metres, shift.degrees)),
        {"dev": None, "cm": 5, "deg": 5},
    ),
    "calibration": (
        lambda shift, rng: Variation(
            miscalibration=tuple(displacement(rng, shift.metres, shift.degrees) for _ in range(MAX_CAMERAS))
        ),
        {"dev": None, "cm": 1, "deg": 1},
    ),
    "object": (other_object, {"dev": None, "shade": None}),
}


def parse(text: str) -> Shift:
    """KIND, then options after colons, as in `table:dev` or `calibration:2cm:1.5deg`."""
    kind, *words = text.split(":")
    if kind not in KINDS:
        raise UserError(f"There is no shift {kind!r}. {suggestion(kind, KINDS)}Choose from: {', '.join(KINDS)}.")
    allowed = KINDS[kind][1]
    given: dict[str, Any] = {}
    for word in words:
        matches = {name: found for name in allowed if (found := re.fullmatch(OPTIONS[name], word))}
        if not matches or given.keys() & matches:
            forms = ", ".join(f":{default or ''}{name}" for name, default in allowed.items()) or "nothing"
            raise UserError(f"The shift {kind} cannot take :{word} there. It takes, once each: {forms}.")
        given |= {name: float(found[1]) if found.groups() else True for name, found in matches.items()}
    values = allowed | given
    if (values.get("cm") or 0) > MAX_CM or (values.get("deg") or 0) > MAX_DEGREES:
        raise UserError(f"The shift {text} is too large. Give at most {MAX_CM}cm and {MAX_DEGREES}deg.")
    looks = DEVELOPMENT if values.get("dev") else REPORTING
    return Shift(kind, looks, values.get("cm", 0) / 100, values.get("deg", 0), not values.get("shade"))


def draw(text: str, seed: int) -> Variation:
    """From a stream of its own, so that the rest of the scene stays what it is without the shift."""
    shift = parse(text)
    rng = np.random.default_rng([seed, list(KINDS).index(shift.kind), shift.looks is DEVELOPMENT])
    return KINDS[shift.kind][0](shift, rng)


def cannot_resize(task: str) -> UserError:
    return UserError(f"The objects of {task} must fit its fixtures, and cannot be resized. Use the shift object:shade.")
