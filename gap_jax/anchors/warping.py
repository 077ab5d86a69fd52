"""New demonstrations from old ones, by moving the anchors and bending the travel between them to match.

The policy sees only geometry, so this needs no simulator and no images. It keeps the policy from learning where one
object happened to lie relative to another.
"""

import dataclasses
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from data_pipelines.episode import ActionSpec, Episode
from gap_jax import heading
from gap_jax.anchors.alignment import MISSING
from gap_jax.anchors.priors import Priors

STRETCH = (0.15, 1.6)
WIDEN = 1.3  # new turns and heights range this much further than the demonstrations'
SMOOTHING = 5  # steps, longer than a controller's lag


def controller_gains(episodes: list[tuple[np.ndarray, Any]], spec: ActionSpec) -> Float[np.ndarray, "2"]:
    """Metres moved and radians turned for one unit of action. An arm gets only part of the way to each set point.

    Each episode is its poses and its actions.
    """
    moved = np.vstack([np.diff(poses[:, :3], axis=0) for poses, _ in episodes])
    commanded = np.vstack([actions[:-1, spec.translation] for _, actions in episodes])
    motion, actions = (scipy.ndimage.uniform_filter1d(x, SMOOTHING, axis=0) for x in (moved, commanded))
    # Regressing action on motion leaves out pushes against things that do not give.
    agreement = float((motion * actions).sum())
    metres = (motion**2).sum() / agreement if agreement > 0 else 0.0
    # Turns lag alike. Measuring them would fail on tasks that have none.
    return np.array([metres, metres / spec.metres * spec.radians], np.float32)


@dataclasses.dataclass(frozen=True)
class Variety:
    """How far the travel towards each anchor differs among the demonstrations."""

    swing: Float[np.ndarray, " anchors"]  # radians of direction, to each side
    turns: Float[np.ndarray, "2 anchors"]  # least and most change of yaw
    heights: Float[np.ndarray, "2 anchors"]


def widened_range(values: Float[np.ndarray, "demos anchors"]) -> Float[np.ndarray, "2 anchors"]:
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    return (low + high) / 2 + WIDEN * np.stack([low - high, high - low]) / 2


def measure_variety(episodes: list[Episode], priors: Priors) -> Variety:
    shape = (len(episodes), len(priors["centre"]))
    directions, turns, heights = np.full((3, *shape), np.nan)
    for demo, anchor in np.ndindex(shape):
        arrays = episodes[demo].arrays
        if len(steps := np.flatnonzero(arrays["travel"][:-1] == anchor)):
            x, y, _, turns[demo, anchor] = heading.relative(arrays["pose"][steps[-1] + 1], arrays["pose"][steps[0]])
            directions[demo, anchor] = np.arctan2(y, x)
            heights[demo, anchor] = arrays["anchors"][0, anchor, 2]
    directions, turns, heights = (np.where(np.isnan(x).all(0), 0, x) for x in (directions, turns, heights))
    scatter = np.sqrt(np.nanmean(heading.wrap(directions - heading.circular_mean(directions)) ** 2, axis=0))
    swing = np.minimum(3 * scatter, np.pi) if len(episodes) >= 3 else np.full(shape[1], np.pi)
    # An object that was turned one way might as well have been turned the other.
    both_ways = np.vstack(
        [turns, 2 * np.where(np.abs(np.nanmean(turns, 0)) < np.pi / 4, 0, np.nanmean(turns, 0)) - turns]
    )
    return Variety(swing, widened_range(both_ways), np.maximum(widened_range(heights), np.nanmin(heights, axis=0)))


def warp(
    episode: Episode,
    spec: ActionSpec,
    gains: Float[np.ndarray, "2"],
    priors: Priors,
    variety: Variety,
    copies: int,
    rng: np.random.Generator,
) -> tuple[
    Float[np.ndarray, "copies steps 4"], Float[np.ndarray, "copies steps action"], Float[np.ndarray, "copies k 4"]
]:
    """The gripper's poses, the actions and the anchors of `copies` new demonstrations."""
    assert episode.actions is not None

    def draw(limits: Float[np.ndarray, "2"]) -> Float[np.ndarray, " copies"]:
        return rng.uniform(limits[0], limits[1], copies)

    arrays = episode.arrays
    pose = np.c_[arrays["pose"][:, :3], np.unwrap(arrays["pose"][:, 3])]
    motion = np.diff(pose, axis=0, append=pose[-1:])
    extra = np.zeros((copies, len(pose), 2))  # height and yaw that each step adds
    swings, stretches = np.zeros((copies, len(pose))), np.ones((copies, len(pose)))
    for anchor, step in enumerate(arrays["anchor_steps"][0]):
        travel = np.flatnonzero(arrays["travel"] == anchor)
        if step == MISSING or not len(travel):
            continue
        swings[:, travel] = rng.uniform(-1, 1, (copies, 1)) * variety.swing[anchor]
        # Faster than the controller can go, a copy would start its approach before the robot has arrived.
        fastest = np.linalg.norm(episode.actions[travel][:, spec.translation[:2]], axis=1).max() + 1e-6
        most = np.clip(spec.high[spec.translation[0]] / fastest, 1, STRETCH[1])
        stretches[:, travel] = rng.uniform(STRETCH[0], most, (copies, 1))
        shares = np.linalg.norm(motion[travel, :3], axis=1) + 1e-6
        shares /= shares.sum()
        rise = draw(variety.heights[:, anchor]) - arrays["anchors"][0, anchor, 2] - extra[..., 0].sum(1)
        extra[:, travel, 0] = rise[:, None] * shares
        if priors["oriented"][anchor] and gains[1]:
            more_turn = draw(variety.turns[:, anchor]) - motion[travel, 3].sum()
            extra[:, travel, 1] = more_turn[:, None] * shares
        # Travel stays straight while the gripper turns; everything else turns with the gripper.
        swings[:, travel] -= np.cumsum(extra[:, travel, 1], axis=1)

    angles = swings + np.cumsum(extra[..., 1], axis=1)
    motions = heading.turn(np.broadcast_to(motion, (copies, *motion.shape)), angles)
    motions[..., :2] *= stretches[..., None]
    motions[..., 2:] += extra
    # Only the change of motion is added. The rest of an action presses on something, and keeps its direction.
    actions = np.repeat(episode.actions[None], copies, axis=0)
    actions[..., spec.translation] += (motions - motion)[..., :3] / gains[0]
    if gains[1]:
        actions[..., spec.rotation[:2]] = heading.turn(
            actions[..., spec.rotation[:2]], np.cumsum(extra[..., 1], axis=1)
        )
        actions[..., spec.rotation[2]] += extra[..., 1] / gains[1]
    poses = pose[0] + np.cumsum(motions, axis=1) - motions
    # An anchor may fall inside a merged step, so it keeps its small offset from that step's start.
    at = arrays["anchor_steps"][0]
    offsets = heading.relative(arrays["anchors"][0], arrays["pose"][at])
    return (
        poses,
        actions,
        poses[:, at] + heading.turn(np.broadcast_to(offsets, (copies, *offsets.shape)), poses[:, at, 3]),
    )
