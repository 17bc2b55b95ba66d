"""What a Prometheus server that scrapes every second costs the tenants."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection

from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.measures import Figures, Measure
from laneway.lab.benchmark.peers import LANEWAY, Peer, Peers
from laneway.lab.benchmark.rows import Suite, loads, ours
from laneway.rpc import Rpc

SCRAPE_INTERVAL_S = 1
SCRAPE_TIMEOUT_S = 30


@dataclass(frozen=True, kw_only=True)
class ScrapedPeer(Peer):
    agent_pid: int
    metrics_port: int

    def scrape(self) -> None:
        with closing(
            HTTPConnection(sandbox.LOOPBACK, self.metrics_port, SCRAPE_TIMEOUT_S)
        ) as client:
            client.request("GET", "/metrics")
            reply = client.getresponse()
            body = reply.read()
        if reply.status != HTTPStatus.OK:
            raise LanewayError(f"a scrape failed: {body.decode()}")


@contextmanager
def scraping_rig() -> Iterator[Peers]:
    port = sandbox.free_tcp_port()
    target = sandbox.running_target(peers.VOLUME_BYTES, metrics=f"{sandbox.LOOPBACK}:{port}")
    with target as (server, url), Rpc(server.config.run_dir) as rpc:
        peer = ScrapedPeer(
            server.target.pid, url, rpc, agent_pid=server.agent.pid, metrics_port=port
        )
        peer.scrape()  # the first also loads the agent's HTTP server
        yield peers.fill({LANEWAY: peer}, "lab")


def scraped(inner: Measure) -> Measure:
    """Also gives the agent's own time, which is far steadier than the difference it makes."""

    def measure(peer: Peer, seconds: float) -> Figures:
        assert isinstance(peer, ScrapedPeer)
        finished = threading.Event()

        def scrape_until_finished() -> int:
            count = 0
            while not (finished.wait(SCRAPE_INTERVAL_S) and count):
                peer.scrape()
                count += 1
            return count

        before_ns = m.cpu_ns(peer.agent_pid)
        with ThreadPoolExecutor(1) as scraper:
            scrapes = scraper.submit(scrape_until_finished)
            try:
                figures = inner(peer, seconds)
            finally:
                finished.set()
        each_ms = (m.cpu_ns(peer.agent_pid) - before_ns) / 1e6 / scrapes.result()
        return figures | {"agent's CPU ms for each scrape": each_ms}

    return measure


def scraping_suite() -> Suite:
    rows = {}
    for name, each in loads((4, "read", 128)):
        for busy_count in 4, 32:
            measure = m.beside(each, quiet_count=0, busy_count=busy_count)
            row = {"scraped every second": ours(scraped(measure)), "not scraped": ours(measure)}
            rows[f"{busy_count} tenants of {name}"] = row
    return Suite("scraping", "The cost of metrics", rows, rig=scraping_rig)
