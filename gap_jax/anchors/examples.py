"""The policy's training examples: what it sees in the heading frame, and the chunk that follows."""

import numpy as np
from jaxtyping import Float

from data_pipelines.chunks import action_chunks, finger_motion, windows
from data_pipelines.episode import GRIPPER_OPENING, ActionSpec, Episode
from gap_jax import heading
from gap_jax.anchors.events import GRASP

Rows = dict[str, np.ndarray]
CORRECTION_STEPS = 4
PHASE_LAGS = np.array([0, 0, 0, 0, 0, -3, -2, -1, 1, 2])  # the remembered phase may be a few steps late or early
RETRY_SHARE = 0.25  # of the steps that hold something
BACK_OFF, BACK_OFF_STEPS, REOPEN_STEPS = 0.08, 5, 3
APPROACH = 0.04  # metres of path before a grasp that give its direction


def steps_to_fingers(episode: Episode, spec: ActionSpec) -> Float[np.ndarray, " steps"]:
    """0 where the fingers are at work, rising to 1 where a correction has time to finish before they are."""
    busy = np.append(finger_motion(episode, spec), np.zeros(CORRECTION_STEPS, bool))
    return np.cumprod(~busy[windows(len(episode), CORRECTION_STEPS)], axis=1).mean(axis=1)


def make_rows(
    episode: Episode,
    spec: ActionSpec,
    poses: Float[np.ndarray, "copies steps 4"],
    actions: Float[np.ndarray, "copies steps action"],
    anchors: Float[np.ndarray, "copies anchors 4"],
    horizon: int,
    rng: np.random.Generator,
) -> Rows:
    """Each with leading axes (copies, steps)."""
    arrays, (copies, length) = episode.arrays, poses.shape[:2]
    chunks = np.stack([action_chunks(copy, spec, horizon) for copy in actions])
    lagged = np.clip(np.arange(length) + rng.choice(PHASE_LAGS, (copies, length)), 0, length - 1)
    # The last anchor may be the very end, which the robot then has to hold.
    next_phases = arrays["phase"][np.minimum(windows(length, horizon) + 1, length - 1)]
    shared = {
        "tilt": arrays["tilt"],
        "opening": arrays.get(GRIPPER_OPENING, np.zeros((length, 1))),
        "present": np.isfinite(arrays["anchors"][..., 0]),
        "next_phases": next_phases,
        "slack": steps_to_fingers(episode, spec),
    }
    return {name: np.broadcast_to(value, (copies, *value.shape)) for name, value in shared.items()} | {
        "anchors": np.nan_to_num(heading.relative(anchors[:, None], poses[:, :, None])),
        "height": poses[..., 2:3],
        "yaw": poses[..., 3:],
        "phase": arrays["phase"][lagged],
        "actions": heading.turn_actions(chunks, -poses[..., 3:], spec),
    }


def retry_rows(
    episode: Episode, rows: Rows, kinds: list[str], spec: ActionSpec, gain: float, rng: np.random.Generator
) -> list[Rows]:
    """Holding steps, changed to fingers that closed on nothing: they open, back off and return to that grasp."""
    arrays, retries = episode.arrays, []
    time = np.arange(len(episode))
    for anchor, step in enumerate(arrays["anchor_steps"][0]):
        if kinds[anchor] != GRASP or step < 0:
            continue
        hold = (time >= step) & (np.cumprod(arrays["holding"] | (time <= step)) > 0) & arrays["usable"]
        # A miss shows at once, and a drop only now and then.
        chance = np.where(time < step + len(rows["actions"][0, 0]), 2, 0.5) * RETRY_SHARE * hold
        copy, at = np.nonzero(rng.random(rows["phase"].shape) < chance)
        retry = {name: value[copy, at] for name, value in rows.items()}

        behind = heading.relative(arrays["pose"][: step + 1], arrays["pose"][step])[::-1, :3]
        back = behind[min(np.argmax(np.linalg.norm(behind, axis=1) > APPROACH), len(behind) - 1)]
        back = back / np.linalg.norm(back) if back.any() else np.array([0, 0, 1.0])
        left = np.maximum(BACK_OFF + retry["anchors"][:, anchor, :3] @ back, 0)
        retry["actions"][..., spec.relative] = 0
        retry["actions"][..., spec.gripper] = spec.gripper_open
        backing = slice(REOPEN_STEPS, REOPEN_STEPS + BACK_OFF_STEPS)
        retry["actions"][:, backing, spec.translation] = left[:, None, None] * back / (BACK_OFF_STEPS * gain)
        retry["next_phases"][:] = anchor
        retries.append(retry | {"opening": rng.uniform(0, 0.03, retry["opening"].shape), "slack": 0 * retry["slack"]})
    return retries
