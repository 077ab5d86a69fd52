"""A sweep's numbers: a row for each run, a cell for each set of seeds, and paired differences between cells."""

import collections
import dataclasses
import itertools
from typing import Any

import numpy as np

from data_pipelines import storage
from gap_jax import run_folder
from gap_jax.evaluation.statistics import mean_interval, paired_difference, wilson_interval
from gap_jax.sim.truth import STAGES
from gap_jax.sweeps.plan import Plan
from gap_jax.sweeps.state import DONE, FAILED, State

SUCCESS, ERROR = "success_once", "action_error"
ALL_PAIRS_UP_TO = 6  # cells on the same scenes; of more, each is compared with the first


@dataclasses.dataclass(frozen=True)
class Scored:
    state: State
    results: dict[str, Any]  # empty unless the run has been evaluated
    evaluation: str = ""  # the folder of those results inside the run's

    @classmethod
    def read(cls, state: State) -> "Scored":
        path = state.folder / run_folder.RESULTS
        return cls(state, run_folder.read(path) if state.status == DONE and path.exists() else {})

    def shifted(self) -> dict[str, "Scored"]:
        """By shift, what `gap-jax eval --shift` found on the same scenes."""
        paths = sorted((self.state.folder / run_folder.EVALUATIONS).glob(f"shift*/{run_folder.RESULTS}"))
        found = [Scored(self.state, run_folder.read(p), f"{run_folder.EVALUATIONS}/{p.parent.name}") for p in paths]
        same = ("episodes", "first_seed", "max_steps", "backend")
        return {run.results["shift"]: run for run in found if all(run.results[k] == self.results[k] for k in same)}

    def row(self, axes: list[str]) -> dict[str, Any]:
        fields, results = self.state.run.fields, self.results
        failure = self.state.failure if self.state.status == FAILED else None
        low, high = results.get("success_once_interval", (None, None))
        return (
            {"run": self.state.run.name, "status": self.state.status}
            | {axis: fields.get(axis) for axis in dict.fromkeys(["name", *axes, "seed"])}
            | {"demos": results.get("data", {}).get("demos"), "episodes": results.get("episodes")}
            | {SUCCESS: results.get(SUCCESS), "success_once_low": low, "success_once_high": high}
            | {stage: results.get("stages", {}).get(stage) for stage in STAGES}
            | {name: results.get(name) for name in (ERROR, "repeat_last_error")}
            | {name: failure and failure[name] for name in ("cause", "log")}
        )


@dataclasses.dataclass(frozen=True)
class Cell:
    """Runs that differ only in their seed."""

    labels: dict[str, Any]
    runs: list[Scored]

    @property
    def metric(self) -> str | None:
        """None unless every seed has a score, since a mean of the survivors would flatter the method."""
        return next((name for name in (SUCCESS, ERROR) if all(name in run.results for run in self.runs)), None)

    @property
    def values(self) -> list[float]:
        return [run.results[self.metric] for run in self.runs] if self.metric else []

    @property
    def first(self) -> dict[str, Any]:
        return self.runs[0].results

    def interval(self) -> tuple[float, float] | None:
        """Over seeds. For success it is at least Wilson's over all episodes, since seeds may agree by chance."""
        over_seeds = mean_interval(self.values)
        if self.metric != SUCCESS:
            return over_seeds
        episodes = self.first["episodes"] * len(self.runs)
        low, high = wilson_interval(round(float(np.mean(self.values)) * episodes), episodes)
        lowest, highest = over_seeds or (low, high)
        return max(0.0, min(low, lowest)), min(1.0, max(high, highest))

    def shifted(self) -> dict[str, "Cell"]:
        """By shift, those of its seeds that were evaluated under it."""
        groups = collections.defaultdict(list)
        for shift, own in (item for run in self.runs for item in run.shifted().items()):
            groups[shift].append(own)
        return {shift: Cell(self.labels, runs) for shift, runs in groups.items()}

    def with_seeds_of(self, other: "Cell") -> "Cell":
        return Cell(self.labels, [run for run in self.runs if run.state in [own.state for own in other.runs]])

    def outcomes(self) -> np.ndarray:
        """By seed and scene."""
        rows = (storage.read_json_lines(run.state.folder / run.evaluation / run_folder.EPISODES) for run in self.runs)
        return np.array([[row[SUCCESS] for row in episodes] for episodes in rows], float)


def cells_of(plan: Plan, scored: list[Scored]) -> list[Cell]:
    varying = [a for a in plan.axes if a != "seed" and len({repr(run.fields.get(a)) for run in plan.runs}) > 1]
    groups = collections.defaultdict(list)
    for run in scored:
        groups[repr(run.state.run.fields | {"seed": 0})].append(run)
    axes = dict.fromkeys(["name", *varying])
    return [Cell({axis: runs[0].state.run.fields.get(axis) for axis in axes}, runs) for runs in groups.values()]


def paired(cells: list[Cell]) -> list[tuple[Cell, Cell, float, tuple[float, float] | None]]:
    """The second minus the first, for cells that had the same demonstrations and the same scenes."""
    comparable = collections.defaultdict(list)
    for cell in cells:
        if cell.metric == SUCCESS:
            scenes = [cell.first[key] for key in ("episodes", "first_seed", "max_steps", "shift", "environment")]
            comparable[repr([cell.first["data"]["fingerprint"], scenes])].append(cell)
    differences = []
    for group in filter(lambda group: len(group) > 1, comparable.values()):
        outcomes = [cell.outcomes() for cell in group]
        for a, b in itertools.combinations(range(len(group)), 2):
            if a and len(group) > ALL_PAIRS_UP_TO:
                break
            differences.append((group[a], group[b], *paired_difference(outcomes[a], outcomes[b])))
    return differences
