"""The last file that was accepted, with all that was read beside it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from uuid import UUID

from pydantic import BaseModel

from laneway.config import keys
from laneway.config.loading import read_text, spdk_calls
from laneway.config.schema import Config, Host, Listener, Tenant, Volume
from laneway.config.values import ANYONE, GUEST, SUBSYSTEM_LABELS, uid_of
from laneway.state import identity, notes

Params = dict[str, Any]
TENANT_DEFAULTS = {
    "lane": "throughput",
    "weight": 1,
    "max_iops": 0,
    "max_bandwidth": 0,
    "max_io_queues": 128,
}


@dataclass
class Subsystem:
    labels: dict[str, str]  # its serial and model
    tenants: set[str]
    guests: bool
    hosts: list[str] | None = None  # the only ones
    is_hidden: bool = False  # from discovery
    volumes: list[Volume] = field(default_factory=list)

    @classmethod
    def of(cls, volume: Volume, labels: dict[str, str]) -> Self:
        hosts = None if volume.hosts is None else sorted(set(volume.hosts))
        return cls(labels, set(volume.tenants) - {ANYONE}, ANYONE in volume.tenants, hosts)

    def changed_labels(self, facts: Params) -> list[str]:
        return [key for key, text in self.labels.items() if text != facts[key]]


def settings_of(tenant: Tenant) -> Params:
    return {key: getattr(tenant, key) or default for key, default in TENANT_DEFAULTS.items()}


def policy_of(tenant: Tenant) -> Params | None:
    return tenant.policy.model_dump(exclude_none=True) if tenant.policy else None


def listener_settings(listener: Listener) -> Params:
    settings: Params = {"traddr": str(listener.address.host), "trsvcid": str(listener.address.port)}
    settings |= {"tls": listener.tls, "trust_host_names": listener.trust_host_names}
    if listener.tenants is not None:
        settings["tenants"] = sorted(
            {GUEST if name == ANYONE else name for name in listener.tenants}
        )
    return settings


def host_settings(host: Host, retiring_files: dict[str, Path] | None = None) -> Params:
    """Unless they are given, the keys that are being replaced lie beside the new ones."""
    settings: Params = {"nqn": host.nqn, "addresses": [str(subnet) for subnet in host.addresses]}
    files = {keys.RPC_PARAMETERS[key]: path for key, path in host.key_files.items()}
    if retiring_files is None:
        retiring_files = {
            key: old for key, path in host.key_files.items() if (old := keys.retiring_of(path))
        }
    retiring = {keys.RPC_PARAMETERS[key]: path for key, path in retiring_files.items()}
    if "dhchap_ctrlr_key" in retiring:
        retiring.setdefault("dhchap_key", files["dhchap_key"])
    for member, chosen in ("keys", files), ("retiring_keys", retiring):
        settings[member] = {use: keys.name_of(path) for use, path in chosen.items()}
    return settings


def members_of(tenant: Tenant, retiring: dict[str, dict[str, Path]] | None = None) -> Params:
    hosts = {host.nqn: host_settings(host, (retiring or {}).get(host.nqn)) for host in tenant.hosts}
    uids = sorted({uid for user in tenant.users if (uid := uid_of(user)) is not None})
    return {
        "name": tenant.name,
        "hosts": list(hosts.values()),
        "uids": uids,
        "local": sorted(set(tenant.local)),
    }


def stored_volumes(config: Config) -> list[Volume]:
    """Those that have records: the file's own, and the files of its saved calls."""
    saved = [volume for call in spdk_calls(config) if (volume := call.volume)]
    return [volume for volume in config.volume if volume.source] + saved


class Desired(BaseModel):
    path: Path
    identity: UUID
    config: Config
    members: dict[str, Params]  # by tenant, with the keys and accounts as they were then
    saved_digest: str  # of spdk_config
    stored_names: set[str]

    @classmethod
    def of(cls, path: Path, config: Config, target_identity: UUID) -> Self:
        saved = read_text(config.spdk_config) if config.spdk_config else ""
        return cls(
            path=path,
            identity=target_identity,
            config=config,
            members={tenant.name: members_of(tenant) for tenant in config.tenant},
            saved_digest=hashlib.sha256(saved.encode()).hexdigest(),
            stored_names={volume.name for volume in stored_volumes(config)},
        )

    @classmethod
    def read(cls, run_dir: Path) -> Self:
        return cls.model_validate(notes.read(run_dir, notes.DESIRED))

    def write(self) -> None:
        notes.write(self.config.run_dir, notes.DESIRED, self.model_dump_json(exclude_none=True))

    @cached_property
    def volumes(self) -> dict[str, Volume]:
        return {volume.name: volume for volume in self.config.volume}

    @cached_property
    def subsystems(self) -> dict[str, Subsystem]:
        by_nqn: dict[str, Subsystem] = {}
        for volume in self.config.volume:
            nqn = identity.nqn_of(volume, self.identity)
            if nqn not in by_nqn:
                labels = {"serial": identity.serial_of(nqn, self.identity), "model": "laneway"}
                by_nqn[nqn] = Subsystem.of(volume, labels)
            by_nqn[nqn].labels |= {
                key: text for key in SUBSYSTEM_LABELS if (text := getattr(volume, key))
            }
            by_nqn[nqn].volumes.append(volume)
        return by_nqn

    @cached_property
    def tenants(self) -> dict[str, Tenant]:
        return {tenant.name: tenant for tenant in self.config.tenant}
