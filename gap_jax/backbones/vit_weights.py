"""Reads vision transformers: DINOv2 in Hugging Face's layout or its authors', and VC-1."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from data_pipelines.errors import UserError
from gap_jax.backbones.files import WeightFile
from gap_jax.backbones.vit import VisionTransformer

HEAD_WIDTH = 64  # in every published size
RENAMES = {  # from Hugging Face's names to the authors'
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^layernorm": "norm",
    r"^encoder\.layer": "blocks",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
SIGNATURE = "pos_embed"


def depth(shapes: dict[str, tuple[int, ...]]) -> int:
    return sum(name.startswith("blocks.") and name.endswith(".norm1.weight") for name in shapes)


def architecture(file: WeightFile, layers: tuple[int, ...], dtype: str) -> VisionTransformer:
    shapes = file.shapes(RENAMES)
    width, _, patch, _ = shapes["patch_embed.proj.weight"]
    if shapes.get("blocks.0.mlp.fc1.weight") != (4 * width, width):
        raise UserError(f"{file.path} is not a ViT-S, -B or -L. Use one of those, such as facebook/dinov2-small.")
    heads = file.settings.get("num_attention_heads", width // HEAD_WIDTH)
    return VisionTransformer(width, heads, layers, patch, shapes.get("register_tokens", (1, 0))[1], dtype)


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


def resize_positions(
    positions: Float[np.ndarray, "stored width"], grid: int, antialias: bool
) -> Float[np.ndarray, "tokens width"]:
    stored = round((len(positions) - 1) ** 0.5)
    if antialias:  # here PyTorch and JAX agree
        matrix = np.asarray(jax.image.resize(np.eye(stored), (grid, stored), "cubic"))
    else:
        matrix = bicubic_matrix(stored, grid)
    resized = np.einsum("ai,bj,ijd->abd", matrix, matrix, positions[1:].reshape(stored, stored, -1), optimize=True)
    return np.vstack([positions[:1], resized.reshape(grid * grid, -1)]).astype(np.float32)


def convert(tensors: dict[str, np.ndarray], model: VisionTransformer, image_size: int) -> dict[str, Any]:
    def linear(*names: str) -> dict[str, np.ndarray]:
        return {
            "kernel": np.concatenate([tensors[f"{name}.weight"] for name in names]).T.astype(model.dtype),
            "bias": np.concatenate([tensors[f"{name}.bias"] for name in names]),
        }

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    patches = tensors["patch_embed.proj.weight"].transpose(2, 3, 1, 0).reshape(-1, model.width)
    params = {
        "embed": {"kernel": patches.astype(model.dtype), "bias": tensors["patch_embed.proj.bias"]},
        "class_token": tensors["cls_token"].ravel(),
        "positions": resize_positions(tensors["pos_embed"][0], image_size // model.patch, bool(model.registers)),
        "norm": norm("norm"),
    }
    if model.registers:
        params["register_tokens"] = tensors["register_tokens"][0]
    projections = ["qkv"] if "blocks.0.attn.qkv.weight" in tensors else ["query", "key", "value"]
    unscaled = np.ones(model.width, np.float32)  # VC-1 has no layer scale
    for layer in range(max(model.layers)):
        at = f"blocks.{layer}"
        params[f"block{layer + 1}"] = {
            "norm1": norm(f"{at}.norm1"),
            "qkv": linear(*(f"{at}.attn.{part}" for part in projections)),
            "out": linear(f"{at}.attn.proj"),
            "scale1": tensors.get(f"{at}.ls1.gamma", unscaled),
            "norm2": norm(f"{at}.norm2"),
            "fc1": linear(f"{at}.mlp.fc1"),
            "fc2": linear(f"{at}.mlp.fc2"),
            "scale2": tensors.get(f"{at}.ls2.gamma", unscaled),
        }
    return {"params": params}
