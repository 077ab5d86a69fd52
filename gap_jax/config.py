"""Loads a config with its command-line overrides, and refuses bad values before any work starts."""

import functools
import importlib.util
import json
import math
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from data_pipelines import buckets
from data_pipelines.errors import UserError, suggestion
from data_pipelines.records import flatten
from gap_jax.configs.common import common_config
from gap_jax.sim import shifts

SHIPPED = Path(__file__).parent / "configs"
MAX_SEED = 2**31 - 1
MODELS = ("backbone.name", "affordance.text_encoder")  # a path, or a Hugging Face name
PATHS = ("data.path", "proxy.path", "affordance.path", *MODELS)
# Runs that differ only in these train in one program.
PACKED = ("seed", "train.learning_rate", "train.weight_decay", "heatmaps.learning_rate", "closeups.learning_rate")
WORDS = ("adapter.prompts", "adapter.regions")  # every other tuple has numbers
CHOICES = {
    "adapter.proprioception": ("plain", "none", "geoprop"),
    "adapter.pooler": ("keypoints", "average", "attention"),
    "backbone.dtype": ("auto", "float32", "bfloat16"),
    "head.denoiser": ("mlp", "unet"),
    "head.prediction": ("noise", "sample"),
    "head.sampler": ("ddim", "ddpm"),
    "proxy.scene": ("varied", "same_table", "other_table", "robomimic"),
}
# By the last part of a field's name. Every other number may also be zero, and only layers may be negative.
POSITIVE = {
    "batch_size", "checkpoint_every", "diffusion_steps", "episodes", "execute_steps", "expert_demos", "heads",
    "horizon", "image_size", "keypoints", "learning_rate", "max_steps", "noise_draws", "num_demos", "num_envs",
    "sample_steps", "steps", "stride", "width", "widths",
}  # fmt: skip
UPPER_LIMITS = {"image_size": 2048, "seed": MAX_SEED, "first_seed": MAX_SEED, "num_envs": 4096, "horizon": 1024}


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.py") if path.stem not in ("__init__", "common"))


def to_json(config: ConfigDict) -> dict[str, Any]:
    return json.loads(json.dumps(config.to_dict()))


def parse_flags(source: str, overrides: list[str]) -> ConfigDict:
    arguments, values = ["gap-jax", f"--config={source}", *overrides], flags.FlagValues()
    holder = config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=arguments)
    if unused := values(arguments)[1:]:
        raise UserError(f"Unexpected argument {unused[0]!r}. Write overrides as --config.FIELD=VALUE.")
    return holder.value


def parse(source: str, overrides: list[str]) -> ConfigDict:
    """`source` is a shipped name or a file, with an optional `:variant`."""
    name, colon, variant = source.partition(":")
    path = SHIPPED / f"{name}.py" if name in shipped_names() else Path(name).expanduser()
    if not path.is_file():
        raise UserError(
            f"There is no config {name!r}. {suggestion(name, shipped_names())}"
            f"Give a file, or one of: {', '.join(shipped_names())}."
        )
    source = f"{path}{colon}{variant}"
    try:
        fields = [field for field, _ in flatten(parse_flags(source, []).to_dict())]
    except Exception as error:  # a config file is the user's own code
        hint = (
            f"Check that it has the variant {variant!r}." if variant else "Its get_config() must return a ConfigDict."
        )
        raise UserError(f"{path} cannot be loaded ({error!r}). {hint}") from None
    for override in overrides:
        flag = override.partition("=")[0]
        field = flag.partition("config.")[2].partition("[")[0]
        if flag.startswith("--") and field not in fields:
            raise UserError(
                f"Unknown option or field {flag}. {suggestion(field, fields)}"
                "docs/configuration.md lists the fields, and --help the options."
            )
    try:
        return parse_flags(source, overrides)
    except (flags.Error, IndexError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(f"Bad override: {error}. Give a value of the field's own type.") from None


def load(source: str, overrides: list[str]) -> ConfigDict:
    validate(config := parse(source, overrides))
    return config


def located(field: str, path: str | None) -> str | None:
    """One of `PATHS`, made independent of the working directory."""
    if not path or (field in MODELS and not Path(path).expanduser().exists()):
        return path
    if not (resolved := buckets.absolute(buckets.locate(path))).exists():
        raise UserError(f"{field} is {path}, which does not exist. Check the path.")
    return str(resolved)


def check_number(field: str, value: Any) -> None:
    name = field.rpartition(".")[2]
    positive = name in POSITIVE and field not in ("pretrain.steps", "adapter.noise.keypoints")
    if not math.isfinite(value) or (value < 0 and name != "layers") or (positive and value == 0):
        raise UserError(f"{field} is {value}. Give a {'positive number' if positive else 'number of 0 or more'}.")
    if value > UPPER_LIMITS.get(name, math.inf):
        raise UserError(f"{field} is {value}. Give at most {UPPER_LIMITS[name]}.")


def check_values(values: dict[str, Any]) -> None:
    for field, value in values.items():
        if field in CHOICES and value not in CHOICES[field]:
            raise UserError(f"{field} is {value!r}. Choose from: {', '.join(CHOICES[field])}.")
        if field == "eval.shift":
            shifts.parse(value)
        if field in WORDS:
            if not all(isinstance(item, str) and item.strip() for item in value):
                raise UserError(f"""{field} is {value}. Give words, as in --config.{field}="('hold',)".""")
        elif isinstance(value, tuple | list) and not (value and all(isinstance(item, int) for item in value)):
            raise UserError(f'{field} is {value}. Give whole numbers, as in --config.{field}="(1,2)".')
        for number in value if isinstance(value, tuple | list) else [value]:
            if isinstance(number, int | float):
                check_number(field, number)


@functools.cache
def required_fields() -> list[str]:
    return ["name", "method", *dict(flatten(common_config().to_dict()))]


def validate(config: ConfigDict) -> None:
    values = dict(flatten(config.to_dict()))
    if missing := [field for field in required_fields() if field not in values]:
        raise UserError(
            f"The config lacks {', '.join(missing)}. Start from a shipped one, such as gap_jax.configs.gap."
        )
    if not config.method.isidentifier() or not importlib.util.find_spec(f"gap_jax.methods.{config.method}"):
        raise UserError(f"Unknown method {config.method!r}. Choose a method with --config=NAME instead.")
    check_values(values)
    head = config.head
    rules = {
        "Only the keypoints pooler can be pre-trained, so with another pretrain.steps must be 0": (
            config.adapter.pooler == "keypoints" or not config.pretrain.steps
        ),
        "pretrain.loss_weights must not all be 0": any(config.pretrain.loss_weights.values()),
        "execute_steps must not exceed head.horizon": config.execute_steps <= head.horizon,
        "head.sample_steps must not exceed head.diffusion_steps": head.sample_steps <= head.diffusion_steps,
        "adapter.keypoints takes two counts, the gripper's and the object's": len(config.adapter.keypoints) == 2,
        "With the U-Net, head.horizon must halve at every level and head.widths be multiples of 8": (
            head.denoiser != "unet"
            or not (head.horizon % 2 ** (len(head.widths) - 1) or any(w % 8 for w in head.widths))
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise UserError(f"{rule}. Change the config to match.")
