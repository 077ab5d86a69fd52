"""The paper's whole grid, at its sizes: its main table, and its comparison of poolers on three backbones.

It reads its data and weights from the folder that GAP_JAX_PAPER names; docs/evidence.md lists the files.
"""

import os
from typing import Any

FOLDER = os.environ.get("GAP_JAX_PAPER", "paper")
_, SQUARE, _, STACK_CUBE = TASKS = [
    f"{FOLDER}/{name}" for name in ("can.hdf5", "square.hdf5", "tool_hang.hdf5", "StackCube-v1")
]
BACKBONES = [f"{FOLDER}/r3m_50.pt", "facebook/dinov2-small", f"{FOLDER}/vc1_vitb.pth"]


def get_grids() -> list[dict[str, Any]]:
    table = {"data.path": TASKS, "data.num_demos": [15, 20, 30, 50], "seed": range(3)}
    poolers = table | {"data.path": [SQUARE, STACK_CUBE], "data.num_demos": 30}
    return [
        {"config": "end_to_end:paper"} | table,
        {"config": ["spatial_softmax:paper", "afa:paper", "gap:paper"], "backbone.name": BACKBONES} | table,
        {"config": "average_pool:paper", "backbone.name": BACKBONES} | poolers,
    ]
