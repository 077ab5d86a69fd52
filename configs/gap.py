"""Geometric Anchor Pre-training: a diffusion policy on 2-D keypoints.

`--config=gap` is sized for a CPU, and `--config=gap:paper` has the published sizes. docs/gap.md lists the differences.
"""

from ml_collections import ConfigDict

from gap_jax.configs.common import common_config

NOISE = {
    "keypoints": 0.04,
    "far_keypoints": 0.15,
    "state": 0.05,
    "horizontal_position": 1.0,
    "tokens": 0.4,
    "far_tokens": 3.0,
}
PAPER = {
    "data": {"merge_idle": 0.0},
    "proxy": {"scene": "robomimic", "episodes": 100, "stride": 1},
    "backbone": {"layers": (-1,)},
    "adapter": {
        "width": 256,
        "bottleneck": 0,
        "keypoints": (12, 4),
        "learning_rate_scale": 1.0,
        "heading_frame": False,
        "geoprop": {"with_height": False},
        "noise": dict.fromkeys(NOISE, 0.0),
    },
    "pretrain": {"steps": 10_000, "batch_size": 64, "learning_rate": 3e-4},
    "head": {
        "denoiser": "unet",
        "widths": (512, 1024, 2048),
        "prediction": "noise",
        "sampler": "ddpm",
        "sample_steps": 100,
        "noise_draws": 1,
    },
    "train": {
        "steps": 100_000,
        "batch_size": 64,
        "learning_rate": 1e-4,
        "warmup_steps": 500,
        "checkpoint_every": 10_000,
    },
}


def get_config(variant: str = "", name: str = "gap") -> ConfigDict:
    """The baselines start from this under their own `name`, so that they share all that is not their own."""
    config = common_config()
    config.name = f"{name}:{variant}" if variant else name
    config.method = "pooled"
    config.adapter.proprioception = "plain"
    config.adapter.geoprop = {"width": 16, "film": True, "with_height": True, "state_token": True, "look_ahead": 4}
    config.adapter.heads = 8
    config.adapter.learning_rate_scale = 0.5
    config.adapter.heading_frame = True
    config.adapter.noise = NOISE
    config.backbone.layers = (3, -1)
    config.head.noise_draws = 8
    config.train.update(steps=3000, batch_size=32, learning_rate=2e-3)
    config.update({"": {}, "paper": PAPER}[variant])
    return config
