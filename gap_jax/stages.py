"""The stages that need JAX: from a dataset to trained policies."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from data_pipelines import rlds, storage
from data_pipelines.errors import UserError
from gap_jax import hosts, run_folder, saved
from gap_jax.adapters.pretraining import init_adapters, pretrain
from gap_jax.backbones.backbone import Backbone
from gap_jax.config import to_json
from gap_jax.methods.base import Method, Training
from gap_jax.training.log import dashboards
from gap_jax.training.loop import Member, fit_together
from gap_jax.training.step import Settings

POLICY = "policy"


@dataclasses.dataclass(frozen=True)
class Learner:
    name: str
    method: Method
    folder: Path


def starting_adapters(config: Any, folders: list[Path], backbone: Backbone, cameras: bool) -> Callable[[Any], Any]:
    """From a random key to adapters by camera mount."""
    if not config.pretrain.steps or not cameras:
        return functools.partial(init_adapters, config, backbone.feature_shape)
    adapters, log = pretrain(config, backbone)
    for folder in [] if hosts.number() else folders:
        # A run keeps its own copies, so that they outlive the cache.
        storage.write_bytes(folder / run_folder.STAGES / "pre-training" / "metrics.jsonl", log.read_bytes())
        sizes = {name: config.adapter[name] for name in ("width", "bottleneck", "keypoints")}
        identity = {"backbone": config.backbone.to_dict(), "backbone_sha256": backbone.weights_digest}
        saved.write_tensors(folder / saved.ADAPTER, adapters, sizes | identity)
    adapters = hosts.from_first(adapters)
    return lambda key: adapters


def train(
    learners: list[Learner], dataset: rlds.Dataset, backbone: Backbone, adapters: Callable[[Any], Any]
) -> dict[str, UserError]:
    """Trains runs that share a program, stage by stage. Returns, by name, why some of them failed."""
    first, failures = learners[0].method, {}
    training, example = Training(dataset, backbone, adapters), dataset[0]
    record = {
        "spec": dataset.spec.to_json(),
        "backbone_sha256": backbone.weights_digest,
        "example": {key: example.arrays[key][0].tolist() for key in first.array_keys},
        "data": {"fingerprint": dataset.fingerprint, "episodes": dataset.entries},
    }
    parts: dict[str, dict[str, Any]] = {learner.name: {} for learner in learners}
    shared = {stage: functools.cache(objective) for stage, objective in first.first_stages(training).items()}

    def member(learner: Learner, stage: str, log: Any) -> Member:
        config, sink = learner.method.config, functools.partial(log, stage)
        if stage == POLICY:
            objective = functools.partial(learner.method.objective, training, parts[learner.name])
            return Member(
                learner.folder,
                config.seed,
                Settings(**config.train),
                objective,
                record | {"config": to_json(config)},
                sink,
            )
        own = config[stage]
        settings = Settings(own.steps, own.batch_size, own.learning_rate, device_data_gb=config.train.device_data_gb)
        return Member(learner.folder / run_folder.STAGES / stage, config.seed, settings, shared[stage], sink=sink)

    with contextlib.ExitStack() as stack:
        logs = {
            learner.name: stack.enter_context(dashboards(learner.folder, learner.name, to_json(learner.method.config)))
            for learner in ([] if hosts.number() else learners)
        }
        for stage in [*shared, POLICY]:
            if healthy := [learner for learner in learners if learner.name not in failures]:
                members = [
                    member(learner, stage, logs.get(learner.name, lambda stage, row: None)) for learner in healthy
                ]
                for learner, outcome in zip(healthy, fit_together(f"Training the {stage}", members), strict=True):
                    if isinstance(outcome, UserError):
                        failures[learner.name] = outcome
                    parts[learner.name][stage] = outcome
    return failures
