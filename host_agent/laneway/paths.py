"""Where laneway's programs, sockets and state are."""

import os
import sys
import tempfile
from pathlib import Path

from laneway.errors import LanewayError

RPC_SOCKET_NAME = "rpc.sock"
API_SOCKET_NAME = "api.sock"
PUBLIC_FOLDER_NAME = "public"
AGENT_SOCKET_NAME = "agent.sock"
TCP_STACK = "liblaneway_smoltcp.so"
VHOST_PROTOCOL = "liblaneway_vhost.so"
SYSTEM_RUN_DIR = Path("/run/laneway")


def installed(path: Path) -> Path:
    if not path.exists():
        raise LanewayError(f"{path} is missing; run `make` to build it")
    return path


def prefix() -> Path:
    """Holds libexec, lib, include and share. A wheel carries its own; `make` fills the venv."""
    bundled = Path(__file__).with_name("native")
    return bundled if bundled.is_dir() else Path(sys.prefix)


def program_dir() -> Path:
    return Path(os.environ.get("LANEWAY_PROGRAM_DIR") or prefix() / "libexec/laneway")


def program(name: str) -> Path:
    return installed(program_dir() / name)


def has_program(name: str) -> bool:
    return (program_dir() / name).exists()


def data(name: str) -> Path:
    folder = os.environ.get("LANEWAY_DATA_DIR") or prefix() / "share/laneway"
    return installed(Path(folder, name))


def run_dir_candidates() -> list[Path]:
    """In the order of search. A target takes the first that its user may write."""
    chosen, runtime = os.environ.get("LANEWAY_RUN_DIR"), os.environ.get("XDG_RUNTIME_DIR")
    if chosen:
        return [Path(chosen)]
    candidates = [Path(runtime, "laneway")] if runtime else []
    return [*candidates, SYSTEM_RUN_DIR, Path(tempfile.gettempdir(), f"laneway-{os.geteuid()}")]


def default_run_dir() -> Path:
    candidates = run_dir_candidates()
    return next((d for d in candidates if d != SYSTEM_RUN_DIR or os.geteuid() == 0), candidates[0])


def default_state_dir() -> Path:
    if os.geteuid() == 0 and not os.environ.get("XDG_STATE_HOME"):
        return Path("/var/lib/laneway")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "laneway")


def sync_folder(folder: Path) -> None:
    """Makes the names in it durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def reservations_folder(state_dir: Path) -> Path:
    return state_dir.absolute() / "reservations"


def reservations_file(state_dir: Path, volume_uuid: object) -> Path:
    return reservations_folder(state_dir) / f"{volume_uuid}.json"
