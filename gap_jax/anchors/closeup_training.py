"""Trains the close-up network on looks near the anchors, and away from them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from data_pipelines.episode import Camera
from data_pipelines.table import Table, length
from gap_jax.anchors import restyling
from gap_jax.anchors.closeups import (
    GRIP_VALUES,
    SIZE,
    UNIT,
    CloseUpNetwork,
    Gaze,
    Planes,
    Sighting,
    close_up_planes,
    grip_camera,
    grip_of,
)
from gap_jax.anchors.priors import Priors, is_fitting
from gap_jax.geometry import View
from gap_jax.layers import mean_where
from gap_jax.runtime import over_first_axis
from gap_jax.training.step import Batch, Metrics, Objective

LOOKS = 4  # at each frame
NEAR, FAR = 0.033, 0.045  # metres from the middle within which an anchor must be found, and beyond which it must not
SAME_LOOK, OTHER_LOOK = 0.02, 0.06  # the mean change of colour around an anchor
SAMPLED_FRAMES = 8
# Each look aims close to an anchor, loosely at one, at the gripper or another anchor, or anywhere they might be.
AIM_SHARES = np.array([0.3, 0.3, 0.15, 0.25])
AIM_SPREADS = np.array([0.006, 0.022, 0.04, 0.02], np.float32)


def aim(key: Array, view: View, row: Batch, priors: Priors) -> Float[Array, "3"]:
    keys = jax.random.split(key, 6)
    anchors = row["anchors"][:, :3]
    anchor = jax.random.categorical(keys[0], 10.0 * row["watched"] + 10.0 * view.project(anchors)[1])
    landmarks = jnp.vstack([anchors, row["pose"][:3]])
    places = anchors[anchor] + jax.random.choice(keys[1], priors["cells"][anchor], (8,))
    targets = [
        anchors[anchor],
        anchors[anchor],
        jax.random.choice(keys[2], landmarks),
        places[jnp.argmax(view.project(places)[1])],
    ]
    kind = jax.random.categorical(keys[3], np.log(AIM_SHARES))
    spread = jnp.asarray(AIM_SPREADS)[kind] * np.array([1, 1, 0.5])
    return jnp.stack(targets)[kind] + spread * jax.random.normal(keys[4], (3,))


def table_colour(cameras: list[Camera], table: Table, priors: Priors) -> Float[np.ndarray, "3"]:
    """The median colour of the places where anchors may lie, in a few frames."""
    rows, colours = np.linspace(0, length(table) - 1, SAMPLED_FRAMES).astype(int), []
    for row in ({key: column.take(rows[n : n + 1])[0] for key, column in table.items()} for n in range(len(rows))):
        for camera in cameras:
            pixels, in_view = View.of(camera, row).project(row["anchors"][:, None, :3] + priors["cells"])
            x, y = np.round(np.asarray(pixels)[np.asarray(in_view)]).astype(int).T
            colours.append(row[camera.name][y.clip(0, camera.height - 1), x.clip(0, camera.width - 1)])
    return np.median(np.concatenate([*colours, [[128] * 3]]), axis=0).astype(np.float32) / 255 + 1e-3


def picture_of(key: Array | None, image: Array, view: View, gaze: Gaze, priors: Priors) -> tuple[Planes, Array]:
    """A close-up, restyled if there is a key, and how far each pixel's colour was changed."""
    if key is None:
        return close_up_planes(image, view, gaze), jnp.zeros((SIZE, SIZE))
    style = restyling.draw_style(key, jnp.asarray(priors["table"]))
    *colours, changed, inside = close_up_planes(image, view, gaze, style.restyle)
    lit = [(plane * light).clip(0, 1) for plane, light in zip(colours, style.light, strict=True)]
    return [plane * style.shown for plane in (*lit, inside)], changed


def grips_of(key: Array, batch: Batch, camera: Camera, priors: Priors, augment: bool) -> Float[Array, "b grip"]:
    def see(key: Array, row: Batch) -> Planes:
        view, (style_key, aim_key) = View.of(camera, row), jax.random.split(key)
        gaze = Gaze.towards(view, row["pose"][:3] + augment * AIM_SPREADS[0] * jax.random.normal(aim_key, (3,)))
        return picture_of(style_key if augment else None, row[camera.name], view, gaze, priors)[0]

    seen = jnp.stack(jax.vmap(see)(jax.random.split(key, len(batch["row"])), batch), axis=-1)
    return jax.vmap(grip_of)(seen, batch["pose"][:, 3]) * is_fitting(priors, batch["phase"])[:, None]


def look(key: Array, row: Batch, camera: Camera, priors: Priors, augment: bool) -> dict[str, Any]:
    aim_key, roll_key, style_key = jax.random.split(key, 3)
    view = View.of(camera, row)
    gaze = Gaze.towards(view, aim(aim_key, view, row, priors), augment * jax.random.uniform(roll_key, maxval=2 * np.pi))
    offsets = gaze.to_plane(row["anchors"][:, :3])
    picture, changed = picture_of(style_key if augment else None, row[camera.name], view, gaze, priors)
    return {
        "picture": picture,
        "axes": gaze.axes,
        "offset": offsets,
        "waves": gaze.yaw_waves(row["anchors"][:, 3]),
        "watched": row["watched"],
        "in_view": view.project(row["anchors"][:, :3])[1],
        "change": restyling.change_near(changed, offsets),
    }


def sighting_losses(sighting: Sighting, looks: Batch, oriented: Array) -> Metrics:
    distance = jnp.linalg.norm(looks["offset"], axis=-1)
    close = looks["watched"] & looks["in_view"] & (distance < FAR) & (looks["change"] < SAME_LOOK)
    # In another colour it is another object.
    decided = (close & (distance < NEAR)) | (looks["watched"] & ((distance >= FAR) | (looks["change"] > OTHER_LOOK)))
    miss = jnp.sqrt(((sighting.offset - looks["offset"]) ** 2).sum(-1) + 1e-8)
    return {
        "match": mean_where(optax.sigmoid_binary_cross_entropy(sighting.match, close), decided),
        "offset": mean_where(miss / UNIT, close),
        # The error is learned from the miss, and not the other way round, or hard looks would be given up on.
        "error": mean_where((jnp.log(sighting.error) - jnp.log(jax.lax.stop_gradient(miss) + 5e-4)) ** 2, close) / 10,
        "yaw": mean_where(((sighting.waves - looks["waves"]) ** 2).sum(-1).mean(-1), close & oriented),
    }


def objective(network: CloseUpNetwork, cameras: list[Camera], priors: Priors, table: Table, augment: bool) -> Objective:
    wrist = grip_camera(cameras) if priors["fitted"].any() else None

    def loss(params: Any, priors: Priors, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        def look_at_all(keys: Array) -> list[dict[str, Any]]:
            return [
                jax.vmap(functools.partial(look, camera=camera, priors=priors, augment=augment))(own, batch)
                for camera, own in zip(cameras, keys, strict=True)
            ]

        keys = jax.random.split(key, (len(cameras), len(batch["row"]), LOOKS))
        # The loop also keeps XLA from fusing the planes with their stacking, which it cannot vectorise.
        by_camera = over_first_axis(look_at_all, jnp.moveaxis(keys, 2, 0))
        looks = jax.tree.map(lambda *x: jax.lax.collapse(jnp.stack(x, axis=1).swapaxes(0, 2), 0, 3), *by_camera)
        grips = None
        if wrist:
            grips = grips_of(jax.random.fold_in(key, 1), batch, wrist, priors, augment).repeat(len(cameras) * LOOKS, 0)
        sighting: Any = network.apply(params, jnp.stack(looks["picture"], axis=-1), looks["axes"], grips)
        losses = sighting_losses(sighting, looks, jnp.asarray(priors["oriented"]))
        return sum(losses.values(), jnp.zeros(())), losses

    def init(key: Array) -> Any:
        return network.init(
            key, jnp.zeros((1, SIZE, SIZE, 4)), jnp.zeros((1, 3, 3)), jnp.zeros((1, GRIP_VALUES)) if wrist else None
        )

    return Objective(table, init, loss, priors | {"table": table_colour(cameras, table, priors)})
