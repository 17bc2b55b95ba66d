"""Reads a configuration file, and says what is wrong with it: the file, the key and the remedy."""

import difflib
import os
import stat
import tomllib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from laneway import paths
from laneway.errors import LanewayError, printable
from laneway.schema import ANYONE, GUEST, Config, Host, Listener, Table, Tenant, Volume
from laneway.units import format_size

MAX_FILE_BYTES = 4 << 20
MAX_SOCKET_PATH_BYTES = 107
MAX_TENANTS = 255
TABLES: dict[str, type[Table]] = {
    "listener": Listener,
    "volume": Volume,
    "tenant": Tenant,
    "hosts": Host,
}
TYPE_REMEDIES = {
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "string_type": "must be text in quotes",
    "list_type": "must be a list; write it in [brackets]",
    "model_type": "must be a table of keys",
    "missing": "is missing; add it",
}

Problem = tuple[str, str]  # where, and what with its remedy
T = TypeVar("T")


class ConfigError(LanewayError):
    def __init__(self, path: Path, problems: Iterable[Problem]) -> None:
        lines = (": ".join(filter(None, (str(path), *problem))) for problem in problems)
        super().__init__("\n".join(map(printable, lines)))


def key_of(item: Volume | Tenant, key: str) -> str:
    return f'{type(item).__name__.lower()} "{item.name}": {key}'


def locate(document: Any, location: tuple[int | str, ...]) -> str:
    """Names a place as the file does: an entry by its name where it has one."""
    parts: list[str] = []
    for step in location:
        if isinstance(step, str):
            keys = document if isinstance(document, dict) else {}
            document = next((value for key, value in keys.items() if key.lower() == step), None)
            parts.append(step)
        else:
            document = document[step]
            name = document.get("name") if isinstance(document, dict) else None
            parts[-1] += f' "{name}"' if isinstance(name, str) else f" {step + 1}"
    return ": ".join(parts)


def explain_unknown_key(location: tuple[int | str, ...]) -> str:
    *outer, key = (step for step in location if isinstance(step, str))
    table = TABLES[outer[-1]] if outer else Config
    if key in table.not_implemented:
        return "is not implemented in this release; remove it"
    if outer and key in Config.model_fields and key not in TABLES:
        return "is a top-level key; move it above the first [[table]]"
    if guesses := difflib.get_close_matches(key, table.model_fields, n=1, cutoff=0.7):
        return f"is an unknown key; did you mean {guesses[0]}?"
    return f"is an unknown key; remove it, or use one of {', '.join(table.model_fields)}"


def explain(error: ErrorDetails) -> str:
    kind, location = error["type"], error["loc"]
    if kind == "extra_forbidden":
        return explain_unknown_key(location)
    if kind == "list_type" and len(location) == 1 and location[0] in TABLES:
        return f"must be a list of tables; write [[{location[0]}]] above each"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "literal_error":
        return f"{error['input']!r} is not available; use {error['ctx']['expected']}"
    return TYPE_REMEDIES.get(kind) or error["msg"].replace("Input should", "must")


def repeats(items: Iterable[T], identify: Callable[[T], Hashable | None]) -> Iterator[tuple[T, T]]:
    """Each item that has an earlier one's identity, with that one."""
    seen: dict[Hashable, T] = {}
    for item in items:
        if (identity := identify(item)) in seen:
            yield item, seen[identity]
        elif identity is not None:
            seen[identity] = item


def file_identity(volume: Volume) -> Hashable | None:
    if not volume.path:
        return None
    try:
        facts = volume.path.stat()
    except OSError:
        return os.path.realpath(volume.path)
    return facts.st_rdev or (facts.st_dev, facts.st_ino)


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
        ram_bytes += (volume.size or 0) * (volume.backend == "ram")
        if ram_bytes > memory_bytes:
            yield (
                key_of(volume, "size"),
                f"ram volumes need more than this machine's {format_size(memory_bytes)}; "
                "lower it, or use the file backend",
            )
            break


def check_listeners(config: Config) -> Iterator[Problem]:
    if not config.listener:
        yield "listener", 'is missing; add [[listener]] with address = "127.0.0.1:4420"'
    addresses = [listener.address for listener in config.listener]
    for index, address in enumerate(addresses):
        for other in addresses[:index]:
            wildcard = address.host.is_unspecified or other.host.is_unspecified
            same_port = (address.port, address.host.version) == (other.port, other.host.version)
            if same_port and (wildcard or address.host == other.host):
                yield f"listener {index + 1}: address", f"{address} overlaps {other}; keep one"


def check_file(volume: Volume, path: Path) -> Iterator[Problem]:
    where = key_of(volume, "path")
    try:
        facts = path.stat()
    except FileNotFoundError:
        if volume.read_only or not volume.size:
            remedy = "correct the path" if volume.read_only else "set size to create it"
            yield where, f"{path} does not exist; {remedy}"
        elif not os.access(path.parent, os.W_OK):
            yield where, f"cannot create a file in {path.parent}; make that folder, and writable"
        return
    except OSError as error:
        yield where, f"cannot reach {path}: {error.strerror}; correct the path or its permissions"
        return
    if not stat.S_ISREG(facts.st_mode) and not stat.S_ISBLK(facts.st_mode):
        yield where, f"{path} is neither a file nor a block device; name one"
    elif not os.access(path, os.R_OK if volume.read_only else os.R_OK | os.W_OK):
        yield where, f"no permission for {path}; change its mode or owner"
    elif stat.S_ISREG(facts.st_mode):
        size = max(facts.st_size, volume.size or 0)
        if volume.read_only and size > facts.st_size:
            yield key_of(volume, "size"), f"read-only {path} cannot grow; remove size"
        elif size == facts.st_size and (not size or size % volume.block_size):
            grown = (size // volume.block_size + 1) * volume.block_size
            yield (
                key_of(volume, "size"),
                f"{path} has {size} bytes, not a whole number of blocks; "
                f"set size to {grown} or more to grow it",
            )


def check_storage(volume: Volume) -> Iterator[Problem]:
    if volume.size is not None and (not volume.size or volume.size % volume.block_size):
        nearest = max(volume.size // volume.block_size, 1) * volume.block_size
        yield (
            key_of(volume, "size"),
            f"{volume.size} bytes is not a whole number of {volume.block_size}-byte blocks; "
            f"use {nearest}, or a binary unit such as MiB",
        )
    if volume.backend != "file":
        if volume.size is None:
            yield key_of(volume, "size"), 'is missing; add one, like size = "1GiB"'
        for key in ("path", "device"):
            if getattr(volume, key):
                yield key_of(volume, key), 'needs backend = "file"; set that, or remove this key'
    elif volume.path:
        yield from check_file(volume, volume.path)
    else:
        yield key_of(volume, "path"), "is missing; name a file or a block device"


def check_access(volume: Volume, tenants: dict[str, Tenant]) -> Iterator[Problem]:
    where = key_of(volume, "tenants")
    names = [name for name in dict.fromkeys(volume.tenants) if name != ANYONE]
    for name in names:
        if name not in tenants:
            yield where, f'there is no tenant "{name}"; add a [[tenant]] of that name, or remove it'
    pairs = dict.fromkeys(
        (name, host.nqn) for name in names if name in tenants for host in tenants[name].hosts
    )
    for (name, nqn), (earlier, _) in repeats(pairs, lambda pair: pair[1]):
        yield where, f'host {nqn} is in both "{earlier}" and "{name}"; list only one of them'


def check_shared_subsystem(volumes: list[Volume]) -> Iterator[Problem]:
    first = volumes[0]
    for volume in volumes:
        if volume.nsid is None:
            yield key_of(volume, "nsid"), "is missing; volumes that share an nqn must each set one"
        if set(volume.tenants) != set(first.tenants):
            yield key_of(volume, "tenants"), f'must be those of "{first.name}", whose nqn it shares'
    for volume, other in repeats(volumes, lambda volume: volume.nsid):
        yield key_of(volume, "nsid"), f'is that of "{other.name}", whose nqn it shares; change one'
    serials = [volume for volume in volumes if volume.serial]
    for volume in serials:
        if volume.serial != serials[0].serial:
            yield (
                key_of(volume, "serial"),
                f'must be that of "{serials[0].name}", whose nqn it shares',
            )


def check(config: Config) -> Iterator[Problem]:
    yield from check_machine(config)
    yield from check_listeners(config)
    tenants = {tenant.name: tenant for tenant in config.tenant}
    for tenant, _ in repeats(config.tenant, lambda tenant: tenant.name):
        yield key_of(tenant, "name"), "is used twice; rename one"
    if len({*tenants, GUEST}) > MAX_TENANTS and any(ANYONE in v.tenants for v in config.volume):
        yield "tenant", f'with "{GUEST}" there are over {MAX_TENANTS}; remove one'

    identities: dict[str, Callable[[Volume], Hashable | None]] = {
        "name": lambda volume: volume.name,
        "uuid": lambda volume: volume.uuid,
        "nguid": lambda volume: volume.nguid or volume.uuid,
        "path": file_identity,
    }
    for key, identify in identities.items():
        for volume, other in repeats(config.volume, identify):
            yield key_of(volume, key), f'is also that of volume "{other.name}"; change one'
    by_nqn = defaultdict(list)
    for volume in config.volume:
        yield from check_storage(volume)
        yield from check_access(volume, tenants)
        by_nqn[volume.nqn].append(volume)
    for nqn, volumes in by_nqn.items():
        if nqn and len(volumes) > 1:
            yield from check_shared_subsystem(volumes)


def read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) <= MAX_FILE_BYTES:
            return tomllib.loads(text)
        problem = f"is over {format_size(MAX_FILE_BYTES)}; is it the right file?"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text; save it as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f'is not valid TOML: {error}; text needs "straight quotes", and a key one value'
    raise ConfigError(path, [("", problem)])


def load(path: Path) -> Config:
    document = read_document(path)
    try:
        config = Config.model_validate(document, context={"folder": path.absolute().parent})
    except ValidationError as error:
        problems = [(locate(document, item["loc"]), explain(item)) for item in error.errors()]
        raise ConfigError(path, problems) from None
    if problems := list(check(config)):
        raise ConfigError(path, problems)
    return config


def summary(config: Config) -> list[str]:
    """What the file was understood to say."""
    lines = [f"listener {listener.address}" for listener in config.listener]
    for volume in config.volume:
        facts = [
            volume.backend + f" {volume.path}" * bool(volume.path),
            f"{volume.size} bytes" if volume.size else "its present size",
            f"{volume.block_size}-byte blocks" + ", read-only" * volume.read_only,
            f"for {', '.join(volume.tenants) or 'nobody'}",
        ]
        lines.append(f"volume {volume.name}: {', '.join(facts)}")
    for tenant in config.tenant:
        hosts = ", ".join(host.nqn for host in tenant.hosts) or "no host"
        lines.append(f"tenant {tenant.name}: {tenant.lane} lane, {hosts}")
    return [printable(line) for line in lines]
