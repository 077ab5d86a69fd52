"""The stages that need JAX: from a dataset to a trained policy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from data_pipelines import rlds, storage
from gap_jax import run_folder
from gap_jax.adapters.pretraining import init_adapters, pretrain
from gap_jax.backbones.backbone import Backbone
from gap_jax.config import to_json
from gap_jax.methods.base import Method, Training
from gap_jax.training import checkpoints
from gap_jax.training.loop import Objective, fit
from gap_jax.training.step import Settings


def pretrained_adapters(config: Any, folder: Path, backbone: Backbone, cameras: bool) -> dict[str, Any]:
    if not config.pretrain.steps or not cameras:
        return jax.device_get(init_adapters(config, backbone.feature_shape, jax.random.key(config.seed)))
    checkpoint = pretrain(config, backbone)
    # The run keeps its own copy of the curve, so that its report outlives the cache.
    log = (checkpoint.parents[1] / "metrics.jsonl").read_bytes()
    storage.write_bytes(folder / run_folder.STAGES / "pre-training" / "metrics.jsonl", log)
    return checkpoints.read_model(checkpoint)[0]


def train(method: Method, folder: Path, dataset: rlds.Dataset, backbone: Backbone, adapters: dict[str, Any]) -> None:
    config = method.config

    def fit_stage(name: str, settings: Settings, make_objective: Callable[[], Objective]) -> Any:
        stage = folder / run_folder.STAGES / name
        return checkpoints.read_model(fit(f"Training {name}", stage, settings, config.seed, make_objective))[0]

    first = dataset[0]
    record = {
        "config": to_json(config),
        "spec": dataset.spec.to_json(),
        "backbone_sha256": backbone.weights_digest,
        "example": {key: first.arrays[key][0].tolist() for key in method.array_keys},
        "data": {"fingerprint": dataset.fingerprint, "episodes": dataset.entries},
    }
    training = Training(dataset, backbone, adapters, fit_stage)
    fit(
        "Training the policy", folder, Settings(**config.train), config.seed, lambda: method.objective(training), record
    )
