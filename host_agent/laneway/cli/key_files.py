"""`laneway key`, for the hosts that the configuration file lists."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from laneway.config import keys, loading
from laneway.config.schema import Config, Host, Tenant
from laneway.daemon.announcement import reachable_host
from laneway.errors import LanewayError, printable
from laneway.nvme_cli import connect_line
from laneway.state import identity


def say(*lines: str) -> None:
    print("\n".join(map(printable, lines)))


def find_hosts(config_file: Path, who: str) -> tuple[Config, list[tuple[Tenant, Host]]]:
    config = loading.load(config_file, to_serve=False)
    hosts = [
        (tenant, host)
        for tenant in config.tenant
        for host in tenant.hosts
        if who in (tenant.name, host.nqn)
    ]
    if not hosts:
        raise LanewayError(
            f'{config_file} lists no host "{who}", nor a tenant of that name with hosts'
        )
    return config, hosts


def volume_nqns(config: Config, tenant: Tenant) -> list[str]:
    """Before the first start, there are only those that the file gives."""
    has_identity = (config.state_dir / identity.IDENTITY_FILE_NAME).exists()
    own = identity.load_identity(config.state_dir) if has_identity else None
    volumes = (volume for volume in config.volume if tenant.name in volume.tenants)
    nqns = (identity.nqn_of(each, own) if own else each.nqn or "VOLUME_NQN" for each in volumes)
    return list(dict.fromkeys(nqns)) or ["VOLUME_NQN"]


def host_instructions(
    config: Config, tenant: Tenant, nqn: str, files: dict[str, Path]
) -> Iterator[str]:
    address = next((each.address for each in config.listener if each.serves(tenant.name)), None)
    host = "TARGET" if not address or address.host.is_unspecified else reachable_host(address)
    return instructions(
        host, address.port if address else 4420, nqn, volume_nqns(config, tenant), files
    )


def instructions(
    host: str, port: int, nqn: str, subsystems: list[str], files: dict[str, Path]
) -> Iterator[str]:
    """Not connect-all: before version 3, nvme-cli shows discovery no DH-HMAC-CHAP key."""
    names = {use: path.name for use, path in files.items()}
    yield f"Copy {', '.join(map(str, files.values()))} to {nqn}, for root alone, and run there:"
    for subsystem in subsystems:
        if psk := names.get("psk_file"):
            parties = shlex.join(["--hostnqn", nqn, "--subsysnqn", subsystem])
            yield (
                f"  nvme check-tls-key --insert --identity 1 {parties} "
                f'--keydata "$(cat {shlex.quote(psk)})"'
            )
        yield f"  {connect_line(host, port, subsystem, nqn, names)}"


def create(config_file: Path, who: str, tls: bool) -> None:
    config, hosts = find_hosts(config_file, who)
    for tenant, host in hosts:
        files, use = host.key_files, "psk_file" if tls else "dhchap_key_file"
        if is_new := use not in files and (tls or not files):
            files[use] = config_file.absolute().parent / "keys" / keys.file_name(host.nqn, use)
        for each, path in files.items():
            if not os.path.lexists(path):
                keys.write(path, keys.generate(keys.FORMATS[each]))
                say(f"Made {path}")
        if is_new:
            table = {"nqn": host.nqn} | {each: str(path) for each, path in files.items()}
            entry = ", ".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()
            )
            say(
                f'In the hosts of tenant "{tenant.name}", write this one with its key, and reload:',
                f"  {{ {entry} }}",
            )
        say(*host_instructions(config, tenant, host.nqn, files))


def key_files(hosts: list[tuple[Tenant, Host]], who: str) -> dict[Path, str]:
    if not (files := {path: use for _, host in hosts for use, path in host.key_files.items()}):
        raise LanewayError(f'"{who}" has no key; make one with `laneway key create`')
    return files


def rotate(config_file: Path, who: str) -> None:
    config, hosts = find_hosts(config_file, who)
    files = key_files(hosts, who)
    if unfinished := next(filter(keys.retiring_of, files), None):
        raise LanewayError(
            f"{unfinished} is being rotated already; finish that with `laneway key retire`"
        )
    for path, use in files.items():
        os.link(path.resolve(), keys.retiring_path(path))
        keys.write(path.resolve(), keys.generate(keys.FORMATS[use]))
    say("Run `laneway reload`, after which both the old keys and the new ones work.")
    for tenant, host in hosts:
        say(*host_instructions(config, tenant, host.nqn, host.key_files) if host.key_files else ())
    say(f"Then run `{shlex.join(['laneway', 'key', 'retire', str(config_file), who])}`.")


def retire(config_file: Path, who: str) -> None:
    files = key_files(find_hosts(config_file, who)[1], who)
    if not (old := [path for path in map(keys.retiring_of, files) if path]):
        raise LanewayError(f'no key of "{who}" is being rotated')
    for path in old:
        path.unlink()
    say(
        *(f"Deleted {path}" for path in old),
        "Run `laneway reload`, after which only the new keys work.",
    )
