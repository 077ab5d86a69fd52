"""Policies and adapters as they are kept: in a run's folder, in a bucket, or exported as safetensors and JSON."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from data_pipelines import buckets, storage
from data_pipelines.errors import UserError
from data_pipelines.records import flatten, nest

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS, ADAPTER = "policy.json", "policy.safetensors", "adapter.safetensors"
HUB_NAME = re.compile(r"(?:hf://)?([\w.-]+/[\w.-]+)")


def write_tensors(path: Path, tree: dict[str, Any], record: dict[str, Any]) -> None:
    tensors = {name: np.array(value, order="C") for name, value in flatten(tree, separator="/")}
    metadata = {"gap_jax": json.dumps({"format_version": FORMAT_VERSION} | record)}
    storage.write_bytes(path, safetensors.numpy.save(tensors, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            record = json.loads((file.metadata() or {}).get("gap_jax", "{}"))
            storage.require_format(record, FORMAT_VERSION, path)
            return nest({name: file.get_tensor(name) for name in file.offset_keys()}, separator="/"), record
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is missing, cut off or damaged ({error}). Copy it again.") from None


def from_hub(name: str) -> Path:
    import huggingface_hub

    try:
        # Without a network, this takes the copy in Hugging Face's cache.
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=[DESCRIPTION, WEIGHTS, ADAPTER]))
    except Exception as error:  # the hub client raises its HTTP library's errors beside its own
        raise UserError(
            f"{name} is not a folder, and could not be fetched from Hugging Face ({type(error).__name__}). Check the "
            "path, or the name and the network."
        ) from None


@contextlib.contextmanager
def folder_of(source: str | os.PathLike[str]) -> Iterator[Path]:
    path, name = Path(source).expanduser(), isinstance(source, str) and HUB_NAME.fullmatch(source)
    # A mistyped path such as runs/mine is not sent to the hub.
    if name and (str(source).startswith("hf://") or not (path.parent.exists() or path.parts[0] == "runs")):
        yield from_hub(name[1])
    else:
        with buckets.working_copy(buckets.locate(source), writes=False) as folder:
            yield folder


def read_run(folder: Path, source: object) -> tuple[dict[str, Any], Any, Any]:
    from gap_jax.training import checkpoints

    checkpoint = checkpoints.latest(folder / "checkpoints")
    if checkpoint is None:
        raise UserError(
            f"{source} holds no trained policy. Give the folder that `gap-jax run`, `train` or `export` wrote."
        )
    record = checkpoints.read_record(checkpoint)
    if "config" not in record:
        raise UserError(f"{source} holds one part of a policy. Give the run's own folder, with its config.json.")
    if int(checkpoint.name) < (steps := record["config"]["train"]["steps"]):
        raise UserError(
            f"Training in {source} stopped at step {checkpoint.name} of {steps}. Run the same command to finish it."
        )
    return record, *checkpoints.read_model(checkpoint)


def read_policy(source: str | os.PathLike[str]) -> tuple[dict[str, Any], Any, Any]:
    """Its record, its parameters and its constants."""
    with folder_of(source) as folder:
        if not (folder / DESCRIPTION).exists():
            return read_run(folder, source)
        storage.require_format(record := storage.read_json(folder / DESCRIPTION), FORMAT_VERSION, folder / DESCRIPTION)
        model, _ = read_tensors(folder / WEIGHTS)
        if storage.file_digest(folder / WEIGHTS) != record.get("weights_sha256"):
            raise UserError(f"{folder / WEIGHTS} is not the file that {DESCRIPTION} describes. Copy both again.")
        return record, model["params"], model["constants"]


def shareable(field: str, value: Any) -> Any:
    """Nobody else has the user's folders. Acting needs the backbone, and the number of marked regions."""
    if field == "adapter.regions":
        return ["marked"] * len(value)
    is_local_encoder = field == "affordance.text_encoder" and Path(str(value)).is_absolute()
    return None if field.endswith(".path") or is_local_encoder else value


def export(source: str, destination: Path) -> Path:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UserError(f"{destination} exists and is not empty. Export to another folder.")
    record, params, constants = read_policy(source)
    record = {key: value for key, value in record.items() if key != "data_position"}
    record["config"] = nest({field: shareable(field, value) for field, value in flatten(record["config"])})

    def write(partial: Path) -> None:
        write_tensors(partial / WEIGHTS, {"params": params, "constants": constants}, {})
        identity = {"format_version": FORMAT_VERSION, "weights_sha256": storage.file_digest(partial / WEIGHTS)}
        storage.write_json(partial / DESCRIPTION, record | identity)
        with folder_of(source) as folder:
            if (folder / ADAPTER).exists():
                shutil.copyfile(folder / ADAPTER, partial / ADAPTER)

    with contextlib.suppress(FileNotFoundError):
        destination.rmdir()
    storage.build_once(destination, write)
    destination.with_name(f".{destination.name}.lock").unlink(missing_ok=True)
    return destination
