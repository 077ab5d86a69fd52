"""The default method: a diffusion policy on 3-D anchors that the gripper's contacts label. See docs/gap3d.md."""

from ml_collections import ConfigDict

from gap_jax.configs.common import common_config


def get_config() -> ConfigDict:
    config = common_config()
    config.name = "gap3d"
    config.method = "anchors"
    config.data.expert_demos = 10
    config.anchors = {"from_contacts": True}
    config.heatmaps = {"steps": 400, "batch_size": 32, "learning_rate": 2e-3, "stride": 5}
    config.closeups = {"steps": 3000, "batch_size": 16, "learning_rate": 2e-3, "width": 32}
    config.augment = {"warp": True, "recovery": 0.008, "retry": True, "images": True}
    config.train.update(steps=8000, batch_size=256, learning_rate=2e-3)
    return config
