"""Times the trainer, the backbone and the sampler on random weights and arrays."""

import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from data_pipelines import storage
from data_pipelines.batches import ShuffledBatches
from data_pipelines.episode import GRIPPER_OPENING, GRIPPER_POSE, ActionSpec, Camera, DatasetSpec
from data_pipelines.table import Column, Rows, length
from gap_jax import config as configs
from gap_jax.adapters.pretraining import init_adapters
from gap_jax.backbones.backbone import encode, pack
from gap_jax.backbones.vit import VisionTransformer
from gap_jax.heads.diffusion import Diffusion
from gap_jax.methods.pooled import PooledMethod
from gap_jax.policy import Policy
from gap_jax.precision import fast_dtype
from gap_jax.training.loop import Member, fit_together
from gap_jax.training.step import Objective, Settings

KEY = jax.random.key(0)
SEEDS = 8
EPISODES, EPISODE_STEPS = 30, 84  # 30 planner demonstrations of StackCube, idle steps merged
UNET = ["--config.head.denoiser=unet", "--config.head.widths=(64,128,256)", "--config.head.noise_draws=1"]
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


def time_calls(call: Callable[[], Any], seconds: float = 2.0, least: int = 3) -> dict[str, float]:
    times: list[float] = []
    while len(times) <= least or sum(times[1:]) < seconds:
        started = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - started)
    return {"first_call_s": times[0], "median_ms": 1e3 * statistics.median(times[1:]), "calls": len(times) - 1}


def random_features(config: Any) -> np.ndarray:
    """Of one camera in one episode."""
    return np.asarray(pack(jax.random.normal(KEY, (EPISODE_STEPS, 16, 16, 384 * len(config.backbone.layers)))))


def random_objective(config: Any, stored: Sequence[Rows] = ()) -> Objective:
    """`stored` are the features of each camera of each episode, if they are not to be made here."""
    rng, cameras = np.random.default_rng(0), len(SPEC.cameras)
    features = stored or list(np.stack([random_features(config)] * cameras * EPISODES))
    sizes = {GRIPPER_POSE: (7,), GRIPPER_OPENING: (1,), "actions": (config.head.horizon, 7)}
    table = {camera.name: Column(features[number::cameras]) for number, camera in enumerate(SPEC.cameras)}
    table |= {key: Column([rng.random((length(table), *size), np.float32)]) for key, size in sizes.items()}
    adapters = functools.partial(init_adapters, config, features[0].shape[1:])
    return PooledMethod(config, SPEC).objective_on(table, adapters, {})


def few_steps() -> int:
    """Enough to time, after the first 50, which compile."""
    return 100 if jax.default_backend() == "cpu" else 1000


def time_training(
    name: str, overrides: list[str], steps: int, make_batches: Any, seeds: int = 1, stored: Sequence[Rows] = ()
) -> dict[str, Any]:
    """The loop that `gap-jax train` runs, read from its own log."""
    config = configs.load(name, [*overrides, f"--config.train.steps={steps}"])
    objective = random_objective(config, stored)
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


def random_weights(model: VisionTransformer) -> Any:
    rng, shapes = np.random.default_rng(0), jax.eval_shape(model.init, KEY, jnp.zeros((1, 224, 224, 3)))
    return jax.tree.map(
        lambda x: jnp.asarray(rng.normal(0, 0.02, x.shape), model.dtype if x.ndim > 1 else x.dtype), shapes
    )


def write_random_dinov2(path: Path, width: int = 384) -> None:
    layers = {
        "norm1": (1,),
        "norm2": (1,),
        "attn.qkv": (3, 1),
        "attn.proj": (1, 1),
        "mlp.fc1": (4, 1),
        "mlp.fc2": (1, 4),
    }
    weights = {f"blocks.{n}.{name}": width * np.array(shape) for n in range(12) for name, shape in layers.items()}
    weights |= {"norm": (width,), "patch_embed.proj": (width, 3, 14, 14)}
    shapes = {
        f"{name}.{part}": shape[:axes] for name, shape in weights.items() for part, axes in (("weight", 4), ("bias", 1))
    }
    shapes |= {"cls_token": (1, 1, width), "pos_embed": (1, 257, width)}
    rng = np.random.default_rng(0)
    safetensors.numpy.save_file(
        {name: 0.02 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}, path
    )


def action_chunk() -> Callable[[], Any]:
    """`Policy.infer` of `gap`, which runs the backbone at every call, from two frames on the host to actions there."""
    config = configs.load("gap", [])
    objective = random_objective(config)
    with tempfile.TemporaryDirectory() as folder:
        write_random_dinov2(weights := Path(folder, "weights.safetensors"))
        record = {
            "config": configs.to_json(config),
            "spec": SPEC.to_json(),
            "backbone_sha256": storage.file_digest(weights),
        }
        record["example"] = {GRIPPER_POSE: [0.5, 0, 0.2, 0, 1, 0, 0], GRIPPER_OPENING: [1]}
        policy = Policy(record, jax.jit(objective.init)(KEY), objective.constants, backbone=str(weights))
    return functools.partial(policy.infer, policy.example_observation())


def random_images(batch: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).integers(0, 256, (batch, 224, 224, 3), np.uint8))


def random_encoding(width: int, batch: int) -> tuple[Callable[..., Any], Any, jax.Array]:
    """A DINOv2, with weights and images to call it on."""
    model = VisionTransformer(width, heads=width // 64, dtype=fast_dtype())
    return functools.partial(encode, model, 224), random_weights(model), random_images(batch)


def time_backbone(width: int, batch: int) -> dict[str, float]:
    timing = time_calls(functools.partial(*random_encoding(width, batch)))
    return timing | {"images_per_second": 1e3 * batch / timing["median_ms"]}


def time_sampler(**settings: Any) -> dict[str, float]:
    head, condition = Diffusion(7, **settings), jnp.zeros((1, 74))
    params, sample = jax.jit(head.init, static_argnums=1)(KEY, 74), jax.jit(head.sample)
    return time_calls(lambda: sample(params, KEY, condition))
