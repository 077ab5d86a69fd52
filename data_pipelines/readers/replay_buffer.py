"""Diffusion Policy's replay buffer: a zarr store, zipped or not, with all episodes joined along the first axis."""

import io
import itertools
import json
import math
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines.episode import STATE, require_length
from data_pipelines.errors import Damaged, UserError
from data_pipelines.options import Options
from data_pipelines.readers.base import ACTION, Pictures, RawEpisode, Rows, Source, first_present
from data_pipelines.readers.video import frames_at

ENDS = "meta/episode_ends"
REAL_STORE = "replay_buffer.zarr"  # beside it, videos/EPISODE/CAMERA.mp4
JPEG_2000 = "imagecodecs_jpeg2k"
# Others, pickle above all, would let a store run code.
CODECS = {
    "blosc", "bz2", "bytes", "crc32c", "delta", "gzip", "lz4", "lzma", "shuffle", "transpose", "vlen-utf8", "zlib",
    "zstd", JPEG_2000,
}  # fmt: skip
MAX_CHUNK_BYTES = 2**31
PUSH_T = {"action": (2,), "state": (5,), "keypoint": (9, 2)}
VIDEO_TOLERANCE = 0.02  # seconds; more than half a frame of its 30 Hz recorder


def store_root(path: Path) -> Any:
    """The group, as a path in the file system or in an archive, where it may lie one level down."""
    if path.is_dir():
        candidates: list[Any] = [path]
    elif path.suffix == ".zip" and zipfile.is_zipfile(path):
        top = zipfile.Path(path)
        candidates = [top, *(child for child in top.iterdir() if child.is_dir())]
    else:
        return None
    return next((root for root in candidates if (root / f"{ENDS}/").exists() and root.name != "__MACOSX"), None)


def recognises(path: Path) -> bool:
    return store_root(path) is not None or store_root(path / REAL_STORE) is not None


def register_jpeg_2000() -> None:
    import numcodecs

    class Jpeg2000(numcodecs.abc.Codec):
        codec_id = JPEG_2000

        def __init__(self, **settings: Any):
            """They concern only the encoder."""

        def encode(self, buf: Any) -> Any:
            raise NotImplementedError

        def decode(self, buf: Any, out: Any = None) -> Any:
            pixels = np.asarray(Image.open(io.BytesIO(buf), formats=["JPEG2000"]))
            return numcodecs.compat.ndarray_copy(pixels, out)

    numcodecs.register_codec(Jpeg2000)


def require_safe_codecs(folder: Any) -> None:
    for description in (folder / ".zarray", folder / "zarr.json"):
        if description.exists():
            record = json.loads(description.read_bytes())
            codecs = [record.get("compressor"), *(record.get("filters") or []), *record.get("codecs", [])]
            if unknown := {codec.get("id") or codec["name"] for codec in codecs if codec} - CODECS:
                raise UserError(
                    f"{folder} uses the codec {min(unknown)}. Save it with one of: {', '.join(sorted(CODECS))}."
                )


def array_names(group: Any) -> Iterator[str]:
    for folder in filter(lambda child: child.is_dir(), group.iterdir()):
        newer = json.loads((folder / "zarr.json").read_bytes()) if (folder / "zarr.json").exists() else {}
        if (folder / ".zgroup").exists() or newer.get("node_type") == "group":
            yield from (f"{folder.name}/{name}" for name in array_names(folder))
        else:
            yield folder.name


class Reader:
    def __init__(self, path: Path, options: Options):
        import zarr

        register_jpeg_2000()
        self.videos = path / "videos" if (path / REAL_STORE).exists() else None
        path = path / REAL_STORE if self.videos else path
        self.root, self.options = store_root(path), options
        store = (
            zarr.storage.LocalStore(path, read_only=True) if path.is_dir() else zarr.storage.ZipStore(path, mode="r")
        )

        def open_array(name: str) -> Any:
            require_safe_codecs(self.root / name)
            array = zarr.open_array(store, path=getattr(self.root, "at", "") + name, mode="r")
            if math.prod(array.chunks) * array.dtype.itemsize > MAX_CHUNK_BYTES:
                raise UserError(f"{name} in {path} has chunks above the limit of 2 GB. Save it with smaller ones.")
            return array

        names = sorted(array_names(self.root / "data"))
        self.arrays = {name: open_array(f"data/{name}") for name in names}
        self.facts: dict[str, dict[Any, Any]] = defaultdict(dict)
        self.edges = [0, *open_array(ENDS)[:].tolist()]
        if len(self.edges) == 1 or (np.diff(self.edges) <= 0).any():
            raise UserError(f"{ENDS} in {path} is empty or does not increase: it is incomplete. Copy the store again.")
        for name, array in self.arrays.items():
            if array.shape[0] != self.edges[-1]:
                raise UserError(
                    f"data/{name} in {path} has {array.shape[0]} rows, and {ENDS} ends at {self.edges[-1]}. The "
                    "recording was cut short: trim the arrays to the last whole episode."
                )
        self.cameras = sorted({video.stem for video in self.videos.glob("*/[!.]*.mp4")}) if self.videos else []
        self.period = None
        if "timestamp" in self.arrays and self.edges[1] > 1:
            self.period = round(float(np.median(np.diff(self.arrays["timestamp"][: self.edges[1]].ravel()))), 4)
        if self.videos and not (self.cameras and self.period):
            raise UserError(
                f"{path} needs videos/EPISODE/CAMERA.mp4 beside it, and data/timestamp. "
                "Give the store itself to convert it without frames."
            )

    def missing_chunk(self, name: str, start: int, stop: int) -> str | None:
        """zarr would read it as zeros."""
        array = self.arrays[name]
        counts = [range(math.ceil(size / chunk)) for size, chunk in zip(array.shape, array.chunks, strict=True)]
        counts[0] = range(start // array.chunks[0], math.ceil(stop / array.chunks[0]))
        keys = (f"data/{name}/{array.metadata.encode_chunk_key(place)}" for place in itertools.product(*counts))
        return next((key for key in keys if not (self.root / key).exists()), None)

    def read(self, number: int) -> RawEpisode:
        start, stop = self.edges[number : number + 2]
        require_length(stop - start)
        for name in [] if self.options.allow_missing_chunks else self.arrays:
            if key := self.missing_chunk(name, start, stop):
                raise Damaged(
                    f"the chunk {key} is missing; if its writer omits empty chunks, add --allow_missing_chunks"
                )
        columns: dict[str, Any] = {name: Rows(x, start, stop, self.facts[name]) for name, x in self.arrays.items()}
        for camera in self.cameras:
            assert self.videos and self.period
            video, times = self.videos / str(number) / f"{camera}.mp4", np.arange(stop - start) * self.period
            columns[f"camera_{camera}"] = Pictures(frames_at(video, times, min(VIDEO_TOLERANCE, self.period / 2)))
        return RawEpisode(f"episode_{number}", columns)


def open_source(path: Path, options: Options) -> Source:
    reader = Reader(path, options)
    roles = first_present({ACTION: ["action"], STATE: ["state", "agent_pos", "robot_eef_pose"]}, reader.arrays)
    defaults: dict[str, Any] = {"rate": 1 / reader.period} if reader.period else {}
    notes = []
    if all(name in reader.arrays and reader.arrays[name].shape[1:] == shape for name, shape in PUSH_T.items()):
        roles[STATE] = "state[0:2]"
        notes.append("This is Push-T: state is the agent's position, and source_state also has the block's pose.")
    names = [f"episode_{number}" for number in range(len(reader.edges) - 1)]
    return Source.of("diffusion_policy", path, names, reader.read, roles=roles, defaults=defaults, notes=notes)
