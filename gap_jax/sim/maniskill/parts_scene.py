"""The scene whose masks teach the affordance head: a tool with a handle and a head, among small coloured objects."""

import colorsys
from typing import Any

import numpy as np
import sapien
from mani_skill.utils.registration import register_env

from data_pipelines.episode import Episode
from gap_jax.affordances.vocabulary import HUES, PARTS, SMALL
from gap_jax.looks import DEVELOPMENT, TRAINING
from gap_jax.sim.maniskill.environment import ManiSkillEnvironment
from gap_jax.sim.maniskill.motion import move
from gap_jax.sim.maniskill.proxy_scene import ProxyTable
from gap_jax.sim.maniskill.variations import build_shape, turned
from gap_jax.sim.recording import PARTS_TASK

FRAMES, TRIES = 8, 20
OUT_OF_SIGHT = np.array([0, 1000])
REACHES = (0.04, 0.1, 0.25)  # metres from the gripper


def paint(actor: Any, colour: Any) -> None:
    for shape in actor._objs[0].find_component_by_type(sapien.render.RenderBodyComponent).render_shapes:
        shape.material.base_color = [*colour, 1]


@register_env(PARTS_TASK)
class PartsScene(ProxyTable):
    def build_objects(self) -> None:
        rng, away = self.rng, sapien.Pose([*OUT_OF_SIGHT, 0])
        length, width, height = rng.uniform([0.06, 0.008, 0.01], [0.16, 0.03, 0.028])
        head_length, head_width = rng.uniform([0.012, 1.6 * width], [0.03, 0.075])
        self.head_pose = sapien.Pose([length + head_length, rng.choice([-1, 0, 1]) * (head_width - width), 0])
        sizes = {"handle": [length, width, height], "head": [head_length, head_width, height]}
        self.height = height
        self.parts = {
            name: build_shape(self.scene, name, "box", half, [0] * 3, away, False) for name, half in sizes.items()
        }
        self.parts |= {name: self.build_object(name, OUT_OF_SIGHT, solid=False) for name in SMALL}

    def restage(self) -> None:
        rng, gripper, taken = self.rng, self.agent.tcp.pose.sp.p, []  # type: ignore[var-annotated]

        def free_place(reach: float) -> np.ndarray:
            places = gripper[:2] + reach * rng.uniform(-1, 1, (TRIES, 2))
            room = np.linalg.norm(places[:, None] - [OUT_OF_SIGHT, *taken], axis=-1).min(axis=1).clip(max=0.07)
            return places[room.argmax()] if rng.random() < 0.7 else OUT_OF_SIGHT

        tool = turned([*free_place(0.25), self.height], rng.uniform(0, 2 * np.pi))
        taken += [(tool * sapien.Pose(self.head_pose.p * share)).p[:2] for share in np.linspace(-1, 1, 5)]
        self.parts["handle"].set_pose(tool)
        self.parts["head"].set_pose(tool * self.head_pose)
        colours = [TRAINING.colour(rng, (float(rng.choice([0, 0.9])), 1), (0.2, 1)) for _ in range(2)]
        paint(self.parts["handle"], colours[0])
        paint(self.parts["head"], colours[rng.integers(2)])
        held = rng.choice([*SMALL, *[""] * 5])
        for name in SMALL:
            taken.append(place := free_place(rng.choice(REACHES)))
            self.parts[name].set_pose(turned(gripper if name == held else [*place, 0.02], rng.uniform(0, np.pi)))
            hue = rng.uniform(*HUES.get(name, DEVELOPMENT.hues[rng.choice([0, 2])])) % 360 / 360
            paint(self.parts[name], colorsys.hsv_to_rgb(hue, rng.uniform(0.7, 1) ** 0.5, rng.uniform(0.4, 1)))


def record(environment: ManiSkillEnvironment, seed: int) -> Episode:
    environment.reset(seed)
    task, observations, down = environment.task, [], environment.gripper_pose.q
    for _ in range(FRAMES):
        pose = turned(task.rng.uniform([-0.15, -0.2, 0.02], [0.12, 0.2, 0.2]), task.rng.uniform(-0.6, 0.6))
        for action in move(environment, pose * sapien.Pose(q=down), task.rng.uniform(0, 1), 1.0, 0.02):
            environment.step(action)
        task.restage()
        observation, truth = environment.observe(), environment.truth()
        labels = np.array([0, *(PARTS.index(name) + 1 if name in PARTS else 0 for name in truth.entities)], np.uint8)
        observations.append(observation | {c.mask: labels[truth.sights[c.name].mask] for c in environment.spec.cameras})
    return Episode.from_steps(f"parts_{seed}", observations, None, scene_seed=seed)
