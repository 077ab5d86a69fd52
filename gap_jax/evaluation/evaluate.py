"""Scores a policy on fixed, unseen scenes, and writes results.json, episodes.jsonl and videos."""

import dataclasses
import importlib.metadata
from pathlib import Path
from typing import Any

import jax

from data_pipelines import storage
from data_pipelines.progress import progress_bar
from gap_jax import run_folder
from gap_jax.evaluation.protocol import Protocol, require_simulator
from gap_jax.evaluation.rollouts import FILM_EVERY, rollouts
from gap_jax.evaluation.statistics import wilson_interval
from gap_jax.policy import Policy
from gap_jax.precision import resolve_dtype
from gap_jax.reports.video import Film
from gap_jax.sim.scenes import Scenes, Simulators


def score(policy: Policy, scenes: Scenes, protocol: Protocol, max_steps: int, journal: Path) -> list[dict[str, Any]]:
    """Finished rollouts go to `journal` at once, so a killed evaluation resumes."""
    rows = storage.read_json_lines(journal)
    storage.write_json_lines(journal, rows)
    seeds = sorted(set(protocol.seeds) - {row["seed"] for row in rows})
    with progress_bar("Evaluating", protocol.episodes, "episode", len(rows)) as bar:
        for row in rollouts(policy, scenes, seeds, max_steps, protocol.success_at_end):
            storage.append_json_line(journal, row)
            rows.append(row)
            bar.set_postfix(success=f"{sum(row['success_once'] for row in rows) / len(rows):.2f}", refresh=False)
            bar.update()
    return sorted(rows, key=lambda row: row["seed"])


def film(policy: Policy, scenes: Scenes, seeds: list[int], max_steps: int, folder: Path) -> list[dict[str, Any]]:
    """Runs the scenes again with more frames. Each video is labelled by what happens in it."""
    films, rows = {seed: Film() for seed in seeds}, {}
    with progress_bar("Filming", len(seeds), "episode") as bar:
        for row in rollouts(policy, scenes, seeds, max_steps, film=lambda seed, *shot: films[seed].add(*shot)):
            rate = round((policy.method.actions.rate_hz or 20) / FILM_EVERY)
            films.pop(row["seed"]).save(folder / str(row["seed"]), rate)
            rows[row["seed"]] = row | {"video": row["seed"]}
            bar.update()
    return [rows[seed] for seed in seeds]


def summarise(rows: list[dict[str, Any]]) -> dict[str, Any]:
    summary: dict[str, Any] = {"episodes": len(rows), "successes": sum(row["success_once"] for row in rows)}
    for name in filter(rows[0].__contains__, ("success_once", "success_at_end")):
        successes = sum(row[name] for row in rows)
        summary |= {name: successes / len(rows), f"{name}_interval": wilson_interval(successes, len(rows))}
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


def evaluate(policy: Policy, protocol: Protocol, out: Path, simulators: Simulators) -> dict[str, Any]:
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
        videos = film(policy, scenes, filmed, max_steps, out / run_folder.VIDEOS)

    results = summarise(rows) | {"first_seed": protocol.first_seed, "max_steps": max_steps, "shift": protocol.shift}
    results |= origin | {"backend": wanted.backend, "videos": videos, "evaluation": identity}
    storage.write_json_lines(out / run_folder.EPISODES, rows)
    run_folder.write(out / run_folder.RESULTS, results)  # last, since it marks the evaluation as done
    journal.unlink()
    return results
