"""Judges a configuration's keys against each other, and against this machine."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from laneway import paths
from laneway.config import keys, plugin_backends
from laneway.config.schema import Api, Config, Listener, Pool, Port, Tenant, Vhost, Volume
from laneway.config.values import (
    ANYONE,
    DEFAULT_PORT,
    DELAY_DEFAULTS,
    DELAY_KEYS,
    GUEST,
    MAX_SOCKET_PATH_BYTES,
    MAX_TENANTS,
    SUBSYSTEM_LABELS,
    Address,
    uid_of,
)
from laneway.units import format_size

BACKENDS_BY_KEY = {
    "path": ["file"],
    "buffered": ["file"],
    "thin": ["file"],
    "device": ["file", "delay", "spdk", "rbd"],
    **{key: ["delay"] for key in DELAY_KEYS},
    **plugin_backends.BACKENDS_BY_KEY,
}

Problem = tuple[str, str]  # where, and what with its remedy
T = TypeVar("T")


def key_of(item: Volume | Tenant | Port | Pool, key: str) -> str:
    return f'{type(item).__name__.lower()} "{item.name}": {key}'


def repeats(items: Iterable[T], identify: Callable[[T], Hashable | None]) -> Iterator[tuple[T, T]]:
    """Each item that has an earlier one's identity, with that one."""
    seen: dict[Hashable, T] = {}
    for item in items:
        if (identity := identify(item)) in seen:
            yield item, seen[identity]
        elif identity is not None:
            seen[identity] = item


def check_machine(config: Config) -> Iterator[Problem]:
    allowed = sorted(os.sched_getaffinity(0))
    for cpu in config.cores or []:
        # The kernel lets a process pin a thread outside its own mask, as onto an isolated CPU.
        if cpu not in allowed and not (
            cpu >= 0 and Path(f"/sys/devices/system/cpu/cpu{cpu}").exists()
        ):
            yield "cores", f"this machine has no CPU {cpu}; choose from {allowed}"
    for cpu, _ in repeats(config.cores or [], lambda cpu: cpu):
        yield "cores", f"CPU {cpu} is listed twice; list it once"
    if len(bytes(config.run_dir / paths.RPC_SOCKET_NAME)) > MAX_SOCKET_PATH_BYTES:
        yield "run_dir", "is too long for a socket's path; choose a shorter one"
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    ram_bytes = 0
    for volume in config.volume:
        ram_bytes += (volume.size or 0) * (volume.backend in ("ram", "delay"))
        if ram_bytes > memory_bytes:
            yield (
                key_of(volume, "size"),
                f"ram volumes need more than this machine's {format_size(memory_bytes)}; "
                "lower it, or use the file backend",
            )
            break


def overlap(address: Address, other: Address, config: Config) -> bool:
    wildcard = address.host.is_unspecified or other.host.is_unspecified
    same_port = (address.port, address.host.version) == (other.port, other.host.version)
    on_port = any(port.has(each.host) for port in config.port for each in (address, other))
    return same_port and ((wildcard and not on_port) or address.host == other.host)


def check_listeners(config: Config) -> Iterator[Problem]:
    if not config.listener and not config.spdk_config:
        yield "listener", 'is missing; add [[listener]] with address = "127.0.0.1:4420"'
    names = {ANYONE, GUEST, *(tenant.name for tenant in config.tenant)}
    for number, listener in enumerate(config.listener, start=1):
        for name in sorted(set(listener.tenants or []) - names):
            yield (
                f"listener {number}: tenants",
                f'there is no tenant "{name}"; correct it, or remove it',
            )
    addresses = [listener.address for listener in config.listener]
    for index, address in enumerate(addresses):
        for other in addresses[:index]:
            if overlap(address, other, config):
                yield f"listener {index + 1}: address", f"{address} overlaps {other}; keep one"


def check_storage(volume: Volume) -> Iterator[Problem]:
    block_size = volume.block_size or 512
    if volume.size is not None and (not volume.size or volume.size % block_size):
        nearest = max(volume.size // block_size, 1) * block_size
        yield (
            key_of(volume, "size"),
            f"{volume.size} bytes is not a whole number of {block_size}-byte blocks; "
            f"use {nearest}, or a binary unit such as MiB",
        )
    for key, backends in BACKENDS_BY_KEY.items():
        if getattr(volume, key) is not None and volume.backend not in backends:
            yield (
                key_of(volume, key),
                f'needs backend = "{backends[0]}"; set that, or remove this key',
            )
    if volume.backend != "file":
        if volume.size is None and volume.backend not in plugin_backends.SOURCE_KEYS:
            yield key_of(volume, "size"), 'is missing; add one, like size = "1GiB"'
    elif not volume.path:
        yield key_of(volume, "path"), "is missing; name a file or a block device"


def find_shared_hosts(tenants: list[Tenant]) -> dict[str, dict[str, str]]:
    """For each tenant: the others that list one of its hosts, with that host."""
    listers: defaultdict[str, set[str]] = defaultdict(set)
    for tenant in tenants:
        for host in tenant.hosts:
            listers[host.nqn].add(tenant.name)
    shared: dict[str, dict[str, str]] = {tenant.name: {} for tenant in tenants}
    for names, nqn in {frozenset(names): nqn for nqn, names in listers.items()}.items():
        for name in names:
            shared[name] |= dict.fromkeys(names - {name}, nqn)
    return shared


def check_access(volume: Volume, shared_hosts: dict[str, dict[str, str]]) -> Iterator[Problem]:
    where, earlier = key_of(volume, "tenants"), set[str]()
    for name in volume.tenants:
        if (others := shared_hosts.get(name)) is None and name != ANYONE:
            yield where, f'there is no tenant "{name}"; add a [[tenant]] of that name, or remove it'
        elif others and (other := min(others.keys() & earlier, default=None)):
            problem = f'host {others[other]} is in both "{other}" and "{name}"'
            yield where, f"{problem}; list only one of them"
        earlier.add(name)


def unlisted_hosts(hosts: list[str] | None, tenants: Iterable[Tenant]) -> list[str]:
    listed = {host.nqn for tenant in tenants for host in tenant.hosts} if hosts else set()
    return [nqn for nqn in hosts or () if nqn not in listed]


def wary_listener(config: Config, tenant_name: str) -> Listener | None:
    """One at which the tenant's hosts need a key or addresses."""
    wary = (
        each
        for each in config.listener
        if not (each.address.host.is_loopback or each.trust_host_names or each.tls)
    )
    return next((each for each in wary if each.serves(tenant_name)), None)


def check_proof(config: Config) -> Iterator[Problem]:
    """A name is no proof, so a host that has nothing else could never attach from elsewhere."""
    for tenant in config.tenant:
        listener = wary_listener(config, tenant.name)
        for host in tenant.hosts if listener else ():
            if listener and not (host.dhchap_key_file or host.psk_file or host.addresses):
                yield (
                    key_of(tenant, "hosts"),
                    f"anyone who reaches {listener.address} could claim to be {host.nqn}; "
                    "give it a key with `laneway key create`; "
                    f'or write it as {{ nqn = "{host.nqn}", addresses = ["ITS_ADDRESS"] }}; '
                    "or to that [[listener]] add trust_host_names = true, or a list of tenants "
                    "without this one",
                )


def check_shared_subsystem(volumes: list[Volume]) -> Iterator[Problem]:
    first = volumes[0]
    for volume in volumes:
        if volume.nsid is None:
            yield key_of(volume, "nsid"), "is missing; volumes that share an nqn must each set one"
        for key in "tenants", "hosts":
            ours, theirs = (getattr(each, key) for each in (volume, first))
            if (ours and set(ours)) != (theirs and set(theirs)):
                yield key_of(volume, key), f'must be those of "{first.name}", whose nqn it shares'
    for volume, other in repeats(volumes, lambda volume: volume.nsid):
        yield key_of(volume, "nsid"), f'is that of "{other.name}", whose nqn it shares; change one'
    for key in SUBSYSTEM_LABELS:
        labelled = [volume for volume in volumes if getattr(volume, key)]
        for volume in labelled:
            if getattr(volume, key) != getattr(labelled[0], key):
                yield (
                    key_of(volume, key),
                    f'must be that of "{labelled[0].name}", whose nqn it shares',
                )


def check_classifiers(config: Config) -> Iterator[Problem]:
    for key in ("subnets", "vlans", "dscp"):
        claims = [(tenant, value) for tenant in config.tenant for value in getattr(tenant, key)]
        for (tenant, value), (other, _) in repeats(claims, lambda claim: claim[1]):
            yield key_of(tenant, key), f'{value} is also listed by "{other.name}"; list it once'
    trusted = any(link.trust_dscp for link in config.link) or any(p.trust_dscp for p in config.port)
    trusted |= bool(config.p4.trusted_ports)
    for tenant in config.tenant:
        if tenant.dscp and not trusted:
            yield (
                key_of(tenant, "dscp"),
                "needs trust_dscp = true in a [[link]] or [[port]], or trusted_ports in [p4]",
            )
        if tenant.wire_burst and not tenant.wire_rate:
            yield key_of(tenant, "wire_burst"), "needs wire_rate; add that, or remove this key"


def check_policy(tenant: Tenant, config: Config) -> Iterator[Problem]:
    if not tenant.policy:
        return
    where = key_of(tenant, "policy")
    if "mediated" not in tenant.local:
        yield where, 'leaves it only the mediated path; add "mediated" to its local'
    volumes = {v.name: v for v in config.volume if tenant.name in v.tenants}
    for volume in volumes.values():
        if ANYONE in volume.tenants:
            yield where, f'could be got round, as volume "{volume.name}" admits "*"; remove that'
    for number, span in enumerate(tenant.policy.ranges or [], start=1):
        if span.volume not in volumes:
            yield f"{where}: ranges {number}", f'no volume "{span.volume}" lists this tenant'
        elif (span.offset | (span.size or 0)) % (
            block_size := volumes[span.volume].block_size or 512
        ):
            yield f"{where}: ranges {number}", f"must be whole blocks of {block_size} bytes"


def check_keys(config: Config) -> Iterator[Problem]:
    hosts = [(tenant, host) for tenant in config.tenant for host in tenant.hosts]
    for tenant, host in hosts:
        if host.dhchap_ctrl_key_file and not host.dhchap_key_file:
            yield key_of(tenant, "hosts"), f"{host.nqn} needs dhchap_key_file too; add that"
    for (tenant, host), (_, other) in repeats(hosts, lambda pair: (pair[0].name, pair[1].nqn)):
        if host != other:
            yield (
                key_of(tenant, "hosts"),
                f"{host.nqn} is there twice, with other keys or addresses; keep one",
            )


def check_key_files(tenant: Tenant) -> Iterator[Problem]:
    for number, host in enumerate(tenant.hosts, start=1):
        for key, path in host.key_files.items():
            for each in path, *filter(None, [keys.retiring_of(path)]):
                if fault := keys.fault_of(each, keys.FORMATS[key]):
                    yield key_of(tenant, f"hosts {number}: {key}"), fault


def check_port(port: Port, config: Config) -> Iterator[Problem]:
    for key in ("gateway", "vlan", "trust_dscp"):
        if getattr(port, key) and not port.addresses:
            yield key_of(port, key), "needs addresses; add those, or remove this key"
    listened = any(port.has(listener.address.host) for listener in config.listener)
    if port.addresses and not listened and not config.spdk_config:
        example = Address(port.addresses[0].ip, DEFAULT_PORT)
        yield key_of(port, "addresses"), f'no listener has one; add one with address = "{example}"'
    for gateway in port.gateway if port.addresses else ():
        near = any(gateway in address.network for address in port.addresses)
        if not (near or (gateway.version == 6 and gateway.is_link_local)) or port.has(gateway):
            yield key_of(port, "gateway"), f"{gateway} is no neighbour in a subnet of this port"
    for gateway, _ in repeats(port.gateway, attrgetter("version")):
        yield key_of(port, "gateway"), f"has two for IPv{gateway.version}; keep one"


def check_wiring(config: Config) -> Iterator[Problem]:
    for key in ("name", "device"):
        for port, _ in repeats(config.port, attrgetter(key)):
            yield key_of(port, key), "is also another port's; change one"
    owned = [(port, address.ip) for port in config.port for address in port.addresses]
    for (port, address), _ in repeats(owned, lambda pair: pair[1]):
        yield key_of(port, "addresses"), f"{address} is given twice; keep one"
    for port in config.port:
        yield from check_port(port, config)
    uses: list[tuple[str, int | str]]
    uses = [(key_of(port, "addresses"), port.name) for port in config.port if port.addresses]
    if config.p4.engine:
        uses += [("p4: engine", config.p4.engine), ("p4: engine_port", config.p4.engine_port)]
    for number, link in enumerate(config.link, start=1):
        ends = link.model_dump(exclude_none=True, exclude={"trust_dscp"})
        uses += [(f"link {number}: {key}", end) for key, end in ends.items()]
        if len(set(map(type, link.ends))) > 1:
            yield (
                f"link {number}",
                "mixes a device's port numbers with [[port]] names; use one kind",
            )
    for where, end in uses:
        if isinstance(end, str) and end not in (port.name for port in config.port):
            yield where, f'there is no port "{end}"; add a [[port]] of that name'
    for (where, end), (earlier, _) in repeats(uses, lambda use: use[1]):
        yield where, f"port {end} is also used by {earlier}; choose another"


def check_api(api: Api) -> Iterator[Problem]:
    if not api.cert_file:
        return
    import ssl  # few files need it, and every command would wait for it

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(api.cert_file, api.key_file, "")
    except ssl.SSLError:
        yield (
            "api: cert_file",
            "and key_file must be a PEM certificate and its own key, with no password",
        )
    except OSError as error:
        yield "api: cert_file", f"or key_file cannot be read: {error.strerror}"


def check_for_serving(config: Config) -> Iterator[Problem]:
    """What matters only on the machine that runs the target."""
    yield from check_machine(config)
    yield from plugin_backends.check_for_serving(config)
    if config.vhost and not paths.has_program(paths.VHOST_PROTOCOL):
        yield "vhost", "needs a part that is not built; run `make vhost`"
    yield from check_proof(config)
    yield from check_api(config.api) if config.api else ()
    for tenant in config.tenant:
        yield from check_key_files(tenant)
        for user in tenant.users:
            if uid_of(user) is None:
                yield (
                    key_of(tenant, "users"),
                    f'there is no account "{user}"; correct it, or give a uid',
                )
        if tenant.local and not tenant.users:
            yield key_of(tenant, "local"), "needs users; list the accounts that may use it"
    if config.p4.engine and not config.p4.address:
        yield "p4: address", "is missing; the engine's tables are filled over P4Runtime"
    for key, path in config.p4:
        if isinstance(path, Path) and not (path.is_file() and os.access(path, os.R_OK)):
            yield f"p4: {key}", f"cannot read {path}; correct the path or its permissions"


def check_slot(config: Config) -> Iterator[Problem]:
    if not config.p4.slot:
        if config.p4.trusted_ports:
            yield "p4: trusted_ports", "needs slot; without one, give trust_dscp in a [[link]]"
        return
    for key in ("engine", "binary"):
        if getattr(config.p4, key):
            yield f"p4: {key}", "needs the whole device; remove it, or slot"
    for number, link in enumerate(config.link, start=1):
        if isinstance(link.host_port, int):
            yield f"link {number}", "cannot steer a shared device, which forwards by itself"
    for number, listener in enumerate(config.listener, start=1):
        if listener.address.host.is_unspecified:
            yield (
                f"listener {number}: address",
                "must name one address, by which a shared device knows this target",
            )


def check_models(config: Config) -> Iterator[Problem]:
    first: dict[str, Volume] = {}
    for volume in config.volume:
        if volume.backend == "delay":
            other = first.setdefault(device := volume.device or volume.name, volume)
            for key, default in DELAY_DEFAULTS.items():
                ours, theirs = (getattr(each, key) for each in (volume, other))
                if (default if ours is None else ours) != (default if theirs is None else theirs):
                    yield (
                        key_of(volume, key),
                        f'volumes on device "{device}" must have the same {key}',
                    )


def vhost_mistakes(vhost: Vhost, volume: Volume | None, tenant: Tenant | None) -> Iterator[Problem]:
    """By key, as far as its volume and its tenant are known."""
    if tenant and not tenant.users:
        yield "tenant", f'"{tenant.name}" has no users; add the account that runs the VM'
    if tenant and tenant.policy:
        yield "tenant", f'"{tenant.name}" has a policy, which holds only on the mediated path'
    if volume and vhost.tenant not in volume.tenants:
        yield "tenant", f'is not among those of volume "{volume.name}"'
    if volume and volume.hosts is not None and vhost.host not in volume.hosts:
        yield "host", f'must be one of the hosts that volume "{volume.name}" names'


def check_vhosts(config: Config) -> Iterator[Problem]:
    """Its volume and its tenant may be ones that commands make."""
    volumes = {volume.name: volume for volume in config.volume}
    tenants = {tenant.name: tenant for tenant in config.tenant}
    for vhost, _ in repeats(config.vhost, attrgetter("socket")):
        yield f'vhost "{vhost.socket}": socket', "is used twice; change one"
    for vhost in config.vhost:
        volume, tenant = volumes.get(vhost.volume), tenants.get(vhost.tenant)
        mistakes = list(vhost_mistakes(vhost, volume, tenant))
        if not volume and not config.pool:
            mistakes.append(("volume", f'there is no volume "{vhost.volume}"; correct it'))
        yield from ((f'vhost "{vhost.socket}": {key}', problem) for key, problem in mistakes)


def check(config: Config) -> Iterator[Problem]:
    yield from check_classifiers(config)
    yield from check_wiring(config)
    yield from check_listeners(config)
    yield from check_keys(config)
    yield from check_slot(config)
    yield from check_models(config)
    yield from check_vhosts(config)
    for pool, _ in repeats(config.pool, attrgetter("name")):
        yield key_of(pool, "name"), "is also another pool's; change one"
    for pool, _ in repeats(config.pool, attrgetter("place", "ceph_config")):
        yield key_of(pool, "path" if pool.path else "rbd"), "is also another pool's; change one"
    yield from plugin_backends.check(config)
    tenants = {tenant.name for tenant in config.tenant}
    for tenant, _ in repeats(config.tenant, lambda tenant: tenant.name):
        yield key_of(tenant, "name"), "is used twice; rename one"
    for tenant in config.tenant:
        yield from check_policy(tenant, config)
    if len({*tenants, GUEST}) > MAX_TENANTS and any(ANYONE in v.tenants for v in config.volume):
        yield "tenant", f'with "{GUEST}" there are over {MAX_TENANTS}; remove one'

    identities: dict[str, Callable[[Volume], Hashable | None]] = {
        "name": lambda volume: volume.name,
        "uuid": lambda volume: volume.uuid,
        "nguid": lambda volume: volume.nguid or volume.uuid,
        "path": lambda volume: volume.path and os.path.normpath(volume.path),
    }
    for key, identify in identities.items():
        for volume, other in repeats(config.volume, identify):
            yield key_of(volume, key), f'is also that of volume "{other.name}"; change one'
    by_nqn, shared_hosts = defaultdict(list), find_shared_hosts(config.tenant)
    by_name = {tenant.name: tenant for tenant in config.tenant}
    for volume in config.volume:
        yield from check_storage(volume)
        yield from check_access(volume, shared_hosts)
        for host in unlisted_hosts(volume.hosts, filter(None, map(by_name.get, volume.tenants))):
            yield key_of(volume, "hosts"), f"none of its tenants lists {host}; correct it"
        by_nqn[volume.nqn].append(volume)
    for nqn, volumes in by_nqn.items():
        if nqn and len(volumes) > 1:
            yield from check_shared_subsystem(volumes)
