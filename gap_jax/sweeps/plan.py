"""From grids to runs, each checked and named before anything starts."""

import ast
import dataclasses
import functools
import itertools
import math
import re
import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipelines import storage
from data_pipelines.errors import UserError, suggestion
from data_pipelines.records import flatten, nest
from gap_jax import config as configs
from gap_jax import run_folder

PLAN, RUNS = "sweep.json", "runs"
METHOD = "config"  # the axis that chooses the config file
MAX_RUNS = 100_000
SHIPPED = configs.SHIPPED / "sweeps"
Grid = dict[str, list[Any]]


@dataclasses.dataclass(frozen=True)
class Planned:
    name: str  # follows from its config alone, so it keeps its folder when the grid grows
    fields: dict[str, Any]  # its whole config, by dotted names

    def config(self) -> ConfigDict:
        return ConfigDict(nest({key: tuple(v) if isinstance(v, list) else v for key, v in self.fields.items()}))


@dataclasses.dataclass(frozen=True)
class Plan:
    axes: list[str]  # the fields that the grids set
    runs: list[Planned]
    evaluated: bool  # false if the sweep stops after training

    def write(self, folder: Path) -> None:
        runs = {run.name: run.fields for run in self.runs}
        run_folder.write(folder / PLAN, {"axes": self.axes, "evaluated": self.evaluated, "runs": runs})

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        if not (folder / PLAN).exists():
            raise UserError(f"{folder} holds no sweep. Give the --workdir of `gap-jax sweep`.")
        record = run_folder.read(folder / PLAN)
        return cls(record["axes"], [Planned(*item) for item in record["runs"].items()], record["evaluated"])


def parse_axis(text: str) -> tuple[str, list[str]]:
    """FIELD=A,B, where commas inside brackets belong to a value and 0:8 counts from 0 to 7."""
    field, _, values = text.partition("=")
    parts = [part.strip() for part in re.findall(r"(?:\([^)]*\)|[^,])+", values)]
    if not field.strip() or not all(parts) or not parts:
        raise UserError(f"--grid={text} is not FIELD=A,B. Write it as in --grid=seed=0,1,2.")
    expanded: list[str] = []
    for part in parts:
        if span := re.fullmatch(r"(\d+):(\d+)", part):
            if not 0 < int(span[2]) - int(span[1]) <= MAX_RUNS:
                raise UserError(f"The range {part} must hold from 1 to {MAX_RUNS} values. Its end is left out.")
            expanded += map(str, range(int(span[1]), int(span[2])))
        else:
            expanded.append(part)
    return field.strip().removeprefix("config."), expanded


def read_grids(name: str) -> list[Grid]:
    shipped = sorted(path.stem for path in SHIPPED.glob("[!_]*.py"))
    path = SHIPPED / f"{name}.py" if name in shipped else Path(name).expanduser()
    if not path.is_file():
        raise UserError(
            f"There is no sweep {name!r}. {suggestion(name, shipped)}Give a file, or one of: {', '.join(shipped)}."
        )
    try:
        grids = runpy.run_path(str(path))["get_grids"]()
        return [{field: list(v) if isinstance(v, list | range) else [v] for field, v in grid.items()} for grid in grids]
    except Exception as error:  # a sweep file is the user's own code
        raise UserError(f"{path} cannot be loaded ({error!r}). Its get_grids() must return a list of dicts.") from None


def typed(base: ConfigDict, field: str, value: Any) -> Any:
    group, _, name = field.rpartition(".")
    kind = (base[group] if group else base).get_type(name)
    try:
        if isinstance(value, str) and kind is not str:
            value = float(value) if kind is float else ast.literal_eval(value.capitalize() if kind is bool else value)
    except (SyntaxError, ValueError):
        pass
    value = float(value) if kind is float and type(value) is int else value
    if type(value) is not kind:
        raise UserError(f"{field} cannot be {value!r}. Give a value of its type, {kind.__name__}.")
    return value


def name_of(fields: dict[str, Any]) -> str:
    subject = fields["task"] or Path(fields["data.path"] or "").stem
    parts = [fields["name"], subject, fields["data.num_demos"], f"seed{fields['seed']}"]
    words = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(str(part) for part in parts if part)).strip("-")
    return f"{words[-80:]}-{storage.fingerprint(fields)[:8]}"


def make_plan(default_config: str, overrides: list[str], grids: list[Grid], evaluated: bool) -> Plan:
    if (count := sum(math.prod(map(len, grid.values())) for grid in grids)) > MAX_RUNS or not count:
        raise UserError(f"The grid has {count} runs, and a sweep takes from 1 to {MAX_RUNS}. Change the grid.")
    load = functools.cache(lambda name: configs.parse(name, overrides))
    located = functools.cache(configs.located)
    runs: dict[str, Planned] = {}
    checked = set()
    for grid in grids:
        for method in grid.get(METHOD, [default_config]):
            defaults = dict(flatten((base := load(method)).to_dict()))
            axes = {field: values for field, values in grid.items() if field != METHOD}
            if unknown := [field for field in axes if field not in defaults]:
                raise UserError(
                    f"{method} has no field {unknown[0]}. {suggestion(unknown[0], defaults)}"
                    "docs/configuration.md lists them."
                )
            choices = [[typed(base, field, value) for value in values] for field, values in axes.items()]
            for values in itertools.product(*choices):
                fields = defaults | dict(zip(axes, values, strict=True))
                fields |= {field: located(field, fields[field]) for field in configs.PATHS if field in fields}
                run = runs.setdefault(name := name_of(fields), Planned(name, fields))
                configs.check_values({"seed": fields["seed"]})
                if (others := repr(fields | {"seed": 0})) not in checked:
                    configs.validate(run.config())
                    checked.add(others)
    names = dict.fromkeys("name" if field == METHOD else field for grid in grids for field in grid)
    return Plan(list(names), list(runs.values()), evaluated)
