"""Closed-loop episodes, through the same calls that a robot makes."""

import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from data_pipelines import storage
from gap_jax.policy import Policy
from gap_jax.sim.environment import Observation
from gap_jax.sim.remote import RemoteEnvironment

FILM_EVERY = 2  # steps
Result = TypeVar("Result")


def rollout(
    policy: Policy,
    environment: RemoteEnvironment,
    seed: int,
    max_steps: int,
    film: Callable[[Policy, Observation], None] | None = None,
) -> dict[str, Any]:
    """One line of episodes.jsonl. Frames are drawn only when the policy replans, unless `film` wants more."""
    policy = policy.fork()
    policy.reset(seed)
    observations = [environment.start(seed)]
    start = storage.fingerprint({key: value.tobytes().hex() for key, value in observations[0].items()})
    execute_steps = policy.metadata["execute_steps"]
    steps, success = 0, False
    while not success and steps < max_steps:
        actions = policy.infer(observations[-1])["actions"][: min(execute_steps, max_steps - steps)]
        outcome = environment.execute(actions, FILM_EVERY if film else execute_steps)
        if film:
            for observation in [observations[-1], *outcome.observations[:-1]]:
                film(policy, observation)
        observations, steps, success = outcome.observations, steps + outcome.steps, outcome.success
    if film:
        film(policy, observations[-1])
    return {"seed": seed, "success_once": success, "steps": steps, "timed_out": not success, "start": start}


def over_scenes(
    environments: list[RemoteEnvironment], work: Callable[[RemoteEnvironment, int], Result], seeds: Iterable[int]
) -> Iterator[Result]:
    """Gives each scene to whichever environment is free, and yields the results in the scenes' order."""
    free: queue.SimpleQueue[RemoteEnvironment] = queue.SimpleQueue()
    for environment in environments:
        free.put(environment)

    def borrow(seed: int) -> Result:
        environment = free.get()
        try:
            return work(environment, seed)
        finally:
            free.put(environment)

    threads = ThreadPoolExecutor(len(environments))
    try:
        yield from threads.map(borrow, seeds)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
