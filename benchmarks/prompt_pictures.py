"""Draws what two prompts select on tools that the head has not seen: python benchmarks/prompt_pictures.py OUT.png"""

import sys

import numpy as np
from matplotlib.figure import Figure

from gap_jax import config as configs
from gap_jax.affordances.head import trained_head
from gap_jax.affordances.regions import find_regions
from gap_jax.affordances.text import embed
from gap_jax.affordances.vocabulary import PARTS
from gap_jax.backbones.backbone import Backbone
from gap_jax.reports.video import COLOURS
from gap_jax.sim import recording

PROMPTS, NEW_SCENES, LEAST_PIXELS = {"hold the tool": "handle", "hit": "head"}, 5, 40

if __name__ == "__main__":
    config = configs.load("afford2act", [])
    backbone, settings = Backbone(**config.backbone), config.affordance
    selector = {"head": trained_head(settings, backbone), "texts": embed(settings.text_encoder, list(PROMPTS))}
    data, overlaps = recording.parts_data(settings.episodes + NEW_SCENES), []
    figure, camera = Figure(figsize=(12, 2.8), layout="constrained"), data.spec.cameras[0]
    for number, axes in enumerate(figure.subplots(1, NEW_SCENES, subplot_kw={"xticks": [], "yticks": []})):
        frames = data[settings.episodes + number].frames
        for frame, mask in zip(frames[camera.name].decode(), frames[camera.mask].decode(), strict=True):
            parts = np.array([mask == PARTS.index(part) + 1 for part in PROMPTS.values()])
            if parts.sum(axis=(1, 2)).min() >= LEAST_PIXELS:
                regions = np.array(find_regions(selector, backbone(frame[None])[0], camera))
                overlaps.append((regions & parts).sum(axis=(1, 2)) / (regions | parts).sum(axis=(1, 2)))
                if not axes.images:  # each scene's first such frame
                    axes.imshow(frame)
                    for region, colour in zip(regions, COLOURS, strict=False):
                        axes.contour(region, [0.5], colors=colour)
    figure.suptitle('Blue: "{}". Yellow: "{}".'.format(*PROMPTS))
    figure.savefig(sys.argv[1], dpi=85)
    print(f"Mean intersection over union in {len(overlaps)} frames: {np.mean(overlaps, axis=0).round(2)}")
