"""Trains the end-to-end baseline, with its real ResNet-50, on four frames of a dataset until it knows them.

python benchmarks/overfit.py DATASET
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np

from data_pipelines import rlds, storage
from data_pipelines.table import Column
from gap_jax import config as configs
from gap_jax.adapters.pretraining import init_adapters
from gap_jax.backbones.backbone import Backbone
from gap_jax.methods.base import Training, make_method
from gap_jax.training.loop import Member, fit
from gap_jax.training.step import Settings

# Without the robot's state, so that only the frames can tell the four apart.
OVERRIDES = {"adapter.proprioception": "none", "backbone.image_size": 64, "train.steps": 150, "train.batch_size": 4}

if __name__ == "__main__":
    config = configs.load("end_to_end", [f"--config.{field}={value}" for field, value in OVERRIDES.items()])
    dataset, backbone = rlds.Dataset(Path(sys.argv[1])).select([0]), Backbone(**config.backbone)
    method = make_method(config, dataset.spec)
    training = Training(dataset, backbone, functools.partial(init_adapters, config, backbone.feature_shape))
    table = method.table(training)
    rows = np.linspace(0, len(table["actions"]) - 1, 4).astype(int)
    table |= {key: Column([column.take(rows)]) for key, column in table.items()}
    with tempfile.TemporaryDirectory() as folder:
        fit("Overfitting", Member(Path(folder), 0, Settings(**config.train), lambda: method.objective(training, {})))
        for row in storage.read_json_lines(Path(folder, "metrics.jsonl")):
            print(f"Mean loss up to step {row['step']}: {row['loss']:.4f}")
