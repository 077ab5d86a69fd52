"""AFFORD2ACT: a gated transformer on tracked keypoints that prompts select. See docs/methods.md."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from gap_jax.configs.common import common_config

PAPER = {
    "augment": {"recovery": 0.0},
    "adapter": {"width": 256, "layers": 3},
    "head": {"widths": (512, 512), "horizon": 10},
    "train": {"steps": 30_000, "batch_size": 128, "learning_rate": 5e-5},
}


def get_config(variant: str = "") -> ConfigDict:
    config = common_config()
    config.name = f"afford2act:{variant}" if variant else "afford2act"
    config.method = "afford2act"
    config.pretrain.steps = 0
    config.backbone.layers = (3, -1)
    config.affordance = {
        "text_encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "path": placeholder(str),
        "episodes": 60,
        "steps": 4000,
        "batch_size": 16,
        "learning_rate": 3e-3,
    }
    config.adapter.update(prompts=(), regions=(), object_points=15, width=48, layers=2, heads=4, gate=True)
    config.adapter.update(heading_frame=True, noise={"keypoints": 0.02, "dropout": 0.2})
    config.augment = {"recovery": 0.01}
    config.head.widths = (256, 256)
    config.train.update(steps=8000, learning_rate=2e-3)
    config.update({"": {}, "paper": PAPER}[variant])
    return config
