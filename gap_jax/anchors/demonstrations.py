"""Demonstrations with their anchors attached, and the tables that each stage of gap3d trains on."""

import dataclasses
from typing import Any

import numpy as np

from data_pipelines import rlds
from data_pipelines.chunks import merge_idle_steps
from data_pipelines.episode import GRIPPER_OPENING, ActionSpec, Episode
from data_pipelines.errors import UserError
from data_pipelines.progress import progress_bar
from data_pipelines.table import Table, join
from gap_jax.anchors import examples, warping
from gap_jax.anchors.alignment import MISSING
from gap_jax.anchors.labels import label, step_labels
from gap_jax.anchors.priors import fit_priors
from gap_jax.anchors.tracking import NEAR_GRIPPER

POLICY_ROWS = 100_000  # warped copies are made until there are this many steps


class Demonstrations:
    def __init__(self, config: Any, dataset: rlds.Dataset, spec: ActionSpec):
        self.config, self.dataset, self.spec = config, dataset, spec
        recorded = [dataclasses.replace(episode, frames={}) for episode in dataset]
        self.labels = label(recorded, spec, config.anchors.from_contacts)
        self.priors = fit_priors(self.labels)
        self.episodes = [self.labelled(demo, episode) for demo, episode in enumerate(recorded)]
        self.gains = warping.controller_gains([(own.arrays["pose"], own.actions) for own in self.episodes], spec)
        if not self.gains[0] > 0:
            raise UserError(
                "The gripper's poses do not follow the actions: it stays still, or moves against them. Check that both "
                "are in the robot's base frame, or use --config=gap, which does not relate them."
            )

    def labelled(self, demo: int, episode: Episode) -> Episode:
        """Labelled at the recorded pace, where pauses show, and then merged."""
        arrays = episode.arrays | step_labels(self.labels, demo) | {"step": np.arange(len(episode))}
        merged = merge_idle_steps(dataclasses.replace(episode, arrays=arrays), self.spec, self.config.data.merge_idle)
        steps = self.labels.steps[demo]
        merged_steps = np.where(steps == MISSING, MISSING, np.searchsorted(merged.arrays["step"], steps, "right") - 1)
        constant = {"anchors": self.labels.poses[demo], "anchor_steps": merged_steps}
        repeated = {name: np.broadcast_to(value, (len(merged), *value.shape)) for name, value in constant.items()}
        return dataclasses.replace(merged, arrays=merged.arrays | repeated)

    def detection_table(self, label: str, stride: int, read_frames: Any) -> Table:
        """Every `stride`-th step at which an anchor is being looked for; `read_frames` gives each camera's column."""
        cameras, parts = self.dataset.spec.cameras, []
        with progress_bar(label, len(self.episodes), "episode") as bar:
            for episode, source in zip(self.episodes, self.dataset, strict=True):
                arrays = episode.arrays
                distances = np.linalg.norm(arrays["anchors"][..., :3] - arrays["pose"][:, None, :3], axis=-1)
                watched = arrays["ahead"] & self.priors["visual"] & (distances > NEAR_GRIPPER)
                rows = np.union1d(0, np.flatnonzero(watched.any(axis=1))[::stride])
                columns = {
                    key: arrays[key][rows] for camera in cameras for key in (camera.intrinsics, camera.extrinsics)
                }
                columns |= {name: np.nan_to_num(arrays[name][rows]).astype(np.float32) for name in ("anchors", "pose")}
                columns |= {c.name: read_frames(source.frames[c.name].select(arrays["step"][rows])) for c in cameras}
                parts.append(columns | {"watched": watched[rows], "phase": arrays["phase"][rows]})
                bar.update()
        return join(parts)

    def policy_table(self, seed: int) -> Table:
        augment, rng = self.config.augment, np.random.default_rng(seed)
        variety = warping.measure_variety(self.episodes, self.priors)
        copies = -(-POLICY_ROWS // sum(map(len, self.episodes)))
        parts = []
        for episode in self.episodes:
            arrays = episode.arrays
            if augment.warp:
                poses, actions, anchors = warping.warp(
                    episode, self.spec, self.gains, self.priors, variety, copies, rng
                )
            else:
                originals = (arrays["pose"], np.asarray(episode.actions), arrays["anchors"][0])
                poses, actions, anchors = (np.stack([original] * copies) for original in originals)
            rows = examples.make_rows(episode, self.spec, poses, actions, anchors, self.config.head.horizon, rng)
            parts.append({name: np.concatenate(value[:, arrays["usable"]]) for name, value in rows.items()})
            if augment.retry and GRIPPER_OPENING in arrays:  # or nothing would tell a miss from a grasp
                parts += examples.retry_rows(episode, rows, self.labels.kinds, self.spec, self.gains[0], rng)
        narrow = {"f": np.float32, "i": np.int32, "b": np.bool_}
        return join([{name: x.astype(narrow[x.dtype.kind]) for name, x in part.items()} for part in parts])
