"""What `gap-jax inspect` says of a dataset, from one pass over its episodes."""

import collections
import dataclasses
from typing import Any

import numpy as np

from data_pipelines import rlds
from data_pipelines.chunks import BRISK_QUANTILE
from data_pipelines.episode import ActionSpec, DatasetSpec, Episode

IDLE_PACE = 0.1  # of the episode's brisk pace
CLIPPED_SHARE = 0.05
MAX_INSTRUCTIONS = 20


def idle_steps(actions: np.ndarray, spec: ActionSpec, spans: np.ndarray) -> int:
    """Steps of the gripper are idle when they are small, and any other actions when they hardly change."""
    motion = np.diff(actions, axis=0, prepend=actions[:1])
    motion[:, spec.relative] = actions[:, spec.relative]
    pace = np.linalg.norm(motion / np.where(spans > 0, spans, 1), axis=1)
    return int((pace <= IDLE_PACE * np.quantile(pace, BRISK_QUANTILE)).sum())


def action_summary(episodes: list[np.ndarray], spec: ActionSpec) -> tuple[dict[str, Any], list[str]]:
    actions = np.concatenate(episodes)
    low, high = actions.min(axis=0), actions.max(axis=0)
    # Pinned to an extreme, unlike a switch, which has nowhere else to be.
    pinned = ((actions == low) | (actions == high)).mean(axis=0)
    several_values = ((actions != low) & (actions != high)).any(axis=0)
    beyond = spec.limits_declared & ((low < np.array(spec.low) - 1e-6) | (high > np.array(spec.high) + 1e-6))
    found = {
        "constant": low == high,
        "clipped": several_values
        & (pinned > max(CLIPPED_SHARE, 4 / len(actions)))
        & (np.arange(spec.size) != spec.gripper),
        "beyond_limits": beyond,
    }
    summary: dict[str, Any] = {name: np.flatnonzero(dimensions).tolist() for name, dimensions in found.items()}
    wording = {
        "constant": "never change",
        "clipped": f"sit at their extreme in over {CLIPPED_SHARE:.0%} of the steps, as if clipped",
        "beyond_limits": "go past the controller's limits, to which it clips them",
    }
    problems = [f"Action dimensions {summary[name]} {words}." for name, words in wording.items() if summary[name]]
    if not spec.relative and all(len(e) > 1 and not e[-1].any() and e[-2].any() for e in episodes):
        problems.append(
            "Every last action is zero. If that step only closes the episode, convert with --drop_last_step."
        )
    summary |= {"min": low.tolist(), "max": high.tolist(), "sum": float(actions.sum(dtype=np.float64))}
    summary |= {"mean": actions.mean(axis=0, dtype=float).tolist(), "std": actions.std(axis=0, dtype=float).tolist()}
    summary["idle_share"] = sum(idle_steps(episode, spec, high - low) for episode in episodes) / len(actions)
    return dataclasses.asdict(spec) | summary, problems


def frozen_cameras(episode: Episode, spec: DatasetSpec) -> list[str]:
    return [c.name for c in spec.cameras if len(episode) > 1 and len(set(episode.frames[c.name].encoded)) == 1]


def entry_problems(dataset: rlds.Dataset) -> list[str]:
    entries, splits = dataset.entries, collections.defaultdict(list)
    for entry in entries if dataset.spec.actions else []:
        splits[entry["actions_sha256"]].append(entry["split"])
    counts = {
        "are recorded as failures, and training leaves them out": sum(not entry["success"] for entry in entries),
        "do not solve the task when their actions are replayed": sum(
            e.get("replay_succeeds") is False for e in entries
        ),
        "repeat the actions of another episode": sum(len(names) - 1 for names in splits.values()),
        "have the actions of an episode in another split": sum(len(n) for n in splits.values() if len(set(n)) > 1),
    }
    problems = [f"{count} of {len(entries)} episodes {words}." for words, count in counts.items() if count]
    return problems + [f"{entry['source_id']} was left out: {entry['reason']}." for entry in dataset.rejected]


def replay_check(dataset: rlds.Dataset) -> dict[str, int] | None:
    outcomes = [entry["replay_succeeds"] for entry in dataset.entries if "replay_succeeds" in entry]
    return {"replayed": len(outcomes), "succeeded": sum(outcomes)} if outcomes else None


def summarise(dataset: rlds.Dataset) -> dict[str, Any]:
    spec, actions = dataset.spec, []
    frozen: collections.Counter[str] = collections.Counter()
    instructions: collections.Counter[str] = collections.Counter()
    for episode in dataset:
        actions += [] if episode.actions is None else [episode.actions]
        frozen.update(frozen_cameras(episode, spec))
        instructions.update([episode.language] if isinstance(episode.language, str) else sorted(set(episode.language)))
    lengths = [entry["steps"] for entry in dataset.entries]
    splits: dict[str, dict[str, int]] = collections.defaultdict(lambda: {"episodes": 0, "steps": 0})
    for entry in dataset.entries:
        splits[entry["split"]]["episodes"] += 1
        splits[entry["split"]]["steps"] += entry["steps"]
    of_actions, problems = action_summary(actions, spec.actions) if spec.actions else (None, [])
    problems += [f"The camera {name} shows one still picture in {count} episodes." for name, count in frozen.items()]
    return spec.to_json() | {
        "format_version": rlds.FORMAT_VERSION,
        "episodes": len(dataset),
        "steps": sum(lengths),
        "episode_steps": {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)},
        "splits": dict(splits),
        "actions": of_actions,
        "language": [text for text, _ in instructions.most_common(MAX_INSTRUCTIONS) if text] or None,
        "origin": dataset.origin,
        "replay_check": replay_check(dataset),
        "problems": problems + entry_problems(dataset),
    }
