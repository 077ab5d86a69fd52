"""`gap-jax run`: every stage in order, skipping those that are done.

Heavy modules are imported by the stage that needs them, so that a finished run answers at once.
"""

import dataclasses
from pathlib import Path
from typing import Any

from data_pipelines.errors import UserError
from data_pipelines.progress import say
from gap_jax import run_folder, sources
from gap_jax.config import check_values, to_json
from gap_jax.evaluation.protocol import Protocol, require_simulator
from gap_jax.sim.environment import describe
from gap_jax.sim.workers import simulator_workers


def default_folder(config_name: str, config: Any) -> Path:
    name, _, variant = config_name.partition(":")
    parts = [
        Path(name).stem,
        variant,
        (config.task or Path(config.data.path).stem).replace("/", "-"),
        f"seed{config.seed}",
    ]
    return Path("runs") / "-".join(filter(None, parts))


def learn(config: Any, folder: Path, source_content: str | None, last_stage: str) -> Path:
    """Collects, pre-trains and trains, up to `last_stage`. Returns where that stage's product lies."""
    from gap_jax import runtime

    runtime.configure()
    from gap_jax import stages
    from gap_jax.backbones.backbone import Backbone
    from gap_jax.methods.base import make_method
    from gap_jax.training.loop import require_even_split

    if last_stage != "collect":
        # Whatever can be wrong with these is known before minutes are spent on the data.
        for name, group in config.items():
            if "batch_size" in getattr(group, "keys", list)():
                require_even_split(f"{name}.batch_size", group.batch_size)
        backbone = Backbone(**config.backbone)
    demonstrations = sources.demonstrations(config)
    dataset = demonstrations.training
    method = make_method(config, dataset.spec)
    if environment := dataset.spec.environment:
        Protocol.of(config).require_unseen(dataset.entries)
        if last_stage == "run":
            require_simulator(dataset.spec)
        if last_stage == "run" and not environment.robot:  # the data was not made by this simulator
            with simulator_workers(1) as worker:
                live, _ = worker.submit(describe, environment).result()
            Protocol.of(config).compare_environments(dataset.spec, live, method.array_keys)
    run_folder.require_same_data(folder, "fingerprint", dataset.fingerprint)
    data = {
        "source_content": source_content,
        "fingerprint": dataset.fingerprint,
        "folder": str(dataset.folder.resolve()),
    }
    episodes = {"episodes": dataset.entries, "held_out": demonstrations.held_out, "rejected": demonstrations.left_out}
    run_folder.write(folder / run_folder.CONFIG, to_json(config))
    run_folder.write(folder / run_folder.DATA, data | episodes)
    if last_stage == "collect":
        return dataset.folder
    if demonstrations.held_out:
        say(f"Training on {len(dataset)} episodes; {len(demonstrations.held_out)} are held out to score the policy.")
    adapters = stages.pretrained_adapters(config, folder, backbone, bool(dataset.spec.cameras))
    if last_stage != "pretrain":
        stages.train(method, folder, dataset, backbone, adapters)
    return folder


def score(policy: Any, folder: Path, protocol: Protocol, out: Path) -> None:
    from gap_jax.evaluation.evaluate import evaluate
    from gap_jax.evaluation.held_out import evaluate_held_out

    if policy.spec.environment:
        evaluate(policy, protocol, out)
    elif protocol.scoring != Protocol.of(policy.config).scoring:
        raise UserError(
            f"{folder} has no simulated task, and is scored on held-out episodes. Leave out the scene flags."
        )
    else:
        evaluate_held_out(policy, folder, protocol.videos, out)


def run(config: Any, config_name: str, folder: Path | None, last_stage: str) -> Path:
    """Returns the path that a user wants next: the dataset, the run's folder, or its report."""
    source_content = sources.resolve(config)
    folder = folder or default_folder(config_name, config)
    with run_folder.exclusive(folder):
        run_folder.require_same_config(folder, to_json(config))
        run_folder.require_same_data(folder, "source_content", source_content)
        trained = (folder / "checkpoints" / str(config.train.steps)).exists()
        product = folder if trained and last_stage != "collect" else learn(config, folder, source_content, last_stage)
        if last_stage != "run":
            return product
        evaluated = (folder / run_folder.RESULTS).exists()
        if not evaluated:
            from gap_jax.policy import Policy

            score(Policy.load(folder), folder, Protocol.of(config), folder)
        if not evaluated or not (folder / run_folder.REPORT).exists():
            from gap_jax.reports.run_report import write_report

            write_report(folder)
    return folder / run_folder.REPORT


def evaluate_run(
    folder: Path, settings: dict[str, Any], allow_mismatch: bool, out: Path | None, backbone: str | None
) -> Path:
    """`gap-jax eval`. Other scenes than the run's own get a folder of their own, so no result is overwritten."""
    from gap_jax.policy import Policy
    from gap_jax.reports.run_report import write_report

    check_values({f"eval.{name}": value for name, value in settings.items()})
    policy = Policy.load(folder, backbone)
    own = Protocol.of(policy.config)
    protocol = dataclasses.replace(own, **settings, allow_mismatch=allow_mismatch)
    name = "-".join(f"{field}{value}" for field, value in protocol.scoring.items() if value != own.scoring[field])
    out = out or (folder / "evaluations" / name if name else folder)
    if name and out.resolve() == folder.resolve():
        raise UserError(f"{folder} is kept for the run's own scenes. Choose another --out, or leave it out.")
    with run_folder.exclusive(out):
        score(policy, folder, protocol, out)
        return write_report(folder, out)
