"""`gap-jax doctor`: tries each thing that a run depends on, and says how to mend what fails."""

import shutil
import tempfile
from collections.abc import Callable

import numpy as np

from data_pipelines import storage
from data_pipelines.episode import EnvironmentSpec
from data_pipelines.errors import UserError
from gap_jax import runtime, sources
from gap_jax.configs.common import common_config
from gap_jax.sim.renderer import BACKEND_VARIABLE, renderer_variables
from gap_jax.sim.scenes import start
from gap_jax.sim.workers import simulator_workers

LEAST_FREE_GB = 3


def check_cache() -> str:
    root = storage.cache_root()
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        raise UserError(
            f"{root} cannot be written ({error.strerror}). Set XDG_CACHE_HOME to a folder that can."
        ) from None
    free = shutil.disk_usage(root).free / 1e9
    if free < LEAST_FREE_GB:
        raise UserError(
            f"{root} has {free:.1f} GB free; a first run needs {LEAST_FREE_GB}. Make room, or set XDG_CACHE_HOME."
        )
    return f"{root}, {free:.0f} GB free"


def check_devices() -> str:
    try:
        runtime.configure()
    except RuntimeError as error:
        raise UserError(
            f"JAX cannot start ({error}). Reinstall it as BUILD.md says, or set JAX_PLATFORMS=cpu."
        ) from None
    import jax

    from gap_jax.precision import fast_dtype

    found = f"{jax.device_count()} x {jax.devices()[0].device_kind}, backbone in {fast_dtype()}"
    if shutil.which("nvidia-smi") and jax.default_backend() == "cpu":
        found += '. If this machine has a GPU, `pip install ".[cuda]"` lets JAX use it'
    return found


def check_weights() -> str:
    from gap_jax.backbones.backbone import Backbone

    settings = common_config().backbone
    backbone = Backbone(**settings)
    features = backbone(np.zeros((1, settings.image_size, settings.image_size, 3), np.uint8))
    return f"{settings.name} encodes a frame to {features.shape[1:]}"


def check_renderer() -> str:
    return "software Vulkan" if renderer_variables()[BACKEND_VARIABLE] == "cpu" else "the GPU's Vulkan"


def check_simulator() -> str:
    with simulator_workers(1) as worker:
        spec = EnvironmentSpec("maniskill", sources.DEFAULT_TASK, "pd_ee_delta_pose", 64)
        _, observation = worker.submit(start, spec, 0).result()
    if observation["image"].std() < 1:
        raise UserError(f"The simulator draws blank frames. Set {BACKEND_VARIABLE}=cpu to use the software renderer.")
    return f"{sources.DEFAULT_TASK} builds and renders"


CHECKS: dict[str, Callable[[], str]] = {
    "cache": check_cache,
    "devices": check_devices,
    "weights": check_weights,
    "renderer": check_renderer,
    "simulator": check_simulator,
}


def doctor() -> bool:
    healthy = True
    for name, check in CHECKS.items():
        try:
            print(f"ok      {name}: {check()}")
        except (UserError, OSError) as error:
            print(f"FAILED  {name}: {error}")
            healthy = False
    return healthy
