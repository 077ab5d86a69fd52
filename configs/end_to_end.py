"""A baseline: a ResNet-50 for each camera, with all its weights trained on random crops. See docs/methods.md."""

from ml_collections import ConfigDict

from gap_jax.configs import gap


def get_config(variant: str = "") -> ConfigDict:
    config = gap.get_config(variant, "end_to_end")
    config.method = "end_to_end"
    config.pretrain.steps = 0
    config.backbone.update(name="microsoft/resnet-50", layers=(-1,))
    config.end_to_end = {"crop": 0.9, "learning_rate_scale": 1.0 if variant else 0.1}
    return config
