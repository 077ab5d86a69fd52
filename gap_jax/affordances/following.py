"""All cameras' trackers together, as a policy's watcher and over a recorded episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines.episode import Camera, Episode
from gap_jax.affordances.tracking import Track, Tracker
from gap_jax.backbones.backbone import Backbone
from gap_jax.backbones.feature_cache import cached_features

TRACKED = "tracked_points"


class Follower:
    def __init__(
        self,
        cameras: list[Camera],
        owners: np.ndarray,
        regions: np.ndarray,
        backbone: Backbone,
        reference: dict[str, Any],
    ):
        """`owners` and `regions` give each point's camera and region."""
        self.backbone, descriptors = backbone, np.asarray(reference["descriptors"])
        self.trackers = [
            Tracker(camera, reference["selector"], descriptors[owners == number], regions[owners == number])
            for number, camera in enumerate(cameras)
        ]

    def __call__(
        self, tracks: list[Track] | None, observation: Mapping[str, np.ndarray], acting: bool
    ) -> tuple[list[Track], dict[str, np.ndarray]]:
        """Points are anchored only when the policy is called."""
        updated = []
        for number, tracker in enumerate(self.trackers):
            track: Any = tracks and tracks[number]
            for frame in observation[tracker.camera.name]:
                track = tracker.advance(track, np.array(frame))  # a copy, since a robot may reuse its buffer
            anchoring = acting or not tracks
            updated.append(tracker.anchor(track, self.backbone(track.frame[None])[0]) if anchoring else track)
        return updated, {TRACKED: np.concatenate([track.pixels for track in updated])}

    def through(self, episode: Episode, execute_steps: int) -> Float[np.ndarray, "steps points 2"]:
        """As if the policy were called every `execute_steps`."""
        by_camera = []
        for tracker in self.trackers:
            frames, track, pixels = episode.frames[tracker.camera.name], None, []
            features = cached_features(self.backbone, frames.select(range(0, len(frames), execute_steps)))
            for step, frame in enumerate(frames.decode()):
                track = tracker.advance(track, frame)
                track = track if step % execute_steps else tracker.anchor(track, features[step // execute_steps])
                pixels.append(track.pixels)
            by_camera.append(pixels)
        return np.concatenate(by_camera, axis=1)
