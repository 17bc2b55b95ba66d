"""`laneway vhost`."""

import hashlib
import shlex
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Annotated

import typer

from laneway.api.client import route
from laneway.cli.calling import Facts, Session, command, given

app = typer.Typer(
    help="Give VMs on the target's machine disks, by vhost-user.", no_args_is_help=True
)


def instructions(socket: str) -> Iterator[str]:
    name = f"laneway-{hashlib.sha256(socket.encode()).hexdigest()[:6]}"
    chardev = f"socket,id={name},path={socket.replace(',', ',,')},reconnect=1"
    yield "For QEMU, with the VM's own size of memory:"
    yield "  -m 4G -machine memory-backend=memory"
    yield "  -object memory-backend-memfd,id=memory,size=4G,share=on"
    yield f"  -chardev {shlex.quote(chardev)} -device vhost-user-blk-pci,chardev={name}"
    yield "For libvirt:"
    yield "  <memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>"
    yield "  <disk type='vhostuser' device='disk'>"
    yield "    <driver name='qemu' type='raw'/>"
    yield f"    <source type='unix' path='{escape(socket)}'>"
    yield "      <reconnect enabled='yes' timeout='1'/>"
    yield "    </source>"
    yield "    <target dev='vdb' bus='virtio'/>"
    yield "  </disk>"


@command(app, "add")
def add(
    session: Session,
    volume: Annotated[str, typer.Argument(metavar="VOLUME", help="Of the file, or of a pool.")],
    tenant: Annotated[
        str | None, typer.Option(help="Whose users may connect. Default: the volume's first.")
    ] = None,
    socket: Annotated[
        str | None, typer.Option(metavar="PATH", help="Default: run_dir/public/VOLUME.vhost.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="NQN", help="For a volume that names its hosts.")
    ] = None,
) -> None:
    """Make a socket for one VM, and print its lines for QEMU and libvirt."""
    order = given(
        volume=volume, tenant=tenant, socket=socket and str(Path(socket).absolute()), host=host
    )
    made = session.call("POST", route("vhosts"), order)
    summary = (
        f'{made["socket"]} serves volume "{volume}" to the users of tenant "{made["tenant"]}".'
    )
    session.tell(made, [summary, *instructions(made["socket"])])


def row_of(vhost: Facts) -> list[object]:
    return [vhost["socket"], vhost["volume"], vhost["tenant"], vhost["guest"] or "-"]


@command(app, "list")
def list_sockets(session: Session) -> None:
    """List the sockets, with their guests."""
    vhosts = session.call("GET", route("vhosts"))
    session.tabulate(vhosts, "SOCKET VOLUME TENANT GUEST", row_of)
    if not session.as_json and (
        lines := [f"{each['socket']}: {each['problem']}" for each in vhosts if each["problem"]]
    ):
        session.tell(None, lines)


@command(app, "remove")
def remove(
    session: Session,
    socket: Annotated[str, typer.Argument(metavar="SOCKET", help="Its path.")],
    force: Annotated[bool, typer.Option("--force", help="Cut off its guest.")] = False,
) -> None:
    """Remove a socket. Its volume stays."""
    path = str(Path(socket).absolute())
    session.call("DELETE", route("vhosts", path) + "?force=true" * force)
    session.tell({"socket": path, "removed": True}, [f"Removed {path}."])
