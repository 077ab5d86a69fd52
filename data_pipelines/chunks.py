"""From recorded actions to the chunks that a policy learns to predict."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from data_pipelines.episode import GRIPPER_OPENING, ActionSpec, Episode

SETTLED_OPENING = 0.02  # change in one step below which the fingers are at rest
FINGER_SECONDS, USUAL_RATE_HZ = 0.25, 20
BRISK_QUANTILE = 0.75
LEAST_BRISK_TURN = 0.2  # of the controller's limit; keeps the jitter of a gripper that never turns from counting


def finger_steps(spec: ActionSpec) -> int:
    """How long the fingers are taken to move, where nothing measures them."""
    return max(1, round(FINGER_SECONDS * (spec.rate_hz or USUAL_RATE_HZ)))


def finger_motion(episode: Episode, spec: ActionSpec) -> np.ndarray:
    """Steps that command or wait for the fingers. Skipping them would lift a gripper that is still closing."""
    assert episode.actions is not None
    busy = np.zeros(len(episode), bool)
    if spec.gripper is not None:
        busy[1:] |= np.abs(np.diff(episode.actions[:, spec.gripper])) > 1e-3
    if GRIPPER_OPENING in episode.arrays:
        moved = np.abs(np.diff(episode.arrays[GRIPPER_OPENING][:, 0])) > SETTLED_OPENING
        busy[:-1] |= moved
        busy[1:] |= moved
        return busy
    return np.convolve(busy, np.ones(finger_steps(spec), bool))[: len(busy)]


def merge_idle_steps(episode: Episode, spec: ActionSpec, threshold: float) -> Episode:
    """Adds up slow steps until they reach `threshold` times the episode's brisk pace. The total motion is unchanged.

    A policy that sees one frame cannot tell the start of a pause from its end, and would stay in it.
    """
    assert episode.actions is not None
    if spec.limits_declared:  # a recording may hold more than its controller took
        episode = dataclasses.replace(
            episode, actions=episode.actions.clip(spec.low, spec.high, dtype=episode.actions.dtype)
        )
    if not threshold or not spec.translation:
        return episode
    actions = np.asarray(episode.actions)
    paces = [(spec.translation, 1e-6), (spec.rotation, LEAST_BRISK_TURN * max(spec.high))]
    limits = [
        (part, threshold * max(np.quantile(np.linalg.norm(actions[:, part], axis=1), BRISK_QUANTILE), least))
        for part, least in paces
    ]
    busy = finger_motion(episode, spec)
    starts, merged = [0], [actions[0].copy()]
    for step in range(1, len(actions)):
        total = merged[-1].copy()
        total[spec.relative] += actions[step, spec.relative]
        moved_enough = any(np.linalg.norm(merged[-1][part]) >= limit for part, limit in limits)
        too_far = np.any((total < spec.low) | (total > spec.high))
        if moved_enough or too_far or busy[step] or busy[step - 1]:
            starts.append(step)
            merged.append(actions[step].copy())
        else:
            merged[-1] = total
    return dataclasses.replace(episode.select(np.array(starts)), actions=np.stack(merged))


def windows(length: int, horizon: int) -> Int[np.ndarray, "length horizon"]:
    return np.arange(length)[:, None] + np.arange(horizon)


def histories(values: Float[np.ndarray, "steps ..."], length: int) -> Float[np.ndarray, "steps length ..."]:
    """The `length` values up to each step. Before the start the robot was as it is then."""
    return values[np.maximum(windows(len(values), length) - length + 1, 0)]


def action_chunks(
    actions: Float[np.ndarray, "steps action"], spec: ActionSpec, horizon: int
) -> Float[np.ndarray, "steps horizon action"]:
    """The `horizon` actions from each step on. Past the end the robot stays as it is."""
    stay = actions[-1].copy()
    stay[spec.relative] = 0
    return np.vstack([actions, stay])[np.minimum(windows(len(actions), horizon), len(actions))]
