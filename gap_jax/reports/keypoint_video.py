"""`gap-jax keypoints`: a user's video with the pre-trained adapter's points drawn on it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_pipelines import storage
from data_pipelines.errors import Damaged, UserError
from data_pipelines.progress import progress_bar
from data_pipelines.readers.video import opened
from gap_jax.adapters.finder import KeypointFinder
from gap_jax.reports.video import HEIGHT, draw, encode_video

MAX_HEIGHT = 720


def draw_on_video(finder: KeypointFinder, video: Path, out: Path, mount: str) -> Path:
    if out.exists():
        raise UserError(f"{out} exists. Write to another file.")
    try:
        with opened(video) as (container, stream), progress_bar("Drawing", stream.frames or None, "frame") as bar:

            def frames() -> Iterator[np.ndarray]:
                for frame in container.decode(stream):
                    image = np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)  # as phones record it
                    height = 2 * (int(np.clip(len(image), HEIGHT, MAX_HEIGHT)) // 2)
                    yield np.asarray(draw(image, finder(image, mount).values(), height))
                    bar.update()

            storage.write_bytes(out, encode_video(frames(), stream.average_rate or 30))
    except Damaged as error:
        raise UserError(
            f"Nothing was drawn, since {str(error).replace('its video', 'the video')}. Give a whole video file."
        ) from None
    return out
