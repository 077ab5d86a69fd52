"""One client's episodes: when a new one begins, and how far its actions may go."""

import dataclasses
import time
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines.episode import GRIPPER_OPENING, GRIPPER_POSE, ActionSpec
from data_pipelines.errors import UserError
from gap_jax.config import MAX_SEED
from gap_jax.policy import Chunk, Policy
from gap_jax.serving.translation import Translation

Position = Float[np.ndarray, "3"]
ELSEWHERE = 0.06  # metres
OPENED = 0.2  # of the fingers' range
PAUSE_SECONDS = 2.0
SHARES = np.linspace(0, 1, 21)  # of a commanded path that an arm may cover, since it lags behind its set points


def tracks_the_gripper(policy: Policy) -> bool:
    return bool(policy.method.actions.translation) and GRIPPER_POSE in policy.inputs


@dataclasses.dataclass(frozen=True)
class Workspace:
    low: Position
    high: Position

    @classmethod
    def of(cls, corners: list[float], policy: Policy) -> "Workspace":
        if not tracks_the_gripper(policy):
            raise UserError(
                "--workspace needs a policy that reads gripper_pose and acts in steps of the gripper. Leave it out."
            )
        if not (np.array(corners[:3]) < corners[3:]).all():
            raise UserError("--workspace takes the least x, y and z and then the greatest. Correct their order.")
        return cls(np.array(corners[:3]), np.array(corners[3:]))

    def confine(self, actions: Chunk, position: Position, spec: ActionSpec) -> Chunk:
        """Shortens steps so that the gripper would stay inside even if it reached every set point.

        From outside, it may come nearer and never goes further out.
        """
        actions = actions.copy()
        for action in actions:
            room = np.array([np.minimum(self.low - position, 0), np.maximum(self.high - position, 0)])
            action[spec.translation] = np.clip(action[spec.translation], *room / spec.metres)
            position = position + action[spec.translation] * spec.metres
        return actions


class Boundaries:
    """Notices a new episode that the client did not announce.

    The gripper is then where the last actions cannot have taken it, has opened although they kept it shut, or is back
    at its start after a pause.
    """

    def __init__(self, start: Position):
        self.start, self.has_left, self.widest, self.was_shut = start, False, np.inf, False
        self.reachable, self.answered = start[None], time.monotonic()

    def crossed(self, position: Position, opening: float) -> bool:
        at_start = np.linalg.norm(position - self.start) < ELSEWHERE
        returned = at_start and self.has_left and time.monotonic() - self.answered > PAUSE_SECONDS
        return bool(
            returned or opening > self.widest or np.linalg.norm(self.reachable - position, axis=-1).min() > ELSEWHERE
        )

    def note(self, position: Position, opening: float, actions: Chunk, spec: ActionSpec) -> None:
        steps, self.widest = actions[:, spec.translation] * spec.metres, np.inf
        if spec.gripper is not None:
            travel = spec.high[spec.gripper] - spec.low[spec.gripper]
            shut = np.abs(actions[:, spec.gripper] - spec.gripper_open).min() > 0.9 * travel
            # The fingers may still be obeying the chunk before.
            self.widest, self.was_shut = opening + OPENED if shut and self.was_shut else np.inf, shut
        self.has_left |= bool(np.linalg.norm(position - self.start) > ELSEWHERE)
        self.reachable, self.answered = position + SHARES[:, None, None] * np.cumsum(steps, axis=0), time.monotonic()


class Session:
    def __init__(self, translation: Translation, workspace: Workspace | None):
        self.translation, self.workspace, self.policy = translation, workspace, translation.policy.fork()
        self.boundaries: Boundaries | None = None
        self.fresh = True

    def restart(self, seed: Any = 0) -> None:
        if type(seed) is not int or not 0 <= seed <= MAX_SEED:
            raise UserError(f"seed is {seed!r:.40}. Send a whole number from 0 to {MAX_SEED}.")
        self.policy.reset(seed)
        self.boundaries, self.fresh = None, True

    def answer(self, message: dict[Any, Any]) -> dict[str, Any]:
        started, reset = time.perf_counter(), message.pop("reset", False)
        if np.size(reset) != 1 or np.asarray(reset).dtype.kind not in "biu":
            raise UserError("reset is not true or false. Send one of those, or leave it out.")
        if np.all(reset):
            self.restart(message.pop("seed", 0))
            if not message:
                return {"new_episode": True}
        observation, spec = self.policy.checked_observation(self.translation(message)), self.policy.method.actions
        position = self.policy.present(observation)[GRIPPER_POSE][:3] if tracks_the_gripper(self.policy) else None
        opening = float(observation[GRIPPER_OPENING][0]) if GRIPPER_OPENING in self.policy.inputs else 0.0
        if self.boundaries and position is not None and self.boundaries.crossed(position, opening):
            self.restart()
        actions = self.policy.infer(observation)["actions"]
        if position is not None:
            actions = self.workspace.confine(actions, position, spec) if self.workspace else actions
            self.boundaries = self.boundaries or Boundaries(position)
            self.boundaries.note(position, opening, actions, spec)
        new_episode, self.fresh = self.fresh, False
        return {
            "actions": actions,
            "new_episode": new_episode,
            "policy_timing": {"infer_ms": 1e3 * (time.perf_counter() - started)},
        }
