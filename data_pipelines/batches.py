"""The Grain pipeline that orders a table's rows and reads those of its columns that stay on disk."""

import functools
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.table import Table

READ_THREADS, READ_AHEAD = 2, 4


class Share(NamedTuple):
    """Which part of each batch this process reads."""

    host: int
    hosts: int


class ShuffledBatches:
    """Batch i of an endless series of shuffled epochs. One element a batch keeps Python out of the per-row path."""

    def __init__(self, rows: range, streamed: Table, batch_size: int, steps: int, seed: int, share: Share):
        self.rows, self.streamed, self.batch_size, self.steps, self.seed = rows, streamed, batch_size, steps, seed
        self.share = share
        self.order = functools.lru_cache(maxsize=4)(self.shuffle)

    def shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, epoch]).permutation(len(self.rows)).astype(np.int32) + self.rows.start

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> dict[str, np.ndarray]:
        epoch, offset = divmod(step * self.batch_size, len(self.rows))
        rows = self.order(epoch)[offset : offset + self.batch_size]
        while len(rows) < self.batch_size:
            epoch += 1
            rows = np.concatenate([rows, self.order(epoch)[: self.batch_size - len(rows)]])
        rows = rows.reshape(self.share.hosts, -1)[self.share.host]
        return {"row": rows} | {key: column.take(rows) for key, column in self.streamed.items()}


def batches(rows: range, streamed: Table, batch_size: int, steps: int, seed: int, share: Share) -> Any:
    """An iterator with `get_state` and `set_state`, over `row` numbers and the streamed columns' values."""
    import grain  # here, so that the trainer's benchmark runs without it

    source = grain.MapDataset.source(ShuffledBatches(rows, streamed, batch_size, steps, seed, share))
    threads, ahead = (READ_THREADS, READ_AHEAD) if streamed else (0, 0)
    return iter(source.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=ahead)))
