"""The line that says that the target is ready, and how hosts connect to it."""

from collections.abc import Iterator

from laneway.config import keys
from laneway.config.values import GUEST, Address
from laneway.daemon.goal import Sources
from laneway.daemon.observed import AGENT, Facts, Observed, address_of
from laneway.errors import printable
from laneway.nvme_cli import KeyFiles, connect_line
from laneway.rpc import Rpc

MAX_POOL_LINES = 100


def reachable_host(address: Address) -> str:
    """A wildcard listener is shown by its loopback address, which works as it stands."""
    loopback = "127.0.0.1" if address.host.version == 4 else "::1"
    return loopback if address.host.is_unspecified else str(address.host)


def connect_command(
    address: Address, nqn: str, host_nqn: str | None, key_files: KeyFiles, tls: bool
) -> str:
    return connect_line(reachable_host(address), address.port, nqn, host_nqn, key_files, tls)


def key_files_of(host: Facts) -> KeyFiles:
    """From the names of its keys in the target."""
    return {
        key: keys.path_of(name) if name.startswith(keys.OWN_PREFIX) else None
        for key, parameter in keys.RPC_PARAMETERS.items()
        if (name := host.get(parameter))
    }


def ways_elsewhere(facts: Facts, tenant: str | None) -> list[Facts]:
    """The listeners of the other targets that serve a volume. A host should connect to them all."""
    return [
        each for each in facts.get("sharing", {}).get("other_listeners", []) if serves(each, tenant)
    ]


def serves(listener: Facts, tenant: str | None) -> bool:
    return not tenant or tenant in listener.get("tenants", [tenant])


def first_way_in(rpc: Rpc, observed: Observed, nqn: str) -> tuple[list[Facts], Facts | None]:
    """A subsystem's listeners, and one of its hosts."""
    facts = observed.subsystems[nqn]
    if facts["owner"] != AGENT:
        (described,) = rpc.call("nvmf_get_subsystems", nqn=nqn)
        places = [
            place | {"tls": "secure_channel" in place} for place in described["listen_addresses"]
        ]
        return places, next(iter(described["hosts"]), None)
    names = observed.tenant_names(facts["tenants"])
    hosts = (
        host["keys"] | {"nqn": host["nqn"], "tenant": name}
        for name in sorted(names, key=lambda name: observed.tenants[name]["number"])
        for host in (observed.tenants[name]["members"] or {"hosts": []})["hosts"]
        if facts["hosts"] is None or host["nqn"] in facts["hosts"]
    )
    return [
        each["settings"] for each in observed.listeners.values() if each["owner"] == AGENT
    ], next(hosts, None)


def connect_lines(rpc: Rpc, observed: Observed) -> Iterator[str]:
    for name, namespace in observed.namespaces.items():
        if observed.subsystems[namespace["nqn"]]["hidden"]:
            continue
        places, host = first_way_in(rpc, observed, nqn := namespace["nqn"])
        if observed.subsystems[nqn]["admits_anyone"]:
            host = {"nqn": None, "tenant": GUEST}
        tenant = host["tenant"] if host else None
        serving = [each for each in places if serves(each, tenant)][:1]
        for place in serving + ways_elsewhere(observed.volumes[name], tenant):
            command = connect_command(
                address_of(place),
                nqn,
                host["nqn"] if host else None,
                key_files_of(host or {}),
                place["tls"],
            )
            note = "" if host else ", which admits no host until its tenants list one"
            note += ", which is unavailable" * (not observed.volumes[name]["available"])
            yield f"{command}  # volume {name}{note}"


def announcement(rpc: Rpc, sources: Sources) -> list[str]:
    only, last = None, []
    if (count := len(sources.catalog.entries)) > MAX_POOL_LINES:
        only = {"volumes": list(sources.desired.volumes)}
        last = [
            f"# and {count:,} volumes in pools; `laneway volume show NAME` prints the line for one"
        ]
    rpc.envelope = {}
    observed = Observed(rpc.call("laneway_get_state", only=only))
    addresses = ", ".join(map(str, observed.listeners)) or "nothing yet"
    return list(
        map(printable, [f"ready: listening on {addresses}", *connect_lines(rpc, observed), *last])
    )
