"""Plugs a region into QEMU, and unplugs it, over QMP."""

import itertools
import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from qemu.qmp import QMPError
from qemu.qmp.legacy import QEMUMonitorProtocol

from laneway.errors import LanewayError

NAME_PREFIX = "laneway"
TIMEOUT_S = 10


@contextmanager
def monitor(path: Path) -> Iterator[QEMUMonitorProtocol]:
    logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            # QEMU greets one client at a time, and the library would wait its turn for ever.
            connection.settimeout(TIMEOUT_S)
            connection.connect(str(path))
            connection.recv(1, socket.MSG_PEEK)
            with QEMUMonitorProtocol(connection) as qemu:
                qemu.settimeout(TIMEOUT_S)
                qemu.connect()
                yield qemu
    except TimeoutError as error:
        raise LanewayError(
            f"QEMU at {path} took over {TIMEOUT_S} s; is another program using that socket, "
            "or is the guest paused?"
        ) from error
    except (QMPError, OSError) as error:
        raise LanewayError(f"QEMU at {path}: {error}") from error


def plug(path: Path, region: int, lifeline: int, region_bytes: int, bus: str | None) -> str:
    """Returns the name of the device, and of its parts. A failure leaves none of them."""
    with monitor(path) as qemu, ExitStack() as undo:

        def run(command: str, **arguments: object) -> Any:
            return qemu.cmd(command, **arguments)

        taken = {each["label"] for each in run("query-chardev")}
        taken |= {each["name"] for each in run("qom-list", path="/objects")}
        name = next(n for i in itertools.count() if (n := f"{NAME_PREFIX}{i}") not in taken)
        # As a character device that nothing uses, the socket stays open for as long as QEMU runs.
        qemu.send_fd_scm(lifeline)
        run("getfd", fdname=name)
        address = {"type": "fd", "data": {"str": name}}
        backend = {"type": "socket", "data": {"addr": address, "server": False}}
        run("chardev-add", id=name, backend=backend)
        undo.callback(run, "chardev-remove", id=name)

        qemu.send_fd_scm(region)
        given = run("add-fd")
        try:
            # QEMU 7.2 cannot open a memory backend by /dev/fdset.
            memory = {"qom-type": "memory-backend-file", "mem-path": f"/proc/self/fd/{given['fd']}"}
            run("object-add", id=name, size=region_bytes, share=True, **memory)
        finally:
            run("remove-fd", **{"fdset-id": given["fdset-id"]})
        undo.callback(run, "object-del", id=name)
        run(
            "device_add",
            driver="ivshmem-plain",
            id=name,
            memdev=name,
            **{"bus": bus} if bus else {},
        )
        undo.pop_all()
    return name


def unplug(path: Path, name: str) -> None:
    with monitor(path) as qemu:
        # The right goes first, because the guest may never let go of the device.
        with suppress(QMPError):
            qemu.cmd("chardev-remove", id=name)
        qemu.cmd("device_del", id=name)
        while True:
            event: Any = qemu.pull_event(wait=float(TIMEOUT_S))
            if event["event"] == "DEVICE_DELETED" and event["data"].get("device") == name:
                break
        qemu.cmd("object-del", id=name)
