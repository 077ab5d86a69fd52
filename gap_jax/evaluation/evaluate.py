"""Scores a policy on fixed, unseen scenes, and writes results.json, episodes.jsonl and videos."""

import importlib.metadata
from pathlib import Path
from typing import Any

import jax

from data_pipelines import storage
from data_pipelines.progress import progress_bar
from gap_jax import run_folder
from gap_jax.evaluation.protocol import Protocol, require_simulator
from gap_jax.evaluation.rollouts import FILM_EVERY, over_scenes, rollout
from gap_jax.evaluation.statistics import wilson_interval
from gap_jax.policy import Policy
from gap_jax.precision import resolve_dtype
from gap_jax.reports.video import Film
from gap_jax.sim.remote import RemoteEnvironment, Simulators


def score(
    policy: Policy, environments: list[RemoteEnvironment], seeds: range, max_steps: int, journal: Path
) -> list[dict[str, Any]]:
    """Finished rollouts go to `journal` at once, so a killed evaluation resumes."""
    rows = storage.read_json_lines(journal)
    storage.write_json_lines(journal, rows)
    with progress_bar("Evaluating", len(seeds), "episode", len(rows)) as bar:
        for row in over_scenes(
            environments, lambda env, seed: rollout(policy, env, seed, max_steps), seeds[len(rows) :]
        ):
            storage.append_json_line(journal, row)
            rows.append(row)
            bar.set_postfix(success=f"{sum(row['success_once'] for row in rows) / len(rows):.2f}", refresh=False)
            bar.update()
    return rows


def film(
    policy: Policy, environments: list[RemoteEnvironment], seeds: list[int], max_steps: int, folder: Path
) -> list[dict[str, Any]]:
    """Runs the scenes again with more frames. Each video is labelled by what happens in it."""

    def film_one(environment: RemoteEnvironment, seed: int) -> dict[str, Any]:
        footage = Film()
        row = rollout(policy, environment, seed, max_steps, footage.add)
        footage.save(folder / str(seed), frames_per_second=round((environment.spec.control_hz or 20) / FILM_EVERY))
        return row | {"video": seed}

    with progress_bar("Filming", len(seeds), "episode") as bar:
        rows = []
        for row in over_scenes(environments, film_one, seeds):
            rows.append(row)
            bar.update()
    return rows


def summarise(rows: list[dict[str, Any]]) -> dict[str, Any]:
    successes = sum(row["success_once"] for row in rows)
    return {
        "episodes": len(rows),
        "successes": successes,
        "success_once": successes / len(rows),
        "success_once_interval": wilson_interval(successes, len(rows)),
        "timeouts": sum(row["timed_out"] for row in rows),
    }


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


def evaluate(policy: Policy, protocol: Protocol, out: Path, simulators: Simulators) -> dict[str, Any]:
    identity = storage.fingerprint(policy.record, protocol.scoring)
    if results := run_folder.finished_results(out, identity):
        return results
    recorded = require_simulator(policy.spec)
    demonstrations = policy.record["data"]["episodes"]
    protocol.require_unseen(demonstrations)

    with simulators.environments(recorded, min(protocol.num_envs, protocol.episodes)) as environments:
        (live, task_limit), *_ = over_scenes(environments, lambda env, _: env.describe(), range(len(environments)))
        mismatches = protocol.compare_environments(policy.spec, live, policy.method.array_keys)
        max_steps = protocol.step_limit(task_limit, demonstrations)
        origin = provenance(policy) | {"environment": live.to_json()["environment"], "mismatches": mismatches}
        journal = out / f".rollouts-{storage.fingerprint(identity, origin)}.jsonl"
        rows = score(policy, environments, protocol.seeds, max_steps, journal)
        outcomes = ([row["seed"] for row in rows if row["success_once"] is wanted] for wanted in (True, False))
        filmed = [seed for seeds in outcomes for seed in seeds[: protocol.videos]]
        videos = film(policy, environments, filmed, max_steps, out / run_folder.VIDEOS)

    results = summarise(rows) | {"first_seed": protocol.first_seed, "max_steps": max_steps, "shift": protocol.shift}
    results |= origin | {"backend": recorded.backend, "videos": videos, "evaluation": identity}
    storage.write_json_lines(out / run_folder.EPISODES, rows)
    run_folder.write(out / run_folder.RESULTS, results)  # last, since it marks the evaluation as done
    journal.unlink()
    return results
