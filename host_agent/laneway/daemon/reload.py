"""`laneway reload`, which asks `laneway serve` over a socket that only its owner can use."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from laneway.errors import LanewayError

SOCKET_NAME = "ctl.sock"  # no longer than the RPC socket's, whose path is checked
REQUEST_TIMEOUT_S = 5
MAX_REQUEST_BYTES = 1 << 16


class Request(BaseModel):
    path: Path | None = None  # the file that the caller means
    dry_run: bool = False
    force: bool = False


@contextmanager
def listening(run_dir: Path) -> Iterator[socket.socket]:
    path = run_dir / SOCKET_NAME
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        os.fchmod(listener.fileno(), 0o600)  # the file takes this mode, so it is never open
        listener.bind(str(path))
        listener.listen()
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def answer(listener: socket.socket, reload: Callable[[Request], list[str]]) -> None:
    with suppress(OSError), listener.accept()[0] as connection, connection.makefile("rb") as stream:
        connection.settimeout(REQUEST_TIMEOUT_S)
        line = stream.readline(MAX_REQUEST_BYTES)
        reply: dict[str, object]
        try:
            reply = {"changes": reload(Request.model_validate_json(line))}
        except (LanewayError, OSError, ValidationError) as error:
            reply = {"error": str(error)}
        connection.sendall(json.dumps(reply).encode())


def ask(run_dir: Path, request: Request) -> list[str]:
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        try:
            connection.connect(str(run_dir / SOCKET_NAME))
        except (FileNotFoundError, ConnectionRefusedError) as error:
            raise LanewayError(f"no `laneway serve` is ready in {run_dir}") from error
        connection.sendall(f"{request.model_dump_json()}\n".encode())
        reply = json.loads(stream.read() or '{"error": "`laneway serve` ended during the reload"}')
    if "error" in reply:
        raise LanewayError(reply["error"])
    return list(reply["changes"])
