"""The host agent: a process of its own, which keeps the target in the desired state.

`laneway serve` starts it, and starts it again if it dies. A new agent finds its work from what the
target reports, so it disturbs no I/O. It also hands out regions to local clients, serves metrics,
and keeps any P4 device in step.
"""

import asyncio
import json
import os
import select
import socket
import sys
import threading
import traceback
from pathlib import Path

from laneway.daemon import reload, startup
from laneway.daemon.broker import Broker
from laneway.daemon.desired import Desired
from laneway.daemon.keeping import RETRY_INTERVAL_S, TargetKeeper
from laneway.daemon.metrics import listener as metrics
from laneway.daemon.reconciler import Run
from laneway.errors import LanewayError, log
from laneway.rpc import NoTargetError, Rpc

READY = "configured"
READY_PATIENCE_S = 7  # for disks that are still opening when the rest already serve


def tell_serve(outcome: str) -> None:
    print(json.dumps(outcome), flush=True)


def start(keeper: TargetKeeper, force: bool) -> None:
    desired = keeper.desired
    config = desired.config
    with Rpc(config.run_dir) as rpc:
        run = Run(rpc, keeper.prober, desired, force=force)
        if not (started := run.observe().state["started"]):
            metrics.require_chosen(desired.path, config)
            startup.configure(run)
        if started or config.metrics is True:
            metrics.serve_if_possible(config)
        run.converge(0 if started else READY_PATIENCE_S)
        keeper.note(run)


def keep(keeper: TargetKeeper, requests: socket.socket, rpc: Rpc | None) -> None:
    """Until standard input ends, as it does however `laneway serve` ends."""
    run_dir, complaint = keeper.desired.config.run_dir, ""

    def take_up(request: reload.Request) -> reload.Reply:
        # Each has a connection of its own, on which no answer that came too late can be waiting.
        with Rpc(run_dir) as rpc:
            return keeper.reload(rpc, request)

    while sys.stdin not in (
        ready := select.select([sys.stdin, requests], [], [], RETRY_INTERVAL_S)[0]
    ):
        if ready:
            reload.answer(requests, take_up)
            continue
        try:
            rpc = rpc or Rpc(run_dir)
            keeper.retry(rpc)
        except (LanewayError, OSError) as error:
            if str(error) != complaint and not isinstance(error, NoTargetError):
                log(complaint := str(error))
            rpc = None


def keep_or_end(keeper: TargetKeeper, requests: socket.socket, rpc: Rpc) -> None:
    """`laneway serve` starts another agent, which is better than half of this one."""
    try:
        keep(keeper, requests, rpc)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    public, requests, claims_descriptor = map(int, sys.argv[1:4])
    if not (line := sys.stdin.readline()):  # which comes once the target answers
        return
    given = json.loads(line)
    keeper = TargetKeeper(Desired.read(Path(given["run_dir"])), claims_descriptor)
    config = keeper.desired.config
    try:
        start(keeper, given["force"])
        Broker(lambda: keeper.desired.config, socket.socket(fileno=public)).start()
        arguments = keeper, socket.socket(fileno=requests), Rpc(config.run_dir)
        keeping = threading.Thread(target=keep_or_end, args=arguments, daemon=True)
        keeping.start()
        if config.p4.address or config.port:
            from laneway.p4 import keeper as p4

            asyncio.run(p4.keep(lambda: keeper.desired.config, lambda: tell_serve(READY)))
            return
    except LanewayError as error:
        tell_serve(str(error))
        sys.exit(1)
    tell_serve(READY)
    keeping.join()


if __name__ == "__main__":
    main()
