"""A trained policy, as rollouts, the server and robots call it."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from data_pipelines.episode import GRIPPER_POSE, DatasetSpec
from data_pipelines.errors import UserError
from gap_jax import runtime, saved
from gap_jax.adapters.grouping import Points
from gap_jax.backbones.backbone import PackedFeatures
from gap_jax.methods.base import make_method
from gap_jax.program import shared_program

Chunk = Float[np.ndarray, "horizon action"]


class Policy:
    """Execute the first `metadata["execute_steps"]` actions of each chunk, then call `infer` again.

    The keys in `metadata["history_keys"]` have a leading axis of the steps since the last call, which ends with now.
    """

    def __init__(self, record: dict[str, Any], params: Any, constants: Any, backbone: str | None = None):
        self.record = record
        self.config = ConfigDict(record["config"])
        self.config.backbone.name = backbone or self.config.backbone.name
        self.spec = DatasetSpec.from_json(record["spec"])
        self.method = make_method(self.config, self.spec)
        self._program = shared_program(self.config, self.spec, record["backbone_sha256"])
        self.backbone = self._program.backbone
        self._weights = jax.device_put((self.backbone.params, params, constants))
        self._initial_memory = jax.device_get(self.method.initial_memory(constants))
        self._watcher = self.method.watcher(self._weights[2], self.backbone)
        self.inputs: dict[str, tuple[tuple[int, ...], str]] = {
            camera.name: ((camera.height, camera.width, 3), "uint8") for camera in self.spec.cameras
        }
        self.inputs |= {key: (tuple(self.spec.arrays[key]), "float32") for key in self.method.array_keys}
        self.history_keys, self.history_steps = self.method.history_keys, self.config.execute_steps
        self.metadata = {
            "method": self.config.name,
            "horizon": self.config.head.horizon,
            "execute_steps": self.config.execute_steps,
            "action_dim": self.method.actions.size,
            "control_mode": self.method.actions.control_mode,
            "rate_hz": self.method.actions.rate_hz,
            "inputs": {key: {"shape": list(shape), "dtype": dtype} for key, (shape, dtype) in self.inputs.items()},
            "history_keys": self.history_keys,
        }
        self.reset()

    @classmethod
    def load(cls, source: str | os.PathLike[str], backbone: str | None = None) -> Self:
        runtime.configure()
        return cls(*saved.read_policy(source), backbone)

    def fork(self) -> Self:
        """Another policy with an episode of its own, sharing this one's weights and compiled code."""
        twin = copy.copy(self)
        twin.reset()
        return twin

    def with_lenses(self, distortions: Mapping[str, list[float] | None]) -> Self:
        """For cameras, by name, whose lenses are not those of the demonstrations."""
        if all(distortions.get(camera.name, camera.distortion) == camera.distortion for camera in self.spec.cameras):
            return self
        record = copy.deepcopy(self.record)
        for camera in record["spec"]["cameras"]:
            camera["distortion"] = distortions.get(camera["name"], camera.get("distortion"))
        return type(self)(record, *self._weights[1:], backbone=self.config.backbone.name)  # type: ignore[misc]

    def reset(self, seed: int = 0) -> None:
        """Starts an episode. Its sampling noise follows from `seed` and the run's own seed."""
        self._memory, self._seed, self._calls = self._initial_memory, seed, 0
        self._watched = None

    def example_observation(self) -> dict[str, np.ndarray]:
        blank = {key: np.zeros(shape, dtype) for key, (shape, dtype) in self.inputs.items()}
        example = blank | {key: np.array(self.record["example"][key], np.float32) for key in self.method.array_keys}
        return example | {key: example[key][None] for key in self.history_keys}

    def infer(self, observation: Mapping[str, Any]) -> dict[str, Chunk]:
        batch = {key: value[None] for key, value in self.checked_observation(observation).items()}
        return {"actions": self.infer_together([self], batch)[0]}

    def present(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Without the earlier steps."""
        return {key: value[-1] if key in self.history_keys else value for key, value in observation.items()}

    def filled(self, history: np.ndarray) -> np.ndarray:
        """As many steps as the program takes. Before the first of them the robot was as it is then."""
        return history[np.maximum(np.arange(len(history) - self.history_steps, len(history)), 0)]

    def infer_together(
        self, forks: Sequence["Policy | None"], observations: Mapping[str, Any]
    ) -> Float[np.ndarray, "forks horizon action"]:
        """One compiled call for several episodes. `observations` have a row for each, and may lie on the device.
        Their histories are `filled`.

        Rows whose fork is None are skipped, which keeps the batch's shape, and so its program, the same.
        """
        stand_ins = [fork or self for fork in forks]
        memories = jax.tree.map(lambda *rows: np.stack(rows), *(fork._memory for fork in stand_ins))
        counters = np.array([[self.config.seed, fork._seed, fork._calls] for fork in stand_ins], np.uint32)
        asked, wanted = np.array([fork is not None for fork in forks]), {key: observations[key] for key in self.inputs}
        watched: dict[int, Any] = {}
        if self._watcher:
            for row in np.flatnonzero(asked).tolist():
                watched[row] = self._watcher(stand_ins[row]._watched, {k: x[row] for k, x in wanted.items()}, True)
            more = [watched.get(row, watched[min(watched)])[1] for row in range(len(forks))]
            wanted |= jax.tree.map(lambda *rows: np.stack(rows), *more)
        actions, memories = jax.device_get(self._program.act(self._weights, memories, wanted, counters, asked))
        if not np.isfinite(actions[asked]).all():
            raise UserError(
                "The observation leads to actions that are not finite. Check its calibration and its units."
            )
        for row, fork in enumerate(forks):
            if fork:
                fork._memory, fork._calls = jax.tree.map(lambda x, row=row: x[row], memories), fork._calls + 1
                fork._watched = watched[row][0] if watched else None
        return np.clip(actions, self.method.actions.low, self.method.actions.high, dtype=np.float32)

    def landmarks(self, observation: Mapping[str, Any]) -> dict[str, Float[np.ndarray, "groups points 2"]]:
        """The keypoints or anchors in each camera's pixels, NaN where there are none. Leaves the episode as it is."""
        return {camera: np.asarray(points.pixels) for camera, points in self.points(observation)[0].items()}

    def points(
        self, observation: Mapping[str, Any], with_features: bool = False
    ) -> tuple[dict[str, Points], dict[str, PackedFeatures]]:
        """With what else the method knows of them, and if asked the backbone's features, each by camera."""
        checked = self.checked_observation(observation)
        checked |= self._watcher(self._watched, checked, False)[1] if self._watcher else {}
        return jax.device_get(self._program.points(self._weights, self._memory, checked, with_features))

    def checked(self, key: str, value: Any) -> np.ndarray:
        (shape, dtype), value, in_time = self.inputs[key], np.asarray(value), key in self.history_keys
        right_type = value.dtype == dtype if dtype == "uint8" else value.dtype.kind in "fiu"
        if in_time and (value.shape[1:] != shape or not right_type or not 0 < len(value) <= self.history_steps):
            raise UserError(
                f"{key} is {value.dtype} of shape {value.shape}. This policy follows it between calls: pass {dtype} of "
                f"shape {('T', *shape)}, a row for each of the 1 to {self.history_steps} steps since the last call."
            )
        if value.shape[in_time:] != shape or not right_type:
            raise UserError(f"{key} is {value.dtype} of shape {value.shape}. Pass {dtype} of shape {shape}.")
        if dtype != "uint8" and not (np.abs(value.astype(float)) <= np.finfo(np.float32).max).all():
            raise UserError(f"{key} holds a value that is not finite. Check the sensor that it comes from.")
        if key == GRIPPER_POSE and np.abs(np.linalg.norm(value[..., 3:], axis=-1) - 1).max() > 0.01:
            raise UserError(f"{GRIPPER_POSE} does not end in a unit quaternion. Pass x, y, z, qw, qx, qy, qz.")
        return (self.filled(value) if in_time else value).astype(dtype, copy=False)

    def checked_observation(self, observation: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if missing := [key for key in self.inputs if key not in observation]:
            raise UserError(f"The observation lacks {missing}. This policy expects the keys {list(self.inputs)}.")
        return {key: self.checked(key, observation[key]) for key in self.inputs}
