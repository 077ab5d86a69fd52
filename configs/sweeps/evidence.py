"""The runs behind docs/results.md's comparison. Give StackCube's demonstrations with --config.data.path."""

from typing import Any


def get_grids() -> list[dict[str, Any]]:
    shared = {"seed": range(3), "eval.videos": 0}
    return [
        {"config": ["spatial_softmax", "afa", "gap", "gap3d"], "data.num_demos": 30} | shared,
        {"config": ["gap", "gap3d"], "data.num_demos": 10} | shared,
    ]
