"""Judges a local client's wish: whether its URL is ours, and whose tenant the caller is."""

import errno
import pwd
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple, get_args

from laneway.config.schema import ANYONE, GUEST, Config, LocalPath, Tenant
from laneway.errors import LanewayError

Subsystem = dict[str, Any]  # as nvmf_get_subsystems gives it
FOR_VM = "vm"
WISHED_PATHS = {"auto": get_args(LocalPath), FOR_VM: ("direct", "shared")}


class RefusalError(LanewayError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Caller(NamedTuple):
    """As the kernel gives them, in the agent's namespaces."""

    pid: int
    uid: int


class Wish(NamedTuple):
    path: str
    path_named: bool
    addresses: list[str]
    port: int
    name: str
    nsid: int
    host_nqn: str
    region_bytes: int


def uid_of(user: int | str) -> int | None:
    if isinstance(user, int):
        return user
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        return int(user) if user.isascii() and user.isdecimal() else None


def is_this_machine(address: IPv4Address | IPv6Address) -> bool:
    """The route to an address of our own starts from it. Connecting a UDP socket sends nothing."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return address.is_loopback or ip_address(probe.getsockname()[0]) == address
    return False


def reaches(wish: Wish, subsystem: Subsystem) -> bool:
    for place in subsystem["listen_addresses"]:
        listener = ip_address(place["traddr"])
        for text in wish.addresses if int(place["trsvcid"]) == wish.port else ():
            with suppress(ValueError):
                address = ip_address(text)
                wildcard = listener.is_unspecified and listener.version == address.version
                if address == listener or (wildcard and is_this_machine(address)):
                    return True
    return False


def is_ours(wish: Wish, subsystems: list[Subsystem]) -> bool:
    return any(reaches(wish, subsystem) for subsystem in subsystems)


def find_namespace(
    config: Config, wish: Wish, caller: Caller, subsystems: list[Subsystem]
) -> tuple[str, dict[str, Any], list[Tenant]]:
    """The NQN, the namespace, and those of the caller's tenants that it admits."""
    own = [tenant for tenant in config.tenant if caller.uid in map(uid_of, tenant.users)]
    if not own:
        problem = f"uid {caller.uid} belongs to no tenant; add it to a tenant's users"
        raise RefusalError(errno.EACCES, problem)
    lists = {volume.name: volume.tenants for volume in config.volume}
    found = []
    for subsystem in subsystems:
        nqn, namespaces = subsystem["nqn"], subsystem.get("namespaces", [])
        if wish.name in (nqn, nqn.rpartition(":")[2]) and reaches(wish, subsystem):
            names = {name for each in namespaces for name in lists.get(each["bdev_name"], [])}
            names |= {GUEST} if ANYONE in names else set()
            if admitted := [tenant for tenant in own if tenant.name in names]:
                found.append((nqn, namespaces, admitted))
    if not found:
        problem = f'no volume named "{wish.name}" lists a tenant of uid {caller.uid}'
        raise RefusalError(errno.ENOENT, problem)
    if len(found) > 1:
        raise RefusalError(errno.EINVAL, f'"{wish.name}" matches several NQNs; use a whole one')
    nqn, namespaces, admitted = found[0]
    namespaces = [each for each in namespaces if wish.nsid in (0, each["nsid"])]
    if not namespaces:
        raise RefusalError(errno.ENOENT, f"{nqn} has no namespace {wish.nsid}")
    if len(namespaces) > 1:
        raise RefusalError(errno.EINVAL, f"{nqn} has several namespaces; add ?nsid= to the URL")
    return nqn, namespaces[0], admitted


def tenant_for(admitted: list[Tenant], config: Config, wish: Wish, caller: Caller) -> Tenant:
    """The host NQN grants nothing here. It only chooses among the caller's own tenants."""
    listing = [t for t in config.tenant if wish.host_nqn in (host.nqn for host in t.hosts)]
    chosen = [tenant for tenant in admitted if tenant in listing]
    if listing and not chosen and not wish.path_named:
        problem = f"host {wish.host_nqn} is not of a tenant of uid {caller.uid}"
        raise RefusalError(errno.EACCES, problem)
    tenant, *others = chosen or admitted
    if others:
        problem = f"uid {caller.uid} belongs to several of the volume's tenants; give one's hostnqn"
        raise RefusalError(errno.EINVAL, problem)
    return tenant


def paths_for(tenant: Tenant, wish: Wish) -> list[str]:
    """Best first."""
    wanted = WISHED_PATHS.get(wish.path, (wish.path,))
    if allowed := [path for path in wanted if path in tenant.local]:
        return allowed
    names = " or ".join(f'"{path}"' for path in wanted)
    problem = f'tenant "{tenant.name}" may not use it; add {names} to its local'
    raise RefusalError(errno.EACCES, problem)
