"""GeoProp beside its two baselines, on all of the demonstrations in --config.data.path, and gap3d on five."""

from typing import Any


def get_grids() -> list[dict[str, Any]]:
    three_blocks = {"config": "geoprop", "backbone.layers": [(3,)]}  # a quarter of the backbone's work
    return [
        three_blocks | {"adapter.proprioception": ["geoprop", "plain", "none"], "seed": range(3)},
        {"config": "gap3d", "data.num_demos": 5, "seed": 0},
    ]
