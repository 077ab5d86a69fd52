"""Times every command and `load_policy` as whole processes, for every method, on few demonstrations and on many.

Frames, the backbone and training are cut down, so that what is left is start-up, compilation and all that is done for
each episode. `parts.py` times the arithmetic.
"""

import functools
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import processes

from data_pipelines import storage
from data_pipelines.records import flatten
from gap_jax import config as configs

DEMOS = (10, 100)
SMALL = {
    "backbone.image_size": 84,
    "backbone.layers": (1,),
    "proxy.episodes": 4,
    "proxy.image_size": 96,
    "eval.episodes": 2,
    "eval.max_steps": 16,
    "eval.keypoint_episodes": 1,
    "eval.videos": 1,
}
OWN = {
    "end_to_end": {"backbone.image_size": 96},
    "afford2act": {"adapter.regions": ("image:48,48",)},  # a head of a few steps would find nothing
}
FEW_STEPS = 10
FIRST_ACTION = "import gap_jax, sys; p = gap_jax.load_policy(sys.argv[1]); p.infer(p.example_observation())"


def flags_of(method: str, data: str, demos: int) -> list[str]:
    fields = dict(flatten(configs.parse(method, []).to_dict()))
    values = {field: FEW_STEPS for field, value in fields.items() if field.endswith(".steps") and value}
    values |= SMALL | OWN.get(method, {}) | {"data.path": data, "data.num_demos": demos}
    return [f"--config={method}", *(f"--config.{field}={value}" for field, value in values.items() if field in fields)]


def empty_cache(folder: Path) -> Path:
    """But for the renderer, which is part of the installation."""
    (folder / "gap-jax").mkdir(parents=True)
    (folder / "gap-jax" / "renderer").symlink_to(storage.cache_root() / "renderer")
    return folder


class Stopwatch:
    def __init__(self, cache: Path):
        self.cache, self.found = empty_cache(cache), {}

    def note(self, name: str, measured: processes.Measured) -> None:
        self.found[name] = {"seconds": round(measured.seconds, 2), "peak_mb": round(measured.peak_mb)}

    def __call__(self, name: str, *arguments: Any) -> None:
        """`name` begins with the command's."""
        self.note(name, processes.command(name.split()[0], *arguments, cache=self.cache))

    def serve(self, run: Path) -> None:
        started, streams = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with processes.start("-m", "gap_jax", "serve", run, "--port=0", cache=self.cache, **streams) as server:
            assert server.stdout.readline().startswith("Serving")
            self.found["serve"] = {"seconds": round(time.perf_counter() - started, 2)}
            server.terminate()


@functools.cache
def recorded(demos: int) -> str:
    """In the user's own cache, since recording takes longer than all the rest."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--config.data.image_size=96", f"--config.data.num_demos={demos}", f"--workdir={folder}/run"]
        return processes.command("collect", *flags).printed


def time_data_commands(demos: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, data = Path(temporary), recorded(demos)
        timed = Stopwatch(folder / "cache")
        timed("--help")
        timed("doctor")
        timed("convert", data, folder / "converted", "--resize", 64, 64)
        timed("inspect", data)
        for name, episodes in (("first", f":{demos // 2}"), ("second", f"{demos // 2}:")):
            timed("subset", data, folder / name, "--episodes", episodes)
        timed("merge", folder / "first", folder / "second", folder / "merged")
        flags = flags_of("gap", data, demos)
        timed("collect", *flags, f"--workdir={folder / 'run'}")
        timed("pretrain", *flags, f"--workdir={folder / 'run'}")
        sweep = [*flags, "--grid=seed=0:2", f"--workdir={folder / 'sweep'}"]
        timed("sweep", *sweep)
        timed("sweep finished", *sweep)
        timed("status", folder / "sweep")
        video = next((folder / "sweep").rglob("*.mp4"))
        timed("keypoints", folder / "run", video, folder / "points.mp4")
    return timed.found


def time_method(method: str, demos: int) -> dict[str, Any]:
    """Cold is with an empty cache, and warm with what the same command left there for another seed."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, flags = Path(temporary), flags_of(method, recorded(demos), demos)
        timed, run = Stopwatch(folder / "cache"), folder / "run"
        timed("train cold", *flags, f"--workdir={run}")
        timed("train warm", *flags, "--config.seed=1", f"--workdir={folder / 'other'}")
        timed("eval cold", run)
        timed("eval warm", folder / "other")
        timed("run finished", *flags, f"--workdir={run}")
        timed("report", run)
        timed("export", run, folder / "export")
        shutil.rmtree(timed.cache / "gap-jax" / "compiled")
        for state in ("cold", "warm"):
            timed.note(
                f"load_policy {state}", processes.python("-c", FIRST_ACTION, folder / "export", cache=timed.cache)
            )
        timed.serve(run)
    return timed.found


def cases() -> dict[str, Any]:
    found = {f"commands_data_{demos}": functools.partial(time_data_commands, demos) for demos in DEMOS}
    return found | {
        f"commands_{method}_{demos}": functools.partial(time_method, method, demos)
        for method in configs.shipped_names()
        for demos in DEMOS
    }
