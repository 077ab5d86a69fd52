"""Checks batched scenes against single ones, in a process that the simulator may take over: RUN BACKEND COUNT."""

import dataclasses
import sys

import jax
import numpy as np

import gap_jax
from gap_jax.evaluation.rollouts import Onlooker, rollouts
from gap_jax.sim.maniskill.parallel import ParallelScenes
from gap_jax.sim.scenes import WorkerScenes
from gap_jax.sim.workers import simulator_workers


def play(policy, scenes):
    shots = {seed: [] for seed in range(7, 9 + scenes.count)}
    rows = rollouts(
        policy, scenes, shots, 10, onlooker=Onlooker(lambda shot: shots[shot.seed].append(shot.observation), 2)
    )
    return {row["seed"]: row for row in rows}, shots


if __name__ == "__main__":
    policy, backend, count = gap_jax.load_policy(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    with simulator_workers(1) as worker:
        single_rows, single = play(policy, WorkerScenes([worker], policy.spec.environment))
        scenes = ParallelScenes(dataclasses.replace(policy.spec.environment, backend=backend), count, worker)
        rows, batched = play(policy, scenes)
        assert scenes.observations()["image"].devices() == {jax.devices()[0]}
    for seed in single:
        assert rows[seed].items() <= single_rows[seed].items()
        for step in (0, -1) if backend == "physx_cpu" else (0,):  # other physics goes its own way
            for key, value in single[seed][step].items():
                assert np.abs(batched[seed][step][key].astype(float) - value).mean() < (
                    2 if "uint8" in str(value.dtype) else 1e-3
                ), key
