"""The lifting scene that the adapter is pre-trained in. It is nobody's task, and has new looks at every seed.

The colour wheel is cut into families, and each is an entity with one object. One is lifted; the others stand by, so that
an entity's keypoints learn to stay on their own object when a task has several.
"""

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
HUE_SHARE = 0.8  # of a family's part of the wheel; the gaps keep neighbouring families apart
WORKSPACE, OUT_OF_SIGHT = ([-0.2, -0.3], [0.18, 0.3]), [50.0, 0.0]
PLACE_SHARES = [0.2, 0.35, 0.45]  # near the gripper, anywhere, absent


def colour(rng: np.random.Generator, hue: Any, saturation: Any, value: Any) -> list[float]:
    """Each argument is a range."""
    return [*colorsys.hsv_to_rgb(rng.uniform(*hue) % 1, rng.uniform(*saturation), rng.uniform(*value)), 1.0]


def table_cloth(rng: np.random.Generator) -> sapien.render.RenderMaterial:
    """Two colours mixed by noise that is stretched into blotches or streaks."""
    noise = Image.fromarray(rng.random(rng.integers(4, 200, size=2), np.float32)).resize((256, 256))
    blend = np.clip(np.asarray(noise), 0, 1)[..., None] * rng.uniform(0.1, 0.6)
    first, second = (np.array(colour(rng, (0, 1), (0, 0.6), (0.25, 0.9))) for _ in range(2))
    texels = np.round(255 * (first + blend * (second - first))).astype(np.uint8)
    material = sapien.render.RenderMaterial(roughness=0.9)
    material.base_color_texture = sapien.render.RenderTexture2D(texels, "R8G8B8A8Unorm", srgb=True)
    return material


@register_env(PROXY_TASK)
class ProxyLift(BaseEnv):
    def __init__(self, families: int, **options: Any):
        self.families = families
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

        self.paints = [sapien.render.RenderMaterial() for _ in range(self.families)]
        self.lifted = int(rng.integers(self.families))
        self.objects = [self.build_object(family) for family in range(self.families)]
        self.paint(self.lifted)

    def build_object(self, family: int) -> Any:
        x, y, z = self.rng.uniform(0.015, 0.027, 3)
        upright = sapien.Pose(q=Rotation.from_euler("y", np.pi / 2).as_quat(scalar_first=True))
        shapes: list[tuple[str, dict[str, Any]]] = [
            ("box", {"half_size": [x, y, z]}),
            ("box", {"half_size": [z, z, z]}),
            ("cylinder", {"pose": upright, "radius": x, "half_length": z}),
            ("sphere", {"radius": z}),
        ]
        kind, size = shapes[self.rng.integers(len(shapes))]
        builder = self.scene.create_actor_builder()
        getattr(builder, f"add_{kind}_visual")(**size, material=self.paints[family])
        builder.initial_pose = self.on_table(self.rng.uniform(*WORKSPACE), z)
        if family != self.lifted:
            return builder.build_kinematic(f"object{family}")
        getattr(builder, f"add_{kind}_collision")(**size)
        return builder.build(f"object{family}")

    def on_table(self, place: np.ndarray, height: float) -> sapien.Pose:
        yaw = Rotation.from_euler("z", self.rng.uniform(0, 2 * np.pi))
        return sapien.Pose([*place, height], yaw.as_quat(scalar_first=True))

    def paint(self, family: int) -> None:
        hues = (np.array([-1, 1]) * HUE_SHARE / 2 + family) / self.families
        self.paints[family].base_color = colour(self.rng, hues, (0.6, 1), (0.4, 1))

    def scatter_bystanders(self) -> None:
        """Anew for every frame, since a scene costs as much to build as ten frames to draw."""
        for family, bystander in enumerate(self.objects):
            if family != self.lifted:
                near_gripper = self.agent.tcp.pose.sp.p[:2] + self.rng.normal(0, 0.08, 2)
                place = self.rng.choice([near_gripper, self.rng.uniform(*WORKSPACE), OUT_OF_SIGHT], p=PLACE_SHARES)
                bystander.set_pose(self.on_table(place, bystander.pose.sp.p[2]))
                self.paint(family)

    def _initialize_episode(self, env_idx: Any, options: dict[str, Any]) -> None:
        self.table.initialize(env_idx)


def record(environment: ManiSkillEnvironment, seed: int, stride: int) -> Episode:
    """Every `stride`-th frame of a lift, with masks and without actions. A dropped object serves as well."""
    environment.reset(seed)
    task = environment.task
    gripper = [task.agent.robot.links_map["panda_hand"], task.agent.finger1_link, task.agent.finger2_link]
    observations = []
    for step, action in enumerate(pick_up(environment, task.objects[task.lifted].pose.sp)):
        if step % stride == 0:
            task.scatter_bystanders()
            observations.append(environment.observe(entities=[gripper, *([item] for item in task.objects)]))
        environment.step(action)
    return Episode.from_steps(f"proxy_{seed}", observations, None, scene_seed=seed)
