"""Close-ups of scenes that were never recorded: other light, another table, and objects in other colours.

No masks are needed. The table is whatever has the usual colour of the region in which the anchors lie.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gap_jax.anchors.closeups import SIZE, sample_offsets
from gap_jax.looks import TRAINING

Picture = Float[Array, "size size 3"]
OTHER_TABLE_SHARE, OTHER_OBJECTS_SHARE = 0.6, 0.2
SAME_TINT = 0.07  # of each channel's share of a colour, within which it may be the table's
BRIGHTNESS = (0.35, 1.8)
OBJECT_REACH = 0.025  # metres around an anchor in which what marks it is expected
HUES = np.array([TRAINING.colour(np.random.default_rng(n), (1, 1), (1, 1)) for n in range(256)], np.float32)


def colour(key: Array, saturation: tuple[float, float], value: tuple[float, float]) -> Float[Array, "3"]:
    hue_key, key = jax.random.split(key)
    low, high = np.transpose([saturation, value])
    saturated, bright = jax.random.uniform(key, (2,), minval=low, maxval=high)
    return bright * (1 - saturated + saturated * jax.random.choice(hue_key, HUES))


def cloth(key: Array) -> Picture:
    """Two colours in blotches, with edges from soft to hard."""
    first_key, second_key, wave_key, key = jax.random.split(key, 4)
    first, second = (colour(own, (0, 0.75), (0.25, 1)) for own in (first_key, second_key))
    contrast, hardness, fineness = jax.random.uniform(key, (3,))
    waves = jax.random.normal(wave_key, (3, 3)) * jnp.array([120 * fineness**2, 120 * fineness**2, 9])
    phases = (sample_offsets()[..., None, :] * waves[:, :2]).sum(-1) + waves[:, 2]
    heights = (jnp.abs(phases % 2 - 1) - 0.5).sum(-1, keepdims=True)
    return first + contrast * (0.5 + (1 + 8 * hardness) * heights).clip(0, 1) * (second - first)


def is_table(colours: Float[Array, "3 ..."], table: Float[Array, "3"]) -> Array:
    total = colours[0] + colours[1] + colours[2] + 1e-3
    tint = sum(jnp.abs(colours[n] - total * table[n] / table.sum()) for n in range(3))
    return (tint < 2 * SAME_TINT * total) & (total > 0.3 * table.sum())


class Style(NamedTuple):
    restyle: Callable[[Picture], Float[Array, "size size 4"]]  # colours, and how far an object's was changed
    light: Float[Array, "size size 4"]  # to multiply by


def draw_style(key: Array, table: Float[Array, "3"]) -> Style:
    cloth_key, hue_key, tint_key, key = jax.random.split(key, 4)
    table_luck, object_luck, brightness, context = jax.random.uniform(key, (4,))
    other_table, hue = cloth(cloth_key), jax.random.choice(hue_key, HUES)

    def restyle(colours: Picture) -> Float[Array, "size size 4"]:
        on_table = is_table(jnp.unstack(colours, axis=-1), table)[..., None]  # type: ignore[arg-type]
        low, high = colours.min(-1, keepdims=True), colours.max(-1, keepdims=True)
        objects = jnp.where((object_luck < OTHER_OBJECTS_SHARE) & ~on_table, low + (high - low) * hue, colours)
        changed = jnp.abs(objects - colours).max(-1, keepdims=True)
        return jnp.concatenate(
            [jnp.where(on_table & (table_luck < OTHER_TABLE_SHARE), other_table, objects), changed], -1
        )

    tint = colour(tint_key, (0, 0.3), (1, 1))
    light = BRIGHTNESS[0] * (BRIGHTNESS[1] / BRIGHTNESS[0]) ** brightness * tint / tint.mean()
    # Often with less context, so that an anchor is known by itself and not by its neighbours.
    shown = np.linalg.norm(sample_offsets(), axis=-1, keepdims=True) < 0.07 + 0.28 * context
    return Style(restyle, jnp.append(light, 1) * shown)


def change_near(changed: Float[Array, "size size"], offsets: Float[Array, "anchors 2"]) -> Float[Array, " anchors"]:
    distances = ((sample_offsets().reshape(SIZE**2, 1, 2) - offsets) ** 2).sum(-1)
    weights = jnp.maximum(0, 1 - distances / (2 * OBJECT_REACH) ** 2)
    return changed.ravel() @ weights / (weights.sum(0) + 1e-3)
