"""Close-ups of scenes that were never recorded: other light, another table, and objects in other colours.

No masks are needed. The table is whatever has the usual colour of the region in which the anchors lie.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gap_jax.anchors.closeups import SIZE, Planes, sample_offsets
from gap_jax.looks import TRAINING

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


def cloth(key: Array) -> Planes:
    """Two colours in blotches, with edges from soft to hard."""
    first_key, second_key, wave_key, key = jax.random.split(key, 4)
    first, second = (colour(own, (0, 0.75), (0.25, 1)) for own in (first_key, second_key))
    contrast, hardness, fineness = jax.random.uniform(key, (3,))
    waves = jax.random.normal(wave_key, (3, 3)) * jnp.array([120 * fineness**2, 120 * fineness**2, 9])
    x, y = np.moveaxis(sample_offsets(), -1, 0)
    phases = [x * wave[0] + y * wave[1] + wave[2] for wave in waves]
    heights = sum(jnp.abs(phase - 2 * jnp.floor(phase / 2) - 1) - 0.5 for phase in phases)
    blend = contrast * (0.5 + (1 + 8 * hardness) * heights).clip(0, 1)
    return [a + blend * (b - a) for a, b in zip(first, second, strict=True)]


def is_table(colours: Planes, table: Float[Array, "3"]) -> Array:
    total = sum(colours) + 1e-3
    tint = sum(jnp.abs(plane - total * share) for plane, share in zip(colours, table / table.sum(), strict=True))
    return (tint < 2 * SAME_TINT * total) & (total > 0.3 * table.sum())


class Style(NamedTuple):
    restyle: Callable[[Planes], Planes]  # adds a plane: how far an object's colour was changed
    light: Float[Array, "3"]  # to multiply by
    shown: Bool[Array, "size size"]


def draw_style(key: Array, table: Float[Array, "3"]) -> Style:
    cloth_key, hue_key, tint_key, key = jax.random.split(key, 4)
    table_luck, object_luck, brightness, context = jax.random.uniform(key, (4,))
    other_table, hue = cloth(cloth_key), jax.random.choice(hue_key, HUES)

    def restyle(colours: Planes) -> Planes:
        on_table, low, high = is_table(colours, table), reduce(jnp.minimum, colours), reduce(jnp.maximum, colours)
        repainted, covered = (
            (object_luck < OTHER_OBJECTS_SHARE) & ~on_table,
            on_table & (table_luck < OTHER_TABLE_SHARE),
        )
        objects = [jnp.where(repainted, low + (high - low) * hue[n], plane) for n, plane in enumerate(colours)]
        changed = reduce(jnp.maximum, [jnp.abs(new - old) for new, old in zip(objects, colours, strict=True)])
        return [*(jnp.where(covered, *pair) for pair in zip(other_table, objects, strict=True)), changed]

    tint = colour(tint_key, (0, 0.3), (1, 1))
    light = BRIGHTNESS[0] * (BRIGHTNESS[1] / BRIGHTNESS[0]) ** brightness * tint / tint.mean()
    # Often with less context, so that an anchor is known by itself and not by its neighbours.
    shown = np.linalg.norm(sample_offsets(), axis=-1) < 0.07 + 0.28 * context
    return Style(restyle, light, shown)


def change_near(changed: Float[Array, "size size"], offsets: Float[Array, "anchors 2"]) -> Float[Array, " anchors"]:
    x, y = sample_offsets().reshape(SIZE**2, 2).T
    weights = jnp.maximum(0, 1 - ((x - offsets[:, :1]) ** 2 + (y - offsets[:, 1:]) ** 2) / (2 * OBJECT_REACH) ** 2)
    return (weights * changed.ravel()).sum(-1) / (weights.sum(-1) + 1e-3)
