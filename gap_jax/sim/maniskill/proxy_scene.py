"""The lifting scene that the adapter is pre-trained in. It is nobody's task, and has new looks at every seed."""

from typing import Any

import numpy as np
import sapien
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils import sapien_utils
from mani_skill.utils.registration import register_env
from mani_skill.utils.scene_builder.table import TableSceneBuilder

from gap_jax.looks import TRAINING
from gap_jax.sim.maniskill.variations import build_shape, lay_cloth, turned
from gap_jax.sim.recording import PROXY_TASK


class ProxyTable(BaseEnv):
    """A Panda at a table, with another cloth and another camera position at every seed."""

    def __init__(self, bare_table_share: float = 0.4, **options: Any):
        self.bare_table_share = bare_table_share
        super().__init__(robot_uids="panda_wristcam", **options)

    @property
    def _default_sensor_configs(self) -> list[CameraConfig]:
        eye = np.array([0.3, 0, 0.55]) + self.rng.uniform(-1, 1, 3) * [0.06, 0.12, 0.1]
        return [CameraConfig("base_camera", sapien_utils.look_at(eye, [-0.1, 0, 0.1]), 128, 128, np.pi / 2)]

    def _load_agent(self, options: dict[str, Any]) -> None:
        super()._load_agent(options, sapien.Pose([-0.615, 0, 0]))

    def _load_scene(self, options: dict[str, Any]) -> None:
        self.rng = rng = np.random.default_rng(self._episode_seed[0])
        self.table = TableSceneBuilder(self, robot_init_qpos_noise=0.02)
        self.table.build()
        if rng.random() > self.bare_table_share:
            lay_cloth(self.scene, TRAINING.texture(rng, (0, 0.6)))
        self.build_objects()

    def build_object(self, name: str, place: Any, solid: bool) -> Any:
        rng = self.rng
        half, shape = rng.uniform(0.015, 0.027, 3), str(rng.choice(["cube", *TRAINING.shapes]))
        shape, half = ("box", half[[2, 2, 2]]) if shape == "cube" else (shape, half)
        pose = turned([*place, half[2]], rng.uniform(0, 2 * np.pi))
        return build_shape(self.scene, name, shape, half, TRAINING.colour(rng, (0.6, 1), (0.4, 1)), pose, solid)

    def _initialize_episode(self, env_idx: Any, options: dict[str, Any]) -> None:
        self.table.initialize(env_idx)


@register_env(PROXY_TASK)
class ProxyLift(ProxyTable):
    def build_objects(self) -> None:
        self.object = self.build_object("object", self.rng.uniform([-0.18, -0.25], [0.15, 0.25]), solid=True)
