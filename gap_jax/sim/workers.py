"""Simulators run in child processes: they crash on bad drivers, and must not share a CUDA context with JAX."""

import contextlib
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from data_pipelines import storage
from data_pipelines.errors import UserError
from gap_jax.sim.renderer import load_libraries, renderer_variables

MAX_DEFAULT_WORKERS = 8  # each holds about 0.7 GB


def default_worker_count() -> int:
    return min(storage.core_count(), MAX_DEFAULT_WORKERS)


def exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def start_worker(variables: dict[str, str]) -> None:
    os.environ.update(variables, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    load_libraries()
    warnings.filterwarnings("ignore", module="sapien|mani_skill|gymnasium|torch")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports an interrupt, once
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextlib.contextmanager
def simulator_workers(count: int, simulator: str = "maniskill") -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(
        count, multiprocessing.get_context("spawn"), start_worker, (renderer_variables(simulator),)
    )
    try:
        yield pool
    except BrokenProcessPool:
        raise UserError(
            "The simulator crashed or ran out of memory. Finished work is kept: run `gap-jax doctor`, then the same "
            "command again."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
