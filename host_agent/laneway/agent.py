"""The host agent: a process of its own, which brings the target to the configured state.

`laneway serve` starts it, and starts it again if it dies. A target that is already serving is
left as it is, so a new agent disturbs no I/O. From then on it hands out regions to local clients,
and keeps any P4 device in step.
"""

import asyncio
import socket
import sys
from functools import partial
from pathlib import Path

from laneway.config.checks import key_of
from laneway.config.loading import ConfigError, spdk_calls
from laneway.config.schema import Config
from laneway.daemon import steps
from laneway.daemon.broker import Broker
from laneway.daemon.difference import Difference
from laneway.daemon.metrics import listener as metrics
from laneway.daemon.orders import Orders
from laneway.daemon.planner import Planner, policy_of
from laneway.daemon.steps import Step
from laneway.errors import LanewayError
from laneway.rpc import Rpc


def set_policies(path: Path, config: Config, rpc: Rpc) -> None:
    running = {tenant["name"] for tenant in rpc.call("laneway_get_status")["tenants"]}
    if new := [tenant for tenant in config.tenant if tenant.name not in running]:
        problem = "is new to the running target; run `laneway reload`, or restart, to add a tenant"
        raise ConfigError(path, [(key_of(tenant, "name"), problem) for tenant in new])
    put = partial(rpc.call, "laneway_tenant_set_policy")
    steps.take(
        path,
        (
            Step(partial(put, name=t.name, policy=policy_of(t)), where=key_of(t, "policy"))
            for t in config.tenant
        ),
    )


def configure(orders: Orders, rpc: Rpc) -> None:
    config, first = orders.config, []
    for port in config.port:
        settings = port.model_dump(mode="json", exclude={"trust_dscp"})
        settings["gateways"] = settings.pop("gateway")
        do = partial(rpc.call, "laneway_port_create", **settings)
        first.append(Step(do, where=key_of(port, "device")))
    if engine := config.p4.engine:
        timeout_ms = config.p4.engine_timeout_ms
        first.append(
            Step(
                partial(rpc.call, "laneway_p4_set_engine", port=engine, timeout_ms=timeout_ms),
                where="p4: engine",
            )
        )
    steps.take(orders.path, first)
    steps.take(
        orders.path, Planner(Difference(Config(), config, orders.identity, rpc), rpc).additions()
    )
    if config.spdk_config:
        replays = (
            Step(partial(rpc.call, c.method, **c.params), where=c.where) for c in spdk_calls(config)
        )
        steps.take(config.spdk_config, replays)
    rpc.call("laneway_start")


def main() -> None:
    """Runs until standard input ends, as it does however `laneway serve` ends."""
    orders = Orders()
    config = orders.config
    try:
        with Rpc(config.run_dir) as rpc:
            if not (started := rpc.call("laneway_get_status")["started"]):
                metrics.require_chosen(orders.path, config)
                configure(orders, rpc)
            if started or config.metrics is True:
                metrics.serve_if_possible(config)
            Broker(orders, socket.socket(fileno=int(sys.argv[1]))).start()
            if config.p4.address or config.port:
                from laneway.p4.keeper import keep

                asyncio.run(keep(orders, rpc))
                return
    except LanewayError as error:
        orders.refuse(str(error))
        sys.exit(1)
    orders.acknowledge()
    while orders.follow():
        pass


if __name__ == "__main__":
    main()
