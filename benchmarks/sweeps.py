"""Times a sweep of 8 seeds beside 8 separate commands, and the sweep's own commands on 2,000 runs."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import processes
from parts import SEEDS

import gap_jax
from data_pipelines import storage
from gap_jax import run_folder
from gap_jax.sweeps.plan import RUNS, make_plan

# `gap` at its real sizes, on 100 steps of two cameras, for a small part of its training.
SHORT_RUN = ["--config=gap", "--config.pretrain.steps=0", "--config.train.steps=200", "--config.train.batch_size=64"]
MANY = {
    "config": ["gap", "gap3d"],
    "data.num_demos": [5, 10, 15, 20, 30],
    "train.steps": [10, 20, 30, 40],
    "seed": list(range(50)),
}


def seconds_of(*arguments: Any, cache: Path) -> float:
    return processes.command(*arguments, cache=cache).seconds


def time_seeds() -> dict[str, Any]:
    """Every cold command has an empty cache of its own, as on a machine of its own. The sweep has one empty cache."""
    rng = np.random.default_rng(0)
    frames = {name: rng.integers(0, 256, (5, 20, 224, 224, 3), np.uint8) for name in ("image", "wrist_image")}
    episodes = [
        {"action": rng.random((20, 7)), "state": rng.random((20, 9))} | {k: v[n] for k, v in frames.items()}
        for n in range(5)
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        flags = [
            *SHORT_RUN,
            f"--config.data.path={gap_jax.write_dataset(folder / 'data', episodes)}",
            "--config.data.num_demos=5",
        ]

        def alone(seed: int, cache: str) -> float:
            return seconds_of(
                "train", *flags, f"--config.seed={seed}", f"--workdir={folder / str(seed)}", cache=folder / cache
            )

        cold = [alone(seed, f"cache{seed}") for seed in range(SEEDS // 2)]
        sweep = seconds_of(
            "sweep",
            *flags,
            f"--grid=seed=0:{SEEDS}",
            "--train_only",
            f"--workdir={folder / 'sweep'}",
            cache=folder / "cache",
        )
        cold += [alone(seed, f"cache{seed}") for seed in range(SEEDS // 2, SEEDS)]
        warm = alone(SEEDS, "cache0")
    shared_cache = cold[0] + (SEEDS - 1) * warm
    return {
        "ratio": sum(cold) / sweep,
        "sweep_s": sweep,
        "cold_s": cold,
        "warm_s": warm,
        "projected_ratio_to_shared_cache": shared_cache / sweep,
    }


def time_bookkeeping() -> dict[str, float]:
    """The runs' results are random, since only reading them is timed."""
    plan, rng = make_plan("gap", [], [MANY], evaluated=True), np.random.default_rng(0)
    grid = [f"--grid={field}={','.join(map(str, values))}" for field, values in MANY.items()]
    with tempfile.TemporaryDirectory() as temporary:
        plan.write(sweep := Path(temporary))
        for run in plan.runs:
            successes, demos = (rng.random(50) < 0.5).tolist(), run.fields["data.num_demos"]
            folder = sweep / RUNS / run.name
            storage.write_json_lines(
                folder / run_folder.EPISODES, [{"seed": n, "success_once": s} for n, s in enumerate(successes)]
            )
            results = {
                "episodes": 50,
                "success_once": np.mean(successes),
                "first_seed": 0,
                "max_steps": 1,
                "shift": "none",
            }
            results |= {"environment": {"task": "random"}, "data": {"demos": demos, "fingerprint": demos}}
            run_folder.write(folder / run_folder.RESULTS, results)
            (folder / run_folder.REPORT).touch()
        commands = {
            "plan_s": ["sweep", *grid, "--dry_run", f"--workdir={sweep / 'new'}"],
            "status_s": ["status", sweep],
            "report_s": ["report", sweep],
        }
        return {"runs": len(plan.runs)} | {
            name: seconds_of(*command, cache=processes.USUAL_CACHE) for name, command in commands.items()
        }
