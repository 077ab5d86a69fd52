"""The config of one ablation: gap3d's contact labels on GAP's 2-D keypoints."""

from ml_collections import ConfigDict

from gap_jax.configs import gap


def get_config() -> ConfigDict:
    config = gap.get_config()
    config.name = "gap3d without the lift"
    config.method = "flat_anchors"
    config.anchors = {"from_contacts": True}
    return config
