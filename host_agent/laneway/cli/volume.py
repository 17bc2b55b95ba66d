"""`laneway volume`."""

from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import typer

from laneway.api.client import route
from laneway.cli.calling import Facts, Limit, Rate, Session, caps_of, command, fields, given, limits
from laneway.errors import LanewayError
from laneway.units import format_size

app = typer.Typer(help="Make, change and delete volumes.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The volume.")]
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The file that names it.")]
Tenants = Annotated[
    list[str] | None,
    typer.Option("--tenant", help="Who may attach it. May be repeated; the first owns it."),
]
Hosts = Annotated[
    list[str] | None,
    typer.Option("--host", metavar="NQN", help="Admit only this host. May be repeated."),
]
TakeOthers = Annotated[bool, typer.Option("--force", help="Take data that was another volume's.")]


def ways_in(volume: Facts) -> list[str]:
    lines = [f"  {line}" for line in volume["connect"]] or ["  (no host may attach it yet)"]
    return ["To connect, run on its host:", *lines] + [
        f"For laneway's own tools: {volume['url']}"
    ] * bool(volume["url"])


@command(app, "create")
def create(
    session: Session,
    name: Name,
    pool: Annotated[
        str | None, typer.Option(help="Default: the origin's, or the only one.")
    ] = None,
    size: Annotated[str | None, typer.Option(help="Like 10GiB. Default: the origin's.")] = None,
    tenants: Tenants = None,
    origin: Annotated[
        str | None,
        typer.Option("--from", metavar="VOLUME[@SNAPSHOT]", help="Make a clone of that."),
    ] = None,
    thin: Annotated[
        bool | None,
        typer.Option(
            "--thin/--reserved",
            help="Take space only as it is written. Default: reserve it, or as the origin.",
            show_default=False,
        ),
    ] = None,
    block_size: Annotated[str | None, typer.Option(help="Default: 512.")] = None,
    max_iops: Limit = None,
    max_bandwidth: Rate = None,
    hosts: Hosts = None,
    write_cache: Annotated[
        bool, typer.Option("--write-cache", help="Complete writes before they are durable.")
    ] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse writes.")] = False,
) -> None:
    """Make a volume in a pool, and print how to connect to it."""
    order = given(
        name=name,
        pool=pool,
        size=size,
        tenants=tenants,
        origin=origin,
        thin=thin,
        block_size=block_size,
        hosts=hosts,
        write_cache=write_cache,
        read_only=read_only,
    )
    volume = session.call_with_progress(
        name, route("volumes"), order | limits(max_iops=max_iops, max_bandwidth=max_bandwidth)
    )
    what = f'"{name}", of {format_size(volume["size_bytes"])}, in pool "{volume["pool"]}"'
    first = (
        f"Made volume {what}."
        if session.status == HTTPStatus.CREATED
        else f"Volume {what}, exists already, and keeps its data."
    )
    session.tell(volume, [first, *ways_in(volume)])


def state_of(volume: Facts) -> str:
    if not volume["available"]:
        return "unavailable"
    return "troubled" if volume["reason"] else "attached" if volume["attached_hosts"] else "idle"


@command(app, "list")
def list_volumes(session: Session) -> None:
    """List the volumes of the pools and of the configuration file."""
    session.tabulate(
        session.call("GET", route("volumes")),
        "NAME POOL SIZE ALLOCATED SPACE TENANTS SNAPSHOTS STATE",
        lambda each: (
            each["name"],
            each["pool"] or "(file)",
            format_size(each["size_bytes"]),
            format_size(each["allocated_bytes"]),
            each["space"] or "-",
            ",".join(each["tenants"]) or "-",
            len(each["snapshots"]),
            state_of(each),
        ),
    )


def describe(volume: Facts) -> list[str]:
    traits = [
        volume["space"],
        "read-only" * volume["read_only"],
        "write cache" * volume["write_cache"],
    ]
    return fields(
        name=volume["name"],
        pool=volume["pool"] or "none; it is in the configuration file",
        state=": ".join(filter(None, (state_of(volume), volume["reason"]))),
        size=", ".join(
            filter(
                None,
                (format_size(volume["size_bytes"]), f"{volume['block_size']}-byte blocks", *traits),
            )
        ),
        allocated=format_size(volume["allocated_bytes"]),
        tenants=", ".join(volume["tenants"]) or "none",
        hosts="all of theirs" if volume["hosts"] is None else ", ".join(volume["hosts"]) or "none",
        attached=", ".join(volume["attached_hosts"]),
        caps=caps_of(volume),
        origin=volume["origin"],
        snapshots=", ".join(volume["snapshots"]),
        nqn=volume["nqn"],
        uuid=volume["uuid"],
    )


@command(app, "show")
def show(session: Session, name: Name) -> None:
    """Show one volume, and how to connect to it."""
    volume = session.call("GET", route("volumes", name))
    session.tell(volume, [*describe(volume), *ways_in(volume)])


@command(app, "grow")
def grow(
    session: Session, name: Name, size: Annotated[str, typer.Option(help="Its new size.")]
) -> None:
    """Make a volume larger, while hosts use it."""
    volume = session.call("POST", route("volumes", name, "grow"), {"size": size})
    session.tell(volume, [f'Volume "{name}" has {format_size(volume["size_bytes"])}.'])


@command(app, "set")
def change(
    session: Session,
    name: Name,
    tenants: Tenants = None,
    max_iops: Limit = None,
    max_bandwidth: Rate = None,
    read_only: Annotated[
        bool | None,
        typer.Option(
            "--read-only/--writable", help="Refuse writes, or take them.", show_default=False
        ),
    ] = None,
    hosts: Hosts = None,
    all_hosts: Annotated[
        bool | None,
        typer.Option(
            "--all-hosts/--no-hosts",
            help="Admit every host of its tenants, or none.",
            show_default=False,
        ),
    ] = None,
    add_host: Annotated[
        list[str] | None, typer.Option(metavar="NQN", help="Add one to its list of hosts.")
    ] = None,
    remove_host: Annotated[
        list[str] | None, typer.Option(metavar="NQN", help="Take one off that list.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Hand its data on to other tenants.")
    ] = False,
) -> None:
    """Change a volume's tenants, hosts, caps or write protection, while hosts use it."""
    order = given(tenants=tenants, read_only=read_only, hosts=hosts) | limits(
        max_iops=max_iops, max_bandwidth=max_bandwidth
    )
    if all_hosts is not None:
        if hosts:
            raise LanewayError("--host cannot go with --all-hosts or --no-hosts")
        order["hosts"] = None if all_hosts else []
    if not (order or add_host or remove_host):
        raise LanewayError("name something to change; --help lists the options")
    if order:
        volume = session.call("PATCH", route("volumes", name) + "?force=true" * force, order)
    for method, nqns in ("DELETE", remove_host), ("PUT", add_host):
        for nqn in nqns or ():
            volume = session.call(method, route("volumes", name, "hosts", nqn))
    session.tell(volume, describe(volume))


@command(app, "move")
def move(
    session: Session, name: Name, pool: Annotated[str, typer.Option(help="Where to.")]
) -> None:
    """Move a volume and its snapshots to another pool, while hosts use it."""
    volume = session.call_with_progress(name, route("volumes", name, "move"), {"pool": pool})
    session.tell(volume, [f'Volume "{name}" is in pool "{volume["pool"]}".'])


@command(app, "delete")
def delete(
    session: Session,
    name: Name,
    force: Annotated[
        bool, typer.Option("--force", help="Cut off its hosts, and delete its snapshots.")
    ] = False,
) -> None:
    """Delete a volume and its data."""
    session.call("DELETE", route("volumes", name) + "?force=true" * force)
    session.tell({"name": name, "deleted": True}, [f'Deleted volume "{name}".'])


@app.command()
def accept(config_file: ConfigFile, name: Name, force: TakeOthers = False) -> None:
    """Serve what a volume of the file leads to now, under the identifiers that hosts know."""
    from laneway.cli import recovery

    recovery.accept(config_file, name, force)


@app.command()
def reset(config_file: ConfigFile, name: Name, force: TakeOthers = False) -> None:
    """Start a volume of the file afresh, under a new UUID. No file is erased."""
    from laneway.cli import recovery

    recovery.reset(config_file, name, force)
