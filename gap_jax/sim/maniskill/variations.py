"""Applies a domain shift to a ManiSkill task."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import sapien
from jaxtyping import UInt8
from mani_skill.utils.building.actor_builder import ActorBuilder
from scipy.spatial.transform import Rotation

from data_pipelines.errors import UserError
from gap_jax.sim.maniskill import inspection
from gap_jax.sim.maniskill.sensing import mount_of
from gap_jax.sim.shifts import Variation, cannot_resize
from gap_jax.sim.truth import DISTRACTOR

TABLE = np.array([[-0.74, -1.21], [0.47, 1.21]])  # the corners of the table that most tasks share
UPRIGHT = sapien.Pose(q=Rotation.from_euler("y", np.pi / 2).as_quat(scalar_first=True))
SIZES = (0.012, 0.03)  # metres from the middle to a side, between which a distractor matches the task's objects


def turned(position: Any, yaw: float) -> sapien.Pose:
    return sapien.Pose(position, Rotation.from_euler("z", yaw).as_quat(scalar_first=True))


def lay_cloth(scene: Any, texels: UInt8[np.ndarray, "side side 3"]) -> None:
    material = sapien.render.RenderMaterial(roughness=0.9)
    opaque = np.dstack([texels, np.full(texels.shape[:2], 255, np.uint8)])
    material.base_color_texture = sapien.render.RenderTexture2D(opaque, "R8G8B8A8Unorm", srgb=True)
    cloth = scene.create_actor_builder()
    cloth.add_box_visual(half_size=[*np.ptp(TABLE, axis=0) / 2, 0.0005], material=material)
    cloth.initial_pose = sapien.Pose([*TABLE.mean(axis=0), 0])
    cloth.build_static("cloth")


def build_shape(
    scene: Any, name: str, shape: str, half: Any, colour: Any, pose: sapien.Pose, solid: bool = True
) -> Any:
    """`half` is its reach along x, y and z, as far as its shape allows. If not `solid`, it is only seen."""
    x, y, z = half
    shapes: dict[str, list[tuple[str, dict[str, Any]]]] = {
        "box": [("box", {"half_size": [x, y, z]})],
        "cylinder": [("cylinder", {"pose": UPRIGHT, "radius": x, "half_length": z})],
        "sphere": [("sphere", {"radius": z})],
        "capsule": [("capsule", {"pose": sapien.Pose([0, 0, -z / 5]), "radius": 0.8 * z, "half_length": x / 2})],
        "cross": [("box", {"half_size": [1.2 * x, y / 2, z]}), ("box", {"half_size": [x / 2, 1.2 * y, z]})],
    }
    builder = scene.create_actor_builder()
    for kind, size in shapes[shape]:
        if solid:
            getattr(builder, f"add_{kind}_collision")(**size)
        getattr(builder, f"add_{kind}_visual")(**size, material=sapien.render.RenderMaterial(base_color=[*colour, 1]))
    builder.initial_pose = pose
    return builder.build(name) if solid else builder.build_kinematic(name)


def build_other_object(variation: Variation, build: Any, builder: Any, name: str) -> Any:
    if builder.physx_body_type == "dynamic":
        for record in builder.collision_records + builder.visual_records:
            record.scale = variation.size * np.array(record.scale)
            record.radius, record.length = variation.size * record.radius, variation.size * record.length
            record.pose = sapien.Pose(variation.size * record.pose.p, record.pose.q)
        for material in {id(r.material): r.material for r in builder.visual_records if r.material}.values():
            material.base_color = [*variation.shaded(np.array(material.base_color[:3])), 1]
    return build(builder, name)


@contextlib.contextmanager
def varied(task: Any, name: str, variation: Variation) -> Iterator[None]:
    """Around the reset that rebuilds the scene."""
    task.__dict__.update(task.__dict__.pop("unshifted", {}))
    if variation.size != 1 and not hasattr(task, "cube_half_size"):
        raise cannot_resize(name)
    # Tasks have their sizes written into their code, so the only way in is through the builder that they all use.
    build = functools.partialmethod(functools.partial(build_other_object, variation, ActorBuilder.build))
    with mock.patch.object(ActorBuilder, "build", build) if variation.shade else contextlib.nullcontext():
        yield
    if variation.size != 1:
        task.unshifted = {"cube_half_size": task.cube_half_size}
        task.cube_half_size = variation.size * task.cube_half_size  # which their tests of success read
        for actor in inspection.movable(task):
            actor.set_pose(sapien.Pose(actor.pose.sp.p * [1, 1, variation.size], actor.pose.sp.q))
    if (variation.table is not None or variation.distractors) and inspection.TABLE_NAME not in task.scene.actors:
        raise UserError(
            f"{name} does not have ManiSkill's usual table. Choose a shift other than table or distractors."
        )
    if variation.table is not None:
        lay_cloth(task.scene, variation.table)
    if variation.distractors:
        add_distractors(task, variation)
    if variation.light is not None:
        relight(task.scene.sub_scenes[0], variation)
    for sensor in task.scene.sensors.values() if variation.camera is not None else []:
        if mount_of(task, sensor) == "fixed":
            sensor.camera.set_local_pose(sensor.camera.get_local_pose().sp * sapien.Pose(variation.camera))


def add_distractors(task: Any, variation: Variation) -> None:
    boxes = np.array([inspection.box_around(actor) for actor in inspection.objects(task)])
    half = np.clip(np.ptp(inspection.box_around(inspection.movable(task)[0])[:, 2]) / 2, *SIZES)
    places = variation.distractor_places(boxes, TABLE)
    for number, (distractor, place) in enumerate(zip(variation.distractors, places, strict=True)):
        pose = turned([*place, half], distractor.yaw)
        build_shape(task.scene, f"{DISTRACTOR}{number}", distractor.shape, [half] * 3, distractor.colour, pose)


def relight(scene: sapien.Scene, variation: Variation) -> None:
    scene.ambient_light = variation.light * scene.ambient_light[:3]
    for entity in scene.entities:
        if light := entity.find_component_by_type(sapien.render.RenderLightComponent):
            light.color, light.pose = variation.light * light.color, sapien.Pose(variation.light_turn) * light.pose
