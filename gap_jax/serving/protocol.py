"""openpi's messages: msgpack, with NumPy arrays as maps of binary keys."""

from typing import Any

import msgpack
import numpy as np

from data_pipelines.errors import UserError


def from_array(value: Any) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}


def to_array(entry: dict[Any, Any]) -> Any:
    if b"__ndarray__" in entry:
        return np.frombuffer(entry[b"data"], np.dtype(entry[b"dtype"])).reshape(entry[b"shape"])  # refuses objects
    return entry[b"data"] if b"__npgeneric__" in entry else entry


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=from_array)


def unpack(content: bytes | str) -> dict[Any, Any]:
    try:
        message = msgpack.unpackb(content, object_hook=to_array)
    except (KeyError, OverflowError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"The message is not binary msgpack with openpi's arrays ({error!r}). Use openpi-client."
        ) from None
    if not isinstance(message, dict):
        raise UserError(f"The message is a {type(message).__name__}. Send one map of observations.")
    return message
