"""The rollout loop's bookkeeping, in scenes whose success is scripted."""

import numpy as np
import pytest

from gap_jax.evaluation.rollouts import Onlooker, rollouts
from gap_jax.policy import Policy
from gap_jax.sim.play import Outcome


class Counting:
    """A policy whose actions are the number of its call."""

    history_keys, history_steps, filled = (), 4, Policy.filled

    def __init__(self):
        self.metadata, self.calls = {"execute_steps": 4}, 0

    def fork(self):
        return type(self)()

    def reset(self, seed):
        pass

    def infer_together(self, forks, observations):
        for fork in filter(None, forks):
            fork.calls += 1
        return np.array([np.full((8, 1), fork.calls if fork else np.nan) for fork in forks])


class Scripted:
    """Scene s is solved after steps s to s + 2. Slots answer one at a time, unless they go in waves."""

    drawn = 0

    def __init__(self, count, in_waves):
        self.count, self.in_waves, self.seeds, self.taken, self.outcomes = count, in_waves, {}, {}, {}

    def start(self, seeds, setup):
        assert not (self.in_waves and self.outcomes)
        self.seeds |= seeds
        self.taken |= {seed: [] for seed in seeds.values()}
        self.outcomes |= {slot: Outcome([], f"scene {seed}") for slot, seed in seeds.items()}

    def execute(self, actions, stop_at_success, blind):
        self.drawn += len(actions) - len(blind)
        for slot, chunk in actions.items():
            taken = self.taken[seed := self.seeds[slot]]
            self.outcomes[slot] = Outcome([seed <= len(taken) + n + 1 <= seed + 2 for n in range(len(chunk))])
            taken += chunk[:, 0].tolist()

    def wait(self):
        return {slot: self.outcomes.pop(slot) for slot in list(self.outcomes)[: None if self.in_waves else 1]}

    def observations(self):
        return {"step": np.array([len(self.taken.get(self.seeds.get(slot), [])) for slot in range(self.count)])}


@pytest.mark.parametrize(("count", "in_waves"), [(1, False), (2, False), (5, False), (3, True)])
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("film", [None, Onlooker(lambda shot: None), Onlooker(lambda shot: None, 2)])
def test_outcomes_do_not_depend_on_batching_or_filming(count, in_waves, at_end, film):
    scenes = Scripted(count, in_waves)
    rows = sorted(rollouts(Counting(), scenes, [1, 5, 9, 11], 10, at_end, onlooker=film), key=lambda row: row["seed"])
    assert [(row["success_once"], row["steps"], row["start"]) for row in rows] == [
        (seed <= 10, min(seed, 10), f"scene {seed}") for seed in (1, 5, 9, 11)
    ]
    assert [row.get("success_at_end") for row in rows] == ([False, False, True, False] if at_end else [None] * 4)
    assert scenes.taken[11] == [1] * 4 + [2] * 4 + [3] * 2


@pytest.mark.parametrize("count", [1, 2])
def test_a_followed_key_comes_with_every_step_since_the_last_call_and_needs_no_frames(count):
    seen = []

    class Following(Counting):
        history_keys, inputs = ("step",), {"step": ((), "float32")}

        def infer_together(self, forks, observations):
            seen.extend(row.tolist() for fork, row in zip(forks, observations["step"], strict=True) if fork)
            return super().infer_together(forks, observations)

    list(rollouts(Following(), scenes := Scripted(count, False), [20, 21], 12))
    assert sorted(seen) == sorted([[0, 0, 0, 0], [1, 2, 3, 4], [5, 6, 7, 8]] * 2)
    assert scenes.drawn == 6
