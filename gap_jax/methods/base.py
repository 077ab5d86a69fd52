"""What the pipeline and the `Policy` object ask of a method."""

import abc
import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Array, Float

from data_pipelines import rlds
from data_pipelines.chunks import merge_idle_steps
from data_pipelines.episode import DatasetSpec, Episode
from data_pipelines.errors import UserError
from gap_jax.adapters.grouping import Points
from gap_jax.backbones.backbone import Backbone, PackedFeatures
from gap_jax.heads.diffusion import Diffusion
from gap_jax.training.step import Objective

Built = TypeVar("Built")
Observation = dict[str, Array]
Features = Callable[[], dict[str, PackedFeatures]]  # by camera; a call runs the backbone
# Work that cannot be compiled, done before `act`: from its state (None at first), an observation and whether the
# policy is about to act, to its next state and further observations.
Watcher = Callable[[Any, Mapping[str, np.ndarray], bool], tuple[Any, dict[str, np.ndarray]]]


def calibration_keys(spec: DatasetSpec) -> list[str]:
    return [key for camera in spec.cameras for key in (camera.intrinsics, camera.extrinsics)]


def history_of(key: str) -> str:
    """Under this name a method finds the last `execute_steps` values of one of its `history_keys`."""
    return f"{key}_history"


@dataclasses.dataclass(frozen=True)
class Training:
    """What a method may draw on while it builds its objectives. Runs that train together have the same one."""

    dataset: rlds.Dataset
    backbone: Backbone
    adapters: Callable[[Array], dict[str, Any]]  # GAP's, by camera mount; random, by the key, if `pretrain.steps` is 0
    built: dict[str, Any] = dataclasses.field(default_factory=dict)

    def once(self, name: str, build: Callable[[], Built]) -> Built:
        """For whatever does not depend on a run's seed or rates."""
        if name not in self.built:
            self.built[name] = build()
        return self.built[name]


class Method(abc.ABC):
    gripper_groups = 0  # how many of the first groups of points are meant to lie on the gripper
    tracks_points = False  # whether each other group follows one object, so that its failures can be explained

    def __init__(self, config: Any, spec: DatasetSpec):
        """Refuses data that the method cannot learn from."""
        if spec.actions is None:
            raise UserError("The dataset has no actions, so no policy can be trained on it. Bring demonstrations.")
        self.config, self.spec, self.actions = config, spec, spec.actions

    def require(self, name: str, keys: list[str], steps_as_actions: bool = False) -> None:
        """Refuses data without cameras or one of `keys`."""
        missing = [key for key in keys if key not in self.spec.arrays] + ["a camera"] * (not self.spec.cameras)
        if steps_as_actions and not self.actions.translation:
            missing.append(f"gripper steps as actions (it has {self.actions.control_mode})")
        if missing:
            raise UserError(
                f"{name} needs calibrated cameras and the gripper's pose, and the data lacks: {', '.join(missing)}. "
                "Add them, or use --config=gap, which works without."
            )

    def diffusion(self, action_size: int) -> Diffusion:
        return Diffusion(action_size, **self.config.head.to_dict())

    def prepared(self, episode: Episode) -> Episode:
        """A demonstration as every method sees it."""
        return merge_idle_steps(episode, self.actions, self.config.data.merge_idle)

    @property
    @abc.abstractmethod
    def array_keys(self) -> list[str]:
        """The observations that the policy reads, beside the cameras' frames."""

    @property
    def history_keys(self) -> list[str]:
        """The observations that it needs of every step, and not only at each call."""
        return []

    def first_stages(self, training: Training) -> dict[str, Callable[[], Objective]]:
        """Parts that the policy rests on, by their groups in the config. They may not depend on the seed."""
        return {}

    @abc.abstractmethod
    def objective(self, training: Training, parts: dict[str, Any]) -> Objective:
        """The policy's, given the first stages' parameters. Its parameters and constants are all that `act` gets."""

    def watcher(self, constants: Any, backbone: Backbone) -> Watcher | None:
        return None

    def initial_memory(self, constants: Any) -> Any:
        return ()

    @abc.abstractmethod
    def act(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features, key: Array
    ) -> tuple[Float[Array, "horizon action"], Any]:
        """A chunk in the robot's own units, and the memory for the next call."""

    @abc.abstractmethod
    def points(
        self, params: Any, constants: Any, memory: Any, observation: Observation, features: Features
    ) -> dict[str, Points]:
        """By camera, for drawing and for the keypoint metrics."""


def make_method(config: Any, spec: DatasetSpec) -> Method:
    return importlib.import_module(f"gap_jax.methods.{config.method}").METHOD(config, spec)
