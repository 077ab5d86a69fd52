"""Finds each simulator's renderer: an NVIDIA GPU's if it works, else a software one installed into the user's cache."""

import asyncio
import ctypes
import ctypes.util
import dataclasses
import functools
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from data_pipelines import storage
from data_pipelines.errors import UserError, how_to_install
from data_pipelines.progress import say

# SAPIEN and OpenCV link to these although they open no window, and servers and containers often lack them.
DESKTOP_LIBRARIES = ["libxcb.so.1", "libX11.so.6", "libGL.so.1", "libglib-2.0.so.0", "libgthread-2.0.so.0"]
LIBRARIES_VARIABLE = "GAP_JAX_LIBRARIES"
BACKEND_VARIABLE = "GAP_JAX_RENDERER"
LOAD = "from gap_jax.sim.renderer import load_libraries; load_libraries()"
SAPIEN_FRAME = """
import os, sapien
from gap_jax.sim.maniskill.shaders import skyless
scene = sapien.Scene([sapien.physx.PhysxCpuSystem(), sapien.render.RenderSystem(os.environ["GAP_JAX_RENDERER"])])
sapien.render.set_camera_shader_dir(str(skyless() / "minimal"))
camera = scene.add_camera("probe", 16, 16, 1, 0.1, 10)
scene.update_render()
camera.take_picture()
camera.get_picture("Color")
"""
MUJOCO_FRAME = """
import mujoco
with mujoco.Renderer(model := mujoco.MjModel.from_xml_string("<mujoco/>"), 16, 16) as renderer:
    renderer.render()
"""


@dataclasses.dataclass(frozen=True)
class Renderer:
    """What one simulator draws with. Values may name {lib} and {share} of the installed packages."""

    title: str
    module: str
    packages: list[str]
    probe: str  # draws a frame
    on_gpu: dict[str, str]
    in_software: dict[str, str]
    preloaded: tuple[str, ...] = ()


VULKAN_DRIVER = f"{{share}}/vulkan/icd.d/lvp_icd.{platform.machine()}.json"
RENDERERS = {
    # Distributions' own builds are often too old: SAPIEN fails on Debian 12's.
    "maniskill": Renderer(
        "ManiSkill",
        "mani_skill",
        ["mesa-lavapipe>=26.2,<27", "libvulkan-loader", "libgl", "libglib"],
        SAPIEN_FRAME,
        on_gpu={},
        in_software={
            "VK_ICD_FILENAMES": VULKAN_DRIVER,
            "VK_DRIVER_FILES": VULKAN_DRIVER,
            "SAPIEN_VULKAN_LIBRARY_PATH": "{lib}/libvulkan.so.1",
        },
    ),
    # The last Mesa that has OSMesa.
    "robosuite": Renderer(
        "robosuite",
        "robosuite",
        ["mesalib==25.0.5", "libgl", "libglib"],
        MUJOCO_FRAME,
        on_gpu={"MUJOCO_GL": "egl", "PYOPENGL_PLATFORM": "egl"},
        in_software={"MUJOCO_GL": "osmesa", "PYOPENGL_PLATFORM": "osmesa"},
        preloaded=("libOSMesa.so.8",),
    ),
}


def missing_libraries() -> list[str]:
    return [name for name in DESKTOP_LIBRARIES if not ctypes.util.find_library(name[3:].partition(".so")[0])]


def load_libraries() -> None:
    """Before the simulator is imported, which then finds them already there."""
    for path in filter(None, os.environ.get(LIBRARIES_VARIABLE, "").split(os.pathsep)):
        ctypes.CDLL(path)


def draw_a_frame(variables: dict[str, str], renderer: Renderer = RENDERERS["maniskill"]) -> str | None:
    """Why no frame can be drawn with these variables, or None. A child process, since a bad driver crashes it."""
    child = subprocess.run(
        [sys.executable, "-c", LOAD + renderer.probe], env=os.environ | variables, capture_output=True, text=True
    )
    if not child.returncode:
        return None
    return (child.stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1]


def install_software_renderer(prefix: Path, packages: list[str]) -> None:
    import rattler

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=prefix / "downloads" / "index")
        records = await rattler.solve(
            ["conda-forge"], packages, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=prefix / "downloads" / "packages", show_progress=False)

    say("Installing a software renderer from conda-forge (once, about 350 MB on disk).")
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        raise UserError(
            f"The software renderer could not be installed from conda-forge: {error}\nCheck the network and the disk, "
            "or run `gap-jax doctor` on a connected machine that shares this cache folder."
        ) from None
    shutil.rmtree(prefix / "downloads")


def software_variables(prefix: Path, renderer: Renderer, with_own: bool = True) -> dict[str, str]:
    names = [*renderer.preloaded * with_own, *missing_libraries()]
    places = {name: prefix / name for name in ("lib", "share")}
    variables = {name: value.format(**places) for name, value in renderer.in_software.items()}
    return variables | {
        BACKEND_VARIABLE: "cpu",
        LIBRARIES_VARIABLE: os.pathsep.join(str(prefix / "lib" / n) for n in names),
    }


def software_renderer(renderer: Renderer) -> Path:
    # Resolved, or reaching the same cache through a link would install it anew under those who are using it.
    prefix = (storage.cache_root() / "renderer").resolve() / storage.fingerprint(renderer.packages)
    # Packages record their own path, so the folder is filled in place, and the marker holds the path that worked.
    marker = prefix / "complete"
    with storage.lock_beside(prefix):
        if not marker.exists() or marker.read_bytes() != bytes(prefix):
            shutil.rmtree(prefix, ignore_errors=True)
            install_software_renderer(prefix, renderer.packages)
            if failure := draw_a_frame(software_variables(prefix, renderer), renderer):
                raise UserError(
                    f"The software renderer cannot draw a frame: {failure}\nMend what that names and run `gap-jax "
                    "doctor`. Without a renderer, `gap-jax train` still works on converted data."
                )
            marker.write_bytes(bytes(prefix))
    return prefix


def simulator_installed(simulator: str = "maniskill") -> bool:
    return all(importlib.util.find_spec(name) for name in (RENDERERS[simulator].module, "rattler"))


@functools.cache
def renderer_variables(simulator: str = "maniskill") -> dict[str, str]:
    """The environment variables with which a process can render."""
    if simulator not in RENDERERS:
        raise UserError(f"Unknown simulator {simulator!r}. This gap-jax has: {', '.join(RENDERERS)}.")
    renderer = RENDERERS[simulator]
    if not simulator_installed(simulator):
        raise UserError(f"{renderer.title} is not installed. {how_to_install(simulator)}.")
    if shutil.which("nvidia-smi") and os.environ.get(BACKEND_VARIABLE) != "cpu":
        variables = renderer.on_gpu | {BACKEND_VARIABLE: "cuda", LIBRARIES_VARIABLE: ""}
        if missing_libraries():
            lent = software_variables(software_renderer(renderer), renderer, with_own=False)
            variables[LIBRARIES_VARIABLE] = lent[LIBRARIES_VARIABLE]
        if not (failure := draw_a_frame(variables, renderer)):
            return variables
        say(f"The GPU cannot render ({failure}), so frames are drawn on the CPU. NVIDIA's graphics driver mends it.")
    return software_variables(software_renderer(renderer), renderer)
