"""Reads ResNets in the layouts of torchvision and timm, of Hugging Face, and of R3M."""

import re
from typing import Any

import numpy as np

from data_pipelines.errors import UserError
from data_pipelines.records import nest
from gap_jax.backbones.files import WeightFile
from gap_jax.backbones.resnet import ResNet

PART = {"convolution": "conv", "normalization": "bn"}
RENAMES: dict[str, Any] = {  # to torchvision's names
    r"^(module\.)?(convnet\.|resnet\.)?": "",
    r"^embedder\.embedder\.(\w+)": lambda found: f"{PART[found[1]]}1",
    r"^encoder\.stages\.(\d)\.layers": lambda found: f"layer{int(found[1]) + 1}",
    r"\.layer\.(\d)\.(convolution|normalization)": lambda found: f".{PART[found[2]]}{int(found[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
}
SIGNATURE = "layer1.0.conv1.weight"
EPSILON = 1e-5


def block_counts(shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    stages = [int(found[1]) for name in shapes if (found := re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name))]
    return tuple(np.bincount(stages)[1:].tolist())


def depth(shapes: dict[str, tuple[int, ...]]) -> int:
    return len(block_counts(shapes))


def architecture(file: WeightFile, layers: tuple[int, ...], dtype: str) -> ResNet:
    shapes = file.shapes(RENAMES)
    width, *stem = shapes.get("conv1.weight", (0,))
    plain = stem == [3, 7, 7] and shapes["layer1.0.conv2.weight"] == (width, width, 3, 3)
    if not plain or file.settings.get("downsample_in_bottleneck") or any(".se." in name for name in shapes):
        raise UserError(f"{file.path} is a variant of ResNet. Use a plain one, such as microsoft/resnet-50.")
    return ResNet(block_counts(shapes), "layer1.0.conv3.weight" in shapes, layers, width, dtype)


def convert(tensors: dict[str, np.ndarray], model: ResNet, image_size: int) -> dict[str, Any]:
    """Kernels stay in float32, since the end-to-end baseline trains them."""
    params = {}
    for name in tensors:
        found = re.fullmatch(r"((?:layer(\d)\.\d+\.)?(?:conv\d|downsample\.0))\.weight", name)
        if found and int(found[2] or 0) <= max(model.layers):
            norm = found[1].replace("conv", "bn").replace("downsample.0", "downsample.1")
            gain, shift, mean, variance = (
                tensors[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
            )
            at = re.sub(r"(layer\d)\.", r"\1_", found[1].removesuffix(".0"))
            scale = gain / np.sqrt(variance + EPSILON)
            params[f"{at}.conv.taps.kernel"] = tensors[name].transpose(2, 3, 1, 0).reshape(-1, len(gain))
            params |= {f"{at}.conv.taps.bias": -mean, f"{at}.scale": scale, f"{at}.shift": shift}
    return {"params": nest(params)}
