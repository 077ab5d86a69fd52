"""Spares a software renderer the table of a sky's reflections, which takes it 12 s to fill in each process.

SAPIEN fills it for any shader that names it. Without a sky it is multiplied by black, so frames are the same without.
"""

import contextlib
import functools
import importlib.metadata
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sapien

from data_pipelines import storage
from gap_jax.sim.renderer import BACKEND_VARIABLE

INSTALLED = Path(sapien.__file__).with_name("vulkan_shader")
EDITS = {r"layout\(.*samplerBRDFLUT;": "", r"texture\(samplerBRDFLUT, .*\)\.xy": "vec2(0)"}


def write_skyless(folder: Path) -> None:
    shutil.copytree(INSTALLED, folder, dirs_exist_ok=True)
    for path in (folder / "minimal").glob("*.frag"):
        text = path.read_text()
        for pattern, replacement in EDITS.items():
            text = re.sub(pattern, replacement, text)
        path.write_text(text)


@functools.cache
def skyless() -> Path:
    key = storage.fingerprint(importlib.metadata.version("sapien"), EDITS)
    storage.build_once(folder := storage.cache_root() / "renderer" / f"shaders-{key}", write_skyless)
    return folder


@contextlib.contextmanager
def suited_to(task: Any) -> Iterator[None]:
    """For the cameras that are made inside it."""
    search = sapien.pysapien.render._internal_set_shader_search_path
    if os.environ[BACKEND_VARIABLE] == "cpu" and task.scene.sub_scenes[0].render_system.cubemap is None:
        search(str(skyless()))
    try:
        yield
    finally:
        search(str(INSTALLED))
