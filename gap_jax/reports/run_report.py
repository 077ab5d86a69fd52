"""One self-contained page about a run."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from data_pipelines import storage
from data_pipelines.records import flatten
from gap_jax import run_folder
from gap_jax.reports.evidence import evidence_tables
from gap_jax.reports.pages import data_uri, png_uri, render

NOT_LOSSES = ("step", "samples_per_second", "data_wait")


def loss_curves(title: str, rows: list[dict[str, Any]]) -> str:
    figure = Figure(figsize=(4.8, 2.9), layout="constrained")
    axes = figure.subplots()
    names = [name for name in rows[0] if name not in NOT_LOSSES]
    for name in sorted(names, key=lambda name: name != "loss"):
        width, marker = 2 if name == "loss" else 1, "o" if len(rows) == 1 else ""
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], label=name, lw=width, marker=marker)
    positive = all(row[name] > 0 for row in rows for name in names)
    axes.set(title=title.capitalize(), xlabel="step", ylabel="loss", yscale="log" if positive else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    if len(names) > 1:
        axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return png_uri(figure)


def write_report(folder: Path, evaluation: Path | None = None) -> Path:
    """Writes report.html beside the results, which lie in the run's folder unless `evaluation` names another."""
    evaluation = evaluation or folder
    config = run_folder.read(folder / run_folder.CONFIG)
    evaluated = (evaluation / run_folder.RESULTS).exists()
    results = run_folder.read(evaluation / run_folder.RESULTS) if evaluated else None
    stages = sorted((folder / run_folder.STAGES).glob("*"), key=lambda stage: stage.name != "pre-training")
    logs = {stage.name: storage.read_json_lines(stage / "metrics.jsonl") for stage in stages}
    logs["policy"] = storage.read_json_lines(folder / "metrics.jsonl")
    videos = []
    for row in results["videos"] if results else []:
        stem = evaluation / run_folder.VIDEOS / str(int(row["video"]))
        video, stills = (stem.with_suffix(suffix).read_bytes() for suffix in (".mp4", ".jpg"))
        videos.append(row | {"video": data_uri("video/mp4", video), "stills": data_uri("image/jpeg", stills)})

    page = render(
        "run_report.html",
        title=config["task"] or Path(config["data"]["path"]).name,
        config=config,
        fields=dict(flatten(config)),
        data=run_folder.read(folder / run_folder.DATA),
        results=results,
        episodes=storage.read_json_lines(evaluation / run_folder.EPISODES),
        curves={name: loss_curves(name, rows) for name, rows in logs.items() if rows},
        videos=videos,
        tables=evidence_tables([("", [results])] if results else []),
    )
    storage.write_bytes(evaluation / run_folder.REPORT, page.encode())
    return evaluation / run_folder.REPORT
