"""The paper's proxy-domain ablation: the task's own table, other tables, and another simulator."""

from typing import Any


def get_grids() -> list[dict[str, Any]]:
    scenes = ["same_table", "other_table", "robomimic"]
    return [{"config": "gap", "proxy.scene": scenes, "data.num_demos": 30, "seed": range(3)}]
