"""`make bench`: times the parts on random weights and arrays, and whole commands beside their plain rivals.

With --parts_only it needs no dataset, download, simulator, TFDS or Grain. Compilation is reported apart.
"""

import argparse
import functools
import itertools
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from data_pipelines import storage
from data_pipelines.batches import ShuffledBatches, batches
from data_pipelines.episode import GRIPPER_OPENING, GRIPPER_POSE, ActionSpec, Camera, DatasetSpec
from data_pipelines.table import Column
from gap_jax import config as configs
from gap_jax.adapters.pretraining import init_adapters
from gap_jax.backbones import dinov2_weights
from gap_jax.backbones.backbone import encode, pack
from gap_jax.backbones.dinov2 import DinoV2
from gap_jax.heads.diffusion import Diffusion
from gap_jax.methods.keypoints import KeypointMethod
from gap_jax.policy import Policy
from gap_jax.precision import fast_dtype
from gap_jax.training.loop import Member, fit_together
from gap_jax.training.step import Objective, Settings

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


def random_objective(config: Any) -> Objective:
    shape = (16, 16, 384 * len(config.backbone.layers))
    rng = np.random.default_rng(0)
    features = np.asarray(pack(jax.random.normal(KEY, (EPISODE_STEPS, *shape))))
    sizes = {GRIPPER_POSE: (7,), GRIPPER_OPENING: (1,), "actions": (config.head.horizon, 7)}
    table = {key: Column([rng.random((EPISODES * EPISODE_STEPS, *size), np.float32)]) for key, size in sizes.items()}
    table |= {camera.name: Column([features.copy() for _ in range(EPISODES)]) for camera in SPEC.cameras}
    return KeypointMethod(config, SPEC).objective_on(table, functools.partial(init_adapters, config, shape))


def time_training(name: str, overrides: list[str], steps: int, make_batches: Any, seeds: int = 1) -> dict[str, Any]:
    """The loop that `gap-jax train` runs, read from its own log."""
    config = configs.load(name, [*overrides, f"--config.train.steps={steps}"])
    objective = random_objective(config)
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
        "seeds": seeds,  # the rates are those of each
    }


def random_weights(model: DinoV2) -> Any:
    rng, shapes = np.random.default_rng(0), jax.eval_shape(model.init, KEY, jnp.zeros((1, 224, 224, 3)))
    return jax.tree.map(
        lambda x: jnp.asarray(rng.normal(0, 0.02, x.shape), model.dtype if x.ndim > 1 else x.dtype), shapes
    )


def time_action_chunk() -> dict[str, float]:
    """`Policy.infer` of `gap`, which runs the backbone at every call, from two frames on the host to actions there."""
    config = configs.load("gap", [])
    objective = random_objective(config)
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 12, "patch_size": 14}
        storage.write_json(Path(folder, "config.json"), {"model_type": "dinov2"} | sizes)
        safetensors.numpy.save_file({}, weights := Path(folder, "model.safetensors"))
        record = {
            "config": configs.to_json(config),
            "spec": SPEC.to_json(),
            "backbone_sha256": storage.file_digest(weights),
        }
        record["example"] = {GRIPPER_POSE: [0.5, 0, 0.2, 0, 1, 0, 0], GRIPPER_OPENING: [1]}
        with mock.patch.object(dinov2_weights, "read_params", lambda _, model, size: random_weights(model)):
            policy = Policy(record, jax.jit(objective.init)(KEY), objective.constants, backbone=folder)
    observation = policy.example_observation()
    return time_calls(lambda: policy.infer(observation))


def time_backbone(width: int, batch: int) -> dict[str, float]:
    model = DinoV2(width, heads=width // 64, dtype=fast_dtype())
    params, rng = random_weights(model), np.random.default_rng(0)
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
    parser.add_argument("--parts_only", action="store_true")
    parser.add_argument(
        "--only", default="", help="a pattern for the names of the cases; the others keep their figures"
    )
    arguments = parser.parse_args()
    make_batches = PlainBatches if arguments.parts_only else batches
    unet = ["--config.head.denoiser=unet", "--config.head.widths=(64,128,256)", "--config.head.noise_draws=1"]
    cases: dict[str, Callable[[], dict[str, Any]]] = {
        "train_gap": lambda: time_training("gap", [], arguments.steps, make_batches),
        "train_gap_streamed": lambda: time_training(
            "gap", ["--config.train.device_data_gb=0.1"], arguments.steps, make_batches
        ),
        "train_gap_unet": lambda: time_training("gap", unet, arguments.steps, make_batches),
        "train_gap_8_seeds": lambda: time_training("gap", [], arguments.steps, make_batches, seeds=8),
        "action_chunk": time_action_chunk,
        "backbone_small_batch_2": lambda: time_backbone(384, 2),
        "backbone_small_batch_64": lambda: time_backbone(384, 64),
        "backbone_base_batch_2": lambda: time_backbone(768, 2),
        "sampler_mlp_ddim_10": time_sampler,
        "sampler_unet_ddim_10": lambda: time_sampler(denoiser="unet", widths=(64, 128, 256)),
    }
    if not arguments.parts_only:
        import conversion
        import evaluation
        import sweeps

        cases |= {
            "convert_vs_tfds": conversion.time_conversion,
            "sweep_vs_cold_commands": sweeps.time_seeds,
            "sweep_of_2000_runs": sweeps.time_bookkeeping,
            "eval_vs_plain_loop": evaluation.time_evaluation,
        }
    results = storage.read_json(arguments.out) if arguments.only and arguments.out.exists() else {"details": {}}
    machine = {
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "cores": len(os.sched_getaffinity(0)),
        "backbone_dtype": fast_dtype(),
        "jax": jax.__version__,
    }
    for name in filter(re.compile(arguments.only).search, cases):
        results["details"][name] = found = cases[name]() | machine
        results |= {name: found["ratio"]} if "ratio" in found else {}
        print(name, json.dumps(found), flush=True)
        storage.write_json(arguments.out, results)
    print(arguments.out)


if __name__ == "__main__":
    main()
