"""From a client's keys to the policy's, with the flags and the calibration file that `gap-jax convert` takes."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines import calibration, columns, pictures
from data_pipelines.episode import GRIPPER_POSE
from data_pipelines.errors import UserError
from data_pipelines.options import Options
from data_pipelines.records import flatten
from gap_jax.policy import Policy


class Translation:
    def __init__(self, policy: Policy, options: Options, channels_first: bool = False, resize: bool = False):
        self.options, self.channels_first, self.resize = options, channels_first, resize
        self.cameras = {camera.name: camera for camera in policy.spec.cameras}
        self.names = {name: name for name in self.cameras} | options.assignments("camera")
        self.roles = options.assignments("map")
        self.calibrations = calibration.read(Path(options.calibration).expanduser()) if options.calibration else {}
        given: dict[str, Any] = {"--camera": self.names, "The calibration file": self.calibrations, "--map": self.roles}
        for flag, keys in given.items():
            known = policy.method.array_keys if flag == "--map" else list(self.cameras)
            if unknown := [key for key in keys if key not in known]:
                raise UserError(
                    f"{flag} names {unknown[0]!r}, which the policy does not read. It reads: {', '.join(known)}."
                )
        if GRIPPER_POSE in self.roles and not options.rotation:
            raise UserError("A mapped gripper_pose needs --rotation: wxyz, xyzw, rotvec or rpy.")
        for name, own in self.calibrations.items():
            if own.size != (size := (self.cameras[name].width, self.cameras[name].height)) and not resize:
                raise UserError(
                    f"{name} was calibrated at {own.size}, and the policy takes {size}. "
                    "Add --resize, or correct the file."
                )
        self.policy = policy.with_lenses({name: own.distortion for name, own in self.calibrations.items()})

    def inputs(self) -> dict[str, Any]:
        """What a client must send, for the handshake."""
        supplied = {
            key for name in self.calibrations for key in (self.cameras[name].intrinsics, self.cameras[name].extrinsics)
        }
        inputs: dict[str, Any] = {}
        for key, described in self.policy.metadata["inputs"].items():
            if key in self.cameras:
                height, width, _ = (
                    [*self.calibrations[key].size[::-1], 3] if key in self.calibrations else described["shape"]
                )
                inputs[self.names[key]] = described | {
                    "shape": [3, height, width] if self.channels_first else [height, width, 3]
                }
            elif key in self.roles:
                inputs[self.roles[key]] = {"used_as": key, "dtype": "float32"}
            elif key not in supplied:
                inputs[key] = described
        return inputs

    def frame(self, name: str, frame: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
        """The frame for the policy, and the size that it came in."""
        camera = self.cameras[name]
        frame = np.moveaxis(frame, 0, -1) if self.channels_first and frame.ndim == 3 else frame
        if frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
            raise UserError(
                f"{self.names[name]} is {frame.dtype} of shape {frame.shape}. Send {self.inputs()[self.names[name]]}."
            )
        image = Image.fromarray(frame)
        if name in self.calibrations and image.size != self.calibrations[name].size:
            raise UserError(
                f"{self.names[name]} is {image.size} pixels, and was calibrated at {self.calibrations[name].size}."
            )
        size = (camera.width, camera.height) if self.resize else image.size
        return np.asarray(pictures.upright(image, self.options.flip, size)), image.size

    def mapped(self, key: str, sent: dict[str, np.ndarray]) -> np.ndarray:
        """The sources of a key that the policy follows have its time axis too."""
        in_time = key in self.policy.history_keys
        rows = {name: np.atleast_1d(value) if in_time else np.atleast_1d(value)[None] for name, value in sent.items()}
        values = columns.mapped_arrays({key: self.roles[key]}, rows, self.options, set(), "observation")[key]
        return values if in_time else values[0]

    def __call__(self, message: dict[Any, Any]) -> dict[str, np.ndarray]:
        sent = {}
        for key, value in flatten(message, separator="/"):
            try:
                sent[key] = np.asarray(value)
            except ValueError:
                raise UserError(f"{key} has rows of different lengths. Send an array.") from None
        observation = sent | {key: self.mapped(key, sent) for key in self.roles}
        for key in {*self.roles, GRIPPER_POSE} & set(self.policy.inputs) & set(observation):
            self.policy.checked(key, observation[key])  # before a wrist camera's pose is worked out from it
        for name, camera in self.cameras.items():
            given = sent[columns.find(self.names[name], sent, "observation")]
            in_time = (
                name in self.policy.history_keys and given.ndim == 4 and 0 < len(given) <= self.policy.history_steps
            )
            frames, (size, *_) = zip(
                *(self.frame(name, frame) for frame in (given if in_time else [given])), strict=True
            )
            observation[name] = np.stack(frames) if in_time else frames[0]
            if (own := self.calibrations.get(name)) and camera.extrinsics in self.policy.inputs:
                pose = observation[columns.find(GRIPPER_POSE, observation, "observation")]
                observation |= {
                    camera.intrinsics: own.intrinsics,
                    camera.extrinsics: own.extrinsics(1, np.atleast_2d(pose)[-1:])[0],
                }
            if camera.intrinsics in observation and camera.intrinsics in self.policy.inputs:
                matrix = self.policy.checked(camera.intrinsics, observation[camera.intrinsics])
                observation[camera.intrinsics] = pictures.rescaling(size, frames[0].shape[1::-1]) @ matrix
        return observation
