"""How a file differs from the one that a target has, and what stands in the way of that change."""

import os
from collections.abc import Iterator
from contextlib import suppress
from uuid import UUID

from laneway.config.checks import Problem, file_identity, key_of, overlap
from laneway.config.schema import GUEST, Config, Volume
from laneway.daemon import layout
from laneway.rpc import Rpc
from laneway.state import identity

LIVE_KEYS = ("listener", "volume", "tenant")
RESTART = "needs a restart to change"
TWO_RELOADS = "remove that in one reload, and add this in the next"


def wanted_bytes(volume: Volume) -> int:
    """A file or device that has grown is served whole."""
    with suppress(OSError):
        if volume.path:
            with volume.path.open("rb") as file:
                return max(
                    file.seek(0, os.SEEK_END) // volume.block_size * volume.block_size,
                    volume.size or 0,
                )
    return volume.size or 0


class Difference:
    def __init__(self, old: Config, new: Config, target_identity: UUID, rpc: Rpc) -> None:
        self.old, self.new = old, new
        self.made, self.wanted = (layout.of_file(each, target_identity) for each in (old, new))
        self.running = running = layout.Running(rpc)
        before, self.namespaces = (
            {
                n.volume.name: n
                for s in identity.subsystems(each, target_identity)
                for n in s.namespaces
            }
            for each in (old, new)
        )
        # RPC may have deleted one of the file's, and made another of its name.
        self.own = {
            name: each for name, each in before.items() if running.volumes.get(name) == each.uuid
        }
        self.leaving_volumes = [name for name in self.own if name not in self.wanted.volumes]
        occupied = {nqn for name, (nqn, _) in running.namespaces.items() if name not in self.own}
        self.leaving_subsystems = [
            nqn
            for nqn in self.made.serials
            if nqn in running.serials and nqn not in self.wanted.serials and nqn not in occupied
        ]
        self.leaving_hosts = {
            key: tenant
            for key, tenant in self.made.hosts.items()
            if running.hosts.get(key) == tenant != self.wanted.hosts.get(key)
        }
        self.leaving_tenants = sorted(self.made.tenants & running.tenants - self.wanted.tenants)

    def restart_problems(self) -> Iterator[Problem]:
        for key, value in self.new:
            if key not in LIVE_KEYS and value != getattr(self.old, key):
                yield key, RESTART
        for name, namespace in self.namespaces.items():
            volume = namespace.volume
            if not (was := self.own.get(name)):
                continue
            (nqn, _), (old_nqn, _) = self.wanted.namespaces[name], self.made.namespaces[name]
            derived = {
                key: getattr(namespace, key) != getattr(was, key)
                for key in ("nsid", "uuid", "nguid")
            }
            derived |= {"nqn": nqn != old_nqn, "tenants": False}
            derived["serial"] = (
                nqn == old_nqn and self.wanted.serials[nqn] != self.made.serials[nqn]
            )
            derived["size"] = not volume.path and (volume.size or 0) < (was.volume.size or 0)
            for key, value in volume:
                if derived.get(key, value != getattr(was.volume, key)):
                    yield key_of(volume, key), RESTART

    def clashes(self) -> Iterator[Problem]:
        """All that is new is made before anything goes, so that a failure can be undone."""
        running = self.running
        for name, namespace in self.namespaces.items():
            volume, (nqn, _) = namespace.volume, self.wanted.namespaces[name]
            if name in self.own:
                continue
            if name in running.volumes:
                yield key_of(volume, "name"), "is that of a volume that RPC made; rename one"
            if nqn in running.serials and nqn not in self.made.serials:
                yield key_of(volume, "nqn"), "is that of a subsystem that RPC made; change one"
            elif running.serials.get(nqn, self.wanted.serials[nqn]) != self.wanted.serials[nqn]:
                yield key_of(volume, "serial"), RESTART
            for other in self.leaving_volumes:
                shared = {
                    "path": volume.path
                    and file_identity(volume) == file_identity(self.own[other].volume),
                    "uuid": namespace.uuid == self.own[other].uuid,
                    "nsid": self.wanted.namespaces[name] == self.made.namespaces[other],
                }
                for key in filter(shared.get, shared):
                    yield key_of(volume, key), f'is still that of volume "{other}"; {TWO_RELOADS}'
        for tenant in self.new.tenant:
            if tenant.name in running.tenants - self.made.tenants - {GUEST}:
                yield key_of(tenant, "name"), "is that of a tenant that RPC made; rename one"
        for number, listener in enumerate(self.new.listener, start=1):
            for old in self.old.listener:
                if old.address == listener.address and old.tls != listener.tls:
                    yield f"listener {number}: tls", RESTART
                elif old != listener and overlap(listener.address, old.address, self.new):
                    yield f"listener {number}: address", f"overlaps {old.address}; {TWO_RELOADS}"

    def host_clashes(self) -> Iterator[Problem]:
        running = self.running
        for key, name in self.wanted.hosts.items():
            if running.hosts.get(key, name) != name and key not in self.leaving_hosts:
                yield (
                    f'tenant "{name}": hosts',
                    f"RPC has given {key[1]} another tenant in {key[0]}",
                )
        for key, name in running.hosts.items():
            if name in self.leaving_tenants and name != GUEST and key not in self.leaving_hosts:
                yield f'tenant "{name}"', f"RPC has given it host {key[1]} in {key[0]}; remove that"

    def problems(self, force: bool) -> list[Problem]:
        problems = [*self.restart_problems(), *self.clashes(), *self.host_clashes()]
        for name in () if force else self.leaving_volumes:
            if self.running.namespaces.get(name, ("", 0))[0] in self.running.attached:
                problems.append(
                    (f'volume "{name}"', "has a host attached; to remove it anyway, use --force")
                )
        return problems
