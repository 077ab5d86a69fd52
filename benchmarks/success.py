"""Runs gap3d's other tasks and its ablation for docs/results.md, and prints their tables.

    python benchmarks/success.py DEMOS [--only REGEX] [--jobs N] [--tables_only] [--config.FIELD=VALUE ...]

DEMOS holds TASK/trajectory.h5 for each task. Run again, it resumes.
"""

import argparse
import dataclasses
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scipy.stats import binomtest

from data_pipelines import storage
from gap_jax.evaluation.statistics import wilson_interval


@dataclasses.dataclass(frozen=True)
class Cell:
    config: str
    task: str
    demos: int
    seeds: int
    episodes: int = 50
    without: str = ""
    overrides: str = ""

    def name(self, seed: int) -> str:
        return re.sub(r"\W+", "-", f"{Path(self.config).stem} {self.task} {self.demos} {self.without} seed{seed}")


def ablation(without: str, overrides: str = "", config: str = "gap3d") -> Cell:
    return Cell(config, "StackCube", 10, 1, 100, f"without {without}", overrides)


MAIN = [
    Cell("gap3d", "StackCube", 5, 3),
    Cell("gap3d", "PickCube", 10, 2),
    Cell("gap3d", "PushCube", 10, 2),
    Cell("gap3d", "StackPyramid", 20, 2),
    Cell("gap3d", "PegInsertionSide", 40, 2),
]
ABLATIONS = [
    ablation("nothing"),
    ablation("GAP pre-training", "pretrain.steps=0"),
    ablation("contact labels", "anchors.from_contacts=False"),
    ablation("the 3-D lift", config=str(Path(__file__).with_name("without_lift.py"))),
    ablation("warping", "augment.warp=False"),
    ablation("recovery", "augment.recovery=0"),
    ablation("retries", "augment.retry=False"),
    ablation("image augmentation", "augment.images=False"),
    ablation("idle-step merging", "data.merge_idle=0"),
]


def run(cell: Cell, seed: int, demos: Path, workdir: Path, extra: list[str]) -> bool:
    fields = [
        f"data.path={demos / f'{cell.task}-v1' / 'trajectory.h5'}",
        f"data.num_demos={cell.demos}",
        f"seed={seed}",
    ]
    fields += [f"eval.episodes={cell.episodes}", "eval.videos=0", *cell.overrides.split()]
    command = [
        sys.executable,
        "-m",
        "gap_jax",
        "run",
        f"--config={cell.config}",
        f"--workdir={workdir / cell.name(seed)}",
    ]
    log = workdir / f"{cell.name(seed)}.log"
    with log.open("a") as file:
        failed = subprocess.call([*command, *(f"--config.{f}" for f in fields), *extra], stdout=file, stderr=file)
    print(f"{'FAILED, see' if failed else 'done'} {log}", file=sys.stderr)
    return not failed


def outcomes(cell: Cell, workdir: Path) -> list[list[bool]]:
    """By seed and scene; nothing unless every seed has finished."""
    runs = [storage.read_json_lines(workdir / cell.name(seed) / "episodes.jsonl") for seed in range(cell.seeds)]
    return [[row["success_once"] for row in rows] for rows in runs] if all(runs) else []


def score(seeds: list[list[bool]]) -> str:
    successes, episodes = sum(map(sum, seeds)), sum(map(len, seeds))
    return "{:.2f} | {:.2f} to {:.2f}".format(successes / episodes, *wilson_interval(successes, episodes))


def print_tables(workdir: Path) -> None:
    print("| Method | Task | Demos | Success | 95% interval | Each seed, of 50 |\n|---|---|---|---|---|---|")
    for cell in MAIN:
        seeds = outcomes(cell, workdir)
        figures = f"{score(seeds)} | {', '.join(str(sum(seed)) for seed in seeds)}" if seeds else "not finished | |"
        print(f"| `{cell.config}` | {cell.task} | {cell.demos} | {figures} |")
    print("\n| gap3d | Success | 95% interval | Scenes lost | Scenes won | p |\n|---|---|---|---|---|---|")
    whole = outcomes(ABLATIONS[0], workdir)
    for cell in ABLATIONS:
        figures = "not finished | | | |"
        if whole and (seeds := outcomes(cell, workdir)):
            changes = [after - before for before, after in zip(whole[0], seeds[0], strict=True)]
            lost, won = changes.count(-1), changes.count(1)
            figures = f"{score(seeds)} | {lost} | {won} | {binomtest(lost, lost + won).pvalue if lost + won else 1:.2g}"
        print(f"| {cell.without} | {figures} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demos", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("runs/success"))
    parser.add_argument("--only", default="", help="a pattern for the names of the runs to make")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--tables_only", action="store_true")
    arguments, extra = parser.parse_known_args()
    arguments.workdir.mkdir(parents=True, exist_ok=True)
    runs = [(cell, seed) for cell in MAIN + ABLATIONS for seed in range(cell.seeds)]
    wanted = [
        (cell, seed) for cell, seed in runs if re.search(arguments.only, cell.name(seed)) and not arguments.tables_only
    ]
    with ThreadPoolExecutor(arguments.jobs) as threads:
        finished = list(threads.map(lambda job: run(*job, arguments.demos, arguments.workdir, extra), wanted))
    print_tables(arguments.workdir)
    return 0 if all(finished) else 1


if __name__ == "__main__":
    sys.exit(main())
