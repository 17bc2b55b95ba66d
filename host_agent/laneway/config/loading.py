"""Reads a configuration file, and says what is wrong with it: the file, the key and the remedy."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from laneway.config import keys, spdk_config
from laneway.config.checks import Problem, check, check_for_serving
from laneway.config.schema import (
    P4,
    Api,
    Config,
    Host,
    Link,
    Listener,
    Policy,
    Pool,
    Port,
    Range,
    Table,
    Tenant,
    Vhost,
    Volume,
)
from laneway.config.values import DEFAULT_METRICS_ADDRESS, DELAY_KEYS
from laneway.errors import LanewayError, printable
from laneway.units import format_size

MAX_FILE_BYTES = 4 << 20
MAX_PROBLEMS = 50
# Python's parser needs time and memory by the square of a key's parts.
MAX_KEY_PARTS, MAX_DOTS = 8, 100_000
KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
DOTTED_KEY = re.compile(rf"(?m)(?:^|[{{,\[])[ \t]*+{KEY_PART}((?:\.[ \t]*+{KEY_PART})++)")
TABLE_HEADER = re.compile(r"(?m)^[ \t]*\[")
TABLES: dict[str, type[Table]] = {
    "listener": Listener,
    "volume": Volume,
    "pool": Pool,
    "vhost": Vhost,
    "api": Api,
    "tenant": Tenant,
    "hosts": Host,
    "policy": Policy,
    "ranges": Range,
    "p4": P4,
    "port": Port,
    "link": Link,
}
TYPE_REMEDIES = {
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "string_type": "must be text in quotes",
    "list_type": "must be a list; write it in [brackets]",
    "model_type": "must be a table of keys",
    "missing": "is missing; add it",
}


class ConfigError(LanewayError):
    def __init__(self, path: Path, problems: Iterable[Problem]) -> None:
        shown = list(islice(problems, MAX_PROBLEMS + 1))
        shown[MAX_PROBLEMS:] = [("", "has more mistakes than these")] * (len(shown) > MAX_PROBLEMS)
        lines = (": ".join(filter(None, (str(path), *problem))) for problem in shown)
        super().__init__("\n".join(map(printable, lines)))


def refuse_if_any(path: Path, problems: Iterable[Problem]) -> None:
    if first := list(islice(problems, MAX_PROBLEMS + 1)):
        raise ConfigError(path, first)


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
    if kind == "model_type" and location in (("p4",), ("api",)):
        return f"must be one table; write [{location[0]}] above it, in single brackets"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "literal_error":
        return f"{error['input']!r} is not available; use {error['ctx']['expected']}"
    return TYPE_REMEDIES.get(kind) or error["msg"].replace("Input should", "must")


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) <= MAX_FILE_BYTES:
            return text
        problem = f"is over {format_size(MAX_FILE_BYTES)}; is it the right file?"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text; save it as UTF-8"
    raise ConfigError(path, [("", problem)])


def syntax_remedy(text: str, complaint: str) -> str:
    """Python gives the place of a mistake only in its message."""
    rest = ""
    if place := re.search(r"\(at line (\d+), column (\d+)\)$", complaint):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
    if re.match(r"(?i)(true|false)\b", rest) and not rest[:4].islower():
        return "write true and false in lower case"
    if not rest[:1].isascii():
        return f"replace the {unicodedata.name(rest[0], 'character')} there with plain ASCII"
    return 'text needs "straight quotes", and a key one value'


def check_dotted_keys(path: Path, text: str) -> None:
    dot_count = 0
    for match in DOTTED_KEY.finditer(text):
        dots = match[1].count(".")
        dot_count += dots
        is_key = text.startswith(("=", "]"), match.end()) or dots > MAX_DOTS // 100
        if (dots >= MAX_KEY_PARTS and is_key) or dot_count > MAX_DOTS:
            line_number = text.count("\n", 0, match.end()) + 1
            problem = "has more dotted keys, or longer ones, than any configuration needs"
            raise ConfigError(path, [(f"line {line_number}", f"{problem}; is it the right file?")])


def read_document(path: Path, only_top_level: bool = False) -> dict[str, Any]:
    """No TOML begins as a JSON object does, so such a file is SPDK's."""
    text = read_text(path)
    uncommented = re.sub(r"(?m)^[ \t]*#.*", "", text)
    if inline := keys.INLINE_KEY.search(uncommented):
        # Any later message might quote it.
        line_number = inline.string.count("\n", 0, inline.start()) + 1
        raise ConfigError(path, [(f"line {line_number}", keys.INLINE_REMEDY)])
    if text.lstrip().startswith("{"):
        return {"spdk_config": str(path.absolute())}
    check_dotted_keys(path, uncommented)
    if only_top_level:
        text = TABLE_HEADER.split(text, maxsplit=1)[0]
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        problem = f"is not valid TOML: {error}; {syntax_remedy(text, str(error))}"
    raise ConfigError(path, [("", problem)])


def spdk_calls(config: Config) -> list[spdk_config.PlacedCall]:
    if not config.spdk_config:
        return []
    try:
        return spdk_config.parse(read_text(config.spdk_config))
    except ValueError as error:
        raise ConfigError(config.spdk_config, [("", str(error))]) from None


def validate(path: Path, document: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(document, context={"folder": path.absolute().parent})
    except ValidationError as error:
        mistakes = ((locate(document, item["loc"]), explain(item)) for item in error.errors())
        raise ConfigError(path, mistakes) from None


def load(path: Path, to_serve: bool = True) -> Config:
    config = validate(path, read_document(path))
    refuse_if_any(path, chain(check_for_serving(config) if to_serve else (), check(config)))
    spdk_calls(config)
    return config


def run_dir_of(path: Path) -> Path:
    """Top-level keys come first, so this need not read the tables, which may be long."""
    document = read_document(path, only_top_level=True)
    named = {key: value for key, value in document.items() if key.lower() == "run_dir"}
    return validate(path, named).run_dir


def describe_host(host: Host) -> str:
    keyed = "".join(f" with {key} {path}" for key, path in host.key_files.items())
    return host.nqn + keyed + "".join(f" at {subnet}" for subnet in host.addresses)


def summary(config: Config) -> list[str]:
    """What the file was understood to say."""
    has_psk = any(host.psk_file for tenant in config.tenant for host in tenant.hosts)
    tls_only = ", TLS only" + ", which no host here can use without a psk_file" * (not has_psk)
    lines = [
        f"listener {each.address}"
        + tls_only * each.tls
        + ", which takes hosts at their word" * each.trust_host_names
        + ("" if each.tenants is None else f", only for {', '.join(each.tenants) or 'nobody'}")
        for each in config.listener
    ]
    if config.spdk_config:
        count = len(spdk_calls(config))
        lines.append(f"{count} calls from {config.spdk_config}")
    for volume in config.volume:
        facts = [
            f"{volume.backend} {volume.source or ''}".strip(),
            f"{volume.size} bytes" if volume.size else "its present size",
            (
                f"{volume.block_size}-byte blocks"
                if volume.block_size
                else "its own block size"
                if volume.source
                else "512-byte blocks"
            )
            + ", read-only" * volume.read_only
            + ", with a write cache" * volume.write_cache,
            *(
                f"{key} {value}"
                for key, value in volume
                if key in (*DELAY_KEYS, "buffered", "thin", "max_iops", "max_bandwidth", "hosts")
                and value is not None
            ),
            f"for {', '.join(volume.tenants) or 'nobody'}",
        ]
        lines.append(f"volume {volume.name}: {', '.join(facts)}")
    lines += [f"pool {pool.name}: {pool.place}" for pool in config.pool]
    lines += [
        f"vhost {each.socket}: volume {each.volume}, for {each.tenant}" for each in config.vhost
    ]
    for tenant in config.tenant:
        hosts = ", ".join(map(describe_host, tenant.hosts)) or "no host"
        facts = [f"{tenant.lane} lane", hosts, *(f"subnet {each}" for each in tenant.subnets)]
        facts += [f"weight {tenant.weight}"] * (tenant.weight != 1)
        facts += [f"at most {tenant.max_iops} IOPS"] * bool(tenant.max_iops)
        facts += [f"at most {tenant.max_bandwidth} bytes/s"] * bool(tenant.max_bandwidth)
        facts += [] if tenant.quota is None else [f"a quota of {format_size(tenant.quota)}"]
        facts += [f"user {each}" for each in tenant.users] + [f"{p} path" for p in tenant.local]
        facts += (
            [f"policy {tenant.policy.model_dump_json(exclude_none=True)}"] if tenant.policy else []
        )
        facts += [f"VLAN {each}" for each in tenant.vlans] + [f"DSCP {d}" for d in tenant.dscp]
        facts += [f"{tenant.wire_rate} bytes/s on the wire"] * bool(tenant.wire_rate)
        facts += [f"in bursts of {tenant.wire_burst} bytes"] * bool(tenant.wire_burst)
        lines.append(f"tenant {tenant.name}: {', '.join(facts)}")
    for port in config.port:
        facts = [port.device, *map(str, port.addresses), *(f"gateway {g}" for g in port.gateway)]
        facts += [f"MTU {port.mtu}"] * bool(port.mtu) + [f"VLAN {port.vlan}"] * bool(port.vlan)
        lines.append(f"port {port.name}: {', '.join(facts)}" + ", DSCP trusted" * port.trust_dscp)
    for link in config.link:
        lines.append(
            "link: hosts on port {}, target on {}, its latency lane on {}".format(*link.ends)
            + ", DSCP trusted" * link.trust_dscp
        )
    if config.metrics:
        lines.append(
            f"metrics {DEFAULT_METRICS_ADDRESS if config.metrics is True else config.metrics}"
        )
    if config.api:
        lines.append(f"API {config.api.address}" + ", with TLS" * bool(config.api.cert_file))
    if config.p4.address:
        lines.append(
            f"P4 device {config.p4.address}, id {config.p4.device_id}"
            + f", slot {config.p4.slot}" * bool(config.p4.slot)
        )
    if config.p4.engine:
        lines.append(f"PDU engine: from port {config.p4.engine} to its {config.p4.engine_port}")
    return [printable(line) for line in lines]
