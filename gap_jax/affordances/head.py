"""The text-conditioned affordance head on frozen features, trained once on a simulator's part masks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from data_pipelines import buckets, rlds, storage
from data_pipelines.errors import UserError
from data_pipelines.progress import tracked
from data_pipelines.table import Rows, join
from gap_jax.affordances.text import embed
from gap_jax.affordances.vocabulary import PARTS, PROMPTS
from gap_jax.backbones.backbone import Backbone, PackedFeatures, unpack
from gap_jax.backbones.feature_cache import cached_features
from gap_jax.layers import Conv, Pointwise
from gap_jax.sim import recording
from gap_jax.training.loop import Member, fit_once
from gap_jax.training.step import Batch, Metrics, Objective, Settings

RECIPE_VERSION = 1  # part of the cache key
FINER = 4  # cells along a patch's side, since a cube may cover a third of a patch
WIDTH, SHARED_WIDTH, PROMPTS_A_STEP = 64, 8, 6
TEXT_NOISE = 0.015  # makes words that it was not trained on fall in with their neighbours


class AffordanceHead(nn.Module):
    @nn.compact
    def __call__(
        self, features: PackedFeatures, texts: Float[Array, "prompts d"]
    ) -> Float[Array, "b prompts side side"]:
        """Logits."""
        x = Pointwise(WIDTH)(unpack(features))
        x = nn.silu(x) + nn.silu(Conv(WIDTH, kernel=3)(x[..., : WIDTH // 2]))
        batch, grid = x.shape[:2]
        cells = Pointwise(FINER**2 * SHARED_WIDTH)(x).reshape(-1, SHARED_WIDTH)
        queries = nn.Dense(SHARED_WIDTH + 1)(nn.silu(nn.Dense(WIDTH)(10 * texts)))
        logits = queries[:, :-1] @ cells.T / SHARED_WIDTH**0.5 + queries[:, -1:] - 5
        logits = logits.reshape(-1, batch, grid, grid, FINER, FINER).transpose(1, 0, 2, 4, 3, 5)
        return logits.reshape(batch, -1, FINER * grid, FINER * grid)


def part_shares(masks: np.ndarray, side: int) -> np.ndarray:
    """How much of each cell each part covers, in 255ths."""
    inside = 255.0 * (masks[:, None] == np.arange(1, len(PARTS) + 1)[:, None, None])
    return np.asarray(jax.image.resize(inside, (*inside.shape[:2], side, side), "linear")).round().astype(np.uint8)


def parts_data(settings: Any) -> rlds.Dataset:
    dataset = (
        rlds.Dataset(buckets.local_data(settings.path)) if settings.path else recording.parts_data(settings.episodes)
    )
    if dataset.spec.entities != list(PARTS):
        raise UserError(f"{settings.path} has no masks of the parts {', '.join(PARTS)}. Leave affordance.path unset.")
    return dataset


def objective(settings: Any, backbone: Backbone) -> Objective:
    data, side = parts_data(settings), FINER * backbone.feature_shape[0]
    columns: list[dict[str, Rows]] = [
        {
            "features": cached_features(backbone, episode.frames[camera.name]),
            "parts": part_shares(episode.frames[camera.mask].decode(), side),
        }
        for episode in tracked("Encoding the parts", data, "episode")
        for camera in data.spec.cameras
    ]
    table = join(columns)
    texts, head = jnp.asarray(embed(settings.text_encoder, list(PROMPTS))), AffordanceHead()
    selects = jnp.array([[part in own for part in PARTS] for own in PROMPTS.values()], jnp.float32)

    def loss(params: Any, constants: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        choice_key, noise_key = jax.random.split(key)
        asked = jax.random.choice(choice_key, len(texts), (PROMPTS_A_STEP,), replace=False)
        blurred = texts[asked] + TEXT_NOISE * jax.random.normal(noise_key, texts[asked].shape)
        logits = jnp.asarray(head.apply(params, batch["features"], blurred))
        wanted = jnp.einsum("bpxy,np->bnxy", batch["parts"] / 255, selects[asked]).clip(max=1)
        # Each region counts about the same, however small.
        weights = 1 + wanted * 100 / (5 + wanted.sum((2, 3), keepdims=True)) ** 0.5 / 5
        return (weights * optax.sigmoid_binary_cross_entropy(logits, wanted)).mean() * 100, {}

    return Objective(table, lambda key: head.init(key, table["features"].head(), texts), loss)


def trained_head(settings: Any, backbone: Backbone) -> Any:
    """`settings` are the config's `affordance`."""
    data = parts_data(settings).fingerprint if settings.path else recording.PARTS_VERSION
    key = storage.fingerprint(RECIPE_VERSION, backbone.fingerprint, data, settings.to_dict(), PROMPTS)
    own = Settings(settings.steps, settings.batch_size, settings.learning_rate)
    member = Member(storage.cache_root() / "adapters" / key, 0, own, lambda: objective(settings, backbone))
    return fit_once("Training the affordance head", member)
