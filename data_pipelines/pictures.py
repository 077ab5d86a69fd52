"""From a source's frames, in whatever form, to upright 8-bit RGB, compressed."""

import dataclasses
import functools
import io
import itertools
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines import storage
from data_pipelines.episode import Frames, encode_png
from data_pipelines.errors import Damaged
from data_pipelines.options import MAX_SIDE, Options
from data_pipelines.readers.base import Pictures, Rows

MAX_EPISODE_BYTES = 2 * 10**9  # a protocol buffer, and so an RLDS episode, ends at 2 GiB
BLOCK_BYTES, BATCH = 2**24, 16
LEAST_SIDE = 8  # anything smaller is a table of numbers
JPEG_QUALITY = 95
FLIPS = {"rows": Image.Transpose.FLIP_TOP_BOTTOM, "turn": Image.Transpose.ROTATE_180}


def require_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise Damaged(f"its frames are {width} x {height}, and the limit is {MAX_SIDE} pixels a side")


def is_camera(column: Any) -> bool:
    if isinstance(column, Pictures):
        return True
    shape = column.shape[1:]
    rgb = len(shape) == 3 and 3 in (shape[0], shape[2]) and sorted(shape)[1] >= LEAST_SIDE
    return rgb and (column.dtype == np.uint8 or column.dtype.kind == "f")


def blocks(array: Any, start: int, stop: int) -> Iterator[np.ndarray]:
    """Whole chunks where the store has them, since it decompresses one for every read that touches it."""
    chunk = (getattr(array, "chunks", None) or [1])[0]
    size = chunk * max(1, BLOCK_BYTES // (chunk * array.dtype.itemsize * int(np.prod(array.shape[1:]))))
    edges = [start, *range(start - start % size + size, stop, size), stop]
    return (array[first:last] for first, last in itertools.pairwise(edges))


def float_scale(array: Any) -> int:
    """255 for pictures from 0 to 1. It is decided for the whole array, since one dark frame would mislead."""
    return 1 if any(block.max() > 1.001 for block in blocks(array, 0, array.shape[0])) else 255


def from_array(column: Any) -> Iterator[np.ndarray]:
    rows = column if isinstance(column, Rows) else Rows(column, 0, column.shape[0])
    channels_first = rows.shape[3] != 3
    require_size(*reversed(rows.shape[2:] if channels_first else rows.shape[1:3]))
    scale = rows.shared(float_scale) if rows.dtype.kind == "f" else None
    for block in blocks(rows.array, rows.start, rows.stop):
        if scale:
            if not 0 <= block.min() <= block.max() * scale < 255.5:
                raise Damaged(f"its pixels run from {block.min():g} to {block.max():g}, not 0 to 1 or 0 to 255")
            block = np.rint(block * scale).astype(np.uint8)
        yield from np.moveaxis(block, 1, -1) if channels_first else block


@dataclasses.dataclass(frozen=True)
class Layout:
    source_size: tuple[int, int]  # width, height
    size: tuple[int, int]
    encoding: str


def upright(image: Image.Image, flip: str | None, size: tuple[int, int]) -> Image.Image:
    image = image.convert("RGB") if image.mode != "RGB" else image
    image = image.transpose(FLIPS[flip]) if flip else image
    return image.resize(size, Image.Resampling.BILINEAR) if size != image.size else image


def rescaling(old: tuple[int, ...], new: tuple[int, ...]) -> np.ndarray:
    """What a camera matrix is multiplied by when its frames change their width and height."""
    x, y = np.divide(new, old)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def store(picture: np.ndarray | bytes, options: Options) -> tuple[bytes, Layout]:
    image = Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else Image.fromarray(picture)
    require_size(*(source_size := image.size))
    size = (options.resize[0], options.resize[1]) if options.resize else source_size
    usable = image.mode == "RGB" and image.format in (("JPEG",) if options.jpeg else ("JPEG", "PNG"))
    if isinstance(picture, bytes) and usable and size == source_size and not options.flip:
        image.verify()
        return picture, Layout(size, size, str(image.format).lower())
    image = upright(image, options.flip, size)
    if not options.jpeg:
        return encode_png(image), Layout(source_size, size, "png")
    image.save(buffer := io.BytesIO(), "jpeg", quality=JPEG_QUALITY)
    return buffer.getvalue(), Layout(source_size, size, "jpeg")


@functools.cache
def encoders() -> ThreadPoolExecutor:
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # such sizes are refused, by name
    return ThreadPoolExecutor(storage.core_count())


def encode(column: Any, steps: int, options: Options, bytes_left: int) -> tuple[Frames, Layout]:
    """Holds only a few frames uncompressed, and gives up as soon as it is clear that they will not fit a record."""
    pictures = iter(column.frames) if isinstance(column, Pictures) else from_array(column)
    encoded: list[bytes] = []
    layouts, used = set(), 0
    while batch := list(itertools.islice(pictures, min(BATCH, steps + 1 - len(encoded)))):
        for content, layout in encoders().map(functools.partial(store, options=options), batch):
            encoded.append(content)
            layouts.add(layout)
            used += len(content)
        if used / len(encoded) * steps > bytes_left:
            raise Damaged("its frames would pass the 2 GB that an RLDS episode holds; --jpeg or --resize shrinks them")
    if len(encoded) != steps:
        raise Damaged(f"it has {'more' if len(encoded) > steps else len(encoded)} frames for {steps} actions")
    if len(layouts) > 1:
        raise Damaged("its frames differ in size or format")
    return Frames(encoded), layouts.pop()
