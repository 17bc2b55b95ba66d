"""A client for the target's JSON-RPC socket."""

import json
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from laneway import paths
from laneway.errors import LanewayError

TIMEOUT_S = 60
NULL = object()  # for a parameter that is sent as null


class RpcError(LanewayError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class NoTargetError(LanewayError):
    pass


class Rpc:
    def __init__(self, run_dir: Path) -> None:
        self.run_dir = run_dir
        self.envelope: dict[str, object] = {}  # more members for each request
        path = run_dir / paths.RPC_SOCKET_NAME
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(TIMEOUT_S)
            try:
                connection.connect(str(path))
            except (FileNotFoundError, ConnectionRefusedError) as error:
                raise NoTargetError(f"no target answers at {path}") from error
            except OSError as error:
                raise LanewayError(f"cannot use {path}: {error.strerror or error}") from error
            self._socket, self._stream = connection, connection.makefile("rb")
            cleanup.pop_all()

    @classmethod
    def find(cls) -> Self:
        candidates = paths.run_dir_candidates()
        refusal = None  # another user's target must not hide our own
        for run_dir in candidates:
            try:
                return cls(run_dir)
            except NoTargetError:
                continue
            except LanewayError as error:
                refusal = refusal or error
        raise refusal or NoTargetError(
            f"no target is running in {', '.join(map(str, candidates))}; start one with "
            "`laneway serve`, or set LANEWAY_RUN_DIR to its run_dir"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()
        self._socket.close()

    def call(self, method: str, /, *descriptors: int, **params: object) -> Any:
        """Parameters that are None are left out."""
        given = {k: None if v is NULL else v for k, v in params.items() if v is not None}
        request: dict[str, object] = {"jsonrpc": "2.0", "id": 1, "method": method} | self.envelope
        if given:  # some of SPDK's methods refuse even an empty object
            request["params"] = given
        try:
            text = json.dumps(request).encode()
            with suppress(BrokenPipeError, ConnectionResetError):  # a refusal may wait to be read
                sent = socket.send_fds(self._socket, [text], descriptors) if descriptors else 0
                self._socket.sendall(text[sent:])
            line = self._stream.readline()
        except OSError as error:
            raise LanewayError(f"the target did not answer {method}: {error}") from error
        if not line:
            raise LanewayError(f"the target went away during {method}")
        reply = json.loads(line)
        if "error" in reply:
            raise RpcError(reply["error"]["code"], reply["error"]["message"])
        return reply["result"]
