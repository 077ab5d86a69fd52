"""What tracking starts from: a way to find each region, and the keypoints chosen where it is first seen."""

import itertools
from typing import Any

import numpy as np

from data_pipelines.errors import UserError
from gap_jax import hosts
from gap_jax.affordances import matching
from gap_jax.affordances.head import trained_head
from gap_jax.affordances.regions import find_regions, fit_probe, marked
from gap_jax.affordances.text import embed
from gap_jax.backbones.backbone import unpack
from gap_jax.methods.base import Training

SEARCHED_EPISODES, SEARCHED_FRAMES = 5, 4


def make_selector(config: Any, training: Training, prompts: tuple[str, ...]) -> dict[str, Any]:
    if not config.adapter.regions:
        texts = embed(config.affordance.text_encoder, list(prompts))
        return {"texts": texts, "head": hosts.from_first(trained_head(config.affordance, training.backbone))}
    frames, marks = (
        training.dataset[0].frames,
        [marked(text, training.dataset.spec.cameras) for text in config.adapter.regions],
    )
    probes = [fit_probe(training.backbone(frames[camera.name].select([0]).decode())[0], mask) for camera, mask in marks]
    return {"probes": np.stack(probes)}


def prepare(
    config: Any, training: Training, prompts: tuple[str, ...], owners: np.ndarray, regions: np.ndarray
) -> dict[str, Any]:
    """`owners` and `regions` give each point's camera and region. First frames are searched before later ones."""
    selector = make_selector(config, training, prompts)
    episodes = list(itertools.islice(training.dataset, SEARCHED_EPISODES))
    descriptors = np.zeros((len(owners), training.backbone.feature_shape[-1] + 2), np.float32)
    for moment, episode in itertools.product(range(SEARCHED_FRAMES), episodes):
        for number, camera in enumerate(training.dataset.spec.cameras):
            if (lacking := (owners == number) & ~descriptors.any(axis=1)).any():
                frame = episode.frames[camera.name].select([moment * len(episode) // SEARCHED_FRAMES]).decode()
                features = training.backbone(frame)[0]
                for region, mask in enumerate(find_regions(selector, features, camera)):
                    if mask.any() and (own := lacking & (regions == region)).any():
                        descriptors[own] = matching.choose(np.asarray(unpack(features), np.float32), mask, own.sum())
    for region, name in enumerate(config.adapter.regions or prompts):
        if not descriptors[regions == region].any():
            raise UserError(
                f"{name!r} selects nothing in the first demonstrations. Word it otherwise in adapter.prompts, or "
                "mark the region with adapter.regions."
            )
    return {"selector": selector, "descriptors": descriptors}
