"""The commands' way to the API. It imports little, so that they start quickly."""

import json
import socket
import time
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from laneway import paths
from laneway.errors import LanewayError, RequestError
from laneway.rpc import Rpc

DEFAULT_PORT = 9421
CONNECT_TIMEOUT_S = 10
TRIES_WHEN_LIMITED = 10


class UnixConnection(HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(self.path))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def route(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="", errors="replace") for part in parts)


class Client:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        ca_file: Path | None = None,
        run_dir: Path | None = None,
    ) -> None:
        """Without a URL, it asks the target of `run_dir`, or else the one on this machine."""
        self.url, self.token, self.ca_file, self.run_dir = url, token, ca_file, run_dir
        self.headers = {"Content-Type": "application/json"}
        if token:
            if not (token.isascii() and token.isprintable()):
                raise LanewayError("the token is damaged; copy it again")
            self.headers["Authorization"] = f"Bearer {token}"
        self.status = 0  # of the latest answer

    def _connection(self) -> HTTPConnection:
        if not self.url:
            if not self.run_dir:
                with Rpc.find() as rpc:
                    self.run_dir = rpc.run_dir
            return UnixConnection(self.run_dir / paths.API_SOCKET_NAME)
        try:
            parts = urlsplit(self.url)
            host, port = parts.hostname, parts.port or DEFAULT_PORT
        except ValueError:
            host = None
        if not host or parts.scheme not in ("http", "https"):
            raise LanewayError(
                f'{self.url!r} is not the API\'s URL; write it like "https://HOST:{DEFAULT_PORT}"'
            )
        if parts.scheme == "https":
            import ssl

            return HTTPSConnection(
                host,
                port,
                timeout=CONNECT_TIMEOUT_S,
                context=ssl.create_default_context(cafile=self.ca_file),
            )
        if not is_loopback(host):
            raise LanewayError("a token must not cross the network in the clear; use https")
        return HTTPConnection(host, port, timeout=CONNECT_TIMEOUT_S)

    def _ask(
        self, method: str, path: str, body: object, timeout_s: float | None
    ) -> tuple[int, Any]:
        where = self.url or "the agent"
        try:
            connection = self._connection()
            connection.connect()
        except OSError as error:
            raise LanewayError(f"cannot reach {where}: {error.strerror or error}") from error
        try:
            connection.sock.settimeout(timeout_s)
            connection.request(
                method, path, None if body is None else json.dumps(body), self.headers
            )
            response = connection.getresponse()
            text = response.read()
            return response.status, json.loads(text) if text else None
        except (OSError, HTTPException, ValueError) as error:
            problem = (
                f"{where} gave no whole answer, so this may or may not have happened; it is safe "
                "to try again"
            )
            raise LanewayError(problem) from error
        finally:
            connection.close()

    def call(
        self, method: str, path: str, body: object = None, timeout_s: float | None = None
    ) -> Any:
        for _ in range(TRIES_WHEN_LIMITED):
            self.status, answer = self._ask(method, path, body, timeout_s)
            if self.status != HTTPStatus.TOO_MANY_REQUESTS:
                break
            time.sleep(1)
        if self.status >= HTTPStatus.MULTIPLE_CHOICES:
            failure = answer if isinstance(answer, dict) else {}
            raise RequestError(
                self.status,
                str(failure.get("error", f"status {self.status}")),
                failure.get("field"),
            )
        return answer
