"""TFRecord framing: a length, the record, and a masked CRC-32C after each."""

import struct
from pathlib import Path

import google_crc32c

from data_pipelines.errors import Damaged

HEADER_BYTES, FOOTER_BYTES = 12, 4


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def write(path: Path, record: bytes) -> None:
    length = struct.pack("<Q", len(record))
    with path.open("wb") as file:
        file.writelines([length, checksum(length), record, checksum(record)])


def damaged(path: Path) -> Damaged:
    return Damaged(f"{path} is cut off or damaged. Copy it again, or convert the demonstrations again.")


def index(path: Path) -> list[tuple[int, int]]:
    """The offset and length of every record, from the headers alone."""
    spans, offset, size = [], 0, path.stat().st_size
    with path.open("rb") as file:
        while offset < size:
            file.seek(offset)
            header = file.read(HEADER_BYTES)
            if header[8:] != checksum(header[:8]):
                raise damaged(path)
            (length,) = struct.unpack("<Q", header[:8])
            spans.append((offset + HEADER_BYTES, length))
            offset += HEADER_BYTES + length + FOOTER_BYTES
    if offset != size:
        raise damaged(path)
    return spans


def read(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        record = file.read(length)
        if file.read(FOOTER_BYTES) != checksum(record):
            raise damaged(path)
    return record
