"""A dataset at a glance: frames of a few episodes, with the gripper projected into each calibrated camera."""

import io
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw

from data_pipelines import rlds, storage
from data_pipelines.episode import GRIPPER_POSE, Camera, Episode

EPISODES, MOMENTS, HEIGHT = 3, 6, 224
AXIS_METRES = 0.04
AXIS_COLOURS = ["#ff3b30", "#34e85c", "#3d8bff"]
LEAST_SHARE_IN_VIEW = 0.5


def gripper_marks(
    episode: Episode, camera: Camera
) -> tuple[Float[np.ndarray, "steps 4 2"], Bool[np.ndarray, "steps 4"]] | None:
    """The pixels of the gripper and of the tips of its axes, as the methods project them."""
    if not {GRIPPER_POSE, camera.intrinsics, camera.extrinsics} <= set(episode.arrays):
        return None
    import jax

    from gap_jax import geometry

    def project(row: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        offsets = jax.numpy.eye(4, 3, k=-1) * AXIS_METRES
        points = row[GRIPPER_POSE][:3] + geometry.rotate(row[GRIPPER_POSE][3:], offsets)
        return geometry.View.of(camera, row).project(points)

    rows = {key: episode.arrays[key] for key in (GRIPPER_POSE, camera.intrinsics, camera.extrinsics)}
    return jax.device_get(jax.jit(jax.vmap(project))(rows))


def tile(frame: np.ndarray, label: str, marks: tuple[np.ndarray, np.ndarray] | None) -> Image.Image:
    scale = HEIGHT / len(frame)
    picture = Image.fromarray(frame).resize((max(1, round(frame.shape[1] * scale)), HEIGHT))
    pen = ImageDraw.Draw(picture)
    if marks and marks[1][0]:
        centre, *tips = [tuple(point) for point in ((marks[0] + 0.5) * scale).tolist()]
        for tip, seen, colour in zip(tips, marks[1][1:], AXIS_COLOURS, strict=True):
            pen.line([centre, tip if seen else centre], colour, width=2)
        pen.circle(centre, 3, "yellow", "black")
    elif marks:
        label += "\ngripper out of view"
    pen.text((4, 3), label, "white", stroke_width=2, stroke_fill="black", font_size=12)
    return picture


def write_contact_sheet(dataset: rlds.Dataset, path: Path) -> list[str]:
    """A row for each episode and camera. Returns what the projections say against the calibration."""
    rows, unseen = [], {camera.name: [] for camera in dataset.spec.cameras}  # type: ignore[var-annotated]
    for episode in dataset.select(np.unique(np.linspace(0, len(dataset) - 1, EPISODES).astype(int))):
        episode = episode.select(steps := np.linspace(0, len(episode) - 1, MOMENTS).astype(int))
        for camera in dataset.spec.cameras:
            marks = gripper_marks(episode, camera)
            unseen[camera.name] += list(~marks[1][:, 0]) if marks else []
            labels = [f"{episode.source_id}, {camera.name}", *(f"step {step}" for step in steps[1:])]
            frames = enumerate(zip(episode.frames[camera.name].decode(), labels, strict=True))
            rows.append([tile(frame, label, marks and (marks[0][n], marks[1][n])) for n, (frame, label) in frames])
    width = max(row[0].width for row in rows) + 2
    sheet = Image.new("RGB", (MOMENTS * width, len(rows) * (HEIGHT + 2)), "white")
    for y, x in np.ndindex(len(rows), MOMENTS):
        sheet.paste(rows[y][x], (x * width, y * (HEIGHT + 2)))
    sheet.save(buffer := io.BytesIO(), "jpeg" if path.suffix.lower() in (".jpg", ".jpeg") else "png")
    storage.write_bytes(path, buffer.getvalue())
    return [
        f"The gripper projects outside {name} in {np.mean(flags):.0%} of the sheet's frames. Check its calibration."
        for name, flags in unseen.items()
        if flags and np.mean(flags) > 1 - LEAST_SHARE_IN_VIEW
    ]
