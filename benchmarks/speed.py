"""Times the trainer, the backbone and the sampler on random weights and arrays: `make bench`.

Needs no dataset, no download and no simulator, and with --no_grain no Grain. Compilation is reported apart.
"""

import argparse
import functools
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from data_pipelines import storage
from data_pipelines.batches import ShuffledBatches, batches
from data_pipelines.episode import GRIPPER_OPENING, GRIPPER_POSE, ActionSpec, Camera, DatasetSpec
from data_pipelines.table import Column
from gap_jax import config as configs
from gap_jax.adapters.pretraining import init_adapters
from gap_jax.backbones.backbone import encode, pack
from gap_jax.backbones.dinov2 import DinoV2
from gap_jax.heads.diffusion import Diffusion
from gap_jax.methods.keypoints import KeypointMethod
from gap_jax.precision import fast_dtype
from gap_jax.training.loop import Member, fit_together
from gap_jax.training.step import Settings

KEY = jax.random.key(0)
EPISODES, EPISODE_STEPS = 30, 84  # 30 planner demonstrations of StackCube, idle steps merged
SPEC = DatasetSpec(
    cameras=[Camera("image", 224, 224, "fixed"), Camera("wrist_image", 224, 224, "wrist")],
    arrays={GRIPPER_POSE: [7], GRIPPER_OPENING: [1]},
    actions=ActionSpec("pd_ee_delta_pose", [-1] * 7, [1] * 7, [0, 1, 2], [3, 4, 5], 6, 1.0, 0.1, -0.1),
)


class PlainBatches:
    """The trainer's batches, read in its own thread."""

    def __init__(self, *arguments: Any):
        self.source, self.steps = ShuffledBatches(*arguments), itertools.count()

    def __next__(self) -> dict[str, np.ndarray]:
        return self.source[next(self.steps)]

    def get_state(self) -> dict[str, int]:
        return {}


def time_calls(call: Callable[[], Any], seconds: float = 2.0) -> dict[str, float]:
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < seconds:
        started = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - started)
    return {"first_call_s": times[0], "median_ms": 1e3 * statistics.median(times[1:]), "calls": len(times) - 1}


def time_training(name: str, overrides: list[str], steps: int, make_batches: Any, seeds: int = 1) -> dict[str, Any]:
    """The loop that `gap-jax train` runs, read from its own log."""
    config = configs.load(name, [*overrides, f"--config.train.steps={steps}"])
    shape = (16, 16, 384 * len(config.backbone.layers))
    rng = np.random.default_rng(0)
    features = np.asarray(pack(jax.random.normal(KEY, (EPISODE_STEPS, *shape))))
    sizes = {GRIPPER_POSE: (7,), GRIPPER_OPENING: (1,), "actions": (config.head.horizon, 7)}
    table = {key: Column([rng.random((EPISODES * EPISODE_STEPS, *size), np.float32)]) for key, size in sizes.items()}
    table |= {camera.name: Column([features.copy() for _ in range(EPISODES)]) for camera in SPEC.cameras}
    objective = KeypointMethod(config, SPEC).objective_on(table, functools.partial(init_adapters, config, shape))
    with tempfile.TemporaryDirectory() as folder:
        members = [
            Member(Path(folder, str(seed)), seed, Settings(**config.train), lambda: objective) for seed in range(seeds)
        ]
        fit_together(name, members, make_batches=make_batches)
        first, *rows = storage.read_json_lines(members[0].folder / "metrics.jsonl")
    rates = [row["samples_per_second"] for row in rows]
    return {
        "samples_per_second": statistics.median(rates),
        "range": [min(rates), max(rates)],
        "data_wait": statistics.mean(row["data_wait"] for row in rows),
        "compile_s": first["step"] * config.train.batch_size * (1 / first["samples_per_second"] - 1 / max(rates)),
        "batch_size": config.train.batch_size,
    }


def time_backbone(width: int, batch: int) -> dict[str, float]:
    model = DinoV2(width, heads=width // 64, dtype=fast_dtype())
    shapes = jax.eval_shape(model.init, KEY, jnp.zeros((1, 224, 224, 3)))
    rng = np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: jnp.asarray(rng.normal(0, 0.02, x.shape), model.dtype if x.ndim > 1 else x.dtype), shapes
    )
    images = jnp.asarray(rng.integers(0, 256, (batch, 224, 224, 3), np.uint8))
    timing = time_calls(lambda: encode(model, 224, params, images))
    return timing | {"images_per_second": 1e3 * batch / timing["median_ms"]}


def time_sampler(**settings: Any) -> dict[str, float]:
    head, condition = Diffusion(7, **settings), jnp.zeros((1, 74))
    params, sample = jax.jit(head.init, static_argnums=1)(KEY, 74), jax.jit(head.sample)
    return time_calls(lambda: sample(params, KEY, condition))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    parser.add_argument("--steps", type=int, default=250, help="of each training case; at least 100")
    parser.add_argument("--no_grain", action="store_true")
    arguments = parser.parse_args()
    make_batches = PlainBatches if arguments.no_grain else batches
    unet = ["--config.head.denoiser=unet", "--config.head.widths=(64,128,256)", "--config.head.noise_draws=1"]
    cases: dict[str, Callable[[], dict[str, Any]]] = {
        "train_gap": lambda: time_training("gap", [], arguments.steps, make_batches),
        "train_gap_streamed": lambda: time_training(
            "gap", ["--config.train.device_data_gb=0.1"], arguments.steps, make_batches
        ),
        "train_gap_unet": lambda: time_training("gap", unet, arguments.steps, make_batches),
        "backbone_small_batch_2": lambda: time_backbone(384, 2),
        "backbone_small_batch_64": lambda: time_backbone(384, 64),
        "backbone_base_batch_2": lambda: time_backbone(768, 2),
        "sampler_mlp_ddim_10": time_sampler,
        "sampler_unet_ddim_10": lambda: time_sampler(denoiser="unet", widths=(64, 128, 256)),
    }
    results: dict[str, Any] = {
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "cores": len(os.sched_getaffinity(0)),
        "backbone_dtype": fast_dtype(),
        "jax": jax.__version__,
    }
    for name, case in cases.items():
        results[name] = case()
        print(name, {key: np.round(value, 3).tolist() for key, value in results[name].items()}, flush=True)
    storage.write_json(arguments.out, results)
    print(arguments.out)


if __name__ == "__main__":
    main()
