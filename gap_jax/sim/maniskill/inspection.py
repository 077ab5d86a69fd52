"""The true state of a ManiSkill scene on CPU physics."""

from typing import Any

import numpy as np
import sapien
from jaxtyping import Float

from gap_jax.sim.truth import DISTRACTOR, GRIPPER, LEAST_FORCE, Touch, distance_to_box, is_gripped

TABLE_NAME = "table-workspace"
# The objects that the robot is meant to move, the one to be grasped first. Elsewhere it is the first that can move.
HANDLED = {"StackPyramid-v1": ("cubeC", "cubeA"), "PullCubeTool-v1": ("l_shape_tool", "cube")}


def objects(task: Any) -> list[Any]:
    """The task's own: neither furniture, nor markers that the cameras do not see, nor distractors."""
    others = (TABLE_NAME, DISTRACTOR, *(marker.name for marker in task._hidden_objects))
    return [a for name, a in task.scene.actors.items() if a.px_body_type != "static" and not name.startswith(others)]


def movable(task: Any) -> list[Any]:
    return [actor for actor in objects(task) if actor.px_body_type == "dynamic"]


def gripper_links(task: Any) -> list[Any]:
    """The hand first."""
    fingers = [getattr(task.agent, name) for name in ("finger1_link", "finger2_link") if hasattr(task.agent, name)]
    return [task.agent.robot.links_map.get("panda_hand", task.agent.tcp), *fingers]


def entities(task: Any) -> dict[str, list[Any]]:
    distractors = [actor for name, actor in task.scene.actors.items() if name.startswith(DISTRACTOR)]
    return {GRIPPER: gripper_links(task)} | {actor.name: [actor] for actor in objects(task) + distractors}


def box_around(actor: Any) -> Float[np.ndarray, "2 3"]:
    body = actor._objs[0].find_component_by_type(sapien.physx.PhysxRigidBaseComponent)
    return body.compute_global_aabb_tight() if body.collision_shapes else np.array([actor.pose.sp.p] * 2)


class Toucher:
    """For one scene. It reads the physics engine's contacts once a step, where ManiSkill would for each pair."""

    def __init__(self, task: Any, name: str):
        self.task, self.tcp = task, task.agent.tcp._objs[0]
        self.handled = [task.scene.actors[own] for own in HANDLED.get(name, ())] or movable(task)[:1]
        self.robot = {link._objs[0].entity for link in task.agent.robot.links[2:]}  # the base stands on the table
        self.fingers = [link._objs[0].entity for link in gripper_links(task)[1:]]

    def __call__(self) -> Touch:
        allowed, presses, collision = [actor._objs[0] for actor in self.handled], np.zeros((2, 3)), False
        for contact in self.task.scene.px.get_contacts():
            first, second = (body.entity for body in contact.bodies)
            if (first in self.robot) != (second in self.robot):
                link, other, sign = (first, second, 1) if first in self.robot else (second, first, -1)
                force = sign * sum((point.impulse for point in contact.points), np.zeros(3)) * self.task.sim_freq
                collision |= other not in allowed and bool(np.linalg.norm(force) > LEAST_FORCE)
                if other in allowed[:1] and link in self.fingers:
                    presses[self.fingers.index(link)] += force
        if not self.handled:
            return Touch(np.inf, np.zeros(3), False, collision)
        distance = distance_to_box(self.tcp.entity.pose.p, box_around(self.handled[0]))
        return Touch(distance, allowed[0].pose.p, is_gripped(presses), collision)
