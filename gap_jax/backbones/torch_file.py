"""Reads the tensors of a `torch.save` archive without PyTorch. Nothing that the file names is imported or called."""

import collections
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

STORAGES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8", "LongStorage": "<i8"}
WRAPPERS = ("model", "r3m", "state_dict")  # the keys under which VC-1, R3M and others keep their weights


class Stored(NamedTuple):
    key: str
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Inert(dict):
    """Stands in for every other class and function, such as those of a checkpoint's training arguments."""

    def __init__(self, *arguments: Any, **options: Any):
        pass

    def ignore(self, *arguments: Any) -> None:
        pass

    __call__ = __setstate__ = append = extend = ignore


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: Stored(*storage, offset, shape, strides)  # type: ignore[call-arg]
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return Inert

    def persistent_load(self, storage: Any) -> tuple[str, str]:
        return storage[2], storage[1]


def member(archive: zipfile.ZipFile, name: str) -> bytes:
    """All lie in one folder, whose name differs from file to file."""
    return archive.read(f"{''.join(archive.namelist()[:1]).partition('/')[0]}/{name}")


def index(path: Path) -> dict[str, Stored]:
    with zipfile.ZipFile(path) as archive:
        content = Unpickler(io.BytesIO(member(archive, "data.pkl"))).load()
    if not isinstance(content, dict):
        return {}
    weights = next((content[key] for key in WRAPPERS if isinstance(content.get(key), dict)), content)
    return {name: t for name, t in weights.items() if isinstance(t, Stored) and t.dtype in STORAGES.values()}


def read(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:

        def array(tensor: Stored) -> np.ndarray:
            content, size = member(archive, f"data/{tensor.key}"), np.dtype(tensor.dtype).itemsize
            strides = [size * stride for stride in tensor.strides]
            # Unlike as_strided, this refuses a view that reaches outside its buffer.
            return np.ndarray(tensor.shape, tensor.dtype, content, size * tensor.offset, strides)

        return {name: array(tensor) for name, tensor in index(path).items()}
