"""Times us and PyTorch in turns, on one machine and in one run. PyTorch lives in a Python of its own."""

import functools
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import parts

from data_pipelines.records import flatten
from gap_jax import config as configs
from gap_jax.adapters.adapter import make_adapter
from gap_jax.backbones.backbone import Backbone, unpack
from gap_jax.heads.diffusion import Diffusion

MODES = ["eager_float32", "eager_bfloat16", "compiled_float32", "compiled_bfloat16"]
ROUNDS, ROUND_SECONDS = 3, 1.5
LEROBOT_BATCH = 8  # its default


class Peer:
    def __init__(self, python: str, modes: list[str], make_batches: Any):
        self.python, self.modes, self.make_batches = python, modes, make_batches

    @functools.cached_property
    def process(self) -> subprocess.Popen:
        command = [self.python, str(Path(__file__).with_name("peers") / "serve.py")]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, function: str, **arguments: Any) -> Any:
        print(json.dumps([function, arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def race(self, ours: Callable[[], float], case: str, per: int = 1, **arguments: Any) -> dict[str, Any]:
        """`ours` returns seconds, which are set beside the peer's for one call divided by `per`."""
        peer = self.ask(case, modes=self.modes, **arguments)
        rounds = [(ours(), self.ask("seconds", name=case, at_least=ROUND_SECONDS) / per) for _ in range(ROUNDS)]
        own, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratios = [b / a for a, b in rounds]
        return {
            "ratio": theirs / own,
            "range": [min(ratios), max(ratios)],
            "ours_s": own,
            "peer_s": theirs,
            "peer": peer,
        }

    @functools.cache  # noqa: B019
    def backbone(self, width: int, batch: int) -> dict[str, Any]:
        """Seconds are for one image."""
        with tempfile.TemporaryDirectory() as folder:
            self.ask("random_dinov2", folder=folder, width=width)
            exact, check = Backbone(folder, 224, (-1,), "float32"), np.load(f"{folder}/check.npz")
            tokens = jax.jit(exact.model.apply)(exact.params, check["pixels"])
            np.testing.assert_allclose(tokens.reshape(check["tokens"].shape), check["tokens"], atol=1e-3)
            backbone, images = Backbone(folder, 224, (-1,), "auto"), parts.random_images(batch)

            def ours() -> float:
                return parts.time_calls(lambda: backbone(images), ROUND_SECONDS, least=1)["median_ms"] / 1e3 / batch

            return self.race(ours, "backbone", batch, folder=folder, batch=batch)

    def backbone_vs_pytorch(self) -> dict[str, Any]:
        cases = {
            f"{name}_batch_{batch}": self.backbone(width, batch)
            for name, width in (("small", 384), ("base", 768))
            for batch in (2, 64)
        }
        return {"ratio": min(case["ratio"] for case in cases.values())} | cases

    def seconds_a_sample(self, overrides: list[str], seeds: int = 1) -> float:
        timing = parts.time_training("gap", overrides, parts.few_steps(), self.make_batches, seeds)
        return 1 / timing["samples_per_second"]

    def train_vs_tuned_pytorch(self) -> dict[str, Any]:
        return self.twin(1)

    def seeds_vs_tuned_pytorch(self) -> dict[str, Any]:
        """The peer trains its seeds under `torch.vmap`, on CUDA streams or in turn, whichever is fastest."""
        together, in_turn = self.twin(parts.SEEDS), parts.SEEDS * self.twin(1)["peer_s"]
        ratio = min(together["peer_s"], in_turn) / together["ours_s"]
        return {"ratio": ratio, "peer_in_turn_s": in_turn, "side_by_side": together}

    @functools.cache  # noqa: B019
    def twin(self, seeds: int) -> dict[str, Any]:
        """Seconds are for one sample of each seed."""
        config, rng = configs.load("gap", parts.UNET), np.random.default_rng(0)
        objective = parts.random_objective(config)
        params, cameras = jax.jit(objective.init)(parts.KEY), [camera.name for camera in parts.SPEC.cameras]
        features = {name: objective.table[name].take(np.arange(2)) for name in cameras}
        check = {
            "state": rng.random((2, 10), np.float32),
            "noisy": rng.random((2, 16, 7), np.float32),
            "steps": np.array([3, 70]),
        }
        points = [
            make_adapter(config.adapter).apply(params["adapters"][name], features[name]).vector for name in cameras
        ]
        inputs = check["noisy"], check["steps"], np.hstack([*points, check["state"]])
        check["predicted"] = jax.jit(Diffusion(7, **config.head).network.apply)(params["head"], *inputs)
        check |= {name: np.asarray(unpack(own), np.float32) for name, own in features.items()}
        batch, rows = config.train.batch_size, parts.EPISODES * parts.EPISODE_STEPS
        sizes = {"widths": config.head.widths, "batch": batch, "noise_draws": config.head.noise_draws, "rows": rows}
        del objective
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, **dict(flatten(params | {"check": check})))
            ours = functools.partial(self.seconds_a_sample, parts.UNET, seeds)
            found = self.race(ours, "tuned_twin", batch, file=file.name, seeds=seeds, **sizes)
        assert found["peer"]["relative_difference"] < 0.02, found  # the features' product is rounded to bfloat16
        return found

    def train_vs_published(self) -> dict[str, Any]:
        """Both runs are projected from the timed steps and images. We encode each frame once; the peer, each sample."""
        steps, images, train = self.train_vs_tuned_pytorch(), self.backbone(384, 64), configs.load("gap", []).train
        samples, cameras = train.steps * train.batch_size, len(parts.SPEC.cameras)
        ours = samples * steps["ours_s"] + cameras * parts.EPISODES * parts.EPISODE_STEPS * images["ours_s"]
        peer = samples * (steps["peer_s"] + cameras * images["peer_s"])
        return {"ratio": peer / ours, "ours_s": ours, "peer_s": peer}

    def train_vs_lerobot(self) -> dict[str, Any]:
        """LeRobot's is a far larger model."""
        return self.race(
            lambda: self.seconds_a_sample([]), "lerobot", LEROBOT_BATCH, batch=LEROBOT_BATCH, training=True
        )

    def act_vs_lerobot(self) -> dict[str, Any]:
        infer = parts.action_chunk()
        return self.race(
            lambda: parts.time_calls(infer, ROUND_SECONDS)["median_ms"] / 1e3, "lerobot", batch=1, training=False
        )

    def cases(self) -> dict[str, Callable[[], dict[str, Any]]]:
        names = (
            "train_vs_tuned_pytorch",
            "seeds_vs_tuned_pytorch",
            "backbone_vs_pytorch",
            "train_vs_published",
            "act_vs_lerobot",
            "train_vs_lerobot",
        )
        return {name: getattr(self, name) for name in names}
