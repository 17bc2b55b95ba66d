"""Turns a difference between two files into steps. A target starts from an empty file."""

import errno
from collections.abc import Iterator
from functools import partial

from laneway.config import keys
from laneway.config.checks import key_of
from laneway.config.schema import ANYONE, DISCOVERY_NQN, GUEST, Address, Tenant
from laneway.daemon.creation import volume_call
from laneway.daemon.difference import Difference, wanted_bytes
from laneway.daemon.steps import Action, Step
from laneway.rpc import NULL, Rpc
from laneway.state.identity import Namespace
from laneway.units import format_size

TENANT_DEFAULTS = {
    "lane": "throughput",
    "weight": 1,
    "max_iops": 0,
    "max_bandwidth": 0,
    "max_io_queues": 128,
}
LISTEN_REMEDIES = {
    -errno.EADDRINUSE: "; stop what is listening there, or choose another port",
    -errno.EADDRNOTAVAIL: "; use an address of this machine",
    -errno.EACCES: "; choose a port from 1024 up",
}


def settings_of(tenant: Tenant) -> dict[str, object]:
    return {key: getattr(tenant, key) or default for key, default in TENANT_DEFAULTS.items()}


def policy_of(tenant: Tenant) -> object:
    return tenant.policy and tenant.policy.model_dump(exclude_none=True)


def shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(str, value))}]"
    return "none" if value is None else str(value)


class Planner:
    def __init__(self, difference: Difference, rpc: Rpc) -> None:
        self.difference, self.rpc = difference, rpc
        self.made, self.wanted = difference.made, difference.wanted
        self.running = difference.running
        self.old_tenants = {tenant.name: tenant for tenant in difference.old.tenant}
        self.volume_names = {
            nqn: name
            for layout in (self.made, self.wanted)
            for name, (nqn, _) in layout.namespaces.items()
        }

    def call(self, method: str, /, **params: object) -> Action:
        return partial(self.rpc.call, method, **params)

    def listener_call(self, verb: str, nqn: str, address: Address) -> Action:
        place = {"trtype": "TCP", "traddr": str(address.host), "trsvcid": str(address.port)}
        secure = (verb == "add" and self.wanted.listeners[nqn, address]) or None
        method = f"nvmf_subsystem_{verb}_listener"
        return self.call(method, nqn=nqn, listen_address=place, secure_channel=secure)

    def host_call(self, nqn: str, host: str, tenant: str | None, /, **names: str) -> Action:
        """Without a tenant, it removes the host."""
        if host == ANYONE:
            return self.call("nvmf_subsystem_allow_any_host", nqn=nqn, allow_any_host=bool(tenant))
        verb = "add" if tenant else "remove"
        return self.call(f"nvmf_subsystem_{verb}_host", nqn=nqn, host=host, tenant=tenant, **names)

    def host_text(self, verb: str, nqn: str, host: str, tenant: str) -> str:
        who = "any host" if host == ANYONE else f'host {host}, of "{tenant}",'
        stays = nqn in self.running.serials and nqn in self.wanted.serials
        return f'{verb} {who} at volume "{self.volume_names[nqn]}"' * stays

    def add_listeners(self, for_discovery: bool) -> Iterator[Step]:
        numbers = {each.address: n for n, each in enumerate(self.difference.new.listener, start=1)}
        for key in self.wanted.listeners:
            nqn, address = key
            if key not in self.running.listeners and (nqn == DISCOVERY_NQN) == for_discovery:
                do, undo = (self.listener_call(verb, *key) for verb in ("add", "remove"))
                text = f"add listener {address}" * for_discovery
                yield Step(do, undo, text, f"listener {numbers[address]}: address", LISTEN_REMEDIES)

    def add_tenants(self) -> Iterator[Step]:
        for tenant in self.difference.new.tenant:
            if tenant.name not in self.running.tenants:
                yield Step(
                    self.call("laneway_tenant_create", name=tenant.name, **settings_of(tenant)),
                    self.call("laneway_tenant_delete", name=tenant.name),
                    f'add tenant "{tenant.name}"',
                    key_of(tenant, "name"),
                )

    def add_volume(self, namespace: Namespace) -> Step:
        volume = namespace.volume
        method, params, key = volume_call(namespace, self.difference.new)
        new_file = volume.path if volume.path and not volume.path.exists() else None

        def undo() -> None:
            self.rpc.call("laneway_bdev_delete", name=volume.name)
            if new_file:
                new_file.resolve().unlink()

        return Step(
            self.call(method, **params), undo, f'add volume "{volume.name}"', key_of(volume, key)
        )

    def add_volumes(self) -> Iterator[Step]:
        for name, namespace in self.difference.namespaces.items():
            if name not in self.running.volumes:
                yield self.add_volume(namespace)

    def grow_volumes(self, preparing: bool) -> Iterator[Step]:
        for volume in self.difference.new.volume:
            present = self.running.sizes.get(volume.name)
            if present and (size := wanted_bytes(volume)) > present:
                grow = partial(self.call, "laneway_bdev_grow", name=volume.name, prepare=preparing)
                text = f'grow volume "{volume.name}" to {format_size(size)}' * preparing
                yield Step(
                    grow(size=size),
                    grow(size=present) if preparing else None,
                    text,
                    key_of(volume, "size"),
                )

    def set_policies(self) -> Iterator[Step]:
        for tenant in self.difference.new.tenant:
            old = self.old_tenants.get(tenant.name, Tenant(name=tenant.name))
            state = self.running.settings.get(tenant.name, {}).get("mediated") or {}
            spans = tenant.policy.ranges or [] if tenant.policy else []
            remade = any(span.volume not in self.running.volumes for span in spans)
            if tenant.policy != old.policy or remade or (tenant.policy and not state.get("policy")):
                put = partial(self.call, "laneway_tenant_set_policy", name=tenant.name)
                yield Step(
                    put(policy=policy_of(tenant)),
                    put(policy=policy_of(old)),
                    where=key_of(tenant, "policy"),
                )

    def add_namespaces(self) -> Iterator[Step]:
        present = set(self.running.serials)
        for name, (nqn, nsid) in self.wanted.namespaces.items():
            namespace = self.difference.namespaces[name]
            if nqn not in present:
                present.add(nqn)
                yield Step(
                    self.call(
                        "nvmf_create_subsystem", nqn=nqn, serial_number=self.wanted.serials[nqn]
                    ),
                    self.call("nvmf_delete_subsystem", nqn=nqn),
                    where=key_of(namespace.volume, "nqn"),
                )
            if name not in self.running.namespaces:
                described = {"bdev_name": name, "nsid": nsid, "nguid": namespace.nguid.hex}
                yield Step(
                    self.call("nvmf_subsystem_add_ns", nqn=nqn, namespace=described),
                    self.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=nsid),
                    f'serve volume "{name}" again' * (name in self.running.volumes),
                    key_of(namespace.volume, "uuid"),
                )

    def add_hosts(self) -> Iterator[Step]:
        for key, tenant in self.wanted.hosts.items():
            where = f'volume "{self.volume_names[key[0]]}": tenants'
            if (other := self.running.hosts.get(key)) == tenant:
                continue
            if other:
                restore = self.host_call(*key, other, **self.running.host_keys.get(key, {}))
                yield Step(self.host_call(*key, None), restore, where=where)
            admit = self.host_call(*key, tenant, **self.keys_after(key))
            text = self.host_text("admit", *key, tenant)
            yield Step(admit, self.host_call(*key, None), text, where)

    def keys_after(self, place: tuple[str, str]) -> dict[str, str]:
        """A key that RPC gave a host stays, unless the file names one for that use."""
        had = self.running.host_keys.get(place, {})
        kept = {use: name for use, name in had.items() if not name.startswith(keys.OWN_PREFIX)}
        return kept | self.wanted.host_keys.get(place, {})

    def wanted_keys(self) -> set[str]:
        return {name for names in self.wanted.host_keys.values() for name in names.values()}

    def add_keys(self) -> Iterator[Step]:
        for name in sorted(self.wanted_keys() - self.running.keyring):
            yield Step(
                self.call("keyring_file_add_key", name=name, path=keys.path_of(name)),
                self.call("keyring_file_remove_key", name=name),
                where="tenant: hosts",
            )

    def change_keys(self) -> Iterator[Step]:
        for place, tenant in self.wanted.hosts.items():
            names = self.keys_after(place)
            stays = self.running.hosts.get(place) == tenant
            if stays and names != self.running.host_keys.get(place, {}):
                params: dict[str, object] = {"nqn": place[0], "host": place[1], "psk": NULL}
                do = self.call("nvmf_subsystem_set_keys", **params | names)
                yield Step(do, text=self.host_text("change the keys of", *place, tenant))

    def remove_keys(self) -> Iterator[Step]:
        def remove_if_unused(name: str) -> None:
            listed = self.rpc.call("keyring_get_keys")
            if any(key["name"] == name and key["refcnt"] == 1 for key in listed):
                self.rpc.call("keyring_file_remove_key", name=name)

        made = {
            keys.path_of(name) for each in self.made.host_keys.values() for name in each.values()
        }
        for name in sorted(self.running.keyring - self.wanted_keys()):
            if name.startswith(keys.OWN_PREFIX) and keys.path_of(name) in made:
                yield Step(partial(remove_if_unused, name))

    def set_local_tenants(self, adding: bool) -> Iterator[Step]:
        for nqn in self.made.serials | self.wanted.serials:
            had, wanted = (each.local_tenants.get(nqn, []) for each in (self.running, self.wanted))
            changed = sorted(set(wanted) - set(had) if adding else set(had) - set(wanted))
            if changed:
                put = partial(self.call, "laneway_subsystem_set_local_tenants", nqn=nqn)
                volume, verb = f'volume "{self.volume_names[nqn]}"', "admit" if adding else "refuse"
                stays = nqn in self.running.serials and nqn in self.wanted.serials
                text = f"{verb} the local users of {shown(changed)} at {volume}" * stays
                do = put(tenants=had + changed if adding else wanted)
                yield Step(do, put(tenants=had) if adding else None, text, f"{volume}: tenants")

    def change_tenant(self, old: Tenant, new: Tenant) -> Iterator[Step]:
        """Only keys that have changed, so that what RPC has set otherwise holds."""
        before, after = settings_of(old), settings_of(new)
        changed = {key: value for key, value in after.items() if value != before[key]}
        news = [
            "policy" if key == "policy" else f"{key} {shown(getattr(old, key))} to {shown(value)}"
            for key, value in new
            if key != "hosts" and value != getattr(old, key)
        ]
        if news:
            text = f'change tenant "{new.name}": {", ".join(news)}'
            yield Step(self.call("laneway_tenant_set", name=new.name, **changed), text=text)
        if {*old.users} - {*new.users} or {*old.local} - {*new.local}:
            text = f'end the local sessions of "{new.name}"'
            yield Step(self.call("laneway_local_detach", tenant=new.name), text=text)

    def change_tenants(self) -> Iterator[Step]:
        for tenant in self.difference.new.tenant:
            if tenant.name in self.running.tenants:
                yield from self.change_tenant(
                    self.old_tenants.get(tenant.name, Tenant(name=tenant.name)), tenant
                )

    def remove_tenants(self) -> Iterator[Step]:
        leaving_hosts = self.difference.leaving_hosts
        staying = {t for key, t in self.running.hosts.items() if key not in leaving_hosts}
        for name in self.difference.leaving_tenants:
            do = self.call("laneway_tenant_delete", name=name)
            if name == GUEST and name in {*staying, *self.wanted.hosts.values()}:
                yield Step(self.call("laneway_tenant_set_policy", name=name))
                do = self.call("laneway_tenant_set", name=name, **TENANT_DEFAULTS)
            yield Step(do, text=f'remove tenant "{name}"')

    def remove_the_rest(self) -> Iterator[Step]:
        for key, tenant in self.difference.leaving_hosts.items():
            if key not in self.wanted.hosts:
                yield Step(self.host_call(*key, None), text=self.host_text("refuse", *key, tenant))
        for place in self.made.listeners:
            nqn, address = place
            if (
                place in self.running.listeners
                and (DISCOVERY_NQN, address) not in self.wanted.listeners
            ):
                text = f"remove listener {address}" * (nqn == DISCOVERY_NQN)
                yield Step(self.listener_call("remove", *place), text=text)
        for nqn in self.difference.leaving_subsystems:
            yield Step(self.call("nvmf_delete_subsystem", nqn=nqn))
        for name in self.difference.leaving_volumes:
            yield Step(self.call("laneway_bdev_delete", name=name), text=f'remove volume "{name}"')

    def additions(self) -> list[Step]:
        """What can fail. Listeners are first: a taken port stops it before a file is made."""
        return [
            *self.add_listeners(for_discovery=True),
            *self.add_keys(),
            *self.add_tenants(),
            *self.add_volumes(),
            *self.grow_volumes(preparing=True),
            *self.add_namespaces(),
            *self.add_listeners(for_discovery=False),
            *self.set_policies(),
            *self.set_local_tenants(adding=True),
            *self.add_hosts(),
        ]

    def conclusions(self) -> list[Step]:
        """What cannot be undone."""
        return [
            *self.grow_volumes(preparing=False),
            *self.change_tenants(),
            *self.set_local_tenants(adding=False),
            *self.change_keys(),
            *self.remove_the_rest(),
            *self.remove_keys(),
            *self.remove_tenants(),
        ]
