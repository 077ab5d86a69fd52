"""A baseline: the mean of the frozen features. See docs/methods.md."""

from ml_collections import ConfigDict

from gap_jax.configs import gap


def get_config(variant: str = "") -> ConfigDict:
    config = gap.get_config(variant, "average_pool")
    config.pretrain.steps = 0
    config.adapter.pooler = "average"
    return config
