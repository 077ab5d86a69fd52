"""serve, export and keypoints."""

import argparse
import dataclasses
import os
from typing import Any

from data_pipelines.options import Options
from gap_jax.commands.paths import local_argument
from gap_jax.commands.runs import BACKBONE_HELP

KEY_MAP_FLAGS = ("camera", "map", "rotation", "opening_range", "calibration", "flip")
SOURCE_HELP = "a run's folder, an export, or an export's Hugging Face name"


def serve(arguments: argparse.Namespace) -> None:
    from gap_jax.policy import Policy
    from gap_jax.serving.server import KEY_VARIABLE, Service, listen
    from gap_jax.serving.session import Workspace
    from gap_jax.serving.translation import Translation

    options = Options(**{name: value for name in KEY_MAP_FLAGS if (value := getattr(arguments, name)) is not None})
    api_key = os.environ.get(KEY_VARIABLE)
    listen(arguments.host, arguments.port, api_key).close()  # a taken port is known before the wait for compilation
    policy = Policy.load(arguments.source, arguments.backbone)
    workspace = Workspace.of(arguments.workspace, policy) if arguments.workspace else None
    service = Service(Translation(policy, options, arguments.channels_first, arguments.resize), workspace, api_key)
    with service.on(listener := listen(arguments.host, arguments.port, api_key)) as server:
        print(f"Serving on ws://{arguments.host}:{listener.getsockname()[1]}", flush=True)
        server.serve_forever()


def export(arguments: argparse.Namespace) -> None:
    from gap_jax.saved import export

    print(export(arguments.source, arguments.destination))


def keypoints(arguments: argparse.Namespace) -> None:
    from gap_jax.adapters.finder import KeypointFinder
    from gap_jax.reports.keypoint_video import draw_on_video

    finder = KeypointFinder(arguments.source, arguments.backbone)
    print(draw_on_video(finder, arguments.video, arguments.out, arguments.mount))


def register(add_command: Any) -> None:
    command = add_command("serve", "serve a policy over openpi's websocket protocol", serve)
    command.add_argument("source", metavar="DIR", help=SOURCE_HELP)
    command.add_argument("--host", default="127.0.0.1", help="any but loopback needs a key in GAP_JAX_API_KEY")
    command.add_argument("--port", type=int, default=8000)
    for field in dataclasses.fields(Options):
        if field.name in KEY_MAP_FLAGS:
            command.add_argument(f"--{field.name}", **field.metadata)
    command.add_argument("--channels_first", action="store_true", help="frames come as (3, height, width)")
    command.add_argument("--resize", action="store_true", help="scale frames to the policy's size, as convert does")
    corners = ("X0", "Y0", "Z0", "X1", "Y1", "Z1")
    command.add_argument("--workspace", type=float, nargs=6, metavar=corners, help="a box that the gripper stays in")
    command.add_argument("--backbone", help=BACKBONE_HELP)

    command = add_command("export", "write a policy as safetensors and JSON", export)
    command.add_argument("source", metavar="DIR")
    command.add_argument("destination", type=local_argument, metavar="OUT")

    command = add_command("keypoints", "draw the pre-trained adapter's keypoints on a video", keypoints)
    command.add_argument("source", metavar="DIR", help=SOURCE_HELP)
    command.add_argument("video", type=local_argument, metavar="VIDEO")
    command.add_argument("out", type=local_argument, metavar="OUT.mp4")
    command.add_argument("--mount", choices=("fixed", "wrist"), default="fixed", help="where the camera was")
    command.add_argument("--backbone", help=BACKBONE_HELP)
