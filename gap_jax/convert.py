"""`gap-jax convert`: reads a source, has the simulator replay it where that is needed and possible, and writes RLDS."""

import contextlib
import dataclasses
from pathlib import Path

from data_pipelines import conversion, rlds, robosuite_h5
from data_pipelines.errors import UserError, how_to_install
from data_pipelines.options import MAX_SIDE, Options
from data_pipelines.readers import maniskill, robomimic
from data_pipelines.readers.base import Source
from data_pipelines.readers.detection import open_source
from gap_jax.sim.environment import installed_version
from gap_jax.sim.redrawn_source import redrawn
from gap_jax.sim.renderer import simulator_installed
from gap_jax.sim.replayed_source import replayed

WITHOUT_FRAMES = "`gap-jax convert --no_replay` converts its actions without frames."


@dataclasses.dataclass(frozen=True)
class Replay:
    enabled: bool = True
    image_size: int = 224
    control_mode: str | None = None  # to convert the actions to


def with_frames(source: Source, replay: Replay) -> contextlib.AbstractContextManager[Source]:
    can_replay = (
        replay.enabled and source.format == maniskill.FORMAT and source.details["task"] and simulator_installed()
    )
    if replay.control_mode and not can_replay:
        raise UserError("--to_control_mode replays a ManiSkill file. It needs one, the simulator, and no --no_replay.")
    if not 0 < replay.image_size <= MAX_SIDE // 2:
        raise UserError(f"--replay_size is {replay.image_size}. Give from 1 to {MAX_SIDE // 2} pixels.")
    if can_replay:
        return replayed(source, replay.image_size, replay.control_mode)
    if replay.enabled and source.format == maniskill.FORMAT and not source.details["stored"]["observations"]:
        raise UserError(
            f"{source.path} has no observations, and replaying its states needs its task's name and ManiSkill. "
            f"{how_to_install('maniskill')}. {WITHOUT_FRAMES}"
        )
    if replay.enabled and source.format in robomimic.FORMATS:
        if not (obstacle := robosuite_h5.obstacle(source, installed_version("robosuite"))):
            return redrawn(source, replay.image_size)
        if source.format == robomimic.RAW:
            raise UserError(
                f"{source.path} has no observations, and cannot be replayed for them: {obstacle}. Extract them with "
                f"robomimic's dataset_states_to_obs.py in the version that recorded it. {WITHOUT_FRAMES}"
            )
        note = f"Its own observations were kept, and there is no simulator to score a policy in: {obstacle}."
        source = dataclasses.replace(source, notes=[*source.notes, note])
    return contextlib.nullcontext(source)


def convert(
    path: Path, destination: Path, options: Options, replay: Replay, skip_damaged: bool = False, overwrite: bool = False
) -> rlds.Dataset:
    source = open_source(path, options)
    assert source.path is not None
    conversion.require_free(destination, [source.path], overwrite)  # before a simulator is started
    with with_frames(source, replay) as complete:
        return conversion.convert(complete, destination, options, skip_damaged, overwrite)
