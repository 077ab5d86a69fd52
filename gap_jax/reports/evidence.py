"""The tables that a run and a sweep both show: how far rollouts came, keypoint metrics, and domain shifts."""

import collections
import statistics
from typing import Any

from gap_jax.reports.tables import Table

Results = dict[str, Any]
Labelled = list[tuple[str, list[Results]]]  # the results of each set of seeds, with its name
STAGES = ("reached", "grasped", "carried", "completed", "collided")
METRICS = {  # headings and formats
    "on_entity": ("On it", ".2f"),
    "coverage": ("Coverage", ".2f"),
    "sharpness": ("Sharpness", ".2f"),
    "slide_mm": ("Slide, mm", ".1f"),
}


def table(title: str, caption: str, header: list[str], rows: list[list[str]]) -> Table:
    """The first column names the runs, and is left out where they have no names."""
    start = int(not any(row[0] for row in rows))
    return Table(title, caption, ["Runs", *header][start:], [row[start:] for row in rows])


def stage_table(groups: Labelled) -> Table:
    rows = [
        [name, *(f"{statistics.fmean(run['stages'][stage] for run in runs):.2f}" for stage in STAGES)]
        for name, runs in groups
        if all(run.get("stages") for run in runs)
    ]
    caption = (
        "The share of rollouts that came within 1.5 cm of the object, held it between both fingers, moved it 5 cm "
        "while holding it, solved the task, and pressed on anything else."
    )
    return table("How far rollouts came", caption, [stage.capitalize() for stage in STAGES], rows)


def pooled_mean(rows: list[dict[str, Any]], metric: str, form: str) -> str:
    known = [
        (row[metric], row["slides" if metric == "slide_mm" else "frames"]) for row in rows if row[metric] is not None
    ]
    return format(statistics.fmean(*zip(*known, strict=True)), form) if known else ""


def keypoint_table(groups: Labelled) -> Table:
    found = collections.defaultdict(list)
    for name, runs in groups:
        for row in (row for run in runs for row in run.get("keypoints", [])):
            found[name, row["camera"], row["entity"], row["stage"]].append(row)
    rows = [
        [
            *key,
            *(pooled_mean(own, name, form) for name, (_, form) in METRICS.items()),
            str(sum(r["frames"] for r in own)),
        ]
        for key, own in found.items()
    ]
    caption = (
        "On frames of the policy's own rollouts in which the entity is seen. On it: the share of the gripper's points, "
        "or of all the others, inside its mask. Coverage: the share of the mask near one of them. Sharpness: the share "
        "of a point's map within 1.5 cells of it. Slide: how far a point on it moves over it between two calls."
    )
    header = ["Camera", "Entity", "Points", *(heading for heading, _ in METRICS.values()), "Frames"]
    return table("Keypoint metrics", caption, header, rows)


def tracking_table(groups: Labelled) -> Table:
    rows, causes = [], []
    for name, runs in groups:
        if tracked := [run["tracking"] for run in runs if run.get("tracking")]:
            causes = list(tracked[0]["failures"])
            errors = [[f"{camera} {error:.1f}" for camera, error in own["error_pixels"].items()] for own in tracked]
            counts = [str(sum(own["failures"][cause] for own in tracked)) for cause in causes]
            rows.append([name, "; ".join(", ".join(seed) for seed in errors), *counts])
    caption = "The median tracking error for each camera and seed, and the failed rollouts by their first cause."
    return table("Tracking and failures", caption, ["Error, pixels", *map(str.capitalize, causes)], rows)


def evidence_tables(groups: Labelled) -> list[Table]:
    return [made for make in (stage_table, tracking_table, keypoint_table) if (made := make(groups)).rows]
