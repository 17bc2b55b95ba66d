"""The NFS baseline: nfs-ganesha, serving a file in memory, in a network namespace of its own."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from laneway import paths
from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark.peers import Peer
from laneway.lab.namespaces import Namespace
from laneway.rpc import Rpc

NFS = "NFS"
FILE_MIB = 320
START_S = 20
# Version 3, because libnfs 4 cannot send a long write in version 4.
CONFIGURATION = """
NFS_CORE_PARAM {{ Protocols = 3; Enable_NLM = false; Enable_RQUOTA = false; }}
NFSV4 {{ Graceless = true; RecoveryRoot = "{folder}"; }}
NFS_KRB5 {{ Active_krb5 = false; }}
EXPORT {{
    Export_Id = 1; Path = "{folder}/export"; Protocols = 3; Transports = TCP;
    Access_Type = RW; Squash = No_Root_Squash; SecType = sys; FSAL {{ Name = VFS; }}
}}
"""


@dataclass(frozen=True, kw_only=True)
class NfsPeer(Peer):
    namespace: Namespace


def can_run() -> bool:
    is_built = paths.has_program("laneway-over-nfs.so")
    return is_built and os.geteuid() == 0 and bool(shutil.which("ganesha.nfsd"))


@contextmanager
def nfs_peer(rpc: Rpc) -> Iterator[NfsPeer]:
    """It has no RPC of its own, so `rpc` is another peer's."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        namespace = stack.enter_context(closing(Namespace()))
        (folder / "export").mkdir()
        log_file = folder / "log"
        log_file.touch()
        (folder / "ganesha.conf").write_text(CONFIGURATION.format(folder=folder))
        # Like the volumes, the file has all its pages beforehand.
        script = (
            "mount -t tmpfs none /run && mkdir /run/rpcbind && rpcbind && "
            'mount -t tmpfs -o huge=always none "$0/export" && '
            f'head -c {FILE_MIB}M /dev/zero > "$0/export/volume" && '
            'exec ganesha.nfsd -F -f "$0/ganesha.conf" -L "$0/log" -p "$0/pid"'
        )
        pinned = "taskset", "--cpu-list", str(sandbox.target_and_host_cpus()[0])
        with namespace.entered():
            # With processes and a /run of its own, rpcbind meets no other and is not left behind.
            command = [
                *pinned,
                "unshare",
                "--pid",
                "--kill-child",
                "--mount-proc",
                "sh",
                "-c",
                script,
                str(folder),
            ]
            server = stack.enter_context(subprocess.Popen(command))
            stack.callback(server.kill)
            deadline = time.monotonic() + START_S
            while "SERVER INITIALIZED" not in (log := log_file.read_text()):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise LanewayError(f"nfs-ganesha did not start:\n{log[-2000:]}")
                time.sleep(0.05)
        yield NfsPeer(
            server.pid, f"nfs://{sandbox.LOOPBACK}{folder}/export/volume", rpc, namespace=namespace
        )
