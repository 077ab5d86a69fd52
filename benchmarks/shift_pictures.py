"""Draws one scene under each shift, for docs/evidence.md: python benchmarks/shift_pictures.py OUT.png"""

import sys

from matplotlib.figure import Figure

from gap_jax.sim import play
from gap_jax.sim.environment import spec_for
from gap_jax.sim.scenes import Simulators

SHIFTS = ("none", "lighting", "table", "distractors", "camera", "object")
ROWS = (("StackCube-v1", "image"), ("StackCube-v1", "wrist_image"), ("robomimic/Can", "image"))
SEED = 7

if __name__ == "__main__":
    figure = Figure(figsize=(12, 6.3), layout="constrained")
    rows = figure.subplots(len(ROWS), len(SHIFTS), subplot_kw={"xticks": [], "yticks": []})
    with Simulators() as simulators:
        for row, (task, camera) in zip(rows, ROWS, strict=True):
            row[0].set_ylabel(f"{task}, {camera}")
            with simulators.scenes(spec_for(task, None, 224), 1) as scenes:
                for axes, title, shift in zip(row, rows[0], SHIFTS, strict=True):
                    scenes.start({0: SEED}, play.Setup(shift))
                    scenes.wait()
                    axes.imshow(scenes.observations()[camera][0].copy())
                    title.set_title(shift)
    figure.savefig(sys.argv[1], dpi=80)
