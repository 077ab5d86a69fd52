"""`make bench`: times the parts on random weights and arrays, and whole commands beside their plain rivals.

With --parts_only it needs no dataset, download, simulator, TFDS or Grain. Compilation is reported apart.
"""

import argparse
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import limits
import side_by_side
from parts import UNET, PlainBatches, action_chunk, time_backbone, time_calls, time_sampler, time_training

from data_pipelines import storage
from data_pipelines.batches import batches
from gap_jax import runtime
from gap_jax.precision import fast_dtype


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    parser.add_argument("--steps", type=int, default=250, help="of each training case; at least 100")
    parser.add_argument("--parts_only", action="store_true")
    parser.add_argument(
        "--only", default="", help="a pattern for the names of the cases; the others keep their figures"
    )
    parser.add_argument("--peer", help="a Python with benchmarks/peers/requirements.txt and LeRobot")
    parser.add_argument("--peer_modes", nargs="+", choices=side_by_side.MODES, default=side_by_side.MODES)
    arguments = parser.parse_args()
    make_batches = PlainBatches if arguments.parts_only else batches
    runtime.configure()
    cases: dict[str, Callable[[], dict[str, Any]]] = {
        "train_gap": lambda: time_training("gap", [], arguments.steps, make_batches),
        "train_gap_unet": lambda: time_training("gap", UNET, arguments.steps, make_batches),
        "train_gap_8_seeds": lambda: time_training("gap", [], arguments.steps, make_batches, seeds=8),
        "action_chunk": lambda: time_calls(action_chunk()),
        "backbone_small_batch_2": lambda: time_backbone(384, 2),
        "backbone_small_batch_64": lambda: time_backbone(384, 64),
        "backbone_base_batch_2": lambda: time_backbone(768, 2),
        "sampler_mlp_ddim_10": time_sampler,
        "sampler_unet_ddim_10": lambda: time_sampler(denoiser="unet", widths=(64, 128, 256)),
        "limits": lambda: limits.time_limits(make_batches),
    }
    if arguments.peer:
        cases |= side_by_side.Peer(arguments.peer, arguments.peer_modes, make_batches).cases()
    if not arguments.parts_only:
        import commands
        import conversion
        import evaluation
        import streaming
        import sweeps

        cases |= commands.cases() | {
            "train_gap_streamed": streaming.time_streaming,
            "convert_vs_tfds": conversion.time_conversion,
            "sweep_vs_cold_commands": sweeps.time_seeds,
            "sweep_of_2000_runs": sweeps.time_bookkeeping,
            "eval_vs_plain_loop": evaluation.time_evaluation,
        }
    results = storage.read_json(arguments.out) if arguments.only and arguments.out.exists() else {"details": {}}
    machine = {
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "cores": len(os.sched_getaffinity(0)),
        "backbone_dtype": fast_dtype(),
        "jax": jax.__version__,
    }
    for name in filter(re.compile(arguments.only).search, cases):
        results["details"][name] = found = cases[name]() | machine
        results |= {name: found["ratio"]} if "ratio" in found else {}
        print(name, json.dumps(found), flush=True)
        storage.write_json(arguments.out, results)
    print(arguments.out)


if __name__ == "__main__":
    main()
