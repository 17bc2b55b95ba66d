"""`laneway reload`, which asks the agent over a socket that only its owner can use."""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from laneway.errors import LanewayError, log

SOCKET_NAME = "ctl.sock"  # no longer than the RPC socket's, whose path is checked
REQUEST_TIMEOUT_S = 5
MAX_REQUEST_BYTES = 1 << 16


class Request(BaseModel):
    path: Path | None = None  # the file that the caller means
    dry_run: bool = False
    force: bool = False
    only_policies: bool = False


class Reply(BaseModel):
    changes: list[str] = []
    unfinished: list[str] = []  # which the agent goes on trying
    error: str = ""  # the file was refused


def answer(listener: socket.socket, reload: Callable[[Request], Reply]) -> None:
    with suppress(OSError), listener.accept()[0] as connection, connection.makefile("rb") as stream:
        connection.settimeout(REQUEST_TIMEOUT_S)
        line = stream.readline(MAX_REQUEST_BYTES)
        try:
            reply = reload(Request.model_validate_json(line))
        except (LanewayError, OSError, ValidationError) as error:
            reply = Reply(error=str(error))
            log(*(f"reload refused: {each}" for each in reply.error.splitlines()))
        connection.sendall(reply.model_dump_json().encode())


def send(run_dir: Path, request: Request) -> socket.socket:
    """The request is carried out whether or not anyone waits for the reply."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(run_dir / SOCKET_NAME))
        connection.sendall(f"{request.model_dump_json()}\n".encode())
    except OSError as error:
        connection.close()
        raise LanewayError(f"no `laneway serve` is ready in {run_dir}: {error.strerror}") from error
    return connection


def ask(run_dir: Path, request: Request) -> Reply:
    text = b""
    with (
        send(run_dir, request) as connection,
        connection.makefile("rb") as stream,
        suppress(ConnectionError),
    ):
        text = stream.read()
    if not text:
        raise LanewayError("the agent ended during the reload; run it again, to finish it")
    if (reply := Reply.model_validate_json(text)).error:
        raise LanewayError(reply.error)
    return reply
