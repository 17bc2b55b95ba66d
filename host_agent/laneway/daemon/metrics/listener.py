"""The agent's metrics port."""

import socket
import threading

from laneway.config.loading import ConfigError
from laneway.config.values import DEFAULT_METRICS_ADDRESS, Address
from laneway.daemon.goal import Sources
from laneway.daemon.sockets import await_caller, cause_of, listen_at
from laneway.errors import log


def answer_when_asked(listener: socket.socket, sources: Sources) -> None:
    """An agent that nobody scrapes is spared the imports, and starts sooner."""
    await_caller(listener)
    from laneway.daemon.metrics.endpoint import Endpoint

    Endpoint(listener, sources).start()


def serve_at(address: Address, sources: Sources) -> str | None:
    """Returns what is wrong, if anything."""
    try:
        listener = listen_at(address)
    except OSError as error:
        return f"cannot serve metrics on {address}: {cause_of(error)}"
    threading.Thread(target=answer_when_asked, args=(listener, sources), daemon=True).start()
    return None


def require_chosen(sources: Sources) -> None:
    """Before the target is configured, since an address that the file names must be had."""
    path, config = sources.desired.path, sources.desired.config
    if isinstance(config.metrics, Address) and (fault := serve_at(config.metrics, sources)):
        raise ConfigError(path, [("metrics", f"{fault}; choose another address, or write false")])


def serve_if_possible(sources: Sources) -> None:
    """The default gives way to listeners and other targets; and a later agent has more to do."""
    config = sources.desired.config
    address = DEFAULT_METRICS_ADDRESS if config.metrics is True else config.metrics
    if address and (fault := serve_at(address, sources)):
        remedy = "going on without them; set `metrics` to another address, or to false"
        log(f"{fault}; {remedy}")
