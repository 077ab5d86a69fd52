"""A kinematic pick-and-place world with pinhole cameras, for tests that need no simulator."""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from data_pipelines import rlds
from data_pipelines.episode import ActionSpec, Camera, DatasetSpec, Episode

SIZE = 28
GAINS = (0.05, -0.05)  # metres and radians for a unit of action
ACTIONS = ActionSpec("pd_ee_delta_pose", [-1.0] * 7, [1.0] * 7, [0, 1, 2], [3, 4, 5], 6, 1.0, 0.1, -0.1)
CAMERAS = [Camera("image", SIZE, SIZE, "fixed"), Camera("wrist_image", SIZE, SIZE, "wrist")]
HELD = 0.45


def intrinsics(size):
    return np.array([[size / 2, 0, (size - 1) / 2], [0, size / 2, (size - 1) / 2], [0, 0, 1]], np.float32)


def looking_down(position, yaw=0.0):
    camera_to_base = np.eye(4)
    camera_to_base[:3, :3] = Rotation.from_euler("xz", [np.pi, yaw]).as_matrix()
    camera_to_base[:3, 3] = position
    return np.linalg.inv(camera_to_base).astype(np.float32)


def project(extrinsics, point, size):
    pixel = intrinsics(size) @ (extrinsics @ [*point, 1])[:3]
    return pixel[:2] / pixel[2]


def mask_of(extrinsics, points, size=SIZE, radius=2.0):
    mask = np.zeros((size, size), np.uint8)
    pixels = np.stack(np.meshgrid(np.arange(size), np.arange(size)), axis=-1)
    for number, point in enumerate(points, start=1):
        mask[np.linalg.norm(pixels - project(extrinsics, point, size), axis=-1) < radius] = number
    return mask


class World:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.seed, self.stops_at = seed, 0.0
        self.pose, self.opening, self.command = np.array([0.6, 0, 0.2, 0]), 1.0, 1.0
        self.source = np.array([*rng.uniform([0.5, -0.2], [0.7, -0.05]), 0.02, rng.uniform(-0.7, 0.7)])
        self.target = np.array([*rng.uniform([0.5, 0.05], [0.7, 0.2]), 0.06, self.source[3]])
        self.objects = [self.source[:3].copy(), self.target[:3].copy()]
        self.observations, self.actions = [], []

    def step(self, motion):
        x, y, z, yaw = self.pose
        quaternion = Rotation.from_euler("xz", [np.pi, yaw]).as_quat(scalar_first=True)
        observation = {
            "state": self.pose,
            "gripper_pose": np.r_[x, y, z, quaternion],
            "gripper_opening": [self.opening],
        }
        views = [looking_down([0.6, 0, 0.5]), looking_down([x, y, z + 0.1], yaw)]
        for camera, extrinsics in zip(CAMERAS, views, strict=True):
            mask = mask_of(extrinsics, self.objects)
            observation[camera.name] = np.array([[90, 90, 90], [220, 0, 0], [0, 220, 0]], np.uint8)[mask]
            observation |= {camera.mask: mask, camera.intrinsics: intrinsics(SIZE), camera.extrinsics: extrinsics}
        self.observations.append({key: np.array(value) for key, value in observation.items()})
        self.actions.append(np.r_[motion[:3] / GAINS[0], 0, 0, motion[3] / GAINS[1], self.command])
        self.pose = self.pose + motion
        self.opening = np.clip(self.opening + 0.3 * self.command, self.stops_at, 1)
        if self.opening == HELD:
            self.objects[0] = self.pose[:3]

    def move(self, pose, above=0.0, steps=14):
        way = pose + np.array([0, 0, above, 0]) - self.pose
        speeds = np.sin(np.linspace(0, np.pi, steps + 2)[1:-1])
        for share in speeds / speeds.sum():
            self.step(way * share)

    def fingers(self, command, stops_at=HELD):
        self.command, self.stops_at = command, stops_at if command < 0 else 0.0
        for _ in range(5):
            self.step(np.zeros(4))

    def pause(self, steps):
        for _ in range(steps):
            self.step(np.zeros(4))

    def pick(self, pose):
        self.move(pose, above=0.06, steps=30)
        self.move(pose)
        self.fingers(-1.0)
        self.move(pose, above=0.08)

    def place(self, pose):
        self.move(pose, steps=24)
        self.fingers(1.0)

    def episode(self):
        return Episode.from_steps(f"toy_{self.seed}", self.observations, self.actions, scene_seed=self.seed)


def pick_and_place(seed):
    world = World(seed)
    world.pick(world.source)
    world.place(world.target)
    return world


def insertion(seed):
    """Lines up 10 cm before the target, and is bent to the left on the way in, by more for a higher seed."""
    world = World(seed)
    world.target[3] = np.random.default_rng([seed, 1]).uniform(-0.6, 0.6)
    cos, sin = np.cos(world.target[3]), np.sin(world.target[3])
    world.pick(world.source)
    world.move(world.target - 0.1 * np.array([cos, sin, 0, 0]), steps=24)
    world.move(world.target + 0.002 * (seed - 2) * np.array([-sin, cos, 0, 10]))
    return world


def keep(episode, wanted):
    frames = {key: value for key, value in episode.frames.items() if wanted(key)}
    return dataclasses.replace(episode, frames=frames, arrays={k: v for k, v in episode.arrays.items() if wanted(k)})


def without_masks(episode):
    return keep(episode, lambda key: not key.endswith("_mask"))


def spec_of(episode):
    return DatasetSpec(
        cameras=[camera for camera in CAMERAS if camera.name in episode.frames],
        arrays={key: list(array.shape[1:]) for key, array in episode.arrays.items()},
        actions=None if episode.actions is None else ACTIONS,
        entities=["gripper", "object"] if "image_mask" in episode.frames else [],
    )


def write_dataset(folder, episodes, spec=None):
    staging = folder.with_name(folder.name + "-shards")
    staging.mkdir(parents=True)
    folder.mkdir()
    shards = [(staging / str(n), rlds.write_shard(staging / str(n), episode)) for n, episode in enumerate(episodes)]
    rlds.assemble(folder, spec or spec_of(episodes[0]), shards, rejected=[])
    return folder
