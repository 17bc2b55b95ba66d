"""`laneway tenant`."""

from http import HTTPStatus
from typing import Annotated

import typer

from laneway.api.client import route
from laneway.cli.calling import Facts, Limit, Rate, Session, caps_of, command, fields, given, limits
from laneway.errors import LanewayError
from laneway.units import format_size

app = typer.Typer(help="Make, change and delete tenants and their hosts.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The tenant.")]
Nqn = Annotated[str, typer.Argument(metavar="NQN", help="The host.")]
Lane = Annotated[str | None, typer.Option(help="latency, or throughput.")]
Weight = Annotated[int | None, typer.Option(help="Its share, from 1 to 10000.")]
Quota = Annotated[
    str | None, typer.Option(metavar="SIZE", help='For its volumes and snapshots, or "none".')
]
Users = Annotated[
    list[str] | None, typer.Option("--user", help='A local account. May be repeated, or "none".')
]
Paths = Annotated[
    list[str] | None,
    typer.Option(
        "--local", metavar="PATH", help='A local path for them. May be repeated, or "none".'
    ),
]
Addresses = Annotated[
    list[str] | None,
    typer.Option("--address", help='Where the host may come from. May be repeated, or "none".'),
]


def lists(**options: list[str] | None) -> Facts:
    return {
        key: [] if [text.lower() for text in texts] == ["none"] else texts
        for key, texts in options.items()
        if texts
    }


def use_of(tenant: Facts) -> str:
    return format_size(tenant["used_bytes"]) + (
        "" if tenant["quota"] is None else f" of {format_size(tenant['quota'])}"
    )


def describe(tenant: Facts) -> list[str]:
    lines = fields(
        name=tenant["name"] + ", in the configuration file" * tenant["in_file"],
        lane=tenant["lane"],
        weight=tenant["weight"],
        caps=caps_of(tenant),
        space=use_of(tenant),
        users=", ".join(map(str, tenant["users"])),
        local=", ".join(tenant["local"]),
        hosts=len(tenant["hosts"]) or "none",
    )
    for host in tenant["hosts"]:
        lines.append(
            "  "
            + ", ".join(
                [host["nqn"], *host["addresses"], *host["keys"]]
                + ["old keys too"] * host["is_rotating"]
            )
        )
    return lines


@command(app, "create")
def create(
    session: Session,
    name: Name,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="NQN", help="One of its hosts. May be repeated."),
    ] = None,
    addresses: Addresses = None,
    lane: Lane = None,
    weight: Weight = None,
    max_iops: Limit = None,
    max_bandwidth: Rate = None,
    max_io_queues: Limit = None,
    quota: Quota = None,
    users: Users = None,
    local: Paths = None,
) -> None:
    """Make a tenant."""
    if addresses and not hosts:
        raise LanewayError("--address needs a --host")
    order = given(name=name, lane=lane, weight=weight) | lists(users=users, local=local)
    order |= limits(
        max_iops=max_iops, max_bandwidth=max_bandwidth, max_io_queues=max_io_queues, quota=quota
    )
    order["hosts"] = [{"nqn": nqn} | lists(addresses=addresses) for nqn in hosts or ()]
    tenant = session.call("POST", route("tenants"), order)
    session.tell(
        tenant,
        [
            f'Made tenant "{name}".'
            if session.status == HTTPStatus.CREATED
            else f'Tenant "{name}" exists already.'
        ],
    )


@command(app, "list")
def list_tenants(session: Session) -> None:
    """List the tenants, with the space that each uses."""
    session.tabulate(
        session.call("GET", route("tenants")),
        "NAME FROM LANE WEIGHT CAPS SPACE HOSTS",
        lambda each: (
            each["name"],
            "file" if each["in_file"] else "command",
            each["lane"],
            each["weight"],
            caps_of(each),
            use_of(each),
            len(each["hosts"]),
        ),
    )


@command(app, "show")
def show(session: Session, name: Name) -> None:
    """Show one tenant and its hosts."""
    tenant = session.call("GET", route("tenants", name))
    session.tell(tenant, describe(tenant))


@command(app, "set")
def change(
    session: Session,
    name: Name,
    lane: Lane = None,
    weight: Weight = None,
    max_iops: Limit = None,
    max_bandwidth: Rate = None,
    max_io_queues: Limit = None,
    quota: Quota = None,
    users: Users = None,
    local: Paths = None,
) -> None:
    """Change a tenant, while its hosts are attached."""
    order = given(lane=lane, weight=weight) | lists(users=users, local=local)
    order |= limits(
        max_iops=max_iops, max_bandwidth=max_bandwidth, max_io_queues=max_io_queues, quota=quota
    )
    if not order:
        raise LanewayError("name something to change; --help lists the options")
    tenant = session.call("PATCH", route("tenants", name), order)
    session.tell(tenant, describe(tenant))


@command(app, "add-host")
def add_host(session: Session, name: Name, nqn: Nqn, addresses: Addresses = None) -> None:
    """Give a tenant a host, or change its addresses. For a key, see `laneway key create`."""
    tenant = session.call("PUT", route("tenants", name, "hosts", nqn), lists(addresses=addresses))
    session.tell(tenant, describe(tenant))


@command(app, "remove-host")
def remove_host(session: Session, name: Name, nqn: Nqn) -> None:
    """Take a host away, and wait for its last command."""
    tenant = session.call("DELETE", route("tenants", name, "hosts", nqn))
    session.tell(tenant, describe(tenant))


@command(app, "delete")
def delete(session: Session, name: Name) -> None:
    """Delete a tenant that has no volumes, and its tokens."""
    session.call("DELETE", route("tenants", name))
    session.tell({"name": name, "deleted": True}, [f'Deleted tenant "{name}".'])
