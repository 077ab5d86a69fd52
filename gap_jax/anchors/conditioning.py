"""The policy's condition, and the augmentation that is drawn anew for every batch."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from data_pipelines.episode import ActionSpec
from gap_jax import heading
from gap_jax.anchors.examples import CORRECTION_STEPS
from gap_jax.training.step import Batch

# Saturating copies of each offset let one network both cross the table and line up to a millimetre.
SCALES = np.array([[0.2, 0.2, 0.2, 2.0], [0.05, 0.05, 0.05, 0.5], [0.012, 0.012, 0.012, 0.1]], np.float32)
TURN_PER_METRE, TILT_PER_METRE = 8.0, 2.0  # radians of displacement that go with a metre of it


def condition(state: Batch, oriented: Bool[Array, " anchors"]) -> Float[Array, "b condition"]:
    """Of the anchors, the policy sees the one it heads for and that one's two neighbours."""
    batch, count = state["present"].shape
    order = np.arange(count) - state["phase"][:, None]
    seen = state["present"] & (jnp.abs(order) <= 1)
    anchors = state["anchors"].at[..., 3].multiply(oriented)
    offsets = jnp.tanh(anchors[:, :, None] / SCALES).reshape(batch, count, -1)
    reach = jnp.tanh(jnp.linalg.norm(anchors[..., :2], axis=-1, keepdims=True) / SCALES[:, 0])
    described = jnp.concatenate([offsets, reach, jnp.ones((batch, count, 1))], axis=-1) * seen[..., None]
    body = [state["height"] / 0.1, state["tilt"], jnp.tanh(state["tilt"] / 0.1), 2 * state["opening"] - 1]
    body += [jnp.cos(state["yaw"]), jnp.sin(state["yaw"]), jnp.tanh(state["opening"] / 0.1)]
    phase = jax.nn.one_hot(state["phase"], count + 1)
    return jnp.concatenate([described.reshape(batch, -1), *body, phase], axis=-1)


def displace(batch: Batch, key: Array, metres: float, spec: ActionSpec, gains: Float[Array, "2"]) -> Batch:
    """Puts the gripper off its path, and adds the way back to the first actions."""
    size_key, direction_key = jax.random.split(key)
    size = metres * batch["slack"][:, None] * jax.random.exponential(size_key, (len(batch["slack"]), 1)).clip(max=3)
    can_turn = gains[1] != 0
    scales = jnp.array([1, 1, 0.7, TURN_PER_METRE * can_turn, TILT_PER_METRE * can_turn, TILT_PER_METRE * can_turn])
    offset, tilt = jnp.split(size * scales * jax.random.normal(direction_key, (len(size), 6)), [4], axis=-1)
    correction = jnp.zeros((len(size), spec.size)).at[:, np.array(spec.translation)].set(-offset[:, :3] / gains[0])
    if spec.rotation:
        turn = jnp.concatenate([tilt, offset[:, 3:]], axis=-1)
        correction = correction.at[:, np.array(spec.rotation)].set(-turn / jnp.where(can_turn, gains[1], 1))
    actions = batch["actions"].at[:, :CORRECTION_STEPS].add(correction[:, None] / CORRECTION_STEPS)
    return batch | {
        "anchors": heading.relative(batch["anchors"], offset[:, None]),
        "height": batch["height"] + offset[:, 2:3],
        "yaw": batch["yaw"] + offset[:, 3:],
        "tilt": heading.turn(batch["tilt"] + tilt, -offset[:, 3]),
        "actions": heading.turn_actions(actions, -offset[:, 3:], spec),
    }
