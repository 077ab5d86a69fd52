"""What a robot senses in a ManiSkill task, for all of its scenes at once and on the simulator's own device."""

from typing import Any

import numpy as np
import sapien
import torch
from mani_skill.sensors.camera import Camera as Sensor
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils.geometry.rotation_conversions import quaternion_raw_multiply
from mani_skill.utils.structs.pose import Pose

from data_pipelines.episode import GOAL, GRIPPER_OPENING, GRIPPER_POSE, STATE, Camera
from data_pipelines.readers.maniskill import CAMERA_NAMES, HALF_PIXEL

# Where panda_wristcam has its camera, seen from the point between the fingertips.
WRIST_CAMERA_POSE = sapien.Pose([0.0465, -0.02, -0.0674], [0, 0.5**0.5, 0, 0.5**0.5])


def mount_of(task: Any, sensor: Any) -> str:
    mount = sensor.camera.mount
    return "wrist" if mount is not None and mount.name in task.agent.robot.links_map else "fixed"


def equip(task: Any, image_size: int) -> None:
    """After each rebuilding of the scene, and before its first frame, when GPU cameras are grouped."""
    if housing := task.agent.robot.links_map.get("camera_link"):
        # Three quarters of the scene's triangles, and more than half of a software renderer's time.
        for link in housing._objs:
            if visual := link.entity.find_component_by_type(sapien.render.RenderBodyComponent):
                link.entity.remove_component(visual)
    if not any(mount_of(task, sensor) == "wrist" for sensor in task.scene.sensors.values()):
        config = CameraConfig("hand_camera", WRIST_CAMERA_POSE, image_size, image_size, np.pi / 2, mount=task.agent.tcp)
        task.scene.sensors["hand_camera"] = Sensor(config, task.scene)


def cameras_of(task: Any, image_size: int) -> dict[str, Camera]:
    sensors = task.scene.sensors.items()
    return {uid: Camera(CAMERA_NAMES.get(uid, uid), image_size, image_size, mount_of(task, s)) for uid, s in sensors}


def compose(outer: Pose, inner: Pose) -> torch.Tensor:
    """ManiSkill's own product makes w positive, which flips the quaternion of a gripper that points down to and fro."""
    return torch.cat([(outer * inner).p, quaternion_raw_multiply(outer.q, inner.q)], dim=1)


def finger_gap(task: Any) -> torch.Tensor:
    return torch.linalg.norm(task.agent.finger1_link.pose.p - task.agent.finger2_link.pose.p, dim=1, keepdim=True)


def declared_goal(task: Any, to_base: Pose) -> dict[str, torch.Tensor]:
    """The goal that ManiSkill gives to policies that have no access to the scene's state."""
    extra = task._get_obs_extra(task.get_info())
    if "goal_pose" in extra:
        return {GOAL: compose(to_base, Pose.create(extra["goal_pose"]))}
    return {GOAL: (to_base * Pose.create_from_pq(extra["goal_pos"])).p} if "goal_pos" in extra else {}


def sense(task: Any, cameras: dict[str, Camera], finger_range: list[float] | None) -> dict[str, torch.Tensor]:
    """The next call overwrites the frames. Without `cameras` nothing is drawn."""
    base = task.agent.robot.pose
    to_base, base_to_world = base.inv(), base.to_transformation_matrix()
    sensed = {STATE: task.agent.robot.qpos, GRIPPER_POSE: compose(to_base, task.agent.tcp.pose)}
    if finger_range:
        sensed[GRIPPER_OPENING] = ((finger_gap(task) - finger_range[0]) / (finger_range[1] - finger_range[0])).clip(
            0, 1
        )
    sensed |= declared_goal(task, to_base)
    if not cameras:
        return sensed

    for marker in task._hidden_objects:
        marker.hide_visual()
    task.scene.update_render(update_sensors=True, update_human_render_cameras=False)
    task.capture_sensor_data()
    for uid, camera in cameras.items():
        sensor = task.scene.sensors[uid]
        sensed[camera.name] = sensor.get_obs(rgb=True, depth=False, position=False, segmentation=False)["rgb"]
        calibration = sensor.get_params()
        sensed[camera.intrinsics] = calibration["intrinsic_cv"] - base_to_world.new_tensor(HALF_PIXEL)
        sensed[camera.extrinsics] = torch.cat(
            [calibration["extrinsic_cv"] @ base_to_world, base_to_world[:, 3:]], dim=1
        )
    if task.backend.render_device.is_cuda():
        torch.cuda.synchronize()  # as ManiSkill does before it hands frames on
    return sensed


def mask_and_depth(sensor: Any, entities: list[list[Any]]) -> tuple[np.ndarray, np.ndarray]:
    """Of the frame that was sensed last, in the first scene. Each entity is a list of links or actors."""
    rendered = sensor.get_obs(rgb=False, depth=True, position=False, segmentation=True)
    ids, millimetres = (rendered[name][0, ..., 0].cpu().numpy() for name in ("segmentation", "depth"))
    inside = [np.isin(ids, [int(part.per_scene_id) for part in entity]) for entity in entities]
    return np.select(inside, range(1, len(entities) + 1)).astype(np.uint8), millimetres / np.float32(1000)
