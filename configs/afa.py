"""A baseline: Attentive Feature Aggregation over the frozen features. See docs/methods.md."""

from ml_collections import ConfigDict

from gap_jax.configs import gap


def get_config(variant: str = "") -> ConfigDict:
    config = gap.get_config(variant, "afa")
    config.pretrain.steps = 0
    config.adapter.update(pooler="attention", width=768 if variant else 32)
    return config
