"""Finds a Vulkan renderer: an NVIDIA GPU's if it works, else a software one that is installed into the user's cache."""

import asyncio
import ctypes
import ctypes.util
import functools
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from data_pipelines import storage
from data_pipelines.errors import UserError
from data_pipelines.progress import say

# Distributions' own builds are often too old: SAPIEN fails on Debian 12's.
SOFTWARE_PACKAGES = ["mesa-lavapipe>=26.2,<27", "libvulkan-loader", "libgl", "libglib"]
# SAPIEN and OpenCV link to these although they open no window, and servers and containers often lack them.
DESKTOP_LIBRARIES = ["libxcb.so.1", "libX11.so.6", "libGL.so.1", "libglib-2.0.so.0", "libgthread-2.0.so.0"]
LIBRARIES_VARIABLE = "GAP_JAX_LIBRARIES"
BACKEND_VARIABLE = "GAP_JAX_RENDERER"
DRAW_A_FRAME = """
from gap_jax.sim.renderer import load_libraries
load_libraries()
import os, sapien
scene = sapien.Scene([sapien.physx.PhysxCpuSystem(), sapien.render.RenderSystem(os.environ["GAP_JAX_RENDERER"])])
sapien.render.set_camera_shader_dir("minimal")
camera = scene.add_camera("probe", 16, 16, 1, 0.1, 10)
scene.update_render()
camera.take_picture()
camera.get_picture("Color")
"""


def missing_libraries() -> list[str]:
    return [name for name in DESKTOP_LIBRARIES if not ctypes.util.find_library(name[3:].partition(".so")[0])]


def load_libraries() -> None:
    """Before the simulator is imported, which then finds them already there."""
    for path in filter(None, os.environ.get(LIBRARIES_VARIABLE, "").split(os.pathsep)):
        ctypes.CDLL(path)


def draw_a_frame(variables: dict[str, str]) -> str | None:
    """Why no frame can be drawn with these variables, or None. A child process, since a bad driver crashes it."""
    child = subprocess.run(
        [sys.executable, "-c", DRAW_A_FRAME], env=os.environ | variables, capture_output=True, text=True
    )
    if not child.returncode:
        return None
    return (child.stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1]


def install_software_renderer(prefix: Path) -> None:
    import rattler

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=prefix / "downloads" / "index")
        records = await rattler.solve(
            ["conda-forge"], SOFTWARE_PACKAGES, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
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


def software_variables(prefix: Path) -> dict[str, str]:
    driver = str(prefix / f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json")
    return {
        BACKEND_VARIABLE: "cpu",
        LIBRARIES_VARIABLE: os.pathsep.join(str(prefix / "lib" / name) for name in missing_libraries()),
        "VK_ICD_FILENAMES": driver,
        "VK_DRIVER_FILES": driver,
        "SAPIEN_VULKAN_LIBRARY_PATH": str(prefix / "lib" / "libvulkan.so.1"),
    }


def software_renderer() -> dict[str, str]:
    prefix = storage.cache_root() / "renderer" / storage.fingerprint(SOFTWARE_PACKAGES)
    # Packages record their own path, so the folder is filled in place, and the marker holds the path that worked.
    marker, variables = prefix / "complete", software_variables(prefix)
    with storage.lock_beside(prefix):
        if not marker.exists() or marker.read_bytes() != bytes(prefix):
            shutil.rmtree(prefix, ignore_errors=True)
            install_software_renderer(prefix)
            if failure := draw_a_frame(variables):
                raise UserError(
                    f"The software renderer cannot draw a frame: {failure}\nMend what that names and run `gap-jax "
                    "doctor`. Without a renderer, `gap-jax train` still works on converted data."
                )
            marker.write_bytes(bytes(prefix))
    return variables


def simulator_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("mani_skill", "rattler"))


@functools.cache
def renderer_variables() -> dict[str, str]:
    """The environment variables with which a process can render."""
    if not simulator_installed():
        raise UserError('ManiSkill is not installed. In a checkout of gap_jax, run: pip install ".[maniskill]"')
    if shutil.which("nvidia-smi") and os.environ.get(BACKEND_VARIABLE) != "cpu":
        libraries = software_renderer()[LIBRARIES_VARIABLE] if missing_libraries() else ""
        failure = draw_a_frame(variables := {BACKEND_VARIABLE: "cuda", LIBRARIES_VARIABLE: libraries})
        if not failure:
            return variables
        say(f"The GPU cannot render ({failure}), so frames are drawn on the CPU. NVIDIA's Vulkan driver would mend it.")
    return software_renderer()
