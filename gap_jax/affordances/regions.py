"""Finds each actionable region in a frame: by its prompt, or by its likeness to what a user marked."""

import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from PIL import Image
from scipy import ndimage

from data_pipelines.episode import Camera
from data_pipelines.errors import UserError
from gap_jax.affordances.head import AffordanceHead
from gap_jax.backbones.backbone import PackedFeatures, unpack

Mask = Bool[np.ndarray, "height width"]
CLICK_RADIUS = 1 / 32  # of the image's width
PEAK_SHARE = 0.2  # of the highest logit, below which a region ends: those that the head is sure of come out too large
RIDGE = 0.05  # of the features' squared length


def marked(text: str, cameras: list[Camera]) -> tuple[Camera, Mask]:
    """`CAMERA:X,Y;X,Y` or `CAMERA:mask.png`."""
    name, _, marks = (part.strip() for part in text.partition(":"))
    if not (camera := next((camera for camera in cameras if camera.name == name), None)):
        names = " or ".join(camera.name for camera in cameras)
        raise UserError(f"adapter.regions has {text!r}. Begin it with the camera, {names}, as in image:110,92;118,95.")
    if re.fullmatch(r"[\d.,;\s]+", marks):
        try:
            clicks = np.array(
                [[[[x, y]]] for x, y in (click.split(",") for click in marks.strip(";").split(";"))], float
            )
        except ValueError:
            raise UserError(f"adapter.regions has {text!r}. Write the clicks as X,Y;X,Y.") from None
        pixels = np.dstack(np.meshgrid(range(camera.width), range(camera.height)))
        mask = (np.linalg.norm(pixels - clicks, axis=-1) <= max(1, CLICK_RADIUS * camera.width)).any(axis=0)
    else:
        try:
            with Image.open(Path(marks).expanduser()) as picture:
                if picture.size != (camera.width, camera.height):
                    raise UserError(
                        f"{marks} is {picture.size} pixels. Draw it at {name}'s {camera.width, camera.height}."
                    )
                *colours, alpha = np.moveaxis(np.asarray(picture.convert("RGBA"), int), -1, 0)
        except OSError as error:
            raise UserError(
                f"The mask {marks} cannot be read ({error}). Give an image that is black outside."
            ) from None
        strength = alpha if np.ptp(alpha) else np.max(colours, axis=0)
        mask = strength > strength.max() / 2
    if not mask.any() or mask.all():
        raise UserError(f"{text!r} marks {'all' if mask.any() else 'none'} of the frame. Mark the part to act on.")
    return camera, mask


def fit_probe(features: PackedFeatures, mask: Mask) -> Float[np.ndarray, " channels"]:
    """A direction in the features along which one frame's marked patches reach 1, and the others 0."""
    rows = np.asarray(unpack(features), float).reshape(-1, features.shape[-1])
    shares = np.asarray(
        Image.fromarray(mask.astype(np.float32)).resize([len(features)] * 2, Image.Resampling.BOX)
    ).ravel()
    gram = rows @ rows.T
    probe = rows.T @ np.linalg.solve(gram + RIDGE * gram.diagonal().mean() * np.eye(len(rows)), shares)
    return (probe / (rows @ probe).max()).astype(np.float32)


@jax.jit
def region_scores(selector: dict[str, Any], features: PackedFeatures) -> Float[Array, "regions side side"]:
    """Above 0 inside. `selector` has `probes`, or a `head` and its `texts`."""
    if "probes" in selector:
        return jnp.einsum("xyc,rc->rxy", unpack(features).astype(jnp.float32), selector["probes"]) - 0.4
    logits = jnp.asarray(AffordanceHead().apply(selector["head"], features[None], selector["texts"]))[0]
    return logits - PEAK_SHARE * logits.max(axis=(1, 2), keepdims=True).clip(min=0)


def find_regions(selector: dict[str, Any], features: PackedFeatures, camera: Camera) -> list[Mask]:
    """Each is the connected piece with the most evidence, and is empty if it is not in view."""
    regions = []
    for coarse in np.asarray(region_scores(selector, features)):
        scores = np.asarray(Image.fromarray(coarse).resize((camera.width, camera.height), Image.Resampling.BILINEAR))
        pieces, _ = ndimage.label(scores > 0)
        evidence = np.bincount(pieces.ravel(), np.maximum(scores, 0).ravel() ** 3)
        regions.append((pieces == evidence.argmax()) & (pieces > 0))
    return regions
