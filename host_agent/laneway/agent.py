"""The host agent: a process of its own, which brings the target to the configured state.

`laneway serve` starts it, and starts it again if it dies. A target that is already serving is
left as it is, so a new agent disturbs no I/O. From then on it hands out regions to local clients,
and keeps any P4 device in step.
"""

import asyncio
import errno
import json
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

from laneway import identity
from laneway.broker import Broker
from laneway.config import ConfigError
from laneway.config_checks import key_of
from laneway.errors import LanewayError
from laneway.identity import Namespace, Subsystem
from laneway.rpc import Rpc, RpcError
from laneway.schema import ANYONE, DELAY_KEYS, DISCOVERY_NQN, Address, Config

READY = "configured"
LISTEN_REMEDIES = {
    -errno.EADDRINUSE: "; stop what is listening there, or choose another port",
    -errno.EADDRNOTAVAIL: "; use an address of this machine",
    -errno.EACCES: "; choose a port from 1024 up",
}


class Agent:
    def __init__(self, path: Path, config: Config, rpc: Rpc) -> None:
        self.path = path
        self.config = config
        self.rpc = rpc
        self.tenants = {tenant.name: tenant for tenant in config.tenant}

    @contextmanager
    def blaming(self, where: str) -> Iterator[None]:
        """Reports the target's refusal against the key that asked for it."""
        try:
            yield
        except RpcError as error:
            remedy = LISTEN_REMEDIES.get(error.code, "") if where.startswith("listener") else ""
            raise ConfigError(self.path, [(where, f"{error}{remedy}")]) from error

    def add_listener(self, nqn: str, address: Address) -> None:
        place = {"trtype": "TCP", "traddr": str(address.host), "trsvcid": str(address.port)}
        self.rpc.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place)

    def add_volume(self, namespace: Namespace) -> None:
        volume = namespace.volume
        common = {
            "name": volume.name,
            "block_size": volume.block_size,
            "uuid": str(namespace.uuid),
            "readonly": volume.read_only,
        }
        if volume.backend == "file":
            with self.blaming(key_of(volume, "path")):
                self.rpc.call(
                    "bdev_uring_create",
                    filename=str(volume.path),
                    size=volume.size,
                    device=volume.device,
                    buffered=volume.buffered,
                    **common,
                )
        elif volume.backend == "delay":
            model = volume.model_dump(include={"size", "device", *DELAY_KEYS})
            with self.blaming(key_of(volume, "backend")):
                self.rpc.call("laneway_bdev_delay_create", **model, **common)
        else:
            method = "bdev_malloc_create" if volume.backend == "ram" else "bdev_null_create"
            with self.blaming(key_of(volume, "size")):
                self.rpc.call(method, num_blocks=(volume.size or 0) // volume.block_size, **common)

    def add_subsystem(self, subsystem: Subsystem) -> None:
        nqn = subsystem.nqn
        self.rpc.call(
            "nvmf_create_subsystem",
            nqn=nqn,
            serial_number=subsystem.serial,
            allow_any_host=ANYONE in subsystem.tenants,
        )
        names = [name for name in subsystem.tenants if name != ANYONE]
        hosts = {host.nqn: name for name in names for host in self.tenants[name].hosts}
        for host, tenant in hosts.items():
            self.rpc.call("nvmf_subsystem_add_host", nqn=nqn, host=host, tenant=tenant)
        for namespace in subsystem.namespaces:
            self.add_volume(namespace)
            description = {
                "bdev_name": namespace.volume.name,
                "nsid": namespace.nsid,
                "nguid": namespace.nguid.hex,
            }
            with self.blaming(key_of(namespace.volume, "uuid")):
                self.rpc.call("nvmf_subsystem_add_ns", nqn=nqn, namespace=description)
        for listener in self.config.listener:
            self.add_listener(nqn, listener.address)

    def set_policies(self) -> None:
        running = {tenant["name"] for tenant in self.rpc.call("laneway_get_status")["tenants"]}
        if new := [tenant for tenant in self.config.tenant if tenant.name not in running]:
            problem = "is new to the running target; restart that to add a tenant"
            raise ConfigError(self.path, [(key_of(tenant, "name"), problem) for tenant in new])
        for tenant in self.config.tenant:
            policy = tenant.policy and tenant.policy.model_dump(exclude_none=True)
            with self.blaming(key_of(tenant, "policy")):
                self.rpc.call("laneway_tenant_set_policy", name=tenant.name, policy=policy)

    def configure(self, target_identity: UUID) -> None:
        for port in self.config.port:
            settings = port.model_dump(mode="json", exclude={"trust_dscp"})
            settings["gateways"] = settings.pop("gateway")
            with self.blaming(key_of(port, "device")):
                self.rpc.call("laneway_port_create", **settings)
        # Listeners come early: a port that is taken must stop us before any file is made.
        for number, listener in enumerate(self.config.listener, start=1):
            with self.blaming(f"listener {number}: address"):
                self.add_listener(DISCOVERY_NQN, listener.address)
        if engine := self.config.p4.engine:
            timeout_ms = self.config.p4.engine_timeout_ms
            self.rpc.call("laneway_p4_set_engine", port=engine, timeout_ms=timeout_ms)
        for tenant in self.config.tenant:
            keys = {"name", "lane", "max_io_queues", "weight", "max_iops", "max_bandwidth"}
            self.rpc.call("laneway_tenant_create", **tenant.model_dump(include=keys))
        for subsystem in identity.subsystems(self.config, target_identity):
            with self.blaming(key_of(subsystem.namespaces[0].volume, "nqn")):
                self.add_subsystem(subsystem)
        self.set_policies()
        self.rpc.call("laneway_start")


def orders(path: Path, config: Config, target_identity: UUID) -> str:
    """What an agent reads first: the file as it was checked, whatever has become of it since."""
    settings = config.model_dump(mode="json", exclude_none=True)
    return json.dumps({"path": str(path), "config": settings, "identity": str(target_identity)})


def announce_ready() -> None:
    print(json.dumps(READY), flush=True)


def main() -> None:
    """Runs until standard input ends, as it does however `laneway serve` ends."""
    given = json.loads(sys.stdin.readline())
    config = Config.model_validate(given["config"])
    try:
        with Rpc(config.run_dir) as rpc:
            if not rpc.call("laneway_get_status")["started"]:
                Agent(Path(given["path"]), config, rpc).configure(UUID(given["identity"]))
            Broker(config, socket.socket(fileno=int(sys.argv[1]))).start()
            if config.p4.address or config.port:
                from laneway.p4.keeper import keep

                asyncio.run(keep(config, rpc, announce_ready))
                return
    except LanewayError as error:
        print(json.dumps(str(error)), flush=True)
        sys.exit(1)
    announce_ready()
    sys.stdin.read()


if __name__ == "__main__":
    main()
