"""Draws RoboMimic's two cameras with MuJoCo's own renderer, which returns upright frames."""

from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float, UInt8

from data_pipelines.episode import Camera
from gap_jax.sim.robosuite.tasks import pose_of
from gap_jax.sim.truth import Sight

TO_OPENCV = np.diag([1, -1, -1, 1])  # MuJoCo's cameras look along -z, with y up


class Cameras:
    def __init__(self, fixed: str, size: int):
        self.size, self.renderer = size, None
        self.described = {
            fixed: Camera("image", size, size, "fixed"),
            "robot0_eye_in_hand": Camera("wrist_image", size, size, "wrist"),
        }
        self.shown = mujoco.MjvOption()
        self.shown.geomgroup[0], self.shown.sitegroup[:] = 0, 0  # collision shapes and markers

    def open(self, model: Any) -> None:
        """After each rebuilding of the model. The renderer is made when the first frame is wanted."""
        if self.renderer:
            self.renderer.close()
        self.model, self.renderer = model, None
        model.vis.global_.offwidth = model.vis.global_.offheight = self.size
        model.vis.quality.offsamples, model.vis.quality.shadowsize = 0, 0  # blended pixels would corrupt masks

    def draw(self, data: Any, name: str, mode: str | None = None) -> np.ndarray:
        renderer: Any = self.renderer or mujoco.Renderer(self.model, self.size, self.size)
        self.renderer = renderer
        renderer.update_scene(data, name, self.shown)
        if not mode:
            return renderer.render()
        getattr(renderer, f"enable_{mode}_rendering")()
        picture = renderer.render()
        getattr(renderer, f"disable_{mode}_rendering")()
        return picture

    def calibration(self, data: Any, name: str, to_base: Float[np.ndarray, "4 4"]) -> tuple[np.ndarray, np.ndarray]:
        focal, middle = self.size / 2 / np.tan(np.radians(self.model.camera(name).fovy[0]) / 2), (self.size - 1) / 2
        intrinsics = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]], np.float32)
        return intrinsics, np.linalg.inv(to_base @ pose_of(data.camera(name)) @ TO_OPENCV).astype(np.float32)

    def observe(self, data: Any, to_base: Float[np.ndarray, "4 4"]) -> dict[str, np.ndarray]:
        seen = {}
        for name, camera in self.described.items():
            seen[camera.name] = self.draw(data, name)
            seen[camera.intrinsics], seen[camera.extrinsics] = self.calibration(data, name, to_base)
        return seen

    def sights(
        self, data: Any, to_base: Float[np.ndarray, "4 4"], labels: UInt8[np.ndarray, " geoms"]
    ) -> dict[str, Sight]:
        sights = {}
        for name, camera in self.described.items():
            geoms = self.draw(data, name, "segmentation")[..., 0]
            mask = np.where(geoms >= 0, labels[geoms], 0).astype(np.uint8)
            sights[camera.name] = Sight(mask, self.draw(data, name, "depth"), *self.calibration(data, name, to_base))
        return sights
