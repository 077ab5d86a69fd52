import dataclasses
import itertools
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest
import toy

from data_pipelines import rlds
from gap_jax import runtime
from gap_jax.cli import main

hypothesis.settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")

# The tests' networks are tiny, so compiling them takes far longer than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    # Each keeps to its own cores, since XLA's threads spin and slow down any that they share.
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: count] or cores)

# ManiSkill planner demonstrations, in a folder for each task. They are not part of the project.
PLANNER_DEMOS = Path(os.environ.get("GAP_JAX_TEST_DEMOS", Path(__file__).parents[2] / "shared" / "demos"))
# Small datasets that other people's tools wrote, in a folder for each format. Not part of the project either.
SAMPLES = Path(os.environ.get("GAP_JAX_TEST_SAMPLES", PLANNER_DEMOS.with_name("samples")))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Nothing of the user's cache is read or written, but downloaded weights stay where they are."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(user_cache / "huggingface"))
    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    os.environ["NO_GCE_CHECK"] = "true"
    runtime.configure()  # many tests compile the same programs


@pytest.fixture(scope="session")
def planner_demos():
    if not PLANNER_DEMOS.exists():
        pytest.skip("no ManiSkill planner demonstrations; set GAP_JAX_TEST_DEMOS")
    return PLANNER_DEMOS


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.exists():
        pytest.skip("no sample datasets; set GAP_JAX_TEST_SAMPLES")
    return SAMPLES


@pytest.fixture
def convert(tmp_path):
    """Runs `gap-jax convert`, and returns the dataset."""
    numbers = itertools.count()

    def run(source, *flags):
        folder = tmp_path / f"converted{next(numbers)}"
        assert main(["convert", str(source), str(folder), *map(str, flags)]) == 0
        return rlds.Dataset(folder)

    return run


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=3, num_attention_heads=2, image_size=56)
    folder = tmp_path_factory.mktemp("backbone")
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_episodes():
    return [toy.pick_and_place(seed).episode() for seed in range(3)]


@pytest.fixture(scope="session")
def toy_dataset(tmp_path_factory, toy_episodes):
    return toy.write_dataset(tmp_path_factory.mktemp("toy") / "data", [toy.without_masks(e) for e in toy_episodes])


@pytest.fixture(scope="session")
def toy_proxy(tmp_path_factory, toy_episodes):
    episodes = [dataclasses.replace(episode, actions=None) for episode in toy_episodes]
    return toy.write_dataset(tmp_path_factory.mktemp("toy") / "proxy", episodes)


@pytest.fixture(scope="session")
def tiny(tiny_backbone):
    """Command-line arguments for a config that trains in seconds."""

    def arguments(config, workdir, **more):
        fields = {
            "backbone.name": tiny_backbone,
            "backbone.image_size": 56,
            "adapter.width": 8,
            "adapter.bottleneck": 4,
            "head.widths": "(32,)",
            "pretrain.steps": 4,
            "pretrain.batch_size": 8,
            "train.steps": 4,
            "train.batch_size": 8,
            "eval.keypoint_episodes": 0,
        }
        if config == "gap3d":
            fields |= {f"{stage}.{name}": 2 for stage in ("heatmaps", "closeups") for name in ("steps", "batch_size")}
            fields["closeups.width"] = 4
        fields |= {name.replace("__", "."): value for name, value in more.items()}
        return [f"--config={config}", f"--workdir={workdir}", *(f"--config.{k}={v}" for k, v in fields.items())]

    return arguments


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail with one message, and returns that message."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 1
        printed = capsys.readouterr().err
        assert printed.count("Error: ") == 1 and "Traceback" not in printed
        return printed.partition("Error: ")[2]

    return run


@pytest.fixture(scope="session")
def python():
    """Runs a new interpreter that can import the tests' helpers, and returns what it printed."""

    def run(*arguments, **variables):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | variables
        child = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
        assert child.returncode == 0, child.stderr
        return child.stdout

    return run
