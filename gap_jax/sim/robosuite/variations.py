"""Applies a domain shift to a robosuite task: shapes before its model is compiled, and the rest after."""

import xml.etree.ElementTree as ET
from typing import Any

import mujoco
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from gap_jax.sim.robosuite.inspection import box_around, geoms_under
from gap_jax.sim.robosuite.tasks import TASKS, Layout
from gap_jax.sim.shifts import Variation, cannot_resize
from gap_jax.sim.truth import DISTRACTOR

HALF = 0.022  # metres from a distractor's middle to a side
SHAPES: dict[str, list[tuple[str, list[float]]]] = {
    "box": [("box", [HALF] * 3)],
    "cylinder": [("cylinder", [HALF] * 2)],
    "sphere": [("sphere", [HALF])],
    "capsule": [("ellipsoid", [1.3 * HALF, HALF, 0.9 * HALF])],
    "cross": [("box", [1.2 * HALF, HALF / 2, HALF]), ("box", [HALF / 2, 1.2 * HALF, HALF])],
}
RIM = 0.05  # metres at a table's edge that stay clear


def numbers(values: Any) -> str:
    return " ".join(map(str, values))


def scale(element: ET.Element, attribute: str, factor: float, default: str = "") -> None:
    if text := element.get(attribute, default):
        element.set(attribute, numbers(factor * np.array(text.split(), float)))


def edit_model(root: ET.Element, task: str, variation: Variation) -> None:
    layout = TASKS[task]
    if variation.size != 1:
        if not layout.resizable:
            raise cannot_resize(task)
        geoms = root.findall(f".//body[@name='{next(iter(layout.objects.values()))}']//geom")
        for geom in geoms:
            scale(geom, "size", variation.size)
        for mesh in root.iter("mesh"):
            if mesh.get("name") in {geom.get("mesh") for geom in geoms}:
                scale(mesh, "scale", variation.size, "1 1 1")
    for number, distractor in enumerate(variation.distractors):
        body = ET.SubElement(root.findall("worldbody")[0], "body", name=f"{DISTRACTOR}{number}", pos=f"{number} 9 1")
        ET.SubElement(body, "joint", type="free", name=f"{DISTRACTOR}{number}")
        for kind, size in SHAPES[distractor.shape]:
            shape = {"type": kind, "size": numbers(size), "rgba": numbers([*distractor.colour, 1])}
            ET.SubElement(body, "geom", shape, group="0", condim="6", friction="1 0.01 0.005")
            ET.SubElement(body, "geom", shape, group="1", contype="0", conaffinity="0")


def textures_of(model: Any, geoms: np.ndarray) -> list[np.ndarray]:
    """As views that can be painted on."""
    materials = model.geom_matid[geoms & (model.geom_matid >= 0)]
    views = []
    for texture in set(model.mat_texid[materials].ravel()) - {-1}:
        shape = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
        views.append(model.tex_data[model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)[..., :3])
    return views


def top_of(model: Any, table: str) -> np.ndarray:
    """Its widest visible shape, as a mask over all."""
    visible = geoms_under(model, table) & (model.geom_group == 1)
    return np.arange(model.ngeom) == np.argmax(visible * model.geom_size[:, :2].prod(axis=1))


def apply(model: Any, data: Any, layout: Layout, variation: Variation) -> None:
    if variation.light is not None and variation.light_turn is not None:
        for light in ("ambient", "diffuse", "specular"):
            getattr(model, f"light_{light}")[:] *= variation.light
            getattr(model.vis.headlight, light)[:] *= variation.light
        model.light_dir[:] = model.light_dir @ variation.light_turn[:3, :3].T
    for table in layout.tables if variation.table is not None else []:
        top = top_of(model, table)
        model.mat_texrepeat[model.geom_matid[top]], model.mat_texuniform[model.geom_matid[top]] = 1, False
        for texels in textures_of(model, top):
            texels[:] = Image.fromarray(variation.table).resize(texels.shape[1::-1], Image.Resampling.NEAREST)  # type: ignore[arg-type]
    for body in layout.objects.values() if variation.shade else []:
        for texels in textures_of(model, geoms_under(model, body)) if model.body(body).dofnum[0] else []:
            texels[:] = variation.shaded(texels)
    if variation.camera is not None:
        camera = model.camera(layout.camera)
        turn = Rotation.from_quat(camera.quat, scalar_first=True)
        camera.pos += turn.apply(variation.camera[:3, 3])
        camera.quat = (turn * Rotation.from_matrix(variation.camera[:3, :3])).as_quat(scalar_first=True)
    if variation.distractors:
        boxes = np.array([box_around(model, data, geoms_under(model, body)) for body in layout.objects.values()])
        surface = box_around(model, data, top_of(model, layout.tables[0]))
        places = variation.distractor_places(boxes, surface[:, :2] + [[RIM], [-RIM]])
        for number, (distractor, place) in enumerate(zip(variation.distractors, places, strict=True)):
            turn = Rotation.from_euler("z", distractor.yaw).as_quat(scalar_first=True)
            data.joint(f"{DISTRACTOR}{number}").qpos = [*place, surface[1, 2] + HALF, *turn]
    mujoco.mj_forward(model, data)
