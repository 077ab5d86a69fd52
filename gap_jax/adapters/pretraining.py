"""GAP: warms up one adapter for each kind of camera on the proxy's masks. Made once, and reused by every task."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from data_pipelines import rlds, storage
from data_pipelines.episode import Camera
from data_pipelines.progress import tracked
from data_pipelines.table import Rows, join
from gap_jax import sources
from gap_jax.adapters.adapter import make_adapter
from gap_jax.adapters.gap_losses import gap_losses, mask_moments
from gap_jax.backbones.backbone import Backbone
from gap_jax.backbones.feature_cache import cached_features
from gap_jax.training.loop import Member, fit_once
from gap_jax.training.step import Batch, Metrics, Objective, Settings

RECIPE_VERSION = 3  # part of the cache key: raise it when the same config would give another adapter
MOUNTS = ("fixed", "wrist")


def init_adapters(config: Any, feature_shape: tuple[int, ...], key: Array) -> dict[str, Any]:
    features = jnp.zeros((1, *feature_shape), jnp.uint16)
    keys = jax.random.split(key, len(MOUNTS))
    return {mount: make_adapter(config.adapter).init(key, features) for mount, key in zip(MOUNTS, keys, strict=True)}


def objective(config: Any, backbone: Backbone, proxy: rlds.Dataset) -> Objective:
    settings, adapter, shares = config.pretrain, make_adapter(config.adapter), tuple(config.adapter.keypoints)
    weights = {name: weight for name, weight in settings.loss_weights.items() if weight}
    episodes, in_pairs = [], "repeatability" in weights
    for episode in tracked("Encoding the proxy", proxy, "episode"):
        columns: dict[str, Rows] = {}
        for camera in proxy.spec.cameras:
            columns[camera.name] = cached_features(backbone, episode.frames[camera.name])
            columns[camera.mask] = mask_moments(episode.frames[camera.mask].decode(), len(proxy.spec.entities))
        if in_pairs:
            columns = {key: x[:-1] for key, x in columns.items()} | {f"next_{k}": x[1:] for k, x in columns.items()}
        episodes.append(columns)

    def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        def seen(camera: Camera, when: str) -> tuple[Array, Array]:
            return adapter.apply(params[camera.mount], batch[when + camera.name]).maps, batch[when + camera.mask]

        margins = settings.diversity_margin, settings.margin_scale
        views = [
            gap_losses(*seen(camera, ""), shares, *margins, later=seen(camera, "next_") if in_pairs else None)
            for camera in proxy.spec.cameras
        ]
        losses = {name: jnp.stack([view[name] for view in views]).mean() for name in weights}
        return jnp.array([weight * losses[name] for name, weight in weights.items()]).sum(), losses

    return Objective(join(episodes), lambda key: init_adapters(config, backbone.feature_shape, key), loss)


def pretrain(config: Any, backbone: Backbone) -> tuple[dict[str, Any], Path]:
    """Adapters by camera mount, and their log. They have a seed of their own, so all of a sweep's seeds share them."""
    settings = config.pretrain
    adapter = [config.adapter.width, config.adapter.bottleneck, config.adapter.keypoints]
    key = storage.fingerprint(
        RECIPE_VERSION, backbone.fingerprint, sources.proxy_identity(config), settings.to_dict(), adapter
    )
    folder = storage.cache_root() / "adapters" / key
    member = Member(
        folder,
        settings.seed,
        Settings(settings.steps, settings.batch_size, settings.learning_rate, ema=False),
        lambda: objective(config, backbone, sources.proxy(config)),
    )
    return fit_once("Pre-training", member), folder / "metrics.jsonl"
