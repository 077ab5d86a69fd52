"""Geometric Anchor Pre-training: a diffusion policy on 2-D keypoints.

`--config=gap` is sized for a CPU, and `--config=gap:paper` has the published sizes. docs/gap.md lists the differences.
"""

from ml_collections import ConfigDict

from gap_jax.configs.common import common_config

PAPER = {
    "data": {"merge_idle": 0.0},
    "proxy": {"episodes": 100, "stride": 1},
    "backbone": {"layers": (-1,)},
    "adapter": {
        "width": 256,
        "bottleneck": 0,
        "keypoints": (12, 4),
        "learning_rate_scale": 1.0,
        "keypoint_noise": 0.0,
        "state_noise": 0.0,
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
    "train": {"steps": 100_000, "learning_rate": 1e-4, "warmup_steps": 500, "checkpoint_every": 10_000},
}


def get_config(variant: str = "") -> ConfigDict:
    config = common_config()
    config.method = "keypoints"
    config.adapter.proprioception = "plain"
    config.adapter.learning_rate_scale = 1.0
    config.adapter.keypoint_noise = 0.01
    config.adapter.state_noise = 0.05
    config.adapter.place_noise = 0.5
    config.adapter.base_noise = 0.05
    config.adapter.heading_frame = True
    config.adapter.dropout = 0.0
    config.head.noise_draws = 4
    config.update({"": {}, "paper": PAPER}[variant])
    return config
