"""gap3d's recovery augmentation, for points in images: the gripper is put off its path, and comes back."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from data_pipelines.episode import GOAL, GRIPPER_POSE, ActionSpec, Camera, Episode
from gap_jax.affordances.following import TRACKED
from gap_jax.anchors.events import holding_steps, holds
from gap_jax.anchors.examples import CORRECTION_STEPS, steps_to_fingers
from gap_jax.geometry import View, transform
from gap_jax.training.step import Batch

HIGHER_AND_FURTHER = 0.1  # metres above the objects at which displacements are twice as large


def recovery_columns(episode: Episode, spec: ActionSpec) -> dict[str, np.ndarray]:
    holding = holding_steps(len(episode), spans := holds(episode, spec))
    first_grasp = spans[0][0] if spans else 0
    return {
        "slack": steps_to_fingers(episode, spec).astype(np.float32),
        "holding": holding,
        "approaching": np.arange(len(episode)) < first_grasp - CORRECTION_STEPS,
    }


@dataclasses.dataclass(frozen=True)
class Recovery:
    """Points that are not held are taken to lie at `floor`, the lowest height that the gripper reaches."""

    cameras: list[Camera]
    owners: np.ndarray  # each point's camera
    held: Bool[np.ndarray, " points"]  # those of the region that the gripper holds
    spec: ActionSpec
    metres: float
    gain: float
    floor: float

    def displace(self, key: Array, row: Batch) -> Batch:
        size_key, direction_key = jax.random.split(key)
        gripper, riding = row[GRIPPER_POSE][:3], (self.held & row["holding"])[:, None]
        size = self.metres * row["slack"] * (1 + (gripper[2] - self.floor).clip(0, 0.15) / HIGHER_AND_FURTHER)
        size *= jax.random.exponential(size_key).clip(max=2.5)
        offset = size * np.array([1, 1, 0.5]) * jax.random.normal(direction_key, (3,))
        pixels, changes = row[TRACKED], {GRIPPER_POSE: row[GRIPPER_POSE].at[:3].add(offset)}
        for number, camera in enumerate(self.cameras):
            view = View.of(camera, row)
            if camera.mount == "wrist":
                resting = self.on_floor(view, pixels)
                (before, _), (after, in_view) = view.project(resting), view.project(resting - offset)
                moved = jnp.where(riding, pixels, jnp.where(in_view[:, None], pixels + after - before, jnp.nan))
                changes[camera.extrinsics] = view.extrinsics.at[:3, 3].add(-transform(view.extrinsics[:3, :3], offset))
            else:
                moved = pixels + riding * (view.project(gripper + offset)[0] - view.project(gripper)[0])
            pixels = jnp.where((self.owners == number)[:, None], moved, pixels)
        way_back = -offset / (self.gain * CORRECTION_STEPS)
        actions = row["actions"].at[:CORRECTION_STEPS, np.array(self.spec.translation)].add(way_back)
        return row | changes | {TRACKED: pixels, "actions": actions}

    def on_floor(self, view: View, pixels: Float[Array, "points 2"]) -> Float[Array, "points 3"]:
        slopes = (pixels - view.intrinsics[:2, 2]) / view.intrinsics.diagonal()[:2]
        rays = transform(view.extrinsics[:3, :3].T, jnp.column_stack([slopes, jnp.ones(len(slopes))]))
        return view.origin + rays * ((view.origin[2] - self.floor) / jnp.maximum(-rays[:, 2:], 0.2))

    def __call__(self, key: Array, batch: Batch) -> Batch:
        batch = jax.vmap(self.displace)(jax.random.split(key, len(batch["slack"])), batch)
        if GOAL in batch:  # on the way to a first grasp, it would only tell the demonstrations apart
            batch[GOAL] = jnp.where(batch["approaching"][:, None], jnp.roll(batch[GOAL], 1, axis=0), batch[GOAL])
        return batch
