"""A plot of success, with its intervals, against one quantity."""

import statistics
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from gap_jax.reports.pages import png_uri
from gap_jax.sweeps.results import Cell

MAX_LINES = 10


class Error(NamedTuple):
    centimetres: float
    degrees: float

    def __str__(self) -> str:
        return f"{self.centimetres:g} cm, {self.degrees:g}°"


Lines = dict[str, dict[Any, Cell]]  # by name, and then by a number or an `Error`


def success_plot(title: str, quantity: str, lines: Lines) -> str:
    axes = (figure := Figure(figsize=(7.2, 4.4), layout="constrained")).subplots()
    shown = dict(list(lines.items())[:MAX_LINES])
    values = sorted({value for line in shown.values() for value in line})
    places = {value: number if isinstance(value, Error) else value for number, value in enumerate(values)}
    handles: list[Any] = []
    for line in shown.values():
        points = [(places[value], statistics.fmean(line[value].values), line[value]) for value in sorted(line)]
        reach = [[abs(end - mean) for end in cell.interval() or ()] for _, mean, cell in points]
        x, means, _ = zip(*points, strict=True)
        handles.append(axes.errorbar(x, means, list(zip(*reach, strict=True)), marker="o", capsize=3))
    title += f" (the first {MAX_LINES} of {len(lines)} lines)" * (len(lines) > MAX_LINES)
    axes.set(title=title.replace("$", r"\$"), xlabel=quantity, ylabel="success", ylim=(-0.03, 1.03))
    axes.set_xticks(list(places.values()), list(map(str, places)))
    axes.spines[["top", "right"]].set_visible(False)
    names = [name.replace("$", r"\$") for name in shown]
    figure.legend(handles, names, frameon=False, fontsize=8, loc="outside lower center")
    return png_uri(figure)
