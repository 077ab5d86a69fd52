"""Draws what two prompts select on PullCubeTool's tool: python benchmarks/prompt_pictures.py OUT.png"""

import sys

import numpy as np
from matplotlib.figure import Figure

from gap_jax import config as configs
from gap_jax.affordances.head import trained_head
from gap_jax.affordances.regions import find_regions
from gap_jax.affordances.text import embed
from gap_jax.backbones.backbone import Backbone
from gap_jax.reports.video import COLOURS
from gap_jax.sim import play
from gap_jax.sim.environment import spec_for
from gap_jax.sim.scenes import Simulators

PROMPTS, SEEDS = ["hold the tool", "hook"], range(4)

if __name__ == "__main__":
    config = configs.load("afford2act", [])
    backbone = Backbone(**config.backbone)
    selector = {
        "head": trained_head(config.affordance, backbone),
        "texts": embed(config.affordance.text_encoder, PROMPTS),
    }
    figure = Figure(figsize=(11, 3.1), layout="constrained")
    with Simulators() as simulators, simulators.scenes(spec_for("PullCubeTool-v1", None, 224), 1) as scenes:
        camera = scenes.describe()[0].cameras[0]
        for seed, axes in zip(
            SEEDS, figure.subplots(1, len(SEEDS), subplot_kw={"xticks": [], "yticks": []}), strict=True
        ):
            scenes.start({0: seed}, play.PLAIN)
            scenes.wait()
            axes.imshow(frame := np.array(scenes.observations()[camera.name][0]))
            for region, colour in zip(find_regions(selector, backbone(frame[None])[0], camera), COLOURS, strict=False):
                axes.contour(region, [0.5], colors=colour)
    figure.suptitle(f'Blue: "{PROMPTS[0]}". Yellow: "{PROMPTS[1]}".')
    figure.savefig(sys.argv[1], dpi=90)
