"""Which scenes a policy is scored on, and the checks that keep the score honest."""

import dataclasses
import statistics
from typing import Any, Self

from data_pipelines.episode import DatasetSpec, EnvironmentSpec
from data_pipelines.errors import UserError
from gap_jax.progress import say
from gap_jax.run_folder import differences
from gap_jax.sim.renderer import renderer_variables


def require_simulator(spec: DatasetSpec) -> EnvironmentSpec:
    if spec.environment is None:
        raise UserError("The data names no simulated task, so nothing can be rolled out. Use `gap-jax train`.")
    renderer_variables()
    return spec.environment


@dataclasses.dataclass(frozen=True)
class Protocol:
    episodes: int
    first_seed: int
    max_steps: int | None
    shift: str
    num_envs: int
    videos: int  # of successes, and as many of failures
    allow_mismatch: bool = False

    @classmethod
    def of(cls, config: Any) -> Self:
        return cls(**config.eval)

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)

    @property
    def scoring(self) -> dict[str, Any]:
        """The fields that the score depends on."""
        return {name: getattr(self, name) for name in ("episodes", "first_seed", "max_steps", "shift")}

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

    def compare_environments(self, recorded: DatasetSpec, live: DatasetSpec) -> list[str]:
        """How the live environment differs from the data's, if that is allowed."""
        changed = differences(recorded.to_json(), live.to_json())
        if changed and not self.allow_mismatch:
            raise UserError(
                "The environment differs from the one that the demonstrations came from:\n  "
                + "\n  ".join(changed)
                + "\n"
                "Restore it, or run `gap-jax eval --allow_mismatch`, which notes the differences in the results."
            )
        return changed
