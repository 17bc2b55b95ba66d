"""Answers GET /metrics. Nothing is gathered between scrapes."""

import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import chain
from socketserver import BaseServer

from laneway.daemon.goal import Sources
from laneway.daemon.metrics import families
from laneway.daemon.metrics.exposition import CONTENT_TYPE
from laneway.errors import LanewayError
from laneway.pools.report import report
from laneway.rpc import Rpc

# The agent's threads and descriptors are for local clients too.
MAX_SCRAPERS = 16
SCRAPER_TIMEOUT_S = 5


class Scrape(BaseHTTPRequestHandler):
    server: "Endpoint"
    timeout = SCRAPER_TIMEOUT_S
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.reply(HTTPStatus.NOT_FOUND, b"laneway's metrics are at /metrics\n")
            return
        try:
            page = self.server.page()
        except LanewayError as error:
            self.reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n".encode())
        else:
            self.reply(HTTPStatus.OK, page)

    def reply(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not news."""


class Endpoint(BaseServer):
    def __init__(self, listener: socket.socket, sources: Sources) -> None:
        super().__init__(listener.getsockname(), Scrape)
        self.listener = listener
        self.run_dir, self.catalog = sources.desired.config.run_dir, sources.catalog
        self.rpc_lock = threading.Lock()  # so scrapers take at most one of the RPC socket's places

    def page(self) -> bytes:
        with self.rpc_lock, Rpc(self.run_dir) as rpc:
            facts = rpc.call("laneway_get_status"), rpc.call("laneway_get_metrics")
        return "".join(
            chain(families.page(*facts), families.pool_metrics(report(self.catalog)))
        ).encode()

    def answer_scrapers(self) -> None:
        while True:
            try:
                connection, address = self.listener.accept()
            except OSError:
                time.sleep(0.1)  # out of descriptors, for now
                continue
            with suppress(OSError, ValueError), connection:
                self.finish_request(connection, address)

    def start(self) -> None:
        for _ in range(MAX_SCRAPERS):
            threading.Thread(target=self.answer_scrapers, daemon=True).start()
