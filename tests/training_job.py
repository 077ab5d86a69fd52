"""A small training run, for tests that need it in a process of its own: FOLDER [STEP AT WHICH TO DIE]."""

import dataclasses
import os
import sys
from pathlib import Path

import numpy as np

from data_pipelines.table import Column
from gap_jax.heads.diffusion import Diffusion
from gap_jax.training import loop
from gap_jax.training.log import MetricsLog
from gap_jax.training.step import Objective, Settings

SETTINGS = Settings(steps=20, batch_size=16, learning_rate=1e-2, checkpoint_every=7)


def objective():
    rng, head = np.random.default_rng(0), Diffusion(2, horizon=4, widths=(16,))
    table = {"x": Column([rng.random((50, 3), np.float32)]), "y": Column([rng.random((50, 4, 2), np.float32)])}

    def loss(params, constants, batch, key):
        return head.loss(params["head"], key, batch["x"] * constants["scale"], batch["y"]), {}

    return Objective(table, lambda key: {"head": head.init(key, 3)}, loss, {"scale": np.full(3, 2.0)})


def member(folder, seed=0, make_objective=objective, **changes):
    return loop.Member(folder, seed, dataclasses.replace(SETTINGS, **changes), make_objective)


def die_while_logging(last_step):
    write = MetricsLog.write

    def write_and_die(log, step):
        write(log, step)
        if step > last_step:
            os._exit(0)

    MetricsLog.write = write_and_die


if __name__ == "__main__":
    if len(sys.argv) > 2:
        die_while_logging(int(sys.argv[2]))
    if os.environ.get("PACK"):
        loop.fit_together("Test", [member(Path(sys.argv[1], str(seed)), seed) for seed in range(4)])
    else:
        loop.fit("Test", member(Path(sys.argv[1])))
