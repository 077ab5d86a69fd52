"""Draws a recording's frames from its states, in our model of its scene with the recorded sizes and places."""

import dataclasses
import importlib.metadata
import xml.etree.ElementTree as ET
from collections.abc import Iterator

import numpy as np

from data_pipelines.episode import Episode
from data_pipelines.errors import Damaged, UserError
from data_pipelines.robosuite_h5 import Recorded, StateFile
from gap_jax.sim.environment import Observation
from gap_jax.sim.robosuite.environment import RobosuiteEnvironment

# What a scene draws anew or a user moves. Nothing else of a file's XML is used, so it cannot name files or plugins.
COPIED = {"body": ("pos", "quat"), "geom": ("size", "pos", "quat"), "camera": ("pos", "quat", "fovy")}
GRIPPER_TOLERANCE = 0.003  # metres


def named(root: ET.Element, tag: str) -> dict[str, ET.Element]:
    """By names on which robosuite 1.4 and 1.5 agree."""
    elements = (element for world in root.iter("worldbody") for element in world.iter(tag) if element.get("name"))
    return {element.attrib["name"].replace("gripper0_right_", "gripper0_"): element for element in elements}


def unfaithful(file: StateFile, recorded: Recorded, cause: str) -> UserError:
    return UserError(
        f"{recorded.name} of {file.path} is from robosuite {file.version or 'of an unknown version'}, and robosuite "
        f"{importlib.metadata.version('robosuite')} cannot replay it faithfully: {cause}. Extract observations with "
        "robomimic's dataset_states_to_obs.py in its own version, and run `gap-jax convert --no_replay` on that."
    )


def restore(environment: RobosuiteEnvironment, file: StateFile, recorded: Recorded) -> None:
    def copy_sizes(root: ET.Element) -> None:
        theirs = ET.fromstring(recorded.model)
        if list(named(theirs, "joint")) != list(named(root, "joint")):
            raise unfaithful(file, recorded, "its model has other joints")
        for tag, attributes in COPIED.items():
            ours = named(root, tag)
            for name, element in named(theirs, tag).items():
                # A compiled model moves each mesh to its centre of mass, so those places are not comparable.
                if name in ours and "mesh" not in element.attrib and not name.startswith("gripper0_"):
                    ours[name].attrib |= {key: value for key in attributes if (value := element.get(key))}

    try:
        environment.reset(0, edit=copy_sizes)
    except (ET.ParseError, ValueError) as error:
        raise unfaithful(file, recorded, f"its model_file is not a model that can be read ({error})") from None
    if recorded.states.shape[1:] != (width := 1 + environment.model.nq + environment.model.nv,):
        raise unfaithful(file, recorded, f"its states have the shape {recorded.states.shape[1:]}, not ({width},)")
    if recorded.actions.shape[1:] != (environment.task.action_dim,):
        raise unfaithful(file, recorded, f"its controller takes {environment.task.action_dim} values a step")


def set_state(environment: RobosuiteEnvironment, state: np.ndarray) -> None:
    environment.task.sim.set_state_from_flattened(state)
    environment.task.sim.forward()


def from_states(environment: RobosuiteEnvironment, file: StateFile, number: int) -> Episode:
    """It counts as a success if one of its states is, or its last action makes it one."""
    restore(environment, file, recorded := file.read(number))
    solved = []

    def observations() -> Iterator[Observation]:
        for step, state in enumerate(recorded.states):
            set_state(environment, state)
            solved.append(environment.task._check_success())
            if (
                recorded.gripper is not None
                and (miss := np.linalg.norm(environment.gripper_pose[:3, 3] - recorded.gripper[step]))
                > GRIPPER_TOLERANCE
            ):
                raise unfaithful(
                    file, recorded, f"at step {step} the gripper is {1000 * miss:.0f} mm from where the file has it"
                )
            yield environment.observe()

    episode = Episode.from_steps(recorded.name, observations(), recorded.actions)
    return dataclasses.replace(episode, success=any(solved) or environment.step(recorded.actions[-1]))


def actions_succeed(environment: RobosuiteEnvironment, file: StateFile, number: int) -> bool:
    restore(environment, file, recorded := file.read(number))
    set_state(environment, recorded.states[0])
    return any(environment.step(action) for action in recorded.actions)


def demonstration(environment: RobosuiteEnvironment, file: StateFile, number: int) -> tuple[str, Episode | str]:
    try:
        episode = from_states(environment, file, number)
    except Damaged as damage:
        return file.episodes[number], str(damage)
    return episode.source_id, episode if episode.success else "it does not solve the task"
