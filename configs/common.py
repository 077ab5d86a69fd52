"""The fields that every method has. docs/configuration.md describes them."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def common_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": placeholder(str),
            "seed": 0,
            "execute_steps": 8,
            "data": {
                "path": placeholder(str),
                "num_demos": placeholder(int),
                "expert_demos": 30,
                "control_mode": placeholder(str),
                "image_size": 224,
                "merge_idle": 0.5,
            },
            "proxy": {"path": placeholder(str), "scene": "varied", "episodes": 60, "stride": 4, "image_size": 224},
            "backbone": {"name": "facebook/dinov2-small", "image_size": 224, "layers": (-1,), "dtype": "auto"},
            "adapter": {"pooler": "keypoints", "width": 64, "bottleneck": 32, "keypoints": (4, 12)},
            "pretrain": {
                "steps": 1500,
                "batch_size": 32,
                "learning_rate": 3e-3,
                "seed": 0,
                "loss_weights": {
                    "centre": 0.3,
                    "spread": 0.5,
                    "diversity": 2.0,
                    "sharpness": 0.0,
                    "repeatability": 0.0,
                },
                "diversity_margin": 0.15,
                "margin_scale": 0.0,
            },
            "head": {
                "horizon": 16,
                "denoiser": "mlp",
                "widths": (256, 256, 256),
                "prediction": "sample",
                "diffusion_steps": 100,
                "sampler": "ddim",
                "sample_steps": 10,
                "noise_draws": 1,
            },
            "train": {
                "steps": 8000,
                "batch_size": 64,
                "learning_rate": 1e-3,
                "weight_decay": 1e-6,
                "warmup_steps": 100,
                "checkpoint_every": 2000,
                "device_data_gb": 2.5,
            },
            "eval": {
                "episodes": 50,
                "first_seed": 100_000,
                "num_envs": 2,
                "max_steps": placeholder(int),
                "shift": "none",
                "videos": 2,
                "keypoint_episodes": 4,
            },
        }
    )
