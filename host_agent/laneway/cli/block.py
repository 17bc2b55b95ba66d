"""`laneway attach` and `laneway detach`."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

import typer

from laneway import nvme_cli, paths
from laneway.errors import LanewayError, printable

LINK_FOLDER, LINK_PREFIX = Path("/dev/disk/by-id"), "laneway-"
CONTROL = Path("/dev/ublk-control")
PATIENCE_S = 600  # as long as Linux's own host waits for its target

app = typer.Typer()


def connect_line(url: str, nqn: str, parameters: dict[str, str]) -> str:
    parts = urlsplit(url)
    return nvme_cli.connect_line(
        parts.hostname or "", parts.port or 4420, nqn, parameters.get("hostnqn"), parameters
    )


@app.command()
def attach(
    url: Annotated[str, typer.Argument(metavar="URL", help="nvme+tcp://HOST[:4420]/NAME")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one object.")] = False,
) -> None:
    """Make a volume a block device of this machine, on the best path to it."""
    if not CONTROL.exists() and shutil.which("modprobe"):
        subprocess.run(["modprobe", "--quiet", "ublk_drv"], capture_output=True, check=False)
    parameters = {key.lower(): value for key, value in parse_qsl(url.partition("?")[2])}
    timeout = parameters.get("timeout", "")
    patient = url if timeout else f"{url}{'&' if '?' in url else '?'}timeout={PATIENCE_S}"
    job = {
        "connection": {"url": patient},
        "patience_s": int(timeout) if timeout.isdecimal() else PATIENCE_S,
    }
    # It stays, in a session of its own. It says its own failures.
    keeper = subprocess.Popen(
        [paths.program("laneway-block"), "attach", json.dumps(job)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert keeper.stdout
    if not (line := keeper.stdout.readline()):
        raise typer.Exit(1)
    if "device" not in (made := json.loads(line)):
        raise LanewayError(
            "this kernel has no ublk driver. Linux's own host can make the device instead:\n"
            + connect_line(url, made["nqn"], parameters)
        )
    summary = f"{made['link']} is {made['device']}, on the {made['path']} path."
    reasons = [printable(made["fallback_reason"])] if made["fallback_reason"] else []
    print(json.dumps(made, indent=2) if as_json else "\n".join([summary, *reasons]))


@app.command()
def detach(
    device: Annotated[Path, typer.Argument(metavar="DEVICE", help="Either of its names.")],
) -> None:
    """Flush and remove a block device that `laneway attach` made. It must not be mounted."""
    links = LINK_FOLDER.glob(f"{LINK_PREFIX}*")
    if not (own := [link for link in links if link.resolve() == device.resolve()]):
        raise LanewayError(f"{device} is no device that `laneway attach` made")
    for link in own:  # a link that a crash left may lead to the same number
        command = [
            str(paths.program("laneway-block")),
            "detach",
            link.name.removeprefix(LINK_PREFIX),
        ]
        if subprocess.run(command, check=False).returncode:
            raise typer.Exit(1)
