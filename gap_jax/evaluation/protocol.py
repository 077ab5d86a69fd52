"""Which scenes a policy is scored on, and the checks that keep the score honest."""

import dataclasses
import statistics
from typing import Any, Self

from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from data_pipelines.errors import UserError
from data_pipelines.progress import say
from data_pipelines.records import differences, flatten
from gap_jax.sim.renderer import renderer_variables


def require_simulator(spec: DatasetSpec) -> EnvironmentSpec:
    assert spec.environment is not None
    renderer_variables(spec.environment.simulator)
    return spec.environment


def interface(spec: DatasetSpec, array_keys: list[str]) -> dict[str, Any]:
    """What a policy relies on, as far as it is known."""
    record = spec.to_json()
    if not record["actions"].pop("limits_declared"):
        record["actions"] |= {"low": None, "high": None}
    cameras = {camera.name: [camera.width, camera.height, camera.mount] for camera in spec.cameras}
    arrays = {key: spec.arrays.get(key) for key in array_keys}
    parts = {"environment": record["environment"], "actions": record["actions"], "cameras": cameras, "arrays": arrays}
    return {field: value for field, value in flatten(parts) if value is not None}


@dataclasses.dataclass(frozen=True)
class Protocol:
    episodes: int
    first_seed: int
    max_steps: int | None
    shift: str
    num_envs: int
    videos: int  # of successes, and as many of failures
    keypoint_episodes: int = 0
    allow_mismatch: bool = False
    success_at_end: bool = False
    backend: str | None = None  # the data's, unless the user names another

    @classmethod
    def of(cls, config: Any) -> Self:
        return cls(**config.eval)

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)

    @property
    def scoring(self) -> dict[str, Any]:
        """The fields that the score depends on."""
        return {
            name: getattr(self, name)
            for name in ("episodes", "first_seed", "max_steps", "shift", "success_at_end", "backend")
        }

    def require_unseen(self, demonstrations: list[dict[str, Any]]) -> None:
        seeds = [entry["scene_seed"] for entry in demonstrations if entry["scene_seed"] is not None]
        if seen := [seed for seed in seeds if seed in self.seeds]:
            raise UserError(
                f"Scene {seen[0]} is both a demonstration and one of the evaluation's scenes, {self.seeds[0]} to "
                f"{self.seeds[-1]}. Set the evaluation's first_seed above {max(seeds)}."
            )

    def step_limit(self, task_limit: int | None, demonstrations: list[dict[str, Any]]) -> int:
        lengths = [entry["steps"] for entry in demonstrations]
        limit = self.max_steps or task_limit or 2 * max(lengths)
        if limit < (median := statistics.median(lengths)):
            say(f"Warning: rollouts end after {limit} steps, and the median demonstration takes {median:g}.")
        return limit

    def compare_environments(self, recorded: DatasetSpec, live: DatasetSpec, array_keys: list[str]) -> list[str]:
        """How the live environment differs from the data's, if that is allowed."""
        wanted, found = interface(recorded, array_keys), interface(live, array_keys)
        changed = differences(wanted, {field: found.get(field) for field in wanted})
        expected = wanted | ({"environment.backend": self.backend} if self.backend else {})
        unasked = differences(expected, {field: found.get(field) for field in expected})
        if unasked and not self.allow_mismatch:
            raise UserError(
                "The environment differs from the one that the demonstrations came from:\n  "
                + "\n  ".join(unasked)
                + "\n"
                "Restore it, or run `gap-jax eval --allow_mismatch`, which notes the differences in the results."
            )
        return changed
