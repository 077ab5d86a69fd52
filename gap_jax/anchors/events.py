"""The moments of a demonstration that may matter: where the gripper takes hold, lets go, or stops."""

import dataclasses

import numpy as np
import scipy  # its parts load at first use, which spares a policy that only acts a second
from jaxtyping import Bool, Float

from data_pipelines.chunks import finger_steps
from data_pipelines.episode import GRIPPER_OPENING, ActionSpec, Episode

GRASP, RELEASE, STOP = "grasp", "release", "stop"
EMPTY_OPENING = 0.04  # fingers that close further hold nothing
SAME_PLACE = 0.015  # metres
TURN_LEVER = 0.1  # metres that count as much as a radian


@dataclasses.dataclass(frozen=True)
class Event:
    kind: str
    step: int
    holding: bool
    height: float
    progress: float  # the share of the path that lies behind it
    carry: float = 0.0  # how far the object is taken, for a grasp or a release


def holds(episode: Episode, spec: ActionSpec) -> list[tuple[int, int]]:
    """For each time that the fingers close on something: the step when they have it, and the step that lets go."""
    if spec.gripper is None:
        return []
    assert episode.actions is not None
    distance_from_open = np.abs(episode.actions[:, spec.gripper] - spec.gripper_open)
    closing = distance_from_open > (spec.high[spec.gripper] - spec.low[spec.gripper]) / 2
    runs = [run for (run,) in scipy.ndimage.find_objects(scipy.ndimage.label(closing)[0])]
    if GRIPPER_OPENING not in episode.arrays:
        # Only the commands are known. Fingers that are shut from the start push, and hold nothing.
        delay = finger_steps(spec) // 2
        return [(run.start + delay, run.stop) for run in runs if run.start and run.start + delay < run.stop]
    opening, spans = episode.arrays[GRIPPER_OPENING][:, 0], []
    for run in runs:
        width = np.median(opening[(run.start + run.stop) // 2 : run.stop])
        settled = np.flatnonzero(np.abs(opening[run] - width) < EMPTY_OPENING / 2)
        if EMPTY_OPENING < width < 1 - EMPTY_OPENING and len(settled) >= 3:
            spans.append((run.start + int(settled[0]), run.stop))
    return spans


def holding_steps(length: int, spans: list[tuple[int, int]]) -> Bool[np.ndarray, " steps"]:
    holding = np.zeros(length, bool)
    for start, stop in spans:
        holding[start : stop + 1] = True
    return holding


def stops(path: Float[np.ndarray, "steps n"]) -> list[int]:
    """Dips in speed. Measuring it across five steps makes a sharp corner a dip too."""
    padded = np.pad(path, [(2, 2), (0, 0)], mode="edge")
    speed = np.linalg.norm(padded[4:] - padded[:-4], axis=1)
    brisk = np.quantile(speed, 0.75)
    return scipy.signal.find_peaks(-speed, height=-0.6 * brisk, prominence=0.2 * brisk)[0].tolist()


def find_events(
    poses: Float[np.ndarray, "steps 4"], tilts: Float[np.ndarray, "steps 2"], spans: list[tuple[int, int]]
) -> list[Event]:
    last = len(poses) - 1
    path = np.c_[poses[:, :3], TURN_LEVER * np.unwrap(poses[:, 3]), TURN_LEVER * tilts]
    travelled = np.r_[0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))]
    holding = holding_steps(len(poses), spans)

    def event(kind: str, step: int, carry: float = 0.0) -> Event:
        return Event(kind, step, bool(holding[step]), poses[step, 2], travelled[step] / max(travelled[-1], 1e-6), carry)

    events = []
    for start, stop in spans:
        carry = travelled[min(stop, last)] - travelled[start]
        events.append(event(GRASP, start, carry))
        if stop <= last:
            events.append(event(RELEASE, stop, carry))
    # Latest first: of several pauses in one place, the last is where the demonstrator had it right.
    for step in [last, *reversed(stops(path))]:
        others = [0, *(other.step for other in events)] if events or step != last else []
        if all(np.ptp(path[min(step, other) : max(step, other) + 1], axis=0).max() > SAME_PLACE for other in others):
            events.append(event(STOP, step))
    return sorted(events, key=lambda event: event.step)
