"""`laneway token`."""

from typing import Annotated

import typer

from laneway.api.client import route
from laneway.cli.calling import Session, command, given

app = typer.Typer(
    help="Make and revoke the tokens that the API needs over TCP.", no_args_is_help=True
)

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="What the token is listed and logged as.")
]


@command(app, "create")
def create(
    session: Session,
    name: Name,
    tenant: Annotated[
        str | None, typer.Option(help="It reaches only this tenant's volumes.")
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="It can do everything.")] = False,
) -> None:
    """Make a token, and print it. It cannot be shown again."""
    token = session.call("POST", route("tokens"), given(name=name, tenant=tenant, admin=admin))
    session.tell(token, [token["secret"]])


@command(app, "list")
def list_tokens(session: Session) -> None:
    """List the tokens, without their secrets."""
    session.tabulate(
        session.call("GET", route("tokens")),
        "NAME TENANT MADE",
        lambda each: (each["name"], each["tenant"] or "(administrator)", each["created_at"]),
    )


@command(app, "revoke")
def revoke(session: Session, name: Name) -> None:
    """Make a token worthless, at once."""
    session.call("DELETE", route("tokens", name))
    session.tell({"name": name, "revoked": True}, [f'Revoked token "{name}".'])
