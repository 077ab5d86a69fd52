"""Closed-loop episodes in several scenes at once, through the policy that a robot is given."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gap_jax.policy import Policy
from gap_jax.sim.scenes import Outcome, Scenes

FILM_EVERY = 2  # steps
Filming = Callable[[int, Policy, dict[str, np.ndarray]], None]  # takes a scene's seed, its policy and an observation


@dataclasses.dataclass
class Rollout:
    seed: int
    policy: Policy
    start: str = ""
    steps: int = 0
    solved_after: int | None = None
    solved_now: bool = False
    planned: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    def take_in(self, outcome: Outcome) -> None:
        self.start = self.start or outcome.start
        if self.solved_after is None and any(outcome.successes):
            self.solved_after = self.steps + outcome.successes.index(True) + 1
        self.steps += len(outcome.successes)
        self.solved_now = any(outcome.successes[-1:])

    def row(self, at_end: bool) -> dict[str, Any]:
        """One line of episodes.jsonl."""
        success = self.solved_after is not None
        row = {"seed": self.seed, "success_once": success, "steps": self.solved_after or self.steps}
        return (
            row
            | {"timed_out": not success, "start": self.start}
            | ({"success_at_end": self.solved_now} if at_end else {})
        )


def rollouts(
    policy: Policy,
    scenes: Scenes,
    seeds: Iterable[int],
    max_steps: int,
    at_end: bool = False,
    film: Filming | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields rows as their scenes end: at the first success, or with `at_end` only at the limit.

    Frames are drawn only when the policy replans, unless they are filmed.
    """
    waiting, execute_steps = collections.deque(seeds), policy.metadata["execute_steps"]
    stride = FILM_EVERY if film else execute_steps
    playing: dict[int, Rollout] = {}
    while waiting or playing:
        free = [] if scenes.in_waves and playing else [slot for slot in range(scenes.count) if slot not in playing]
        if starting := {slot: waiting.popleft() for slot in free[: len(waiting)]}:
            for slot, seed in starting.items():
                playing[slot] = Rollout(seed, policy.fork())
                playing[slot].policy.reset(seed)
            scenes.start(starting)
        ready, ended = {}, []
        for slot, outcome in scenes.wait().items():
            (rollout := playing[slot]).take_in(outcome)
            if rollout.steps >= max_steps or (rollout.solved_after and not at_end):
                ended.append((slot, playing.pop(slot)))
            else:
                ready[slot] = rollout
        observations = scenes.observations()
        if replanning := {slot: rollout.policy for slot, rollout in ready.items() if not len(rollout.planned)}:
            chunks = policy.infer_together([replanning.get(slot) for slot in range(scenes.count)], observations)
            for slot in replanning:
                ready[slot].planned = chunks[slot, : min(execute_steps, max_steps - ready[slot].steps)]
        for slot, rollout in [*ready.items(), *ended] if film else []:
            film(rollout.seed, rollout.policy, {key: np.array(rows[slot]) for key, rows in observations.items()})  # type: ignore[misc]
        scenes.execute({slot: rollout.planned[:stride] for slot, rollout in ready.items()}, stop_at_success=not at_end)
        for rollout in ready.values():
            rollout.planned = rollout.planned[stride:]
        yield from (rollout.row(at_end) for _, rollout in ended)
