"""Reads DINOv2 from the files that Hugging Face publishes: config.json and model.safetensors."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from jaxtyping import Float

from data_pipelines import storage
from data_pipelines.errors import UserError
from gap_jax.backbones.dinov2 import DinoV2

FILES = ("config.json", "model.safetensors")


def locate(name: str) -> Path:
    """The folder that holds the weights, fetched first if `name` is a Hugging Face name."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        import huggingface_hub

        cached = [huggingface_hub.try_to_load_from_cache(name, file) for file in FILES] if name.count("/") == 1 else []
        try:
            paths = cached if cached and all(cached) else [huggingface_hub.hf_hub_download(name, f) for f in FILES]
        except Exception as error:  # the hub client raises its HTTP library's errors beside its own
            raise UserError(
                f"The backbone {name!r} is not a folder and could not be fetched from Hugging Face "
                f"({type(error).__name__}). Check the name and the network, or give a folder with "
                f"{' and '.join(FILES)} as --config.backbone.name (for a trained run, as --backbone)."
            ) from None
        folder = Path(str(paths[-1])).parent
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise UserError(f"The backbone folder {folder} lacks {' and '.join(missing)}. Copy the model's files there.")
    return folder


def architecture(folder: Path, layers: tuple[int, ...], dtype: str) -> DinoV2:
    """`layers` count from 1, or back from the last, which is -1."""
    config = storage.read_json(folder / "config.json")
    if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn") or config.get("mlp_ratio", 4) != 4:
        raise UserError(f"{folder} is not DINOv2-S, -B or -L. Use facebook/dinov2-small or facebook/dinov2-base.")
    depth = config["num_hidden_layers"]
    if not layers or not all(1 <= abs(layer) <= depth for layer in layers):
        raise UserError(f"backbone.layers is {layers}, but the model has layers 1 to {depth}. Choose among those.")
    layers = tuple(sorted({layer if layer > 0 else depth + 1 + layer for layer in layers}))
    return DinoV2(config["hidden_size"], config["num_attention_heads"], layers, config["patch_size"], dtype)


def bicubic_matrix(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """PyTorch's bicubic resize along one axis: a = -0.75, clamped edges, no antialiasing. JAX's is otherwise."""
    a = -0.75
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(centres[:, None] - taps)
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((target, source))
    np.add.at(matrix, (np.arange(target)[:, None], np.clip(taps, 0, source - 1).astype(int)), weights)
    return matrix


def resize_positions(positions: Float[np.ndarray, "stored width"], grid: int) -> Float[np.ndarray, "tokens width"]:
    stored = round((len(positions) - 1) ** 0.5)
    matrix = bicubic_matrix(stored, grid)
    resized = np.einsum("ai,bj,ijd->abd", matrix, matrix, positions[1:].reshape(stored, stored, -1), optimize=True)
    return np.vstack([positions[:1], resized.reshape(grid * grid, -1)]).astype(np.float32)


def convert(tensors: dict[str, np.ndarray], model: DinoV2, image_size: int) -> dict[str, Any]:
    def linear(*names: str) -> dict[str, np.ndarray]:
        return {
            "kernel": np.concatenate([tensors[f"{name}.weight"] for name in names]).T.astype(model.dtype),
            "bias": np.concatenate([tensors[f"{name}.bias"] for name in names]),
        }

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    patches = "embeddings.patch_embeddings.projection"
    params = {
        "embed": {
            "kernel": tensors[f"{patches}.weight"].transpose(2, 3, 1, 0).reshape(-1, model.width).astype(model.dtype),
            "bias": tensors[f"{patches}.bias"],
        },
        "class_token": tensors["embeddings.cls_token"].ravel(),
        "positions": resize_positions(tensors["embeddings.position_embeddings"][0], image_size // model.patch),
        "norm": norm("layernorm"),
    }
    for layer in range(max(model.layers)):
        at = f"encoder.layer.{layer}"
        params[f"block{layer + 1}"] = {
            "norm1": norm(f"{at}.norm1"),
            "qkv": linear(*(f"{at}.attention.attention.{part}" for part in ("query", "key", "value"))),
            "out": linear(f"{at}.attention.output.dense"),
            "scale1": tensors[f"{at}.layer_scale1.lambda1"],
            "norm2": norm(f"{at}.norm2"),
            "fc1": linear(f"{at}.mlp.fc1"),
            "fc2": linear(f"{at}.mlp.fc2"),
            "scale2": tensors[f"{at}.layer_scale2.lambda1"],
        }
    return {"params": params}


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[Any]:
    path = folder / "model.safetensors"
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{path} is cut off or is not a Dinov2Model ({error}). Delete it and fetch it again.") from None


def digest(folder: Path) -> str:
    with reading(folder):
        return storage.file_digest(folder / "model.safetensors")


def read_params(folder: Path, model: DinoV2, image_size: int) -> dict[str, Any]:
    with reading(folder) as file:
        return convert({key: file.get_tensor(key).astype(np.float32) for key in file.offset_keys()}, model, image_size)
