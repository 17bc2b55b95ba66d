"""Judges a local client's request: whether its URL is ours, and whose tenant the caller is."""

import errno
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple, get_args

from laneway.config.schema import Tenant
from laneway.config.values import LocalPath, uid_of
from laneway.errors import LanewayError

Facts = dict[str, Any]  # from laneway_local_get_offers
FOR_VM = "vm"
PATH_CHOICES = {"auto": get_args(LocalPath), FOR_VM: ("direct", "shared")}


class RefusalError(LanewayError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Caller(NamedTuple):
    """As the kernel gives them, in the agent's namespaces."""

    pid: int
    uid: int


class Request(NamedTuple):
    path: str
    path_named: bool
    addresses: list[str]
    port: int
    name: str
    nsid: int
    host_nqn: str
    region_bytes: int


def is_this_machine(address: IPv4Address | IPv6Address) -> bool:
    """The route to an address of our own starts from it. Connecting a UDP socket sends nothing."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return address.is_loopback or ip_address(probe.getsockname()[0]) == address
    return False


def reaches(request: Request, listener: Facts) -> bool:
    bound = ip_address(listener["traddr"])
    for text in request.addresses if int(listener["trsvcid"]) == request.port else ():
        with suppress(ValueError):
            address = ip_address(text)
            wildcard = bound.is_unspecified and bound.version == address.version
            if address == bound or (wildcard and is_this_machine(address)):
                return True
    return False


def listeners_reached(request: Request, offers: Facts) -> dict[int, Facts]:
    """None, if the URL is another target's."""
    return {
        index: each
        for index, each in enumerate(offers["listeners"])
        if each and reaches(request, each)
    }


def find_namespace(
    tenants: list[Tenant], request: Request, caller: Caller, offers: Facts
) -> tuple[str, Facts, list[Tenant]]:
    """The NQN, the namespace, and those of the caller's tenants that it admits."""
    own = [tenant for tenant in tenants if caller.uid in map(uid_of, tenant.users)]
    if not own:
        problem = f"uid {caller.uid} belongs to no tenant; add it to a tenant's users"
        raise RefusalError(errno.EACCES, problem)
    reached, found = listeners_reached(request, offers), []
    for subsystem in offers["subsystems"]:
        listeners = [reached[index] for index in subsystem["listeners"] if index in reached]
        admitted = [
            tenant
            for tenant in own
            if tenant.name in subsystem["tenants"]
            and any(tenant.name in each.get("tenants", [tenant.name]) for each in listeners)
        ]
        if admitted:
            found.append((subsystem["nqn"], subsystem["namespaces"], admitted))
    if not found and offers["changing"]:
        raise RefusalError(errno.EAGAIN, "the target is taking up a reload")

    if not found:
        problem = f'no volume named "{request.name}" lists a tenant of uid {caller.uid}'
        raise RefusalError(errno.ENOENT, problem)
    if len(found) > 1:
        raise RefusalError(errno.EINVAL, f'"{request.name}" matches several NQNs; use a whole one')
    nqn, namespaces, admitted = found[0]
    namespaces = [each for each in namespaces if request.nsid in (0, each["nsid"])]
    if not namespaces:
        raise RefusalError(errno.ENOENT, f"{nqn} has no namespace {request.nsid}")
    if len(namespaces) > 1:
        raise RefusalError(errno.EINVAL, f"{nqn} has several namespaces; add ?nsid= to the URL")
    if not namespaces[0]["available"]:
        raise RefusalError(errno.EAGAIN, f'volume "{request.name}" is unavailable')
    return nqn, namespaces[0], admitted


def tenant_for(
    admitted: list[Tenant], listers: list[str], request: Request, caller: Caller
) -> Tenant:
    """The host NQN grants nothing here. It only chooses among the caller's own tenants."""
    chosen = [tenant for tenant in admitted if tenant.name in listers]
    if listers and not chosen and not request.path_named:
        problem = f"host {request.host_nqn} is not of a tenant of uid {caller.uid}"
        raise RefusalError(errno.EACCES, problem)
    tenant, *others = chosen or admitted
    if others:
        problem = f"uid {caller.uid} belongs to several of the volume's tenants; give one's hostnqn"
        raise RefusalError(errno.EINVAL, problem)
    return tenant


def paths_for(tenant: Tenant, request: Request) -> list[str]:
    """Best first."""
    wanted = PATH_CHOICES.get(request.path, (request.path,))
    if allowed := [path for path in wanted if path in tenant.local]:
        return allowed
    names = " or ".join(f'"{path}"' for path in wanted)
    problem = f'tenant "{tenant.name}" may not use it; add {names} to its local'
    raise RefusalError(errno.EACCES, problem)
