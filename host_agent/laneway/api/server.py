"""Serves the API, on the run_dir's socket and on the address of [api]."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import uvicorn
from anyio.to_thread import current_default_thread_limiter
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from laneway.api.app import make_app
from laneway.api.guard import MAX_CALLS, Guard
from laneway.config.schema import Api
from laneway.daemon.sockets import listen_at
from laneway.errors import log
from laneway.manage.service import Service

MAX_CONNECTIONS, MAX_PEER_CONNECTIONS = 1024, 64
IDLE_S, REBIND_PAUSE_S = 10, 1


class Door(socket.socket):
    """A listener that counts connections before their TLS handshake, which uvicorn cannot."""

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(fileno=listener.detach())
        self.peers: dict[socket.socket, str] = {}

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        self.peers = {each: host for each, host in self.peers.items() if each.fileno() >= 0}
        if (
            len(self.peers) >= MAX_CONNECTIONS
            or list(self.peers.values()).count(address[0]) >= MAX_PEER_CONNECTIONS
        ):
            connection.close()
            raise ConnectionAbortedError
        self.peers[connection] = address[0]
        return connection, address


class ImpatientProtocol(H11Protocol):
    """Hangs up on a peer that takes its time over a request's headers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(IDLE_S, self.hang_up_if_idle, None)

    def hang_up_if_idle(self, earlier_cycle: object) -> None:
        if self.cycle is earlier_cycle and (not self.cycle or self.cycle.response_complete):
            self.transport.abort()
        elif not self.transport.is_closing():
            self.loop.call_later(IDLE_S, self.hang_up_if_idle, self.cycle)


def server_for(guard: Guard, api: Api | None) -> uvicorn.Server:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await guard(scope, receive, send, is_local=not api)

    config = uvicorn.Config(
        app,
        http=ImpatientProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",  # a warning would let any peer fill the log
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ssl_certfile=api.cert_file if api else None,
        ssl_keyfile=api.key_file if api else None,
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
    )
    return uvicorn.Server(config)


async def serve_address(guard: Guard, api: Api, listener: socket.socket | None) -> None:
    while not listener:
        await asyncio.sleep(REBIND_PAUSE_S)
        with suppress(OSError):
            listener = listen_at(api.address)
    try:
        await server_for(guard, api).serve([Door(listener)])
    except OSError as error:
        log(f"cannot serve the API on {api.address}: {error}")


async def serve(service: Service, local: socket.socket, remote: socket.socket | None) -> None:
    app, api = make_app(), service.sources.desired.config.api
    app.state.service = service
    guard = Guard(app, service.sources)
    current_default_thread_limiter().total_tokens = 2 * MAX_CALLS
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server_for(guard, None).serve([local]))
        if api:
            tasks.create_task(serve_address(guard, api, remote))
