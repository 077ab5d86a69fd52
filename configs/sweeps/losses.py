"""The paper's loss ablation, and our further terms one at a time. The paper ran it on Square with 30 demonstrations."""

from typing import Any

VARIANTS: dict[str, dict[str, float]] = {
    "all three losses": {},
    "no centre": {"pretrain.loss_weights.centre": 0.0},
    "no spread": {"pretrain.loss_weights.spread": 0.0},
    "no diversity": {"pretrain.loss_weights.diversity": 0.0},
    "with sharpness": {"pretrain.loss_weights.sharpness": 0.3},
    "with repeatability": {"pretrain.loss_weights.repeatability": 0.3},
    "with a scaled margin": {"pretrain.margin_scale": 1.0},
}


def get_grids() -> list[dict[str, Any]]:
    return [{"config": "gap", "data.num_demos": 30, "seed": range(3)} | fields for fields in VARIANTS.values()]
