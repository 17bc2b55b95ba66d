"""Runs blktests in the Linux guest, which reaches `laneway-blktests` on this side of QEMU."""

import os
import shutil
import socketserver
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

from laneway.lab.blktests import FIXED_VALUES
from support.guest import HOST_LOOPBACK, KERNEL, SHARED_ROOT, Guest

CONTROL = Path(sys.prefix, "bin", "laneway-blktests")
PROGRAMS = ("bash", "gawk", "fio", "mkfs.xfs", "udevadm", "column", "losetup", "findmnt")
MODULES = ("9p", "9pnet_virtio", "loop", "xfs")
PREPARATIONS = [
    "mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 root /mnt",
    "for place in proc sys dev; do mount --rbind /$place /mnt/$place; done",
    "for place in tmp mnt boot run; do mount -t tmpfs none /mnt/$place; done",
    "ln -s /proc/self/fd /dev/fd",
    "cp -a /work/. /mnt/run",
    "cp /work/kernel-config /mnt/boot/config-$(uname -r | tr + -)",
    # Until the kernel has entropy, nvme-cli 2.3 takes json-c's EAGAIN for a failed `connect`.
    "head -c 1 /dev/random >/dev/null",
]
# nvme/054 asks Linux's own target whether it has reservations, whichever target is under test.
CONFIGFS = "/mnt/sys/kernel/config/nvmet/subsystems"
NAMESPACE = f"{CONFIGFS}/{FIXED_VALUES['subsysnqn']}/namespaces/1"
CLAIM_RESERVATIONS = (
    f"mount -t tmpfs none {CONFIGFS}; mkdir -p {NAMESPACE}; touch {NAMESPACE}/resv_enable"
)
# blktests cannot compare a release such as Debian's 6.12.122+deb12, but stops reading at a dash.
UNAME = '#!/bin/sh\n/bin/uname "$@" | tr + -\n'
# What ssh does for a user: one argument a line goes out; the status, then the output, come back.
FORWARDER = """#!/bin/bash
exec 3<>/dev/tcp/{address}/{port}
printf '%s\\n' --size "$NVME_IMG_SIZE" "$@" '' >&3
read -r status <&3
cat <&3 >&$((status ? 2 : 1))
exit "$status"
"""


def control(target, *arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("LANEWAY_BLK", "NVME"))}
    environment |= {"LANEWAY_RUN_DIR": str(target.run_dir)} | variables
    command = [CONTROL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


class ControlRequest(socketserver.StreamRequestHandler):
    def handle(self):
        arguments = list(iter(lambda: self.rfile.readline().decode().rstrip("\n"), ""))
        target = self.server.target
        result = control(target, "--traddr", HOST_LOOPBACK, "--folder", target.folder, *arguments)
        self.server.results.append(result)
        self.wfile.write(f"{result.returncode}\n{result.stdout}{result.stderr}".encode())


class Blktests:
    def __init__(self, guest, server):
        self.guest, self.server = guest, server

    def check(self, name, target, size):
        """Returns blktests' verdicts, what explains them, and the control program's results."""
        self.server.target, self.server.results = target, []
        self.guest.run("nvme disconnect-all; rm -rf /mnt/run/results; dmesg -c")
        if name == "nvme/054":
            self.guest.run(CLAIM_RESERVATIONS)
        settings = f"NVME_TARGET_CONTROL=/run/control NVME_IMG_SIZE={size} SYSTEMD_IGNORE_CHROOT=1"
        _, shown = self.guest.attempt(
            f"chroot /mnt /usr/bin/env -C /run/blktests PATH=/run:/usr/sbin:/usr/bin:/sbin:/bin "
            f"{settings} ./check --output /run/results {name} | cat"
        )
        records = f"/mnt/run/results/*/{name}"
        self.guest.attempt(f"umount {CONFIGFS}")
        verdicts = self.guest.attempt(f"sed -n 's/^status\\t//p' {records}")[1].splitlines()
        details = self.guest.attempt(f"tail -n 30 {records}.* || true; dmesg | tail -n 40")[1]
        return verdicts, f"{shown}\n{details}", self.server.results


@contextmanager
def boot(built_copy, folder):
    with socketserver.TCPServer(("127.0.0.1", 0), ControlRequest) as server:
        work = folder / "work"
        # A `config` there is someone's own, and would override our settings.
        ignored = shutil.ignore_patterns(".git", "results", "config")
        shutil.copytree(built_copy, work / "blktests", ignore=ignored)
        shutil.copy(KERNEL / "config", work / "kernel-config")
        forwarder = FORWARDER.format(address=HOST_LOOPBACK, port=server.server_address[1])
        for name, script in ("control", forwarder), ("uname", UNAME):
            (work / name).write_text(script)
            (work / name).chmod(0o755)
        options = ["-virtfs", SHARED_ROOT]
        with closing(Guest(folder, {"work": work}, modules=MODULES, options=options)) as guest:
            guest.wait()
            for command in PREPARATIONS:
                guest.run(command)
            threading.Thread(target=server.serve_forever).start()
            try:
                yield Blktests(guest, server)
            finally:
                server.shutdown()
