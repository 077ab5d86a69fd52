"""Scores a policy on fixed, unseen scenes, and writes results.json, episodes.jsonl and videos."""

import dataclasses
import importlib.metadata
import statistics
from pathlib import Path
from typing import Any

import jax

from data_pipelines import storage
from data_pipelines.chunks import USUAL_RATE_HZ
from data_pipelines.progress import progress_bar, tracked
from gap_jax import run_folder
from gap_jax.adapters.finder import KeypointFinder
from gap_jax.evaluation.keypoint_survey import BEFORE, KeypointSurvey
from gap_jax.evaluation.protocol import Protocol, require_simulator
from gap_jax.evaluation.rollouts import Onlooker, Shot, rollouts
from gap_jax.evaluation.statistics import wilson_interval
from gap_jax.evaluation.tracking_survey import TrackingSurvey
from gap_jax.policy import Policy
from gap_jax.precision import resolve_dtype
from gap_jax.reports.video import Film
from gap_jax.sim.environment import CPU_PHYSICS, GPU_PHYSICS
from gap_jax.sim.play import Setup
from gap_jax.sim.scenes import Scenes, Simulators
from gap_jax.sim.truth import STAGES

FILM_EVERY = 2  # steps


def score(policy: Policy, scenes: Scenes, protocol: Protocol, max_steps: int, journal: Path) -> list[dict[str, Any]]:
    """Finished rollouts go to `journal` at once, so a killed evaluation resumes."""
    rows = storage.read_json_lines(journal)
    storage.write_json_lines(journal, rows)
    seeds = sorted(set(protocol.seeds) - {row["seed"] for row in rows})
    with progress_bar("Evaluating", protocol.episodes, "episode", len(rows)) as bar:
        for row in rollouts(policy, scenes, seeds, max_steps, protocol.success_at_end, Setup(protocol.shift)):
            storage.append_json_line(journal, row)
            rows.append(row)
            bar.set_postfix(success=f"{sum(row['success_once'] for row in rows) / len(rows):.2f}", refresh=False)
            bar.update()
    return sorted(rows, key=lambda row: row["seed"])


def film(
    policy: Policy, scenes: Scenes, seeds: list[int], max_steps: int, shift: str, folder: Path
) -> list[dict[str, Any]]:
    """Runs the scenes again with more frames. Each video is labelled by what happens in it."""
    films, rows = {seed: Film() for seed in seeds}, {}
    onlooker = Onlooker(lambda shot: films[shot.seed].add(shot.policy, shot.observation), FILM_EVERY)
    for row in tracked(
        "Filming", rollouts(policy, scenes, seeds, max_steps, False, Setup(shift), onlooker), "episode", len(seeds)
    ):
        rate = round((policy.method.actions.rate_hz or USUAL_RATE_HZ) / FILM_EVERY)
        films.pop(row["seed"]).save(folder / str(row["seed"]), rate)
        rows[row["seed"]] = row | {"video": row["seed"]}
    return [rows[seed] for seed in seeds]


def survey(
    policy: Policy,
    scenes: Scenes,
    protocol: Protocol,
    max_steps: int,
    failed: list[int],
    finders: dict[str, KeypointFinder],
) -> dict[str, Any]:
    """Runs the first scenes again with masks, and those that `failed` if the method's failures can be explained.

    Each is watched for as long as a demonstration takes, since later frames show only what follows a failure.
    """
    keypoints, tracking = KeypointSurvey(finders), TrackingSurvey() if policy.method.tracks_points else None
    first = protocol.seeds[: protocol.keypoint_episodes]
    seeds = sorted({*first, *(failed if tracking and first else [])})

    def see(shot: Shot) -> None:
        for own in filter(None, [keypoints if shot.seed in first else None, tracking]):
            own.see(shot)

    steps = min(max_steps, round(statistics.median(entry["steps"] for entry in policy.record["data"]["episodes"])))
    played = rollouts(policy, scenes, seeds, steps, False, Setup(protocol.shift, with_truth=True), Onlooker(see))
    list(tracked("Measuring keypoints", played, "episode", len(seeds)))
    return {"keypoints": keypoints.rows()} | ({"tracking": tracking.summary(failed)} if tracking and first else {})


def summarise(rows: list[dict[str, Any]]) -> dict[str, Any]:
    summary: dict[str, Any] = {"episodes": len(rows), "successes": sum(row["success_once"] for row in rows)}
    for name in filter(rows[0].__contains__, ("success_once", "success_at_end")):
        successes = sum(row[name] for row in rows)
        summary |= {name: successes / len(rows), f"{name}_interval": wilson_interval(successes, len(rows))}
    if shown := {stage: statistics.fmean(row[stage] for row in rows) for stage in STAGES if stage in rows[0]}:
        summary["stages"] = shown | {"completed": summary["success_once"]}
    return summary | {"timeouts": sum(row["timed_out"] for row in rows)}


def provenance(policy: Policy) -> dict[str, Any]:
    data, device = policy.record["data"], jax.devices()[0]
    return {
        "method": policy.config.name,
        "seed": policy.config.seed,
        "checkpoint_step": policy.config.train.steps,
        "data": {"path": policy.config.data.path, "fingerprint": data["fingerprint"], "demos": len(data["episodes"])},
        "device": device.device_kind,
        "backbone_dtype": resolve_dtype(policy.config.backbone.dtype),
        "versions": {name: importlib.metadata.version(name) for name in ("gap-jax", "jax", "flax", "numpy")},
    }


def evaluate(
    policy: Policy, protocol: Protocol, out: Path, simulators: Simulators, finder: KeypointFinder | None = None
) -> dict[str, Any]:
    """`finder` has the adapter as it was before the policy was trained."""
    identity = storage.fingerprint(policy.record, protocol.scoring)
    if results := run_folder.finished_results(out, identity):
        return results
    recorded = require_simulator(policy.spec)
    demonstrations = policy.record["data"]["episodes"]
    protocol.require_unseen(demonstrations)

    wanted = dataclasses.replace(recorded, backend=protocol.backend or recorded.backend)
    count = min(protocol.num_envs, protocol.episodes)
    with simulators.scenes(wanted, count, together=jax.default_backend() != "cpu") as scenes:
        live, task_limit = scenes.describe()
        mismatches = protocol.compare_environments(policy.spec, live, policy.method.array_keys)
        max_steps = protocol.step_limit(task_limit, demonstrations)
        origin = provenance(policy) | {"environment": live.to_json()["environment"], "mismatches": mismatches}
        journal = out / f".rollouts-{storage.fingerprint(identity, origin)}.jsonl"
        rows = score(policy, scenes, protocol, max_steps, journal)
        outcomes = ([row["seed"] for row in rows if row["success_once"] is solved] for solved in (True, False))
        filmed = [seed for seeds in outcomes for seed in seeds[: protocol.videos]]
        videos = film(policy, scenes, filmed, max_steps, protocol.shift, out / run_folder.VIDEOS)
    inspectable = dataclasses.replace(wanted, backend=CPU_PHYSICS) if wanted.backend == GPU_PHYSICS else wanted
    with simulators.scenes(inspectable, min(count, max(1, protocol.keypoint_episodes))) as scenes:
        failed = [row["seed"] for row in rows if not row["success_once"]]
        evidence = survey(policy, scenes, protocol, max_steps, failed, {BEFORE: finder} if finder else {})

    results = summarise(rows) | {"first_seed": protocol.first_seed, "max_steps": max_steps, "shift": protocol.shift}
    results |= origin | evidence | {"backend": wanted.backend, "videos": videos, "evaluation": identity}
    storage.write_json_lines(out / run_folder.EPISODES, rows)
    run_folder.write(out / run_folder.RESULTS, results)  # last, since it marks the evaluation as done
    journal.unlink()
    return results
