"""Keypoint metrics of differently pre-trained adapters, all on the same frames: those of one trained run's rollouts.

python benchmarks/adapters.py RUN losses     # the loss ablation, and our further terms
python benchmarks/adapters.py RUN proxies    # each simulator's proxy, in the simulator of RUN
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import gap_jax
from gap_jax import config as configs
from gap_jax import stages
from gap_jax.backbones.backbone import Backbone
from gap_jax.configs.sweeps import losses
from gap_jax.evaluation.evaluate import survey
from gap_jax.evaluation.protocol import Protocol
from gap_jax.reports.evidence import keypoint_table
from gap_jax.sim.scenes import Simulators

VARIANTS = {
    "losses": losses.VARIANTS,
    "proxies": {"ManiSkill's proxy": {}, "robosuite's proxy": {"proxy.scene": "robomimic"}},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("variants", choices=VARIANTS)
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    policy, finders = gap_jax.load_policy(arguments.run), {}
    for name, fields in VARIANTS[arguments.variants].items():
        config = configs.load("gap", [f"--config.{field}={value}" for field, value in fields.items()])
        with tempfile.TemporaryDirectory() as folder:
            stages.starting_adapters(config, [Path(folder)], Backbone(**config.backbone), cameras=True)
            finders[name] = gap_jax.load_keypoints(folder)
    protocol = dataclasses.replace(Protocol.of(policy.config), keypoint_episodes=arguments.episodes)
    with Simulators() as simulators, simulators.scenes(policy.spec.environment, 1) as scenes:
        print(keypoint_table([("", [survey(policy, scenes, protocol, 10_000, [], finders)])]).markdown())


if __name__ == "__main__":
    main()
