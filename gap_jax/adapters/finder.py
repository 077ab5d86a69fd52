"""The pre-trained adapter by itself: the keypoints of any image."""

import os
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8

from data_pipelines.errors import UserError
from data_pipelines.options import MAX_SIDE
from gap_jax import runtime, saved
from gap_jax.adapters.adapter import make_adapter
from gap_jax.adapters.grouping import Points, grouped_points
from gap_jax.backbones.backbone import Backbone, PackedFeatures

ENTITIES = ("gripper", "object")


class KeypointFinder:
    def __init__(self, source: str | os.PathLike[str], backbone: str | None = None):
        runtime.configure()
        with saved.folder_of(source) as folder:
            if not (folder / saved.ADAPTER).exists():
                raise UserError(
                    f"{source} holds no pre-trained adapter. Give a folder that `gap-jax pretrain` or `run` wrote."
                )
            self.adapters, record = saved.read_tensors(folder / saved.ADAPTER)
        self.backbone = Backbone(**record["backbone"] | ({"name": backbone} if backbone else {}))
        self.backbone.require_weights(record["backbone_sha256"])
        adapter, self.shares = make_adapter(record | {"pooler": "keypoints"}), record["keypoints"]
        self.apply: Any = jax.jit(
            lambda params, x, size: grouped_points(adapter.apply(params, x).maps, self.shares, size)
        )

    def points(self, features: PackedFeatures, mount: str, size: tuple[int, ...]) -> Points:
        """From the features of one image of that width and height."""
        return jax.device_get(self.apply(self.adapters[mount], features, np.array(size)))

    def __call__(
        self, image: UInt8[np.ndarray, "height width 3"], mount: str = "fixed"
    ) -> dict[str, Float[np.ndarray, "points 2"]]:
        """Pixels (x, y) on the gripper and on the object. `mount` is the kind of camera: "fixed" or "wrist"."""
        image = np.asarray(image)
        if (
            image.dtype != np.uint8
            or image.shape[2:] != (3,)
            or not 0 < min(image.shape[:2]) <= max(image.shape) <= MAX_SIDE
        ):
            raise UserError(
                f"The image is {image.dtype} of shape {image.shape}. Pass uint8 RGB of up to {MAX_SIDE} pixels a side."
            )
        if mount not in self.adapters:
            raise UserError(f"mount is {mount!r}. Choose from: {', '.join(self.adapters)}.")
        pixels = np.asarray(self.points(self.backbone(image[None]), mount, image.shape[1::-1]).pixels)
        return {entity: group[:count] for entity, group, count in zip(ENTITIES, pixels, self.shares, strict=True)}
