"""Frames of a video file at given times."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from data_pipelines.errors import Damaged
from data_pipelines.pictures import require_size


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    import av

    if not path.is_file():
        raise Damaged(f"its video {path} is missing")
    try:
        # Opened here, so that FFmpeg cannot take the file for a playlist of other files or addresses.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise Damaged(f"its video {path} holds no frames")
            stream = container.streams.video[0]
            require_size(stream.codec_context.width, stream.codec_context.height)
            yield container, stream
    except av.FFmpegError as error:
        raise Damaged(f"its video {path} cannot be decoded ({error.strerror})") from None


def frames_at(
    path: Path, times: Float[np.ndarray, " steps"], tolerance: float, exact: bool = False
) -> Iterator[UInt8[np.ndarray, "height width 3"]]:
    """The first frame within `tolerance` seconds of each time. If `exact`, the file must hold no others."""
    step = 0
    with opened(path) as (container, stream):
        if exact and stream.frames not in (0, len(times)):
            raise Damaged(f"its video {path} has {stream.frames} frames for {len(times)} rows")
        if times[0] > tolerance:
            container.seek(int((times[0] - tolerance) / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if frame.is_corrupt or frame.time > times[step] + tolerance:
                break
            if frame.time >= times[step] - tolerance:
                yield frame.to_ndarray(format="rgb24")
                if (step := step + 1) == len(times):
                    return
    raise Damaged(f"its video {path} has no frame at {times[step]:.3f} s, for step {step}")
