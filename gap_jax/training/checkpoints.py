"""Orbax checkpoints: the training state, the constants that go with it, and a JSON record."""

import errno
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from data_pipelines import storage
from data_pipelines.errors import UserError
from gap_jax.training.step import TrainState

FORMAT_VERSION = 1
KEPT = 2
METADATA_BYTES = 2**20


def latest_step(folder: Path) -> int:
    """0 if there is none. Orbax gives a checkpoint its bare step number only once it is whole."""
    return max((int(path.name) for path in folder.glob("*") if path.name.isdigit()), default=0)


def latest(folder: Path) -> Path | None:
    return folder / str(step) if (step := latest_step(folder)) else None


def alone() -> Any:
    """Every process has the whole state on its host, so none needs to wait for another."""
    process = jax.process_index()
    return ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}, barrier_sync_key_prefix=str(process)
    )


def save(folder: Path, state: TrainState, constants: Any, record: dict[str, Any]) -> None:
    # Host arrays carry no device layout, so any machine can restore them.
    state, constants = jax.device_get((state, constants))
    folder.mkdir(parents=True, exist_ok=True)
    # When a write fails, Orbax's threads print tracebacks that no caller can catch.
    needed = sum(leaf.nbytes for leaf in jax.tree.leaves((state, constants))) + METADATA_BYTES
    if shutil.disk_usage(folder).free < needed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    progress = {"key": state.key, "params": state.params, "optimiser": jax.tree.leaves(state.optimiser)}
    items = ocp.args.Composite(
        model=ocp.args.StandardSave({"params": state.ema, "constants": constants}),
        progress=ocp.args.StandardSave(progress),
        record=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **record}),
    )
    options = ocp.CheckpointManagerOptions(
        max_to_keep=KEPT,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=alone(),
    )
    with ocp.CheckpointManager(folder.absolute(), options=options) as manager:
        manager.save(int(state.step), args=items)


def read_record(checkpoint: Path) -> dict[str, Any]:
    record = storage.read_json(checkpoint / "record" / "metadata")
    storage.require_format(record, FORMAT_VERSION, checkpoint)
    return record


def read_item(checkpoint: Path, item: str) -> Any:
    try:
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone())
        return ocp.Checkpointer(handler, multiprocessing_options=alone()).restore((checkpoint / item).absolute())
    except Exception as error:  # Orbax wraps its storage library's errors in the bare class
        raise UserError(
            f"The checkpoint {checkpoint} is damaged ({str(error)[:200]}). Copy it again, or delete it and run "
            "the same command to train on from the one before."
        ) from None


def read_model(checkpoint: Path) -> tuple[Any, Any]:
    """The averaged parameters and their constants."""
    model = read_item(checkpoint, "model")
    return model["params"], model["constants"]


def read_state(checkpoint: Path, shapes: TrainState) -> TrainState:
    ema, progress = read_model(checkpoint)[0], read_item(checkpoint, "progress")
    optimiser = jax.tree.unflatten(jax.tree.structure(shapes.optimiser), progress["optimiser"])
    step: Any = np.int32(checkpoint.name)
    return TrainState(step, progress["key"], progress["params"], ema, optimiser)
