"""Finds a pre-trained model's file, and reads its tensors without running any code from it."""

import contextlib
import functools
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from data_pipelines import storage
from data_pipelines.errors import UserError
from gap_jax.backbones import torch_file

WEIGHTS, SETTINGS = "model.safetensors", "config.json"
Renames = dict[str, str]  # patterns and their replacements, applied in turn


def model_folder(name: str, files: tuple[str, ...], remedy: str) -> Path:
    """The folder that holds `files`, fetched first if `name` is a Hugging Face name."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        import huggingface_hub

        cached = [huggingface_hub.try_to_load_from_cache(name, file) for file in files] if name.count("/") == 1 else []
        try:
            paths = cached if cached and all(cached) else [huggingface_hub.hf_hub_download(name, f) for f in files]
        except Exception as error:  # the hub client raises its HTTP library's errors beside its own
            raise UserError(
                f"The model {name!r} is not on this disk and could not be fetched from Hugging Face "
                f"({type(error).__name__}). Check the name and the network, or give a folder with "
                f"{' and '.join(files)} as {remedy}."
            ) from None
        folder = Path(str(paths[-1])).parent
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise UserError(f"The model folder {folder} lacks {' and '.join(missing)}. Copy the model's files there.")
    return folder


def renamed(name: str, renames: Renames) -> str:
    return functools.reduce(lambda text, rule: re.sub(rule[0], rule[1], text), renames.items(), name)


class WeightFile:
    """A .safetensors file, or what `torch.save` wrote."""

    def __init__(self, path: Path, settings: dict[str, Any]):
        self.path, self.settings, self.is_safetensors = path, settings, path.suffix == ".safetensors"
        with self.reading():
            if self.is_safetensors:
                with safetensors.safe_open(path, "numpy") as file:
                    self.stored = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
            else:
                self.stored = {name: tensor.shape for name, tensor in torch_file.index(path).items()}

    @classmethod
    def locate(cls, name: str) -> "WeightFile":
        if (path := Path(name).expanduser()).is_file():
            beside = path.with_name(SETTINGS)
            return cls(path, storage.read_json(beside) if path.name == WEIGHTS and beside.exists() else {})
        folder = model_folder(name, (SETTINGS, WEIGHTS), "--config.backbone.name (for a trained run, as --backbone)")
        return cls(folder / WEIGHTS, storage.read_json(folder / SETTINGS))

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (safetensors.SafetensorError, zipfile.BadZipFile, pickle.UnpicklingError, KeyError, ValueError) as error:
            raise UserError(
                f"{self.path} is cut off or is not the model that it seems ({error!r}). Delete it and fetch it again."
            ) from None

    def shapes(self, renames: Renames) -> dict[str, tuple[int, ...]]:
        return {renamed(name, renames): shape for name, shape in self.stored.items()}

    def tensors(self, renames: Renames) -> dict[str, np.ndarray]:
        tensors = safetensors.numpy.load_file(self.path) if self.is_safetensors else torch_file.read(self.path)
        return {renamed(name, renames): tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}
