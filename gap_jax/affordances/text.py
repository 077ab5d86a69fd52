"""Sentence embeddings from a BERT such as MiniLM. It sees a few dozen short prompts, so NumPy is enough."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from data_pipelines.errors import UserError
from gap_jax.backbones.files import SETTINGS, WEIGHTS, WeightFile, model_folder

TOKENIZER = "tokenizer.json"


def embed(name: str, texts: list[str]) -> Float[np.ndarray, "texts width"]:
    """The mean of each text's tokens, at unit length."""
    import tokenizers

    folder = model_folder(name, (SETTINGS, WEIGHTS, TOKENIZER), "--config.affordance.text_encoder")
    file = WeightFile.locate(str(folder))
    if file.settings.get("model_type") != "bert":
        raise UserError(f"{name} is not a BERT. Use one such as sentence-transformers/all-MiniLM-L6-v2.")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(file.settings["max_position_embeddings"])
    with file.reading():
        tensors = file.tensors({r"^bert\.": ""})
        means = np.array([run_bert(tensors, file.settings, tokenizer.encode(text).ids).mean(0) for text in texts])
    return (means / np.linalg.norm(means, axis=1, keepdims=True)).astype(np.float32)


def run_bert(tensors: dict[str, np.ndarray], settings: dict[str, Any], ids: list[int]) -> Float[np.ndarray, "n width"]:
    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x: np.ndarray, name: str) -> np.ndarray:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + settings["layer_norm_eps"])
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    words, places, kinds = (tensors[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type"))
    x = norm(words[ids] + places[: len(ids)] + kinds[0], "embeddings")
    for at in (f"encoder.layer.{layer}" for layer in range(settings["num_hidden_layers"])):
        query, key, value = (
            linear(x, f"{at}.attention.self.{part}").reshape(len(x), settings["num_attention_heads"], -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        attended = special.softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5, axis=-1) @ value
        x = norm(
            x + linear(attended.swapaxes(0, 1).reshape(x.shape), f"{at}.attention.output.dense"),
            f"{at}.attention.output",
        )
        hidden = linear(x, f"{at}.intermediate.dense")
        x = norm(x + linear(hidden * special.ndtr(hidden), f"{at}.output.dense"), f"{at}.output")
    return x
