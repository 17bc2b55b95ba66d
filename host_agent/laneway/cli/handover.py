"""`laneway handover`."""

from typing import Annotated

import typer

from laneway.api.client import route
from laneway.cli.calling import Session, command

app = typer.Typer()


@command(app, "handover")
def hand_over(
    session: Session,
    volumes: Annotated[
        list[str] | None, typer.Argument(metavar="[VOLUME]...", help="Default: all.")
    ] = None,
) -> None:
    """Give volumes on Ceph to another target, while hosts use them."""
    moved = session.call("POST", route("handover"), {"volumes": volumes or []})
    lines = [f'Another target now owns volume "{name}".' for name in moved]
    session.tell(moved, lines or ["This target owned nothing to hand over."])
