"""A baseline: GAP's adapter without its pre-training. See docs/methods.md."""

from ml_collections import ConfigDict

from gap_jax.configs import gap


def get_config(variant: str = "") -> ConfigDict:
    config = gap.get_config(variant, "spatial_softmax")
    config.pretrain.steps = 0
    return config
