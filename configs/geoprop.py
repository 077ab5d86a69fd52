"""GeoProp: GAP's policy with the robot's state grounded in the images. See docs/methods.md."""

from ml_collections import ConfigDict

from gap_jax.configs import gap


def get_config(variant: str = "") -> ConfigDict:
    config = gap.get_config(variant, "geoprop")
    config.adapter.proprioception = "geoprop"
    return config
