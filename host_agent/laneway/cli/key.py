"""`laneway key`: makes a host's keys, and rotates them while both the old and the new work."""

import os
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import typer

from laneway.api.client import route
from laneway.cli import key_files
from laneway.cli.calling import Facts, Session, command
from laneway.config import keys
from laneway.errors import LanewayError, RequestError

app = typer.Typer(
    help="Make and rotate the keys that hosts prove themselves by.", no_args_is_help=True
)

Words = Annotated[
    list[str],
    typer.Argument(
        metavar="[CONFIG] HOST",
        help=(
            "The file that lists the host; and its NQN, or a tenant for all its hosts. With "
            "--tenant, only the NQN."
        ),
    ),
]
Tenant = Annotated[str | None, typer.Option(help="The host's tenant, if a command made that.")]
MAX_SHOWN_VOLUMES = 8


def split(words: list[str], tenant: str | None) -> tuple[Path, str]:
    if len(words) != (1 if tenant else 2):
        raise typer.BadParameter("give CONFIG and HOST, or else --tenant and the host's NQN")
    return Path(words[0]), words[-1]


def host_of(session: Session, tenant: str, nqn: str) -> Facts:
    hosts = session.call("GET", route("tenants", tenant))["hosts"]
    return next((each for each in hosts if each["nqn"] == nqn), {"keys": [], "is_rotating": False})


def give_keys(session: Session, tenant: str, nqn: str, uses: list[str], rotates: bool) -> None:
    """They are made here, and written before the target has them, so that none is ever lost."""
    files = {use: Path(keys.file_name(nqn, use, ".new" * rotates)) for use in uses}
    made = [path for path in files.values() if not os.path.lexists(path)]
    order: Facts = {"keep_old_keys": rotates}
    for use, path in files.items():
        if path in made:
            keys.write(path, keys.generate(keys.FORMATS[use]))
        elif rotates:
            raise LanewayError(f"{path} exists; move it away")
        elif fault := keys.fault_of(path, keys.FORMATS[use]):
            raise LanewayError(fault)
        order[use.removesuffix("_file")] = path.read_text("utf-8-sig").strip()
    try:
        session.call("PUT", route("tenants", tenant, "hosts", nqn), order)
    except RequestError as error:
        for path in made if error.status < HTTPStatus.INTERNAL_SERVER_ERROR else ():
            path.unlink()
        raise
    own = [each for each in session.call("GET", route("volumes")) if tenant in each["tenants"]][
        :MAX_SHOWN_VOLUMES
    ]
    listeners = session.call("GET", route("volumes", own[0]["name"]))["listeners"] if own else []
    host, _, port = (listeners[0] if listeners else "TARGET:4420").rpartition(":")
    lines = [f"{'Made' if path in made else 'Used'} {path}" for path in files.values()]
    lines += key_files.instructions(
        host.strip("[]"),
        int(port),
        nqn,
        [each["nqn"] for each in own] or ["VOLUME_NQN"],
        files,
    )
    lines += ["The old keys work too, until you run `laneway key retire`."] * rotates
    session.tell({"tenant": tenant, "nqn": nqn, "files": list(map(str, files.values()))}, lines)


@command(app, "create")
def create(
    session: Session,
    words: Words,
    tenant: Tenant = None,
    tls: Annotated[
        bool, typer.Option("--tls", help="Make a TLS key, which also encrypts.")
    ] = False,
) -> None:
    """Make the key that a host lacks, and print what it must run."""
    config_file, who = split(words, tenant)
    if not tenant:
        return key_files.create(config_file, who, tls)
    kind = "psk" if tls else "dhchap_key"
    if kind in host_of(session, tenant, who)["keys"]:
        raise LanewayError(f"{who} has such a key already; `laneway key rotate` replaces it")
    give_keys(session, tenant, who, [f"{kind}_file"], rotates=False)


@command(app, "rotate")
def rotate(session: Session, words: Words, tenant: Tenant = None) -> None:
    """Give a host new keys. The old ones go on working until `laneway key retire`."""
    config_file, who = split(words, tenant)
    if not tenant:
        return key_files.rotate(config_file, who)
    if not (kinds := host_of(session, tenant, who)["keys"]):
        raise LanewayError(f'"{who}" has no key; make one with `laneway key create`')
    give_keys(session, tenant, who, [f"{kind}_file" for kind in kinds], rotates=True)


@command(app, "retire")
def retire(session: Session, words: Words, tenant: Tenant = None) -> None:
    """Delete the keys that a rotation replaced."""
    config_file, who = split(words, tenant)
    if not tenant:
        return key_files.retire(config_file, who)
    if not host_of(session, tenant, who)["is_rotating"]:
        raise LanewayError(f'no key of "{who}" is being rotated')
    session.tell(
        session.call("DELETE", route("tenants", tenant, "old-keys", who)),
        ["Only the new keys work now."],
    )
