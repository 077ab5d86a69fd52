"""`gap-jax doctor`: tries each thing that a run depends on, and says how to mend what fails."""

import shutil
import tempfile
from collections.abc import Callable

import numpy as np

from data_pipelines import storage
from data_pipelines.errors import UserError, how_to_install
from gap_jax import runtime, sources
from gap_jax.configs.common import common_config
from gap_jax.sim.environment import spec_for
from gap_jax.sim.play import start
from gap_jax.sim.renderer import BACKEND_VARIABLE, renderer_variables, simulator_installed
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


def check_renderer(simulator: str) -> str:
    return "in software" if renderer_variables(simulator)[BACKEND_VARIABLE] == "cpu" else "on the GPU"


def check_simulator(task: str) -> str:
    spec = spec_for(task, None, 64)
    with simulator_workers(1, spec.simulator) as worker:
        _, observation = worker.submit(start, spec, 0).result()
    if observation["image"].std() < 1:
        raise UserError(f"The simulator draws blank frames. Set {BACKEND_VARIABLE}=cpu to use the software renderer.")
    return f"{task} builds and renders"


def check_robosuite() -> str:
    if not simulator_installed("robosuite"):
        return f"not installed; only robomimic/ tasks need it. {how_to_install('robosuite')}"
    return f"{check_simulator('robomimic/Lift')} {check_renderer('robosuite')}"


CHECKS: dict[str, Callable[[], str]] = {
    "cache": check_cache,
    "devices": check_devices,
    "weights": check_weights,
    "renderer": lambda: f"Vulkan {check_renderer('maniskill')}",
    "simulator": lambda: check_simulator(sources.DEFAULT_TASK),
    "robosuite": check_robosuite,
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
