"""`laneway snapshot`."""

from http import HTTPStatus
from typing import Annotated

import typer

from laneway.api.client import route
from laneway.cli.calling import Session, command
from laneway.units import format_size

app = typer.Typer(
    help="Take, restore and delete snapshots of a pool's volumes.", no_args_is_help=True
)

Volume = Annotated[str, typer.Argument(metavar="VOLUME", help="The volume.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The snapshot.")]


@command(app, "create")
def create(session: Session, volume: Volume, name: Name) -> None:
    """Take a snapshot, which holds every write that has been acknowledged."""
    snapshot = session.call_with_progress(
        volume, route("volumes", volume, "snapshots"), {"name": name}
    )
    line = f'Took snapshot "{volume}@{name}".'
    if session.status != HTTPStatus.CREATED:
        line = (
            f'Snapshot "{volume}@{name}" exists already, from {snapshot["created_at"]}, and was '
            "not taken again."
        )
    session.tell(snapshot, [line])


@command(app, "list")
def list_snapshots(
    session: Session,
    volume: Annotated[str | None, typer.Argument(metavar="[VOLUME]", help="Default: all.")] = None,
) -> None:
    """List snapshots, each volume's oldest first."""
    session.tabulate(
        session.call(
            "GET", route("volumes", volume, "snapshots") if volume else route("snapshots")
        ),
        "VOLUME NAME SIZE ALLOCATED TAKEN",
        lambda each: (
            each["volume"],
            each["name"],
            format_size(each["size_bytes"]),
            format_size(each["allocated_bytes"]),
            each["created_at"],
        ),
    )


@command(app, "restore")
def restore(session: Session, volume: Volume, name: Name) -> None:
    """Give a volume that no host is attached to what a snapshot holds. Later writes are lost."""
    answer = session.call_with_progress(
        volume, route("volumes", volume, "snapshots", name, "restore")
    )
    session.tell(answer, [f'Volume "{volume}" holds what snapshot "{name}" does.'])


@command(app, "delete")
def delete(
    session: Session,
    volume: Volume,
    name: Name,
    force: Annotated[
        bool, typer.Option("--force", help="Cut off a host that is reading it.")
    ] = False,
) -> None:
    """Delete a snapshot. Its clones stay."""
    session.call("DELETE", route("volumes", volume, "snapshots", name) + "?force=true" * force)
    session.tell(
        {"volume": volume, "name": name, "deleted": True}, [f'Deleted snapshot "{volume}@{name}".']
    )
