"""`gap-jax serve`: a policy behind openpi's websocket protocol, with an episode for each connection."""

import contextlib
import hmac
import ipaddress
import logging
import socket
import threading
import time
import traceback
from http import HTTPStatus
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import Server, ServerConnection, serve

from data_pipelines.errors import UserError
from data_pipelines.progress import say
from gap_jax.serving import protocol
from gap_jax.serving.session import Session, Workspace
from gap_jax.serving.translation import Translation

KEY_VARIABLE = "GAP_JAX_API_KEY"
MAX_MESSAGE_BYTES = 2**26  # answered with an error; at twice this, the connection is closed unread
MAX_CONNECTIONS = 64


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not api_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise UserError(
                f"On {host}, anyone who reaches this machine could call the policy. Set {KEY_VARIABLE} to a secret."
            )
        return socket.create_server(address, family=family)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from None


class Service:
    def __init__(self, translation: Translation, workspace: Workspace | None, api_key: str | None):
        self.translation, self.workspace, self.api_key = translation, workspace, api_key
        self.places = threading.BoundedSemaphore(MAX_CONNECTIONS)
        policy = translation.policy
        policy.fork().infer(policy.example_observation())  # compiles, so that no robot waits for it
        self.handshake = protocol.pack(policy.metadata | {"inputs": translation.inputs()})

    def admit(self, connection: ServerConnection, request: Any) -> Any:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        offered = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self.api_key and not hmac.compare_digest(offered, f"Api-Key {self.api_key}".encode()):
            return connection.respond(
                HTTPStatus.UNAUTHORIZED, "Send the server's key as `Authorization: Api-Key KEY`.\n"
            )
        return None

    def reply(self, session: Session, content: bytes | str) -> bytes | str:
        """Text is an error. The client may go on after one."""
        started = time.perf_counter()
        try:
            if len(content) > MAX_MESSAGE_BYTES:
                raise UserError(
                    f"The message has {len(content) >> 20} MB, and the limit is {MAX_MESSAGE_BYTES >> 20}. Send less."
                )
            answer = session.answer(protocol.unpack(content))
        except UserError as error:
            return str(error)
        except Exception:  # our fault: the operator gets the traceback, and the other robots go on
            say(traceback.format_exc())
            return "The server could not answer this message. Its log says why."
        return protocol.pack(answer | {"server_timing": {"infer_ms": 1e3 * (time.perf_counter() - started)}})

    def talk(self, connection: ServerConnection) -> None:
        if not self.places.acquire(blocking=False):
            connection.close(1013, f"The server has its {MAX_CONNECTIONS} clients. Close one.")
            return
        session = Session(self.translation, self.workspace)
        try:
            with contextlib.suppress(ConnectionClosed):
                connection.send(self.handshake)
                for content in connection:
                    connection.send(self.reply(session, content))
        finally:
            self.places.release()

    def on(self, listener: socket.socket) -> Server:
        (quiet := logging.getLogger(__name__)).setLevel(logging.CRITICAL)  # a port scan is worth no traceback
        return serve(
            self.talk,
            sock=listener,
            process_request=self.admit,
            origins=[None],  # or any web page that this machine's browser opens could connect
            compression=None,
            max_size=2 * MAX_MESSAGE_BYTES,
            max_queue=2,
            ping_interval=None,  # a client that is busy moving a robot may not answer in time
            logger=quiet,
        )
