"""A policy's compiled code: from frames to chunks, in batches. Policies that differ only in weights share it."""

import functools
import json
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array
from ml_collections import ConfigDict

from data_pipelines.episode import DatasetSpec
from data_pipelines.records import flatten, nest
from gap_jax.backbones.backbone import Backbone, encode
from gap_jax.config import PACKED
from gap_jax.methods.base import Observation, history_of, make_method
from gap_jax.runtime import over_first_axis

ONLY_IN_TRAINING = (
    *PACKED,
    "train.",
    "pretrain.",
    "proxy.",
    "eval.",
    "augment.",
    "affordance.",
    "data.path",
    "data.num_demos",
)


class Program:
    def __init__(self, config: Any, spec: DatasetSpec):
        self.spec, self.method, self.backbone = spec, make_method(config, spec), Backbone(**config.backbone)
        self.act, self.points = jax.jit(self._act), jax.jit(self._points, static_argnums=3)

    def with_histories(self, observation: Observation) -> Observation:
        """A method finds the present under each key, as it does in training."""
        keys = self.method.history_keys
        return observation | {key: observation[key][-1] for key in keys} | {history_of(k): observation[k] for k in keys}

    def features(self, backbone_params: Any, observation: Observation) -> dict[str, Any]:
        """Cameras of one size share a batch."""
        features: dict[str, Any] = {}
        for size in sorted({(camera.height, camera.width) for camera in self.spec.cameras}):
            names = [camera.name for camera in self.spec.cameras if (camera.height, camera.width) == size]
            images = jnp.stack([observation[name] for name in names])
            encoded = encode(self.backbone.model, self.backbone.image_size, backbone_params, images)
            features.update(zip(names, encoded, strict=True))
        return features

    def _act(
        self, weights: Any, memories: Any, observations: Observation, counters: Array, asked: Array
    ) -> tuple[Array, Any]:
        """All but `weights` have a row for each episode. Its noise follows from its `counters` alone."""
        backbone_params, params, constants = weights

        def act(memory: Any, observation: Observation, counters: Array) -> tuple[Array, Any]:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(counters[0]), counters[1]), counters[2])
            features = functools.partial(
                self.features, backbone_params, observation := self.with_histories(observation)
            )
            return self.method.act(params, constants, memory, observation, features, key)

        def rest(memory: Any, *_: Any) -> tuple[Array, Any]:
            return jnp.zeros((self.method.config.head.horizon, self.method.actions.size)), memory

        return over_first_axis(
            lambda row: jax.lax.cond(row[0], act, rest, *row[1:]), (asked, memories, observations, counters)
        )

    def _points(self, weights: Any, memory: Any, observation: Observation, with_features: bool) -> tuple[Any, Any]:
        """A method that does not need the backbone for its points runs it only `with_features`."""
        backbone_params, params, constants = weights
        features = self.features(backbone_params, observation := self.with_histories(observation))
        points = self.method.points(params, constants, memory, observation, lambda: features)
        return points, features if with_features else {}


@functools.lru_cache(maxsize=4)
def compiled(description: str) -> Program:
    config, spec, backbone_sha256 = json.loads(description)
    program = Program(ConfigDict(config), DatasetSpec.from_json(spec))
    program.backbone.require_weights(backbone_sha256)
    return program


def shared_program(config: Any, spec: DatasetSpec, backbone_sha256: str) -> Program:
    acting = {field: value for field, value in flatten(config.to_dict()) if not field.startswith(ONLY_IN_TRAINING)}
    return compiled(json.dumps([nest(acting), spec.to_json(), backbone_sha256]))
