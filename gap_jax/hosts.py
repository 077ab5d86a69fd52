"""Training one run from several processes. All of them train; the first alone writes."""

import dataclasses
import secrets
import sys
from pathlib import Path
from typing import Any

from data_pipelines.errors import UserError


@dataclasses.dataclass(frozen=True)
class Cluster:
    coordinator: str | None = None  # None has JAX find it, as on a TPU pod or under Slurm
    processes: int | None = None
    process: int | None = None

    def join(self) -> None:
        import jax

        given = [value is not None for value in dataclasses.astuple(self)]
        if any(given) and not (all(given) and 0 <= (self.process or 0) < (self.processes or 0)):
            raise UserError("Give --coordinator=HOST:PORT, --processes=N and --process, from 0 to N - 1, together.")
        jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from the trainer
        try:
            jax.distributed.initialize(
                self.coordinator,
                self.processes,
                self.process,
                # Otherwise JAX asks a cloud metadata server where it runs, and listens on every address.
                cluster_detection_method="deactivate" if self.coordinator else None,
                coordinator_bind_address=self.coordinator,
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(f"The processes could not meet ({error}). Check --coordinator on each of them.") from None


def number() -> int:
    """Of this process. Where nobody has imported JAX, nobody has joined a cluster."""
    jax = sys.modules.get("jax")
    return jax.process_index() if jax and jax.distributed.is_initialized() else 0


def several() -> bool:
    jax = sys.modules.get("jax")
    return bool(jax and jax.distributed.is_initialized() and jax.process_count() > 1)


def anyone(flag: bool) -> bool:
    """Also makes every process wait for the others."""
    if not several():
        return flag
    from jax.experimental import multihost_utils

    return bool(multihost_utils.process_allgather(flag).any())


def from_first(values: Any) -> Any:
    if not several():
        return values
    from jax.experimental import multihost_utils

    return multihost_utils.broadcast_one_to_all(values)


def require_shared(folder: Path) -> None:
    """Or the others would not find the checkpoints when the run resumes."""
    if not several():
        return
    token = secrets.randbits(31)
    if not number():
        (folder / f".shared-{token}").touch()
    marker = folder / f".shared-{int(from_first(token))}"
    unseen = anyone(not marker.exists())
    if not number():
        marker.unlink()
    if unseen:
        raise UserError(f"Not every process sees the same {folder}. Use a shared file system, or a gs:// folder.")
