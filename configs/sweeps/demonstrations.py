"""Success against the number of demonstrations, for both methods. Give the data with --config.data.path."""

from typing import Any


def get_grids() -> list[dict[str, Any]]:
    return [{"config": ["gap", "gap3d"], "data.num_demos": [5, 10, 30], "seed": range(3)}]
