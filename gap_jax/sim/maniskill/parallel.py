"""ManiSkill's GPU-parallel scenes, in this process, so that frames reach JAX by DLPack and never touch the host."""

import dataclasses
import os
from collections.abc import Container
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from data_pipelines.errors import UserError
from data_pipelines.records import flatten, nest
from gap_jax.sim.environment import CPU_PHYSICS, describe
from gap_jax.sim.maniskill.starts import finger_range, first_state
from gap_jax.sim.play import PLAIN, Outcome, Setup
from gap_jax.sim.renderer import BACKEND_VARIABLE, load_libraries, renderer_variables


class ParallelScenes:
    """In a batch a seed does not fix a scene, so each start is drawn by a CPU environment in `worker`, and copied."""

    in_waves = True

    def __init__(self, spec: EnvironmentSpec, count: int, worker: Executor):
        os.environ.update(renderer_variables())
        if spec.backend != CPU_PHYSICS and (os.environ[BACKEND_VARIABLE] != "cuda" or jax.default_backend() != "gpu"):
            raise UserError(
                f"{spec.backend} physics needs a GPU that both JAX and the renderer can use (see `gap-jax doctor`). "
                f"`gap-jax eval --backend={CPU_PHYSICS}` evaluates on CPU physics instead, and records that."
            )
        load_libraries()
        from gap_jax.sim.maniskill.environment import build_task

        self.spec, self.count, self.worker = spec, count, worker
        self.single = dataclasses.replace(spec, backend=CPU_PHYSICS)
        self.finger_range = worker.submit(finger_range, self.single).result()
        self.task = build_task(spec, count)
        self.outcomes: dict[int, Outcome] = {}

    def describe(self) -> tuple[DatasetSpec, int | None]:
        live, step_limit = self.worker.submit(describe, self.single).result()
        assert live.environment is not None
        environment = dataclasses.replace(live.environment, backend=self.spec.backend)
        return dataclasses.replace(live, environment=environment), step_limit

    def start(self, seeds: dict[int, int], setup: Setup) -> None:
        import torch

        from gap_jax.sim.maniskill import sensing

        if setup != PLAIN:
            raise UserError(f"Shifts are drawn on CPU physics only. Add --backend={CPU_PHYSICS} to `gap-jax eval`.")
        starts = {seed: self.worker.submit(first_state, self.single, seed) for seed in seeds.values()}
        filled = [seeds.get(slot, next(iter(starts))) for slot in range(self.count)]  # the last wave may not be full
        self.task.reset(seed=filled, options={"reconfigure": True})  # each seed draws its own scene's shapes
        states = [dict(flatten(starts[seed].result()[0], separator="/")) for seed in filled]
        joined = {
            key: torch.as_tensor(np.concatenate([state[key] for state in states]), device=self.task.device)
            for key in states[0]
        }
        self.task.set_state_dict(nest(joined, separator="/"))
        self.task.agent.controller.reset()
        sensing.equip(self.task, self.spec.image_size)
        self.outcomes = {slot: Outcome([], starts[seed].result()[1]) for slot, seed in seeds.items()}

    def execute(self, actions: dict[int, np.ndarray], stop_at_success: bool, blind: Container[int]) -> None:
        """Every scene takes every step. Those that have ended copy another's actions, and nobody looks at them."""
        import torch

        if actions:
            chunks = np.stack([actions.get(slot, next(iter(actions.values()))) for slot in range(self.count)], axis=1)
            infos = [self.task.step(step)[-1]["success"] for step in torch.as_tensor(chunks, device=self.task.device)]
            successes = torch.stack(infos, dim=1).tolist()
            self.outcomes = {slot: Outcome(successes[slot]) for slot in actions}

    def wait(self) -> dict[int, Outcome]:
        return self.outcomes

    def observations(self) -> dict[str, Any]:
        from gap_jax.sim.maniskill import sensing

        sensed = sensing.sense(self.task, sensing.cameras_of(self.task, self.spec.image_size), self.finger_range)
        # A dense copy on the same device: frames are strided views of the renderer's buffers, which JAX cannot take.
        return {key: jax.dlpack.from_dlpack(rows.contiguous().clone()) for key, rows in sensed.items()}
