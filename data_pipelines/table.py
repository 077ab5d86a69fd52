"""Training examples as columns of equal length, in memory or in cache files."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int

ALIGNMENT = 64  # bytes, at which XLA on a CPU takes an array without copying it


@dataclasses.dataclass(frozen=True)
class StoredRows:
    """Of a .npy file, read when they are asked for. A mapping would hold a file open, and all that was read of it."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, path: Path) -> Self:
        mapped = np.load(path, mmap_mode="r")
        return cls(path, mapped.offset, mapped.shape, mapped.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.offset).reshape(self.shape)

    def __getitem__(self, index: int | slice) -> Any:
        """A row, or a stretch of rows that stays on disk."""
        if not isinstance(rows := range(len(self))[index], range):
            return np.asarray(self[rows : rows + 1])[0]
        assert rows.step == 1
        skipped = rows.start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return dataclasses.replace(self, offset=self.offset + skipped, shape=(len(rows), *self.shape[1:]))


Rows = np.ndarray | StoredRows


class Column:
    """Arrays joined along their first axis, without copying them."""

    def __init__(self, parts: Sequence[Rows]):
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.nbytes = sum(part.nbytes for part in parts)
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def __len__(self) -> int:
        return int(self.starts[-1])

    def empty(self, count: int) -> np.ndarray:
        shape = (count, *self.parts[0].shape[1:])
        space = np.empty((size := math.prod(shape) * self.dtype.itemsize) + ALIGNMENT, np.uint8)
        return space[-space.ctypes.data % ALIGNMENT :][:size].view(self.dtype).reshape(shape)

    def take(self, rows: Int[np.ndarray, " batch"]) -> np.ndarray:
        taken, owners = self.empty(len(rows)), np.searchsorted(self.starts, rows, side="right") - 1
        for place, (owner, row) in enumerate(zip(owners, rows, strict=True)):
            taken[place] = self.parts[owner][row - self.starts[owner]]
        return taken

    def head(self) -> np.ndarray:
        """A batch of the first row."""
        return self.take(np.zeros(1, int))

    def load(self) -> np.ndarray:
        whole = self.empty(len(self))
        for start, part in zip(self.starts, self.parts, strict=False):
            whole[start : start + len(part)] = part
        return whole


Table = dict[str, Column]


def join(episodes: Sequence[Mapping[str, Rows]]) -> Table:
    return {key: Column([episode[key] for episode in episodes]) for key in episodes[0]}


def concatenate(tables: Sequence[Table]) -> Table:
    return {key: Column([part for table in tables for part in table[key].parts]) for key in tables[0]}


def length(table: Table) -> int:
    return len(next(iter(table.values())))


def split_by_size(table: Table, budget_bytes: float) -> tuple[Table, Table]:
    """The columns that fit the budget, smallest first, and the rest."""
    small, large = {}, {}
    for key, column in sorted(table.items(), key=lambda item: item[1].nbytes):
        if column.nbytes <= budget_bytes:
            small[key] = column
            budget_bytes -= column.nbytes
        else:
            large[key] = column
    return small, large
