"""Draws the stages of gap3d on a run's first demonstration: python benchmarks/figure.py RUN OUT.png"""

import functools
import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import gap_jax
from gap_jax import sources
from gap_jax.anchors import warping
from gap_jax.anchors.closeups import Gaze, close_up
from gap_jax.anchors.demonstrations import Demonstrations
from gap_jax.geometry import View
from gap_jax.reports.video import COLOURS

POINT = {"s": 45, "edgecolors": "black", "zorder": 3}


def main(run: Path, out: Path) -> None:
    policy = gap_jax.load_policy(run)
    dataset = sources.demonstrations(policy.config).training
    demos = Demonstrations(policy.config, dataset, policy.spec.actions)
    recorded, episode, anchors = dataset[0], demos.episodes[0], demos.labels.poses[0]
    observation = {key: value[0] for key, value in recorded.arrays.items()}
    observation |= {key: frames.select([0]).decode()[0] for key, frames in recorded.frames.items()}
    camera, colours = policy.spec.cameras[-1], COLOURS[: len(anchors)]
    image, view = observation[camera.name], View.of(camera, observation)
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    labels, heat, close, warped = figure.subplots(1, 4)

    labels.imshow(image)
    labels.scatter(*view.project(anchors[:, :3])[0].T, c=colours, **POINT)
    labels.set_title(f"1. Contacts label earlier frames\n({', '.join(demos.labels.kinds)})")

    backbone, _, constants = policy._weights
    features = functools.partial(policy._program.features, backbone, observation)
    scene = policy.method.scene(constants, observation, features, episode.arrays["pose"][0], 0)
    chances = np.exp(scene.heatmaps()[-1])[:, :-1].max(axis=0)
    heat.imshow(image)
    extent = (-0.5, camera.width - 0.5, camera.height - 0.5, -0.5)
    heat.imshow(chances.reshape(round(len(chances) ** 0.5), -1) ** 0.5, cmap="gray", alpha=0.75, extent=extent)
    heat.set_title("2. Heatmaps propose places\n(the adapter on DINOv2's patches)")

    rows = []
    for other in policy.spec.cameras:
        seen = View.of(other, observation)
        frame = jax.numpy.asarray(observation[other.name])
        rows.append(np.hstack([close_up(frame, seen, Gaze.towards(seen, place))[..., :3] for place in anchors[:, :3]]))
    close.imshow(np.vstack(rows).clip(0, 1))
    close.set_title("3. Close-ups give rays, fused in 3-D\n(a row for each camera)")

    variety = warping.measure_variety(demos.episodes, demos.priors)
    rng = np.random.default_rng(0)
    paths, _, moved = warping.warp(episode, demos.spec, demos.gains, demos.priors, variety, 8, rng)
    for path, places in zip(paths, moved, strict=True):
        warped.plot(*path[:, :2].T, color="0.7", lw=1)
        warped.scatter(*places[:, :2].T, c=colours, **POINT | {"s": 20})
    warped.plot(*episode.arrays["pose"][:, :2].T, color="black", lw=2)
    warped.scatter(*anchors[:, :2].T, c=colours, **POINT)
    warped.set(title="4. Warping makes new\ndemos (from above)", xlabel="x (m)", ylabel="y (m)")
    warped.set_aspect("equal", "datalim")
    for axes in (labels, heat, close):
        axes.set_axis_off()
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
