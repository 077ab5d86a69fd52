"""A sweep's results.csv, its tables in Markdown and LaTeX, and its page."""

import collections
import statistics
from pathlib import Path
from typing import Any

from data_pipelines import storage
from gap_jax.evaluation.statistics import paired_difference
from gap_jax.reports.evidence import evidence_tables
from gap_jax.reports.pages import render
from gap_jax.reports.success_plot import Error, Lines, success_plot
from gap_jax.reports.tables import Table, to_csv
from gap_jax.sim import shifts
from gap_jax.sweeps import state
from gap_jax.sweeps.plan import Plan
from gap_jax.sweeps.results import ERROR, SUCCESS, Cell, Scored, cells_of, paired
from gap_jax.sweeps.sweep import FILES

MAX_PLOTS = 6
NOT_OF_A_LINE = ("task", "data.path", "data.num_demos")
CAPTIONS = {
    SUCCESS: "Share of scenes solved at any step. The 95% interval is Student's over seeds, widened to Wilson's over "
    "all episodes where that is wider. A row with an unfinished seed has no mean.",
    ERROR: "Mean absolute error on held-out episodes, with Student's 95% interval over seeds.",
}


def span(interval: tuple[float, float] | None, form: str) -> str:
    return f"{interval[0]:{form}} to {interval[1]:{form}}" if interval else ""


def words(labels: dict[str, Any]) -> str:
    return ", ".join(
        str(value) if axis == "name" else f"{axis}={value}" for axis, value in labels.items() if value is not None
    )


def summary_table(cells: list[Cell], metric: str) -> Table:
    rows, form = [], ".2f" if metric == SUCCESS else ".3g"
    for cell in cells:
        if values := cell.values:
            deviation = f"{statistics.stdev(values):{form}}" if len(values) > 1 else ""
            figures = [
                str(cell.first["episodes"]),
                f"{statistics.fmean(values):{form}}",
                deviation,
                span(cell.interval(), form),
            ]
        else:
            counts = collections.Counter(run.state.status for run in cell.runs if metric not in run.results)
            figures = [
                "",
                ", ".join(f"{n} {'not scored' if s == state.DONE else s}" for s, n in counts.items()),
                "",
                "",
            ]
        rows.append(
            [*("" if value is None else str(value) for value in cell.labels.values()), str(len(cell.runs)), *figures]
        )
    header = ["Method", *list(cells[0].labels)[1:], "Seeds", "Episodes a seed", "Mean", "SD", "95% interval"]
    return Table("Success" if metric == SUCCESS else "Action error", CAPTIONS[metric], header, rows)


def difference_table(cells: list[Cell]) -> Table:
    rows = []
    for a, b, difference, interval in paired(cells):
        shared = {axis: value for axis, value in a.labels.items() if b.labels[axis] == value}
        first, second = (words({k: v for k, v in cell.labels.items() if k not in shared}) for cell in (a, b))
        rows.append([words(shared), second, first, f"{difference:+.2f}", span(interval, "+.2f")])
    caption = "Success of A minus that of B, on the same data and scenes. The interval covers seeds and scenes."
    return Table("Paired differences", caption, ["Shared", "A", "B", "A - B", "95% interval"], rows)


def shift_table(cells: list[Cell]) -> Table:
    rows = []
    for cell in cells:
        for shift, shifted in cell.shifted().items():
            plain = cell.with_seeds_of(shifted)
            mean, usual = statistics.fmean(shifted.values), statistics.fmean(plain.values)
            change = [
                f"{mean / usual:.0%}" if usual else "",
                span(paired_difference(plain.outcomes(), shifted.outcomes())[1], "+.2f"),
            ]
            rows.append(
                [
                    words(cell.labels),
                    shift,
                    str(len(shifted.runs)),
                    f"{mean:.2f}",
                    span(shifted.interval(), ".2f"),
                    *change,
                ]
            )
    header = ["Runs", "Shift", "Seeds", "Success", "95% interval", "Kept", "95% interval of the change"]
    return Table("Domain shift", "Beside the same seeds on the same scenes without the shift.", header, rows)


def success_plots(cells: list[Cell]) -> list[str]:
    """Against the number of demonstrations for each task, and against the calibration's error where that was tried."""
    plots: dict[tuple[str, str], Lines] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for cell in cells:
        task = cell.first["environment"]["task"]
        line = words({axis: value for axis, value in cell.labels.items() if axis not in NOT_OF_A_LINE})
        plots[task, "demonstrations"][line][cell.first["data"]["demos"]] = cell
        tried = {
            shift: own for text, own in cell.shifted().items() if (shift := shifts.parse(text)).kind == "calibration"
        }
        for shift, own in (
            {shifts.Shift(): cell.with_seeds_of(next(iter(tried.values())))} | tried if tried else {}
        ).items():
            error = round(100 * shift.metres, 6), shift.degrees
            plots[task, "calibration error"][words(cell.labels)][Error(*error)] = own
    return [success_plot(*key, lines) for key, lines in list(plots.items())[:MAX_PLOTS]]


def write_sweep_report(sweep: Path) -> tuple[Path, str]:
    """The page's path, and the scores for a terminal."""
    plan = Plan.read(sweep)
    scored = [Scored.read(found) for found in state.states(sweep, plan)]
    cells = cells_of(plan, scored)
    by_metric = collections.defaultdict(list)
    for cell in cells:
        by_metric[ERROR if any(ERROR in run.results for run in cell.runs) else SUCCESS].append(cell)
    tables = [*(summary_table(group, metric) for metric, group in by_metric.items()), difference_table(cells)]
    scores = "\n".join(table.markdown() for table in tables if table.rows)
    simulated = [cell for cell in cells if cell.metric == SUCCESS]
    tables.append(shift_table(simulated))
    tables += evidence_tables([(words(cell.labels), [run.results for run in cell.runs]) for cell in simulated])
    failed = [found for run in scored if (found := run.state).status == state.FAILED]
    rows = [[found.run.name, *map(str, (found.failure or {}).values())] for found in failed]
    tables.append(Table("Failed runs", "The same command tries them again.", ["Run", "Stage", "Cause", "Log"], rows))
    tables = [table for table in tables if table.rows]
    contents = [
        to_csv([run.row(plan.axes) for run in scored]),
        "\n".join(table.markdown() for table in tables),
        "% Needs \\usepackage{booktabs}.\n" + "\n".join(table.latex() for table in tables if table.rows is not rows),
        render("sweep_report.html", title=sweep.name, tables=tables, plots=success_plots(simulated), runs=scored),
    ]
    for name, content in zip(FILES, contents, strict=True):
        storage.write_bytes(sweep / name, content.encode())
    return sweep / FILES[-1], scores
