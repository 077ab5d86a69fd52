"""A control loop that asks for the next chunk early, so that the arm never waits for the policy.

    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    client = WebsocketClientPolicy("127.0.0.1", 8000)
    run_episode(client, client.get_server_metadata(), robot, steps=300, lead=4)

`robot.observe()` returns what the server's handshake lists, and `robot.step(action)` takes one control period.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np


def run_episode(policy, metadata, robot, steps, lead):
    """`lead` control periods must be longer than a request takes: 4 cover 130 ms at 30 Hz."""
    period = metadata["execute_steps"]
    if not 0 < lead < period or lead + period > metadata["horizon"]:
        raise ValueError("lead must be less than execute_steps, and the two together must fit the horizon")
    followed, seen = metadata["history_keys"], []

    def message():
        """Keys that the policy follows have a row for each step since the last message."""
        whole = seen[-1] | {key: np.stack([observation[key] for observation in seen]) for key in followed}
        seen.clear()
        return whole

    with ThreadPoolExecutor(1) as background:
        for step in range(steps):
            if followed or step % period == 0:
                seen.append(robot.observe())
            if not step:
                chunk, planned_at = policy.infer(message() | {"reset": True})["actions"], 0
            elif step % period == 0:
                request = background.submit(policy.infer, message())
            elif step > period and step % period == lead:
                # The old chunk has covered the new one's first `lead` steps.
                chunk, planned_at = request.result()["actions"], step - lead
            robot.step(chunk[step - planned_at])
