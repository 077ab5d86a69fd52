"""`gap-jax run`: every stage in order, skipping those that are done.

Heavy modules are imported by the stage that needs them, so that a finished run answers at once.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_pipelines import buckets
from data_pipelines.errors import UserError
from data_pipelines.progress import say
from gap_jax import hosts, run_folder, sources
from gap_jax.config import check_values, to_json
from gap_jax.evaluation.protocol import Protocol, require_simulator
from gap_jax.sim import shifts
from gap_jax.sim.environment import describe
from gap_jax.sim.play import Setup
from gap_jax.sim.scenes import Simulators
from gap_jax.sim.workers import simulator_workers


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    config: Any
    folder: Path  # a local one, which this process holds
    source_content: str | None

    @property
    def trained(self) -> bool:
        return run_folder.is_trained(self.folder, self.config.train.steps)


def default_folder(config_name: str, config: Any) -> Path:
    name, _, variant = config_name.partition(":")
    subject = config.task or Path(config.data.path).stem
    return Path("runs") / "-".join(
        filter(None, [Path(name).stem, variant, subject.replace("/", "-"), f"seed{config.seed}"])
    )


@contextlib.contextmanager
def opened(config: Any, folder: Path, source_content: str | None, wait: bool = False) -> Iterator[Run]:
    """Holds the folder of a config that `sources.resolve` has completed."""
    first = not hosts.number()
    with (
        buckets.working_copy(folder, first, hosts.number()) as local,
        run_folder.exclusive(local, wait) if first else contextlib.nullcontext(),
    ):
        if buckets.is_remote(folder):
            hosts.anyone(False)  # every process has its copy before the first one writes
        else:
            hosts.require_shared(local)
        run_folder.require_same_config(local, to_json(config))
        run_folder.require_same_data(local, "source_content", source_content)
        yield Run(folder.name, config, local, source_content)


def check_scenes(config: Any, dataset: Any, array_keys: list[str], evaluating: bool) -> None:
    """Whatever would stop the evaluation is known before training."""
    if environment := dataset.spec.environment:
        Protocol.of(config).require_unseen(dataset.entries)
        if evaluating:
            require_simulator(dataset.spec)
        if evaluating and not environment.robot:  # the data was not made by this simulator
            with simulator_workers(1, environment.simulator) as worker:
                live, _ = worker.submit(describe, environment).result()
            Protocol.of(config).compare_environments(dataset.spec, live, array_keys)
        if evaluating and config.eval.shift != shifts.NONE:  # not every task can take every shift
            with Simulators() as simulators, simulators.scenes(environment, 1) as scenes:
                scenes.start({0: config.eval.first_seed}, Setup(config.eval.shift))
                scenes.wait()


def learn(runs: list[Run], last_stage: str) -> tuple[Path, dict[str, UserError]]:
    """Collects, pre-trains and trains runs that share a program, up to `last_stage`.

    Returns the dataset's folder and, by name, why some runs failed.
    """
    from gap_jax import runtime

    runtime.configure()
    from gap_jax import stages
    from gap_jax.backbones.backbone import Backbone
    from gap_jax.methods.base import make_method
    from gap_jax.training.loop import require_even_split

    config = runs[0].config
    if last_stage != "collect":
        # Whatever can be wrong with these is known before minutes are spent on the data.
        for name, group in config.items():
            if "batch_size" in getattr(group, "keys", list)() and (name != "pretrain" or not hosts.several()):
                require_even_split(f"{name}.batch_size", group.batch_size)
        backbone = Backbone(**config.backbone)
    demonstrations = sources.demonstrations(config)
    dataset = demonstrations.training
    learners = [stages.Learner(run.name, make_method(run.config, dataset.spec), run.folder) for run in runs]
    check_scenes(config, dataset, learners[0].method.array_keys, last_stage == "run")
    for run in runs:
        run_folder.require_same_data(run.folder, "fingerprint", dataset.fingerprint)
        if not hosts.number():
            data: dict[str, Any] = {"source_content": run.source_content, "fingerprint": dataset.fingerprint}
            data |= {
                "episodes": dataset.entries,
                "held_out": demonstrations.held_out,
                "rejected": demonstrations.left_out,
            }
            run_folder.write(run.folder / run_folder.CONFIG, to_json(run.config))
            run_folder.write(run.folder / run_folder.DATA, data)
    if last_stage == "collect":
        return dataset.folder, {}
    if demonstrations.held_out:
        say(f"Training on {len(dataset)} episodes; {len(demonstrations.held_out)} are held out to score the policy.")
    adapters = stages.starting_adapters(config, [run.folder for run in runs], backbone, bool(dataset.spec.cameras))
    return dataset.folder, {} if last_stage == "pretrain" else stages.train(learners, dataset, backbone, adapters)


def score(policy: Any, folder: Path, protocol: Protocol, out: Path, simulators: Simulators) -> None:
    from gap_jax.adapters.finder import KeypointFinder
    from gap_jax.evaluation.evaluate import evaluate
    from gap_jax.evaluation.held_out import evaluate_held_out
    from gap_jax.saved import ADAPTER

    if policy.spec.environment:
        finder = KeypointFinder(folder, policy.config.backbone.name) if (folder / ADAPTER).exists() else None
        evaluate(policy, protocol, out, simulators, finder)
    elif protocol.scoring != Protocol.of(policy.config).scoring:
        raise UserError(
            f"{folder} has no simulated task, and is scored on held-out episodes. Leave out the scene flags."
        )
    else:
        evaluate_held_out(policy, folder, protocol.videos, out)


def finish(run: Run, simulators: Simulators) -> None:
    """Evaluates a trained run on its own scenes, and writes its report."""
    evaluated = (run.folder / run_folder.RESULTS).exists()
    if not evaluated:
        from gap_jax.policy import Policy

        score(Policy.load(run.folder), run.folder, Protocol.of(run.config), run.folder, simulators)
    if not evaluated or not (run.folder / run_folder.REPORT).exists():
        from gap_jax.reports.run_report import write_report

        write_report(run.folder)


def run(config: Any, config_name: str, folder: Path | None, last_stage: str) -> Path:
    """Returns the path that a user wants next: the dataset, the run's folder, or its report."""
    source_content = sources.resolve(config)
    folder = folder or default_folder(config_name, config)
    with opened(config, folder, source_content) as own:
        if last_stage == "collect" or not own.trained:
            dataset, failures = learn([own], last_stage)
            if failures:
                raise failures[own.name]
        if last_stage != "run":
            return dataset if last_stage == "collect" else folder
        with Simulators() as simulators:
            finish(own, simulators)
    return folder / run_folder.REPORT


def evaluate_run(
    folder: Path, settings: dict[str, Any], out: Path | None, backbone: str | None, simulators: Simulators
) -> Path:
    """`gap-jax eval`. Other scenes than the run's own get a folder of their own, so no result is overwritten."""
    from gap_jax.policy import Policy
    from gap_jax.reports.run_report import write_report

    check_values({f"eval.{name}": value for name, value in settings.items()})
    with buckets.working_copy(folder) as local:
        policy = Policy.load(local, backbone)
        if not (local / run_folder.CONFIG).exists():
            raise UserError(f"{folder} is an export, and a report needs the run's logs. Give the run's own folder.")
        own = Protocol.of(policy.config)
        protocol = dataclasses.replace(own, **settings)
        name = "-".join(
            field if value is True else f"{field}{value}"
            for field, value in protocol.scoring.items()
            if value != own.scoring[field]
        )
        inside = Path(run_folder.EVALUATIONS, name) if name else Path()
        if name and out and out.resolve() == local.resolve():
            raise UserError(f"{folder} is kept for the run's own scenes. Choose another --out, or leave it out.")
        with run_folder.exclusive(target := out or local / inside):
            score(policy, local, protocol, target, simulators)
            write_report(local, target)
    return (out or folder / inside) / run_folder.REPORT
