"""The lifting scene that the adapter is pre-trained in. It is nobody's task, and has new looks at every seed."""

import colorsys
from typing import Any

import numpy as np
import sapien
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils import sapien_utils
from mani_skill.utils.registration import register_env
from mani_skill.utils.scene_builder.table import TableSceneBuilder
from PIL import Image
from scipy.spatial.transform import Rotation

from data_pipelines.episode import Episode
from gap_jax.sim.maniskill.environment import ManiSkillEnvironment
from gap_jax.sim.maniskill.experts import pick_up
from gap_jax.sim.recording import PROXY_TASK

BARE_TABLE_SHARE = 0.4


def colour(rng: np.random.Generator, saturation: tuple[float, float], value: tuple[float, float]) -> list[float]:
    return [*colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value)), 1.0]


def table_cloth(rng: np.random.Generator) -> sapien.render.RenderMaterial:
    """Two colours mixed by noise that is stretched into blotches or streaks."""
    noise = Image.fromarray(rng.random(rng.integers(4, 200, size=2), np.float32)).resize((256, 256))
    blend = np.clip(np.asarray(noise), 0, 1)[..., None] * rng.uniform(0.1, 0.6)
    first, second = (np.array(colour(rng, (0, 0.6), (0.25, 0.9))) for _ in range(2))
    texels = np.round(255 * (first + blend * (second - first))).astype(np.uint8)
    material = sapien.render.RenderMaterial(roughness=0.9)
    material.base_color_texture = sapien.render.RenderTexture2D(texels, "R8G8B8A8Unorm", srgb=True)
    return material


@register_env(PROXY_TASK)
class ProxyLift(BaseEnv):
    def __init__(self, **options: Any):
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
        if rng.random() > BARE_TABLE_SHARE:
            cloth = self.scene.create_actor_builder()
            cloth.add_box_visual(half_size=[0.605, 1.21, 0.0005], material=table_cloth(rng))
            cloth.initial_pose = sapien.Pose([-0.135, 0, 0])
            cloth.build_static("cloth")

        x, y, z = rng.uniform(0.015, 0.027, 3)
        upright = sapien.Pose(q=Rotation.from_euler("y", np.pi / 2).as_quat(scalar_first=True))
        shapes: list[tuple[str, dict[str, Any]]] = [
            ("box", {"half_size": [x, y, z]}),
            ("box", {"half_size": [z, z, z]}),
            ("cylinder", {"pose": upright, "radius": x, "half_length": z}),
            ("sphere", {"radius": z}),
        ]
        kind, size = shapes[rng.integers(len(shapes))]
        builder = self.scene.create_actor_builder()
        material = sapien.render.RenderMaterial(base_color=colour(rng, (0.6, 1), (0.4, 1)))
        getattr(builder, f"add_{kind}_collision")(**size)
        getattr(builder, f"add_{kind}_visual")(**size, material=material)
        yaw = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_quat(scalar_first=True)
        builder.initial_pose = sapien.Pose([rng.uniform(-0.18, 0.15), rng.uniform(-0.25, 0.25), z], yaw)
        self.object = builder.build("object")

    def _initialize_episode(self, env_idx: Any, options: dict[str, Any]) -> None:
        self.table.initialize(env_idx)


def record(environment: ManiSkillEnvironment, seed: int, stride: int) -> Episode:
    """Every `stride`-th frame of a lift, with masks and without actions. A dropped object serves as well."""
    environment.reset(seed)
    task = environment.task
    gripper = [task.agent.robot.links_map["panda_hand"], task.agent.finger1_link, task.agent.finger2_link]
    observations = []
    for step, action in enumerate(pick_up(environment, task.object.pose.sp)):
        if step % stride == 0:
            observations.append(environment.observe(entities=[gripper, [task.object]]))
        environment.step(action)
    return Episode.from_steps(f"proxy_{seed}", observations, None, scene_seed=seed)
