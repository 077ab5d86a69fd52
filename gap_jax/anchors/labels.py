"""Chooses a task's anchors from its demonstrations, and labels every step with them. Needs no images.

An anchor is the gripper's pose at a common event that cannot be told from the anchors next to it. A step's phase is the
number of anchors that lie behind it.
"""

import dataclasses
import functools
import itertools

import numpy as np
from jaxtyping import Bool, Float, Int

from data_pipelines.episode import GOAL, GRIPPER_POSE, ActionSpec, Episode
from gap_jax import heading
from gap_jax.anchors.alignment import MISSING, common_events
from gap_jax.anchors.events import GRASP, RELEASE, STOP, Event, find_events, holding_steps, holds

FIXED_OFFSET = 0.008  # metres of scatter within which one event follows from another
FIXED_OFFSET_SHARE = 0.15  # and this share of the distance between them
LEAST_DEMOS_TO_DROP_A_CONTACT = 3
LEAST_TURN = np.radians(5)
LOOK_AHEAD = 0.6  # of a sideways insertion's length: the fingers stop short of what the object goes into


@dataclasses.dataclass(frozen=True)
class Track:
    """A demonstration's gripper, step by step."""

    poses: Float[np.ndarray, "steps 4"]
    aims: Float[np.ndarray, "steps 4"]  # the poses, without the drift of an arm that is told to stay
    tilts: Float[np.ndarray, "steps 2"]
    holding: Bool[np.ndarray, " steps"]
    events: list[Event]
    goal: Float[np.ndarray, "3"] | None


@dataclasses.dataclass(frozen=True)
class Labels:
    reference: Float[np.ndarray, "4"]  # the quaternion at which yaw and tilt are zero
    kinds: list[str]
    tracks: list[Track]
    steps: Int[np.ndarray, "demos anchors"]  # MISSING where a demonstration goes without an anchor
    repeats: list[list[int]]  # in each demonstration, the steps that end a grasp which others do without
    line_ups: dict[int, Int[np.ndarray, " demos"]]  # by anchor, where something held stops before its last stretch

    @functools.cached_property
    def oriented(self) -> Bool[np.ndarray, " anchors"]:
        """Only where the demonstrations turn to suit the scene does the scene tell the yaw."""
        came_from = np.maximum.accumulate(np.c_[np.zeros(len(self.steps), int), self.steps], axis=1)[:, :-1]
        turns = heading.wrap((poses_at(self.tracks, self.steps) - poses_at(self.tracks, came_from))[..., 3])
        return np.nanstd(heading.wrap(turns - heading.circular_mean(turns)), axis=0) > LEAST_TURN

    @functools.cached_property
    def fitted(self) -> Bool[np.ndarray, " anchors"]:
        """Where a held object is turned and lined up with the scene, as for an insertion."""
        return self.oriented & np.isin(np.arange(len(self.kinds)), list(self.line_ups))

    @functools.cached_property
    def poses(self) -> Float[np.ndarray, "demos anchors 4"]:
        poses = poses_at(self.tracks, self.steps)
        for anchor in np.flatnonzero(self.fitted).tolist():
            poses[:, anchor] = aimed_at(poses_at(self.tracks, self.line_ups[anchor][:, None])[:, 0], poses[:, anchor])
        return poses


def aimed_at(
    line_ups: Float[np.ndarray, "demos 4"], ends: Float[np.ndarray, "demos 4"]
) -> Float[np.ndarray, "demos 4"]:
    """The ends of insertions, put back on the line that they were aimed along, since contact bends the arm off it."""
    line_ups = np.where(np.isnan(line_ups), ends, line_ups)
    ways = heading.relative(ends, line_ups) * [1, 1, 1, 0]
    usual = np.nanmedian(ways, axis=0)
    straight = (ways @ usual)[:, None] * usual / (usual @ usual)
    return line_ups + heading.turn(straight + LOOK_AHEAD * usual * [1, 1, 0, 0], line_ups[:, 3])


def poses_at(tracks: list[Track], steps: Int[np.ndarray, "demos events"]) -> Float[np.ndarray, "demos events 4"]:
    poses = np.stack([track.aims[row] for track, row in zip(tracks, steps, strict=True)])
    return np.where(steps[..., None] == MISSING, np.nan, poses)


def make_track(episode: Episode, spec: ActionSpec, reference: np.ndarray) -> Track:
    poses, tilts = heading.pose_and_tilt(episode.arrays[GRIPPER_POSE], reference)
    spans = holds(episode, spec)
    goal = episode.arrays[GOAL][0, :3] if GOAL in episode.arrays and episode.arrays[GOAL].shape[1] >= 3 else None
    moved = np.append(True, np.asarray(episode.actions)[:-1, spec.relative].any(axis=1))
    aims = poses[np.maximum.accumulate(moved * np.arange(len(poses)))]
    return Track(poses, aims, tilts, holding_steps(len(poses), spans), find_events(poses, tilts, spans), goal)


def fixed_offset(poses: Float[np.ndarray, "demos events 4"], event: int, origin: int) -> np.ndarray | None:
    """Where `event` lies as seen from `origin`, if that is the same in most demonstrations."""
    offsets = heading.relative(poses[:, event], poses[:, origin])[:, :3]
    offsets = offsets[np.isfinite(offsets).all(axis=1)]
    typical = np.median(offsets, axis=0)
    scatter = np.quantile(np.linalg.norm(offsets - typical, axis=1), 0.7)
    return typical if scatter < FIXED_OFFSET + FIXED_OFFSET_SHARE * np.linalg.norm(typical) else None


def leads_in(events: list[Event], poses: Float[np.ndarray, "demos events 4"], event: int) -> bool:
    """A hover above the next stop, or the line-up of something held."""
    offset = fixed_offset(poses, event + 1, event) if event + 1 < len(events) else None
    if offset is None:
        return False
    return bool(-offset[2] > np.linalg.norm(offset[:2]) or (events[event].holding and offset[2] < FIXED_OFFSET))


def choose_anchors(events: list[Event], poses: Float[np.ndarray, "demos events 4"]) -> list[int]:
    """Of events that move together, the one nearest to the scene is kept, since cameras see the scene."""

    def rank(event: int) -> tuple[int, int]:
        kind = events[event].kind
        return (GRASP, RELEASE, STOP).index(kind) + (kind == STOP and leads_in(events, poses, event)), event

    kept: list[int] = []
    for event in sorted(range(len(events)), key=rank):
        before, after = [e for e in kept if e < event][-1:], [e for e in kept if e > event][:1]
        frames = (poses, poses * [1, 1, 1, 0])  # the offset may turn with the gripper, or not
        follows = any(fixed_offset(frame, event, origin) is not None for frame in frames for origin in before + after)
        kind = events[event].kind
        if not follows or kind == GRASP or (kind == RELEASE and len(poses) < LEAST_DEMOS_TO_DROP_A_CONTACT):
            kept = sorted([*kept, event])
    return kept


def keep_grasps_with_their_releases(events: list[Event], track: Track, steps: Int[np.ndarray, " events"]) -> None:
    """After a regrasp, the alignment may pair the first grasp with the last release. The last grasp is the one."""
    grasps = [event.step for event in track.events if event.kind == GRASP]
    contacts = [number for number, event in enumerate(events) if event.kind != STOP and steps[number] != MISSING]
    for grasp, release in itertools.pairwise(contacts):
        if (events[grasp].kind, events[release].kind) == (GRASP, RELEASE):
            steps[grasp] = max(step for step in grasps if step < steps[release])
            between = steps[grasp + 1 : release]
            between[between < steps[grasp]] = MISSING


def label(episodes: list[Episode], spec: ActionSpec, from_contacts: bool = True) -> Labels:
    """Without `from_contacts`, as many anchors are spaced evenly in time, which is the ablation of contact labels."""
    reference = episodes[0].arrays[GRIPPER_POSE][0, 3:]
    tracks = [make_track(episode, spec, reference) for episode in episodes]
    events, steps = common_events([track.events for track in tracks])
    for track, row in zip(tracks, steps, strict=True):
        keep_grasps_with_their_releases(events, track, row)
    repeats = [
        [
            event.step
            for event in track.events
            if event.kind == RELEASE and event.step not in row and event.step < max(row)
        ]
        for track, row in zip(tracks, steps, strict=True)
    ]
    kept = choose_anchors(events, poses := poses_at(tracks, steps))
    line_ups = {
        anchor: steps[:, event - 1]
        for anchor, event in enumerate(kept)
        if event and event - 1 not in kept and events[event - 1].holding and leads_in(events, poses, event - 1)
    }
    if from_contacts:
        return Labels(reference, [events[event].kind for event in kept], tracks, steps[:, kept], repeats, line_ups)
    evenly = np.array([np.linspace(0, len(episode) - 1, len(kept) + 1)[1:] for episode in episodes]).astype(int)
    return Labels(reference, [STOP] * len(kept), tracks, evenly, repeats, {})


def phases(length: int, steps: Int[np.ndarray, " anchors"]) -> Int[np.ndarray, " steps"]:
    """An anchor that a demonstration goes without counts as passed along with the one before."""
    passed_after = np.maximum.accumulate(steps)
    return (np.arange(length)[:, None] > passed_after).sum(axis=1)


def travel_steps(track: Track, steps: Int[np.ndarray, " anchors"]) -> Int[np.ndarray, " steps"]:
    """The anchor that each step travels towards, or MISSING.

    Travel is the stretch between two stops whose extent differs with the scene: the longest in each phase, where the
    last one counts for half, because a final approach keeps its direction.
    """
    travel = np.full(len(track.poses), MISSING)
    start = 0
    for anchor, end in enumerate(steps):
        if end > start:
            breaks = [start, *(event.step for event in track.events if start < event.step < end), end]
            stretches = list(itertools.pairwise(breaks))
            lengths = np.array([np.linalg.norm(track.poses[b, :2] - track.poses[a, :2]) for a, b in stretches])
            lengths[-1] /= 2
            travel[slice(*stretches[int(lengths.argmax())])] = anchor
            start = end
    return travel


def step_labels(labels: Labels, demo: int) -> dict[str, np.ndarray]:
    track, steps = labels.tracks[demo], labels.steps[demo]
    time = np.arange(len(track.poses))
    usable = np.ones(len(time), bool)
    for repeat in labels.repeats[demo]:
        # The first attempt moved the object, so it neither shows where the anchor is nor leads there.
        usable[max((step for step in steps if step < repeat), default=MISSING) + 1 : repeat + 1] = False
    settled = time[:, None] > [max((r for r in labels.repeats[demo] if r < step), default=MISSING) for step in steps]
    return {
        "pose": track.poses,
        "tilt": track.tilts,
        "holding": track.holding,
        "phase": phases(len(time), steps),
        "travel": travel_steps(track, steps),
        "usable": usable,
        "ahead": settled & (time[:, None] < steps),
    }
