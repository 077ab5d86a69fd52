"""Scores a policy that has no simulator: how far its actions are from those of demonstrations that it has not seen."""

from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines import rlds, storage
from data_pipelines.chunks import USUAL_RATE_HZ
from data_pipelines.episode import Episode
from data_pipelines.errors import UserError
from data_pipelines.progress import progress_bar
from gap_jax import run_folder, sources
from gap_jax.evaluation.evaluate import provenance
from gap_jax.evaluation.statistics import mean_interval
from gap_jax.policy import Policy
from gap_jax.reports.video import Film
from gap_jax.sim.environment import Observation

FILM_FRAMES = 60  # at most, for each video


def observation_at(episode: Episode, step: int, policy: Policy) -> Observation:
    """As a robot would have it that called the policy at step 1 and every `execute_steps` after."""
    since = range(step - (step - 2) % policy.history_steps if step > 1 else step, step + 1)
    steps = {key: since if key in policy.history_keys else step for key in policy.inputs}
    frames = {name: own.select(np.ravel(steps[name])).decode() for name, own in episode.frames.items() if name in steps}
    frames = {name: value if name in policy.history_keys else value[0] for name, value in frames.items()}
    return frames | {key: episode.arrays[key][steps[key]] for key in policy.method.array_keys}


def errors(policy: Policy, episode: Episode, number: int, film: Film | None) -> dict[str, Any]:
    """Mean absolute errors by dimension, over the actions that a robot would have executed.

    The baseline repeats the action before each call, so calls begin at step 1.
    """
    assert episode.actions is not None
    policy, execute_steps = policy.fork(), policy.metadata["execute_steps"]
    policy.reset(number)
    predicted, repeated = [], []
    for step in range(1, len(episode)):
        if (step - 1) % execute_steps == 0:
            predicted += list(policy.infer(observation_at(episode, step, policy))["actions"][:execute_steps])
            repeated += [episode.actions[step - 1]] * execute_steps
        if film and (step - 1) % film_stride(episode) == 0:
            film.add(policy, observation_at(episode, step, policy))
    recorded = episode.actions[1:]
    guesses = {"action_error": predicted, "repeat_last_error": repeated}
    return {name: np.abs(guess[: len(recorded)] - recorded).mean(axis=0).tolist() for name, guess in guesses.items()}


def film_stride(episode: Episode) -> int:
    return -(-len(episode) // FILM_FRAMES)


def held_out_episodes(folder: Path, data_path: str) -> rlds.Dataset | list[Episode]:
    wanted = {(entry["sha256"], entry["split"]) for entry in run_folder.read(folder / run_folder.DATA)["held_out"]}
    if not wanted:
        return []
    source = sources.open_source(data_path)
    assert isinstance(source, rlds.Dataset)
    dataset = source.where(lambda entry: (entry["sha256"], entry["split"]) in wanted)
    if len(dataset) < len(wanted):
        raise UserError(f"{data_path} no longer holds the episodes that {folder} held out. Restore the dataset.")
    return dataset


def evaluate_held_out(policy: Policy, folder: Path, videos: int, out: Path) -> None:
    identity = storage.fingerprint(policy.record)
    if run_folder.finished_results(out, identity):
        return
    episodes, rows = held_out_episodes(folder, policy.config.data.path), []
    with progress_bar("Scoring held-out episodes", len(episodes), "episode") as bar:
        for number, episode in enumerate(episodes):
            # As the policy saw its demonstrations, or it would be blamed for skipping pauses.
            if len(episode := policy.method.prepared(episode)) > 1:
                film = Film() if number < videos and policy.spec.cameras else None
                row = {"source_id": episode.source_id, "steps": len(episode)} | errors(policy, episode, number, film)
                if film:
                    rate = (policy.method.actions.rate_hz or USUAL_RATE_HZ) / film_stride(episode)
                    film.save(out / run_folder.VIDEOS / str(number), max(1, round(rate)))
                rows.append(row | {"video": number if film else None})
            bar.update()
    results: dict[str, Any] = {"episodes": len(rows)}
    if rows:
        ours, baseline = (np.array([row[name] for row in rows]) for name in ("action_error", "repeat_last_error"))
        results |= {
            "action_error": ours.mean(),
            "repeat_last_error": baseline.mean(),
            "difference_interval": mean_interval((ours - baseline).mean(axis=1).tolist()),
            "by_dimension": {
                "action_error": ours.mean(axis=0).tolist(),
                "repeat_last_error": baseline.mean(axis=0).tolist(),
            },
        }
    filmed = [{key: row[key] for key in ("source_id", "steps", "video")} for row in rows if row["video"] is not None]
    storage.write_json_lines(out / run_folder.EPISODES, rows)
    run_folder.write(
        out / run_folder.RESULTS, results | provenance(policy) | {"videos": filmed, "evaluation": identity}
    )
