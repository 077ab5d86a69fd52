"""Times evaluation beside a plain loop that renders and encodes every step. Needs the simulator."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gap_jax
from gap_jax.cli import main
from gap_jax.evaluation.rollouts import rollouts
from gap_jax.sim.environment import open_environment
from gap_jax.sim.renderer import load_libraries, renderer_variables
from gap_jax.sim.scenes import Simulators

SCENES, STEPS = 4, 80
# Real sizes, barely trained: every rollout then runs to its limit, so both loops take the same steps.
UNTRAINED = ["--config=gap", "--config.data.num_demos=1", "--config.pretrain.steps=0", "--config.train.steps=1"]


def plain_loop(policy: Any, seeds: range, steps: int) -> None:
    environment, backbone = open_environment(policy.spec.environment), policy.backbone
    for seed in seeds:
        environment.reset(seed)
        for step in range(steps):
            observation = environment.observe()
            if not (place := step % policy.metadata["execute_steps"]):
                chunk = policy.infer(observation)["actions"]
            else:
                backbone(np.stack([observation[camera.name] for camera in policy.spec.cameras])).block_until_ready()
            environment.step(chunk[place])


def seconds_when_warm(play: Callable[[range, int], Any]) -> float:
    play(range(2), 2)
    started = time.perf_counter()
    play(range(SCENES), STEPS)
    return time.perf_counter() - started


def time_evaluation() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        assert main(["train", *UNTRAINED, f"--workdir={Path(folder, 'run')}"]) == 0
        policy = gap_jax.load_policy(Path(folder, "run"))
    with Simulators() as simulators, simulators.scenes(policy.spec.environment, policy.config.eval.num_envs) as scenes:
        ours = seconds_when_warm(lambda seeds, steps: list(rollouts(policy, scenes, seeds, steps)))
    os.environ.update(renderer_variables())
    load_libraries()
    plain = seconds_when_warm(lambda seeds, steps: plain_loop(policy, seeds, steps))
    return {
        "ratio": plain / ours,
        "steps_per_second": SCENES * STEPS / ours,
        "plain_steps_per_second": SCENES * STEPS / plain,
    }
