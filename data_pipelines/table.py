"""Training examples as columns of equal length, in memory or mapped from cache files."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int


class Column:
    """Arrays joined along their first axis, without copying them."""

    def __init__(self, parts: Sequence[np.ndarray]):
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.nbytes = sum(part.nbytes for part in parts)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def take(self, rows: Int[np.ndarray, " batch"]) -> np.ndarray:
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        return np.stack([self.parts[owner][row - self.starts[owner]] for owner, row in zip(owners, rows, strict=True)])

    def load(self) -> np.ndarray:
        return np.concatenate(self.parts)


Table = dict[str, Column]


def join(episodes: Sequence[dict[str, np.ndarray]]) -> Table:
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
