"""Teach a robot arm a task from a handful of camera demonstrations."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gap_jax.policy import Policy


def load_policy(folder: str | os.PathLike[str], backbone: str | None = None) -> Policy:
    """Opens the policy of a finished run. Needs neither its dataset nor a simulator.

    `backbone` says where the backbone's weights are, if not where they were in training.
    """
    # Imported here so that the command line and simulator workers start without JAX.
    from gap_jax.policy import Policy

    return Policy.load(folder, backbone)
