"""Plays ManiSkill scenes through `gap-jax serve` and openpi's own client, beside local inference: RUN SCENES STEPS.

The client needs NumPy 1, so it lives in the Python that GAP_JAX_TEST_OPENPI names, and relays messages over pipes. A
fourth argument is for a trained run: episodes are then not announced, and that many more requests follow while the
server's memory is read.
"""

import json
import os
import subprocess
import sys

import numpy as np
import psutil

import gap_jax
from gap_jax.serving import protocol
from gap_jax.sim.play import execute, start
from gap_jax.sim.workers import simulator_workers

RELAY = """
import sys
from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy

client = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]))
for line in sys.stdin:
    print(msgpack_numpy.packb(client.infer(msgpack_numpy.unpackb(bytes.fromhex(line)))).hex(), flush=True)
"""


def ask(client, observation):
    print(protocol.pack(observation).hex(), file=client.stdin, flush=True)
    return protocol.unpack(bytes.fromhex(client.stdout.readline()))["actions"]


def play(client, policy, worker, seed, steps, announce):
    """Whether it succeeded, how far the two policies differed, and what they saw."""
    spec, difference, seen = policy.spec.environment, 0.0, []
    policy.reset()
    outcome, observation = worker.submit(start, spec, seed).result()
    while len(seen) * 8 < steps and not any(outcome.successes):
        actions = ask(client, observation | {"reset": announce and not seen})
        seen.append(observation)
        difference = max(difference, float(np.abs(actions - policy.infer(observation)["actions"]).max()))
        outcome, observation = worker.submit(execute, actions[:8], True).result()
    return any(outcome.successes), difference, seen


if __name__ == "__main__":
    run, count, steps, *more = sys.argv[1], *map(int, sys.argv[2:])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-m", "gap_jax", "serve", run, "--port=0"], **pipes)
    try:
        port = server.stdout.readline().rpartition(":")[2].strip()
        relay = [os.environ["GAP_JAX_TEST_OPENPI"], "-c", RELAY, port]
        with subprocess.Popen(relay, **pipes) as client, simulator_workers(1) as worker:
            policy, memory = gap_jax.load_policy(run), []
            successes, differences, seen = zip(
                *(play(client, policy, worker, 50_000 + n, steps, not more) for n in range(count)), strict=True
            )
            for number in range(sum(more)):
                ask(client, seen[0][number % len(seen[0])])
                memory += [psutil.Process(server.pid).memory_info().rss >> 20] * (number % 200 == 199)
    finally:
        server.terminate()
    print(json.dumps({"successes": sum(successes), "largest_difference": max(differences), "server_mb": memory}))
