"""The agent's metrics port."""

import os
import selectors
import socket
import threading
from pathlib import Path

from laneway.config.loading import ConfigError
from laneway.config.schema import DEFAULT_METRICS_ADDRESS, Address, Config
from laneway.errors import log


def answer_when_asked(listener: socket.socket, run_dir: Path) -> None:
    """An agent that nobody scrapes is spared the imports, and starts sooner."""
    with selectors.PollSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        selector.select()
    from laneway.daemon.metrics.endpoint import Endpoint

    Endpoint(listener, run_dir).start()


def serve_at(address: Address, run_dir: Path) -> str | None:
    """Returns what is wrong, if anything."""
    family = socket.AF_INET if address.host.version == 4 else socket.AF_INET6
    try:
        listener = socket.create_server((str(address.host), address.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        return f"cannot serve metrics on {address}: {cause}"
    threading.Thread(target=answer_when_asked, args=(listener, run_dir), daemon=True).start()
    return None


def require_chosen(path: Path, config: Config) -> None:
    """Before the target is configured, since an address that the file names must be had."""
    if isinstance(config.metrics, Address) and (fault := serve_at(config.metrics, config.run_dir)):
        raise ConfigError(path, [("metrics", f"{fault}; choose another address, or write false")])


def serve_if_possible(config: Config) -> None:
    """The default gives way to listeners and other targets; and a later agent has more to do."""
    address = DEFAULT_METRICS_ADDRESS if config.metrics is True else config.metrics
    if address and (fault := serve_at(address, config.run_dir)):
        remedy = "going on without them; set `metrics` to another address, or to false"
        log(f"{fault}; {remedy}")
