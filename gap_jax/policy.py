"""A trained policy, as rollouts and robots call it."""

import copy
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from data_pipelines import buckets
from data_pipelines.episode import GRIPPER_POSE, DatasetSpec
from data_pipelines.errors import UserError
from gap_jax import runtime
from gap_jax.backbones.backbone import Backbone, encode
from gap_jax.methods.base import Observation, make_method
from gap_jax.training import checkpoints


class Policy:
    """Execute the first `metadata["execute_steps"]` actions of each chunk, then call `infer` again."""

    def __init__(self, record: dict[str, Any], params: Any, constants: Any, backbone: str | None = None):
        self.record = record
        self.config = ConfigDict(record["config"])
        self.spec = DatasetSpec.from_json(record["spec"])
        self.method = make_method(self.config, self.spec)
        self.config.backbone.name = backbone or self.config.backbone.name
        self._backbone = Backbone(**self.config.backbone)
        if self._backbone.weights_digest != record["backbone_sha256"]:
            raise UserError(
                f"The weights of {self.config.backbone.name} are not those that this policy was trained on (SHA-256 "
                f"{self._backbone.weights_digest}, not {record['backbone_sha256']}). Restore the original file."
            )
        self._weights = jax.device_put((self._backbone.params, params, constants))
        self._initial_memory = self.method.initial_memory(constants)
        self._act, self._landmarks = jax.jit(self._traced_act), jax.jit(self._traced_landmarks)
        self._inputs: dict[str, tuple[tuple[int, ...], str]] = {
            camera.name: ((camera.height, camera.width, 3), "uint8") for camera in self.spec.cameras
        }
        self._inputs |= {key: (tuple(self.spec.arrays[key]), "float32") for key in self.method.array_keys}
        self.metadata = {
            "method": self.config.name,
            "horizon": self.config.head.horizon,
            "execute_steps": self.config.execute_steps,
            "action_dim": self.method.actions.size,
            "control_mode": self.method.actions.control_mode,
            "inputs": {key: {"shape": list(shape), "dtype": dtype} for key, (shape, dtype) in self._inputs.items()},
        }
        self.reset()

    @classmethod
    def load(cls, folder: str | os.PathLike[str], backbone: str | None = None) -> Self:
        if buckets.is_remote(folder):
            with buckets.working_copy(buckets.locate(folder), writes=False) as local:
                return cls.load(local, backbone)
        runtime.configure()
        checkpoint = checkpoints.latest(Path(folder) / "checkpoints")
        if checkpoint is None:
            raise UserError(f"{folder} holds no trained policy. Give the folder that `gap-jax run` or `train` wrote.")
        record = checkpoints.read_record(checkpoint)
        if "config" not in record:
            raise UserError(f"{folder} holds one part of a policy. Give the run's own folder, with its config.json.")
        if int(checkpoint.name) < (steps := record["config"]["train"]["steps"]):
            raise UserError(
                f"Training in {folder} stopped at step {checkpoint.name} of {steps}. Run the same command to finish it."
            )
        params, constants = checkpoints.read_model(checkpoint)
        return cls(record, params, constants, backbone)

    def fork(self) -> Self:
        """Another policy with an episode of its own, sharing this one's weights and compiled code."""
        twin = copy.copy(self)
        twin.reset()
        return twin

    def reset(self, seed: int = 0) -> None:
        """Starts an episode. Its sampling noise follows from `seed` and the run's own seed."""
        self._memory, self._seed, self._calls = self._initial_memory, seed, 0

    def example_observation(self) -> dict[str, np.ndarray]:
        blank = {key: np.zeros(shape, dtype) for key, (shape, dtype) in self._inputs.items()}
        return blank | {key: np.array(self.record["example"][key], np.float32) for key in self.method.array_keys}

    def infer(self, observation: Mapping[str, Any]) -> dict[str, Float[np.ndarray, "horizon action"]]:
        counters = np.array([self._seed, self._calls], np.uint32)
        actions, self._memory = self._act(self._weights, self._memory, self._checked(observation), counters)
        self._calls += 1
        return {"actions": np.clip(actions, self.method.actions.low, self.method.actions.high, dtype=np.float32)}

    def landmarks(self, observation: Mapping[str, Any]) -> dict[str, Float[np.ndarray, "groups points 2"]]:
        """The keypoints or anchors in each camera's pixels, NaN where there are none. Leaves the episode as it is."""
        return jax.device_get(self._landmarks(self._weights, self._memory, self._checked(observation)))

    def _checked(self, observation: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if missing := [key for key in self._inputs if key not in observation]:
            raise UserError(f"The observation lacks {missing}. This policy expects the keys {list(self._inputs)}.")
        checked = {}
        for key, (shape, dtype) in self._inputs.items():
            value = np.asarray(observation[key])
            right_type = value.dtype == dtype if dtype == "uint8" else value.dtype.kind in "fiu"
            if value.shape != shape or not right_type:
                raise UserError(f"{key} is {value.dtype} of shape {value.shape}. Pass {dtype} of shape {shape}.")
            checked[key] = value.astype(dtype, copy=False)
            if dtype != "uint8" and not np.isfinite(checked[key]).all():
                raise UserError(f"{key} holds a value that is not finite. Check the sensor that it comes from.")
        if GRIPPER_POSE in checked and abs(np.linalg.norm(checked[GRIPPER_POSE][3:]) - 1) > 0.01:
            raise UserError(f"{GRIPPER_POSE} does not end in a unit quaternion. Pass x, y, z, qw, qx, qy, qz.")
        return checked

    def _features(self, backbone_params: Any, observation: Observation) -> dict[str, Any]:
        """Cameras of one size share a batch."""
        features: dict[str, Any] = {}
        for size in {(camera.height, camera.width) for camera in self.spec.cameras}:
            names = [camera.name for camera in self.spec.cameras if (camera.height, camera.width) == size]
            images = jax.numpy.stack([observation[name] for name in names])
            encoded = encode(self._backbone.model, self._backbone.image_size, backbone_params, images)
            features.update(zip(names, encoded, strict=True))
        return features

    def _traced_act(self, weights: Any, memory: Any, observation: Observation, counters: Array) -> tuple[Array, Any]:
        backbone_params, params, constants = weights
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(self.config.seed), counters[0]), counters[1])
        features = functools.partial(self._features, backbone_params, observation)
        return self.method.act(params, constants, memory, observation, features, key)

    def _traced_landmarks(self, weights: Any, memory: Any, observation: Observation) -> dict[str, Array]:
        backbone_params, params, constants = weights
        features = functools.partial(self._features, backbone_params, observation)
        return self.method.landmarks(params, constants, memory, observation, features)
