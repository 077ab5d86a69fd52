"""The one episode schema: what every reader produces and every method consumes.

Positions are metres in the robot's base frame, with z up. Quaternions are wxyz. Images are upright RGB. Cameras follow
OpenCV: x right, y down, z forward, and the centre of the top left pixel at (0, 0). Observation t precedes action t.
"""

import collections
import dataclasses
import hashlib
import io
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from data_pipelines.errors import Damaged

STATE = "state"  # joint positions, or whatever the robot reports of itself
GRIPPER_POSE = "gripper_pose"  # the point between the fingertips: xyz, wxyz
GRIPPER_OPENING = "gripper_opening"  # 0 when shut on nothing, 1 when wide open
GOAL = "goal"  # what the task declares and no camera shows; a place, if it has one, comes first
TRAIN, VALIDATION = "train", "val"  # Octo and OpenVLA look for exactly these names
MAX_STEPS = 50_000
PANDA_OPENING = 0.08  # metres


def require_length(steps: int, of: str = "it") -> None:
    if not 0 < steps <= MAX_STEPS:
        raise Damaged(f"{of} has {steps} steps, and an episode has from 1 to {MAX_STEPS}")


@dataclasses.dataclass(frozen=True)
class Camera:
    name: str  # also the observation key of its frames
    height: int
    width: int
    mount: str  # "fixed" or "wrist"
    distortion: list[float] | None = None  # OpenCV's k1, k2, p1, p2, k3, k4, k5, k6; frames are stored distorted
    encoding: str = "png"

    @property
    def intrinsics(self) -> str:
        return f"{self.name}_intrinsics"

    @property
    def extrinsics(self) -> str:
        """Key of the 4 x 4 transform from the robot's base frame to the camera's."""
        return f"{self.name}_extrinsics"

    @property
    def mask(self) -> str:
        """Key of the frames in which pixel value i + 1 marks entity i."""
        return f"{self.name}_mask"


@dataclasses.dataclass(frozen=True)
class ActionSpec:
    """What an action means. Index lists are empty where actions have no such part."""

    control_mode: str
    low: list[float]
    high: list[float]
    translation: list[int]  # a step of the gripper along the base's axes
    rotation: list[int]  # a small turn about the base's axes
    gripper: int | None
    gripper_open: float | None  # the command that opens it
    metres: float  # how far a translation of 1 moves the controller's set point
    radians: float  # and how far a rotation of 1 turns it, counter-clockwise
    rate_hz: float | None = None
    limits_declared: bool = True  # else `low` and `high` are the extremes of the data

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def relative(self) -> list[int]:
        """The dimensions in which zero means "stay" and consecutive actions add up."""
        return self.translation + self.rotation


@dataclasses.dataclass(frozen=True)
class EnvironmentSpec:
    """All that it takes to rebuild a simulated environment, and to notice that it has changed."""

    simulator: str
    task: str
    control_mode: str
    image_size: int
    backend: str = "physx_cpu"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The simulator fills in the rest.
    robot: str | None = None
    control_hz: float | None = None
    versions: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    cameras: list[Camera]
    arrays: dict[str, list[int]]  # shape at one step of every observation that is not a picture
    actions: ActionSpec | None
    environment: EnvironmentSpec | None = None
    entities: list[str] = dataclasses.field(default_factory=list)  # empty without masks
    doubles: list[str] = dataclasses.field(default_factory=list)  # the arrays that are float64, not float32

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "cameras": [Camera(**camera) for camera in record["cameras"]],
            "actions": record["actions"] and ActionSpec(**record["actions"]),
            "environment": record["environment"] and EnvironmentSpec(**record["environment"]),
        }
        return cls(**record | parts)


def encode_png(picture: UInt8[np.ndarray, "height width *channels"] | Image.Image) -> bytes:
    buffer = io.BytesIO()
    # Searching for repeats takes two to four times as long, and saves under a tenth of a camera frame's bytes.
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(buffer, "png", compress_level=1, compress_type=zlib.Z_RLE)
    return buffer.getvalue()


@dataclasses.dataclass(frozen=True)
class Frames:
    """The pictures of one camera, kept compressed until they are needed."""

    encoded: list[bytes]

    @classmethod
    def encode(cls, pictures: Iterable[np.ndarray]) -> Self:
        return cls([encode_png(picture) for picture in pictures])

    def __len__(self) -> int:
        return len(self.encoded)

    def select(self, steps: Iterable[int]) -> "Frames":
        return Frames([self.encoded[step] for step in steps])

    def decode(self) -> UInt8[np.ndarray, "steps height width *channels"]:
        with ThreadPoolExecutor() as threads:
            return np.stack(list(threads.map(lambda data: np.asarray(Image.open(io.BytesIO(data))), self.encoded)))

    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.encoded)).hexdigest()


@dataclasses.dataclass(frozen=True)
class Episode:
    source_id: str
    frames: dict[str, Frames]
    arrays: dict[str, Float[np.ndarray, "steps ..."]]
    actions: Float[np.ndarray, "steps action"] | None
    scene_seed: int | None = None
    success: bool = True  # false only if it is known to be a failure
    language: str | list[str] = ""  # a list has the instruction at each step
    rewards: Float[np.ndarray, " steps"] | None = None
    split: str = TRAIN

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())) if self.actions is None else self.actions)

    def select(self, steps: np.ndarray) -> Self:
        return dataclasses.replace(
            self,
            frames={key: frames.select(steps) for key, frames in self.frames.items()},
            arrays={key: array[steps] for key, array in self.arrays.items()},
            actions=None if self.actions is None else self.actions[steps],
            language=self.language if isinstance(self.language, str) else [self.language[step] for step in steps],
            rewards=None if self.rewards is None else self.rewards[steps],
        )

    @classmethod
    def from_steps(
        cls, source_id: str, observations: Iterable[dict[str, np.ndarray]], actions: Any, **details: Any
    ) -> Self:
        """Joins flat observations, in which every uint8 array is a picture. Those are compressed as they arrive."""
        pictures, rows = collections.defaultdict(list), collections.defaultdict(list)
        for observation in observations:
            for key, value in observation.items():
                if value.dtype == np.uint8:
                    pictures[key].append(encode_png(value))
                else:
                    rows[key].append(value)
        frames = {key: Frames(encoded) for key, encoded in pictures.items()}
        arrays = {key: np.array(values, np.float32) for key, values in rows.items()}
        return cls(source_id, frames, arrays, None if actions is None else np.array(actions, np.float32), **details)
