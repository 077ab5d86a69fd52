"""Closed-loop episodes in several scenes at once, through the policy that a robot is given."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gap_jax.policy import Policy
from gap_jax.sim.environment import Observation
from gap_jax.sim.play import PLAIN, Outcome, Setup
from gap_jax.sim.scenes import Scenes
from gap_jax.sim.truth import Truth


class Shot(NamedTuple):
    seed: int
    policy: Policy
    observation: Observation  # as that policy takes it
    truth: Truth | None


class Onlooker(NamedTuple):
    see: Callable[[Shot], None]
    every: int | None = None  # steps; None sees only what the policy is called with


@dataclasses.dataclass
class Rollout:
    seed: int
    policy: Policy
    start: str = ""
    steps: int = 0
    solved_after: int | None = None
    last: Outcome = dataclasses.field(default_factory=lambda: Outcome([]))
    planned: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    trail: list[Observation] = dataclasses.field(default_factory=list)  # since the policy's last call

    def take_in(self, outcome: Outcome, followed: Observation) -> None:
        self.start, self.last = self.start or outcome.start, outcome
        if self.solved_after is None and any(outcome.successes):
            self.solved_after = self.steps + outcome.successes.index(True) + 1
        self.steps += len(outcome.successes)
        self.trail.append(followed)

    def history(self, key: str) -> np.ndarray:
        return self.policy.filled(np.stack([step[key] for step in self.trail]))

    def row(self, at_end: bool) -> dict[str, Any]:
        """One line of episodes.jsonl."""
        success = self.solved_after is not None
        row: dict[str, Any] = {"seed": self.seed, "success_once": success, "steps": self.solved_after or self.steps}
        row |= {"timed_out": not success, "start": self.start} | self.last.stages
        return row | ({"success_at_end": any(self.last.successes[-1:])} if at_end else {})


def replan(policy: Policy, due: dict[int, Rollout], observations: dict[str, Any], slots: int) -> np.ndarray:
    filler = next(iter(due.values()))
    histories = {
        key: np.stack([due.get(slot, filler).history(key) for slot in range(slots)]) for key in policy.history_keys
    }
    return policy.infer_together([due[n].policy if n in due else None for n in range(slots)], observations | histories)


def rollouts(
    policy: Policy,
    scenes: Scenes,
    seeds: Iterable[int],
    max_steps: int,
    at_end: bool = False,
    setup: Setup = PLAIN,
    onlooker: Onlooker | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields rows as their scenes end: at the first success, or with `at_end` only at the limit.

    Frames are drawn only when the policy or the onlooker needs them.
    """
    waiting, execute_steps = collections.deque(seeds), policy.metadata["execute_steps"]
    every = onlooker.every if onlooker else None
    stride = 1 if policy.history_keys else every or execute_steps
    follows_frames = any(policy.inputs[key][1] == "uint8" for key in policy.history_keys)
    playing: dict[int, Rollout] = {}
    while waiting or playing:
        free = [] if scenes.in_waves and playing else [slot for slot in range(scenes.count) if slot not in playing]
        if starting := {slot: waiting.popleft() for slot in free[: len(waiting)]}:
            for slot, seed in starting.items():
                playing[slot] = Rollout(seed, policy.fork())
                playing[slot].policy.reset(seed)
            scenes.start(starting, setup)
        outcomes, ready, ended = scenes.wait(), {}, {}
        observations = scenes.observations()
        for slot, outcome in outcomes.items():
            followed = {key: np.array(observations[key][slot]) for key in policy.history_keys}
            (rollout := playing[slot]).take_in(outcome, followed)
            if rollout.steps >= max_steps or (rollout.solved_after and not at_end):
                ended[slot] = playing.pop(slot)
            else:
                ready[slot] = rollout
        if due := {slot: rollout for slot, rollout in ready.items() if not len(rollout.planned)}:
            chunks = replan(policy, due, observations, scenes.count)
            for slot, rollout in due.items():
                rollout.planned = chunks[slot, : min(execute_steps, max_steps - rollout.steps)]
        for slot, rollout in (ready | ended if every else due).items() if onlooker else []:
            if not every or rollout.steps % every == 0 or slot in ended:
                # The policy has just taken in the trail of a slot that was due.
                seen = {key: rollout.history(key)[-1 if slot in due else 0 :] for key in policy.history_keys}
                observation = {key: np.array(rows[slot]) for key, rows in observations.items()} | seen
                onlooker.see(Shot(rollout.seed, rollout.policy, observation, rollout.last.truth))  # type: ignore[union-attr]
        actions = {slot: rollout.planned[:stride] for slot, rollout in ready.items()}
        for slot, rollout in ready.items():
            rollout.planned, rollout.trail = rollout.planned[stride:], [] if slot in due else rollout.trail
        blind = [] if every or follows_frames else [slot for slot, rollout in ready.items() if len(rollout.planned)]
        scenes.execute(actions, not at_end, blind)
        yield from (rollout.row(at_end) for rollout in ended.values())
