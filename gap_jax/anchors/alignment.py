"""Finds the events that demonstrations have in common, although some have more pauses or grasps than others."""

import numpy as np
from jaxtyping import Int

from gap_jax.anchors.events import STOP, Event

MISSING = -1
LEAST_SHARE = 0.6  # of the demonstrations that must have an event
MAX_REFERENCES = 25  # tried as the typical demonstration, which keeps the work linear in their number


def skip_cost(event: Event) -> float:
    return 1.0 if event.kind == STOP else 3.0


def match_cost(a: Event, b: Event) -> float:
    if a.kind != b.kind or (a.kind == STOP and a.holding != b.holding):
        return np.inf
    height = min(abs(a.height - b.height) / 0.03, 0.8)
    return height + 1.5 * abs(a.progress - b.progress) + abs(a.carry - b.carry) / (a.carry + b.carry + 0.05)


def align(reference: list[Event], events: list[Event]) -> tuple[float, list[int]]:
    """The cheapest order-keeping match: its cost, and for each event of the reference an index or MISSING."""
    # best[j] covers the reference so far and the first j events.
    best: list[tuple[float, list[int]]] = [(cost, []) for cost in np.cumsum([0, *map(skip_cost, events)])]
    for wanted in reference:
        row = [(best[0][0] + skip_cost(wanted), [*best[0][1], MISSING])]
        for j, event in enumerate(events):
            options = [
                (best[j][0] + match_cost(wanted, event), [*best[j][1], j]),
                (best[j + 1][0] + skip_cost(wanted), [*best[j + 1][1], MISSING]),
                (row[j][0] + skip_cost(event), row[j][1]),
            ]
            row.append(min(options, key=lambda option: option[0]))
        best = row
    return best[-1]


def common_events(demonstrations: list[list[Event]]) -> tuple[list[Event], Int[np.ndarray, "demos events"]]:
    """The typical demonstration's events that most others share, and the step of each in every demonstration."""
    reference = min(
        demonstrations[:MAX_REFERENCES], key=lambda candidate: sum(align(candidate, d)[0] for d in demonstrations)
    )
    steps = np.array(
        [
            [MISSING if j == MISSING else events[j].step for j in align(reference, events)[1]]
            for events in demonstrations
        ]
    )
    shares = (steps != MISSING).mean(axis=0)
    common = np.flatnonzero(shares >= min(LEAST_SHARE, shares.max()))
    return [reference[index] for index in common], steps[:, common]
