"""Finds a Vulkan renderer: an NVIDIA GPU's if it works, else a software one that is installed into the user's cache."""

import asyncio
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
from gap_jax.progress import say

# Distributions' own builds are often too old: SAPIEN fails on Debian 12's.
SOFTWARE_PACKAGES = ["mesa-lavapipe>=26.2,<27", "libvulkan-loader"]
BACKEND_VARIABLE = "GAP_JAX_RENDERER"
DRAW_A_FRAME = """
import os, sapien
scene = sapien.Scene([sapien.physx.PhysxCpuSystem(), sapien.render.RenderSystem(os.environ["GAP_JAX_RENDERER"])])
sapien.render.set_camera_shader_dir("minimal")
camera = scene.add_camera("probe", 16, 16, 1, 0.1, 10)
scene.update_render()
camera.take_picture()
camera.get_picture("Color")
"""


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

    say("Installing a software renderer from conda-forge (once, about 300 MB on disk).")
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


@functools.cache
def renderer_variables() -> dict[str, str]:
    """The environment variables with which a process can render."""
    if not all(importlib.util.find_spec(name) for name in ("mani_skill", "rattler")):
        raise UserError('ManiSkill is not installed. In a checkout of gap_jax, run: pip install ".[maniskill]"')
    if shutil.which("nvidia-smi") and os.environ.get(BACKEND_VARIABLE) != "cpu":
        failure = draw_a_frame(variables := {BACKEND_VARIABLE: "cuda"})
        if not failure:
            return variables
        say(f"The GPU cannot render ({failure}), so frames are drawn on the CPU. NVIDIA's Vulkan driver would mend it.")
    return software_renderer()
