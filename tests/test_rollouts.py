"""The rollout loop's bookkeeping, in scenes whose success is scripted."""

import numpy as np
import pytest

from gap_jax.evaluation.rollouts import rollouts
from gap_jax.sim.scenes import Outcome


class Counting:
    """A policy whose actions are the number of its call."""

    def __init__(self):
        self.metadata, self.calls = {"execute_steps": 4}, 0

    def fork(self):
        return Counting()

    def reset(self, seed):
        pass

    def infer_together(self, forks, observations):
        for fork in filter(None, forks):
            fork.calls += 1
        return np.array([np.full((8, 1), fork.calls if fork else np.nan) for fork in forks])


class Scripted:
    """Scene s is solved after steps s to s + 2. Slots answer one at a time, unless they go in waves."""

    def __init__(self, count, in_waves):
        self.count, self.in_waves, self.seeds, self.taken, self.outcomes = count, in_waves, {}, {}, {}

    def start(self, seeds):
        assert not (self.in_waves and self.outcomes)
        self.seeds |= seeds
        self.taken |= {seed: [] for seed in seeds.values()}
        self.outcomes |= {slot: Outcome([], f"scene {seed}") for slot, seed in seeds.items()}

    def execute(self, actions, stop_at_success):
        for slot, chunk in actions.items():
            taken = self.taken[seed := self.seeds[slot]]
            self.outcomes[slot] = Outcome([seed <= len(taken) + n + 1 <= seed + 2 for n in range(len(chunk))])
            taken += chunk[:, 0].tolist()

    def wait(self):
        return {slot: self.outcomes.pop(slot) for slot in list(self.outcomes)[: None if self.in_waves else 1]}

    def observations(self):
        return {}


@pytest.mark.parametrize(("count", "in_waves"), [(1, False), (2, False), (5, False), (3, True)])
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("film", [None, lambda *shot: None])
def test_outcomes_do_not_depend_on_batching_or_filming(count, in_waves, at_end, film):
    scenes = Scripted(count, in_waves)
    rows = sorted(rollouts(Counting(), scenes, [1, 5, 9, 11], 10, at_end, film), key=lambda row: row["seed"])
    assert [(row["success_once"], row["steps"], row["start"]) for row in rows] == [
        (seed <= 10, min(seed, 10), f"scene {seed}") for seed in (1, 5, 9, 11)
    ]
    assert [row.get("success_at_end") for row in rows] == ([False, False, True, False] if at_end else [None] * 4)
    assert scenes.taken[11] == [1] * 4 + [2] * 4 + [3] * 2
