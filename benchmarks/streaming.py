"""Trains `gap` on ten times the usual features, read from disk, and measures the memory that they take."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import parts
import processes

from data_pipelines.batches import batches
from data_pipelines.table import StoredRows
from gap_jax import config as configs
from gap_jax import runtime

BUDGET_GB, STEPS = 0.5, 300


def time_streaming() -> dict[str, Any]:
    """What the features add is measured against the same training on one episode."""
    with tempfile.TemporaryDirectory() as folder:
        features, episodes = parts.random_features(configs.load("gap", [])), 10 * parts.EPISODES
        for number in range(len(parts.SPEC.cameras) * episodes):
            np.save(Path(folder, f"{number}.npy"), features)
        few, many = (processes.python(__file__, folder, count) for count in (1, episodes))
    return json.loads(many.printed) | {
        "features_gb": len(parts.SPEC.cameras) * episodes * features.nbytes / 1e9,
        "budget_gb": BUDGET_GB,
        "added_gb": (many.peak_mb - few.peak_mb) / 1e3,
        "peak_gb": many.peak_mb / 1e3,
        "resident_samples_per_second": json.loads(few.printed)["samples_per_second"],
    }


if __name__ == "__main__":
    runtime.configure()
    files = sorted(Path(sys.argv[1]).iterdir())[: len(parts.SPEC.cameras) * int(sys.argv[2])]
    budget = [f"--config.train.device_data_gb={BUDGET_GB}"]
    print(json.dumps(parts.time_training("gap", budget, STEPS, batches, stored=list(map(StoredRows.of, files)))))
