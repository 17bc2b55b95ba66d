"""`laneway vm`: gives a running QEMU guest a region, as an ivshmem device."""

import os
import re
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import typer

from laneway import paths
from laneway.config import keys
from laneway.config.values import DEFAULT_PORT
from laneway.daemon import broker
from laneway.daemon.local_access import FOR_VM, Request
from laneway.errors import LanewayError, printable
from laneway.units import format_size, parse_size

LABEL_OFFSET = 1024
LABEL_MAGIC = b"laneway\0"
MIN_REGION_BYTES = 16 << 20  # liblaneway stages in the first half
URL_PARAMETERS = {"hostnqn", "lane", "path", "timeout", "reconnect", "also", *keys.FORMATS}

app = typer.Typer(help="Give a QEMU guest a local path.", no_args_is_help=True)
QmpSocket = Annotated[Path, typer.Argument(metavar="QMP", help="The guest's QMP socket.")]


class Grant(NamedTuple):
    reply: bytes
    region: int
    lifeline: int  # the target takes the region back when this closes


def addresses_of(host: str) -> list[str]:
    try:
        return list(dict.fromkeys(str(each[4][0]) for each in socket.getaddrinfo(host, None)))
    except (OSError, UnicodeError) as error:
        raise LanewayError(f"cannot find host {printable(host)}: {error}") from error


def request_for(url: str, host_nqn: str | None, region_bytes: int) -> Request:
    with suppress(ValueError):
        parts = urlsplit(url)
        query = {key.lower(): value for key, value in parse_qsl(parts.query)}
        name, nsid = unquote(parts.path.strip("/")), int(query.pop("nsid", 0))
        host_nqn = host_nqn or query.get("hostnqn") or os.environ.get("LANEWAY_HOSTNQN", "")
        known = query.keys() <= URL_PARAMETERS and 0 <= nsid < 2**32
        if parts.scheme == "nvme+tcp" and parts.hostname and name and known:
            place = addresses_of(parts.hostname), parts.port or DEFAULT_PORT
            return Request(FOR_VM, True, *place, name, nsid, host_nqn, region_bytes)
    raise LanewayError(f"{url!r} is not of the form nvme+tcp://HOST[:4420]/NAME[?nsid=&hostnqn=]")


def ask_agents(request: Request, cleanup: ExitStack) -> Grant:
    problem = "no agent answers on this machine; set LANEWAY_RUN_DIR to the target's run_dir"
    for run_dir in paths.run_dir_candidates():
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as agent:
            agent.settimeout(30)
            if agent.connect_ex(str(run_dir / paths.PUBLIC_FOLDER_NAME / paths.AGENT_SOCKET_NAME)):
                continue
            agent.send(broker.pack(request))
            reply, descriptors, _, _ = socket.recv_fds(agent, broker.REPLY.size, 3)
        for descriptor in descriptors:
            cleanup.callback(os.close, descriptor)
        if len(reply) != broker.REPLY.size:
            raise LanewayError("the agent hung up without an answer; try again")
        error, not_here, *_, text = broker.REPLY.unpack(reply)
        if not error:
            return Grant(reply, descriptors[0], descriptors[2])
        problem = printable(text.rstrip(b"\0").decode(errors="replace"))
        if not not_here:
            break
    raise LanewayError(problem)


def region_size(text: str) -> int:
    """QEMU aborts on a device whose size is not a power of two."""
    try:
        return 1 << (max(parse_size(text), MIN_REGION_BYTES) - 1).bit_length()
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--size") from None


@app.command()
def attach(
    qmp: QmpSocket,
    url: Annotated[str, typer.Argument(help="The volume, as this machine reaches it.")],
    guest_host: Annotated[
        str | None, typer.Option(help="The host in the guest's URL, if that is another.")
    ] = None,
    size: Annotated[str, typer.Option(help="Rounded up to a power of two.")] = "64MiB",
    hostnqn: Annotated[str | None, typer.Option(help="Chooses among your tenants.")] = None,
    bus: Annotated[str | None, typer.Option(help="A PCIe root port, as q35 needs.")] = None,
) -> None:
    """Hot-plug a region, which serves one of the guest's sessions at a time."""
    from laneway.machine import ivshmem

    request = request_for(url, hostnqn, region_size(size))
    guests_request = request._replace(addresses=addresses_of(guest_host)) if guest_host else request
    with ExitStack() as cleanup:
        grant = ask_agents(request, cleanup)
        os.pwrite(
            grant.region, LABEL_MAGIC + broker.pack(guests_request) + grant.reply, LABEL_OFFSET
        )
        name = ivshmem.plug(qmp, grant.region, grant.lifeline, request.region_bytes, bus)
    print(f"attached {name}: {format_size(request.region_bytes)}")


@app.command()
def detach(
    qmp: QmpSocket, name: Annotated[str, typer.Argument(help="As attach printed it.")]
) -> None:
    """Take a region back, and unplug its device."""
    from laneway.machine import ivshmem

    if not re.fullmatch(ivshmem.NAME_PREFIX + r"\d+", name, re.ASCII):
        raise LanewayError(f"{name!r} is not a name that attach gives, like {ivshmem.NAME_PREFIX}0")
    ivshmem.unplug(qmp, name)
