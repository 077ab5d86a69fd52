"""Rollout videos and stills, with the policy's keypoints or anchors drawn on them."""

import io
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw

from data_pipelines import storage
from gap_jax.policy import Policy
from gap_jax.sim.environment import Observation

HEIGHT = 336
STILLS = 4
HEAVIEST = 10  # pixels of radius for a weight of 1
COLOURS = ["#00e5ff", "#ffee00", "#ff5cf4", "#ffffff", "#8c9eff", "#b2ff59"]


def draw(
    image: UInt8[np.ndarray, "height width 3"],
    landmarks: Iterable[Float[np.ndarray, "points 2"]],
    height: int = HEIGHT,
    weights: Any = None,
) -> Image.Image:
    """A point's area shows its weight, where there are any."""
    scale = height / len(image)
    picture = Image.fromarray(image).resize((2 * round(image.shape[1] * scale / 2), height))  # H.264 needs even sides
    pen = ImageDraw.Draw(picture)
    for group, points in enumerate(landmarks):
        radii = np.full(len(points), 3.0) if weights is None else 1.5 + HEAVIEST * np.sqrt(weights[group])
        for (x, y), radius in zip((points + 0.5) * scale, radii, strict=True):
            if np.isfinite(x + y + radius):
                pen.circle((x, y), radius, fill=COLOURS[group % len(COLOURS)], outline="black")
    return picture


def encode_video(frames: Iterable[np.ndarray], frames_per_second: int | Fraction) -> bytes:
    import av

    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=frames_per_second, options={"crf": "27", "preset": "veryfast"})
        for number, frame in enumerate(frames):
            if not number:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return buffer.getvalue()


class Film:
    def __init__(self) -> None:
        self.frames: list[list[Image.Image]] = []  # by time, then camera

    def add(self, policy: Policy, observation: Observation) -> None:
        observation, found = policy.present(observation), policy.points(observation)[0]
        names = [camera.name for camera in policy.spec.cameras]
        self.frames.append([draw(observation[n], np.asarray(found[n].pixels), HEIGHT, found[n].weights) for n in names])

    def save(self, stem: Path, frames_per_second: int) -> None:
        """An .mp4 with the cameras side by side, and a .jpg with a row of stills for each camera."""
        video = encode_video([np.hstack([*map(np.asarray, cameras)]) for cameras in self.frames], frames_per_second)
        storage.write_bytes(stem.with_suffix(".mp4"), video)
        moments = [self.frames[index] for index in np.linspace(0, len(self.frames) - 1, STILLS).astype(int)]
        width = max(picture.width for picture in moments[0])
        sheet = Image.new("RGB", (STILLS * width, len(moments[0]) * HEIGHT))
        for column, cameras in enumerate(moments):
            for row, picture in enumerate(cameras):
                sheet.paste(picture, (column * width, row * HEIGHT))
        buffer = io.BytesIO()
        sheet.save(buffer, "jpeg", quality=88)
        storage.write_bytes(stem.with_suffix(".jpg"), buffer.getvalue())
