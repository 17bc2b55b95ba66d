"""What a target serves, in one form whether a file says so or the target itself."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any
from uuid import UUID

from laneway.config import keys
from laneway.config.schema import ANYONE, DISCOVERY_NQN, GUEST, Address, Config, Host
from laneway.rpc import Rpc
from laneway.state import identity


@dataclass
class Layout:
    tenants: set[str] = field(default_factory=set)
    volumes: dict[str, UUID] = field(default_factory=dict)
    serials: dict[str, str] = field(default_factory=dict)  # by NQN, for each subsystem
    namespaces: dict[str, tuple[str, int]] = field(default_factory=dict)  # by volume
    # The rest are by NQN too. The host ANYONE stands for guests.
    hosts: dict[tuple[str, str], str] = field(default_factory=dict)  # gives the tenant
    host_keys: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)  # as in RPC
    listeners: dict[tuple[str, Address], bool] = field(default_factory=dict)  # True for TLS only
    local_tenants: dict[str, list[str]] = field(default_factory=dict)


def key_names(host: Host) -> dict[str, str]:
    return {keys.RPC_PARAMETERS[key]: keys.name_of(path) for key, path in host.key_files.items()}


def of_file(config: Config, target_identity: UUID) -> Layout:
    tenants = {tenant.name: tenant for tenant in config.tenant}
    layout = Layout(set(tenants))
    layout.listeners = {(DISCOVERY_NQN, each.address): each.tls for each in config.listener}
    for subsystem in identity.subsystems(config, target_identity):
        nqn = subsystem.nqn
        layout.serials[nqn] = subsystem.serial
        layout.listeners |= {(nqn, each.address): each.tls for each in config.listener}
        for namespace in subsystem.namespaces:
            layout.volumes[namespace.volume.name] = namespace.uuid
            layout.namespaces[namespace.volume.name] = nqn, namespace.nsid
        names = [name for name in subsystem.tenants if name != ANYONE]
        layout.hosts |= {(nqn, host.nqn): name for name in names for host in tenants[name].hosts}
        layout.host_keys |= {
            (nqn, host.nqn): key_names(host) for name in names for host in tenants[name].hosts
        }
        if ANYONE in subsystem.tenants:
            layout.hosts[nqn, ANYONE] = GUEST
            names += [GUEST] * (GUEST in tenants)
        layout.local_tenants[nqn] = sorted({name for name in names if tenants[name].users})
    return layout


class Running(Layout):
    def __init__(self, rpc: Rpc) -> None:
        status = rpc.call("laneway_get_status")
        self.settings: dict[str, dict[str, Any]] = {t["name"]: t for t in status["tenants"]}
        super().__init__(set(self.settings))
        self.attached = {controller["nqn"] for controller in status["controllers"]}
        self.keyring = {key["name"] for key in rpc.call("keyring_get_keys")}
        self.sizes: dict[str, int] = {}
        for bdev in rpc.call("bdev_get_bdevs"):
            self.volumes[bdev["name"]] = UUID(bdev["uuid"])
            self.sizes[bdev["name"]] = bdev["num_blocks"] * bdev["block_size"]
        for subsystem in rpc.call("nvmf_get_subsystems"):
            nqn = subsystem["nqn"]
            for place in subsystem["listen_addresses"]:
                address = Address(ip_address(place["traddr"]), int(place["trsvcid"]))
                self.listeners[nqn, address] = place.get("secure_channel", False)
            if nqn == DISCOVERY_NQN:
                continue
            self.serials[nqn] = subsystem["serial_number"]
            self.local_tenants[nqn] = sorted(subsystem["local_tenants"])
            self.hosts |= {(nqn, host["nqn"]): host["tenant"] for host in subsystem["hosts"]}
            for host in subsystem["hosts"]:
                given = (each for each in keys.RPC_PARAMETERS.values() if each in host)
                self.host_keys[nqn, host["nqn"]] = {each: host[each] for each in given}
            if subsystem["allow_any_host"]:
                self.hosts[nqn, ANYONE] = GUEST
            for namespace in subsystem["namespaces"]:
                self.namespaces[namespace["bdev_name"]] = nqn, namespace["nsid"]
