"""The true state of a robosuite scene."""

from typing import Any

import mujoco
import numpy as np
from jaxtyping import Bool, Float, UInt8

from gap_jax.sim.robosuite.tasks import FINGERS, GRIP_SITE, HAND, Layout
from gap_jax.sim.truth import DISTRACTOR, GRIPPER, LEAST_FORCE, Touch, distance_to_box, is_gripped

CORNERS = np.array(np.meshgrid(*[[-1, 1]] * 3)).reshape(3, -1).T


def entities(model: Any, layout: Layout) -> dict[str, str]:
    names = (model.body(number).name for number in range(model.nbody))
    return {GRIPPER: HAND} | layout.objects | {name: name for name in names if name.startswith(DISTRACTOR)}


def geoms_under(model: Any, body: str) -> Bool[np.ndarray, " geoms"]:
    inside = np.arange(model.nbody) == model.body(body).id
    for number in range(model.body(body).id + 1, model.nbody):  # parents come first
        inside[number] = inside[model.body_parentid[number]]
    return inside[model.geom_bodyid]


def geom_labels(model: Any, bodies: list[str]) -> UInt8[np.ndarray, " geoms"]:
    return np.select([geoms_under(model, body) for body in bodies], range(1, len(bodies) + 1)).astype(np.uint8)


def box_around(model: Any, data: Any, geoms: Bool[np.ndarray, " geoms"]) -> Float[np.ndarray, "2 3"]:
    local = model.geom_aabb[geoms, None, :3] + CORNERS * model.geom_aabb[geoms, None, 3:]
    corners = local @ data.geom_xmat[geoms].reshape(-1, 3, 3).swapaxes(1, 2) + data.geom_xpos[geoms, None]
    return np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])


def touch(model: Any, data: Any, layout: Layout) -> Touch:
    bodies = list(layout.objects.values())
    robot, labels = geoms_under(model, "robot0_link1"), geom_labels(model, [bodies[0], *FINGERS])
    loose = geom_labels(model, [body for body in bodies if model.body(body).dofnum[0]]) > 0
    presses, collision, force = np.zeros((2, 3)), False, np.zeros(6)
    for number in np.flatnonzero(robot[data.contact.geom1] != robot[data.contact.geom2]):
        contact = data.contact[number]
        link, other, sign = (*contact.geom, 1) if robot[contact.geom1] else (*contact.geom[::-1], -1)
        mujoco.mj_contactForce(model, data, number, force)
        collision |= not loose[other] and force[0] > LEAST_FORCE
        if labels[other] == 1 and labels[link] > 1:
            presses[labels[link] - 2] += sign * force[0] * contact.frame[:3]
    distance = distance_to_box(data.site(GRIP_SITE).xpos, box_around(model, data, labels == 1))
    return Touch(distance, data.body(bodies[0]).xpos.copy(), is_gripped(presses), collision)
