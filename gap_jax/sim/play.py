"""One scene from its start, in a worker: the environment, its shift and how far the rollout has come."""

import dataclasses
import hashlib

import numpy as np

from data_pipelines.episode import EnvironmentSpec
from gap_jax.sim import shifts
from gap_jax.sim.environment import Observation, open_environment
from gap_jax.sim.truth import Progress, Truth


@dataclasses.dataclass(frozen=True)
class Setup:
    shift: str = shifts.NONE
    with_truth: bool = False


PLAIN = Setup()


@dataclasses.dataclass(frozen=True)
class Outcome:
    successes: list[bool]  # after each step that was taken
    start: str = ""  # a hash of a scene that has just begun
    stages: dict[str, bool] = dataclasses.field(default_factory=dict)
    truth: Truth | None = None


def digest(arrays: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(arrays[key].tobytes() for key in sorted(arrays))).hexdigest()[:24]


class Play:
    current: "Play"

    def __init__(self, spec: EnvironmentSpec, seed: int, setup: Setup):
        self.environment, self.setup, self.variation = open_environment(spec), setup, shifts.draw(setup.shift, seed)
        self.environment.reset(seed, variation=self.variation)
        self.progress = Progress(self.environment.touch().position)

    def report(self, successes: list[bool], pictures: bool) -> tuple[Outcome, Observation]:
        observation = self.environment.observe(pictures=pictures)
        for camera, error in zip(self.environment.spec.cameras, self.variation.miscalibration, strict=False):
            if camera.extrinsics in observation:
                observation[camera.extrinsics] = (error @ observation[camera.extrinsics]).astype(np.float32)
        truth = self.environment.truth() if self.setup.with_truth and pictures else None
        return Outcome(successes, "" if successes else digest(observation), self.progress.stages, truth), observation


def start(spec: EnvironmentSpec, seed: int, setup: Setup = PLAIN) -> tuple[Outcome, Observation]:
    Play.current = Play(spec, seed, setup)
    return Play.current.report([], pictures=True)


def execute(actions: np.ndarray, stop_at_success: bool, pictures: bool = True) -> tuple[Outcome, Observation]:
    play, successes = Play.current, []
    for action in actions:
        successes.append(play.environment.step(action))
        play.progress.take_in(play.environment.touch())
        if successes[-1] and stop_at_success:
            break
    return play.report(successes, pictures)
