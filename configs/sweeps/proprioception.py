"""GeoProp beside its two baselines, on all of the demonstrations in --config.data.path."""

from typing import Any


def get_grids() -> list[dict[str, Any]]:
    return [{"config": "geoprop", "adapter.proprioception": ["plain", "none", "geoprop"], "seed": range(3)}]
