"""From a reader's columns, under the source's names, to the episode schema."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines import calibration, control_modes, pictures
from data_pipelines.columns import MAX_VALUES, find, is_numbers, load, mapped_arrays, short_name
from data_pipelines.episode import (
    GOAL,
    GRIPPER_OPENING,
    GRIPPER_POSE,
    STATE,
    ActionSpec,
    Camera,
    DatasetSpec,
    Episode,
)
from data_pipelines.errors import Damaged, UserError, suggestion
from data_pipelines.options import Options
from data_pipelines.readers.base import ACTION, RawEpisode, Source

ROLES = (ACTION, STATE, GRIPPER_POSE, GRIPPER_OPENING, GOAL)
WIDTHS = {GRIPPER_POSE: 7, GRIPPER_OPENING: 1}
CALIBRATION_SHAPES = {"intrinsics": (3, 3), "extrinsics": (4, 4)}
NEITHER = f"it is neither RGB frames nor up to {MAX_VALUES} numbers a step."
WRIST_NAMES = re.compile("wrist|hand|gripper", re.IGNORECASE)


def check_schema_array(key: str, values: np.ndarray) -> None:
    shape = CALIBRATION_SHAPES.get(key.rpartition("_")[2], (WIDTHS.get(key, values.shape[1]),))
    if values.shape[1:] != shape:
        raise UserError(f"{key} has the shape {values.shape[1:]} at each step. It must have {shape}.")
    if not (finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
        raise Damaged(f"its {key} is not finite at step {np.argmin(finite)}")
    if key == GRIPPER_POSE and np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1).max() > 0.01:
        raise Damaged("its gripper_pose does not end in a unit quaternion; check --map and --rotation")
    if key == GRIPPER_OPENING and not -0.2 < values.min() <= values.max() < 1.2:
        raise UserError(
            f"gripper_opening runs from {values.min():g} to {values.max():g}, and must be 0 when shut and 1 when open. "
            "Give its two ends as --opening_range SHUT OPEN."
        )


class Mapping:
    """Turns the episodes of one source into ours, and says what it did on the way."""

    def __init__(self, source: Source, options: Options):
        self.source, self.given = source, options.given()
        self.options = Options(**source.defaults | self.given)
        self.roles = source.roles | options.assignments("map")
        self.renamed = options.assignments("camera")
        self.calibrations = calibration.read(Path(options.calibration).expanduser()) if options.calibration else {}
        if unknown := [key for key in self.roles if key not in ROLES]:
            raise UserError(f"--map has no key {unknown[0]}. {suggestion(unknown[0], ROLES)}Keys: {', '.join(ROLES)}.")
        if unfit := [name for name in self.renamed if not name.isidentifier() or name in ROLES]:
            raise UserError(f"A camera cannot be named {unfit[0]!r}. Use letters, digits and _, as in wrist_image.")

    def schema_arrays(self, raw: RawEpisode, used: set[str]) -> dict[str, np.ndarray]:
        arrays = {key: load(key, column) for key, column in raw.known.items() if key not in self.roles}
        mapped = mapped_arrays(self.roles, raw.known | raw.columns, self.options, used)
        if ACTION not in (arrays := arrays | mapped):
            raise UserError(
                f"No actions were found. Name them with --map action=SOURCE, from: {', '.join(raw.columns)}."
            )
        for key, values in arrays.items():
            check_schema_array(key, values)
        return arrays

    def camera_sources(self, raw: RawEpisode) -> dict[str, str]:
        found = {key: column for key, column in raw.columns.items() if pictures.is_camera(column)}
        chosen = {name: find(key, found) for name, key in self.renamed.items()}
        for key in [] if chosen else found:
            chosen[free_name(key, {*ROLES, *chosen})] = key
        for flag, names in {"--wrist": self.options.wrist, "The calibration file": self.calibrations}.items():
            if unknown := [name for name in names if name not in chosen]:
                raise UserError(f"{flag} names the camera {unknown[0]!r}. The cameras are: {', '.join(chosen)}.")
        return chosen

    def camera(self, name: str, key: str, layout: pictures.Layout, steps: int, arrays: dict[str, Any]) -> Camera:
        """Also puts its calibration into `arrays`."""
        declared = {camera.name: camera for camera in (self.source.spec.cameras if self.source.spec else [])}
        guessed = Camera(key, 0, 0, "wrist" if WRIST_NAMES.search(f"{name} {key}") else "fixed")
        old = declared.get(key, guessed)
        mount = "wrist" if name in self.options.wrist else old.mount
        camera = Camera(name, layout.size[1], layout.size[0], mount, old.distortion, layout.encoding)
        if given := self.calibrations.get(name):
            if given.size != layout.source_size:
                raise UserError(
                    f"{name} was calibrated at {given.size[0]} x {given.size[1]}, but its frames are "
                    f"{layout.source_size[0]} x {layout.source_size[1]}. Give the camera_matrix of the recorded size."
                )
            arrays[camera.intrinsics] = np.tile(given.intrinsics, (steps, 1, 1))
            arrays[camera.extrinsics] = given.extrinsics(steps, arrays.get(GRIPPER_POSE))
            camera = dataclasses.replace(camera, mount=given.mount, distortion=given.distortion)
        if camera.intrinsics in arrays:
            arrays[camera.intrinsics] = pictures.rescaling(layout.source_size, layout.size) @ arrays[camera.intrinsics]
        return camera

    def action_spec(self, size: int) -> ActionSpec:
        if self.roles.get(ACTION, ACTION) != self.source.roles.get(ACTION, ACTION):
            # Other columns, or the same in another order, do not mean what the source says that its actions mean.
            mode, scale = self.given.get("control_mode"), self.given.get("action_scale")
            own = dataclasses.replace(self.options, control_mode=mode, action_scale=scale)
            return control_modes.describe(own, size, insist=True)
        declared = self.source.spec and self.source.spec.actions
        if (
            declared
            and declared.size == size
            and not {"control_mode", "action_scale", "gripper_open"} & set(self.given)
        ):
            return dataclasses.replace(declared, rate_hz=self.options.rate or declared.rate_hz)
        return control_modes.describe(self.options, size, insist="control_mode" in self.given)

    def __call__(self, raw: RawEpisode) -> tuple[Episode, DatasetSpec, list[str]]:
        used: set[str] = set()
        arrays, sources = self.schema_arrays(raw, used), self.camera_sources(raw)
        notes = list(raw.notes)
        notes += [f"{key} was narrowed from float64 to float32." for key, x in arrays.items() if loses_digits(x)]
        actions = arrays.pop(ACTION).astype(np.float32)
        steps = len(actions)
        others = {}
        for key, column in raw.columns.items():
            if key in used or key in sources.values():
                continue
            if is_numbers(column) and not pictures.is_camera(column):
                others[key] = load(key, column)
            else:
                notes.append(
                    f"{key} was left out: " + ("--camera does not name it." if pictures.is_camera(column) else NEITHER)
                )
        lengths = (
            arrays
            | others
            | {"rewards": raw.rewards, "language": None if isinstance(raw.language, str) else raw.language}
        )
        if uneven := [key for key, values in lengths.items() if values is not None and len(values) != steps]:
            raise Damaged(f"it has {len(lengths[uneven[0]])} rows of {uneven[0]} for {steps} actions")  # type: ignore[arg-type]

        # A camera's own calibration follows it to its new name.
        moved = {f"{key}_{part}": f"{name}_{part}" for name, key in sources.items() for part in CALIBRATION_SHAPES}
        arrays = {moved.get(key, key): values for key, values in arrays.items() if key in ROLES or key in moved}
        frames, cameras, bytes_left = {}, [], pictures.MAX_EPISODE_BYTES
        for name, key in sources.items():
            try:
                frames[name], layout = pictures.encode(raw.columns[key], steps, self.options, bytes_left)
            except Damaged as error:
                raise Damaged(f"camera {key}: {error}") from None
            bytes_left -= sum(map(len, frames[name].encoded))
            cameras.append(self.camera(name, key, layout, steps, arrays))
        arrays = {key: values.astype(np.float32) for key, values in arrays.items()}
        for key, values in others.items():
            name = free_name(key, {*ROLES, *moved.values(), *frames, *arrays})
            arrays[name] = values.astype(np.promote_types(values.dtype, np.float32))

        language = self.options.language or raw.language
        episode = Episode(
            raw.name, frames, arrays, actions, raw.scene_seed, raw.success, language, raw.rewards, raw.split
        )
        if self.options.drop_last_step:
            if steps == 1:
                raise Damaged("it has only its closing step")
            episode = episode.select(np.arange(steps - 1))
        spec = DatasetSpec(
            cameras,
            {key: list(values.shape[1:]) for key, values in sorted(arrays.items())},
            self.action_spec(actions.shape[1]),
            self.source.spec.environment if self.source.spec else None,
            doubles=sorted(key for key, values in arrays.items() if values.dtype == np.float64),
        )
        return episode, spec, notes


def free_name(key: str, taken: set[str]) -> str:
    """A name of the schema promises its meaning, so a source's column does not get one unasked."""
    name = short_name(key)
    while name in taken:
        name = f"source_{name}"
    return name


def loses_digits(values: np.ndarray) -> bool:
    return values.dtype == np.float64 and bool((values.astype(np.float32) != values).any())
