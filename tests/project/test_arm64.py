"""The target as DPUs run it, under qemu-user."""

import shlex

import pytest

from laneway import paths
from laneway.lab.veth import HOST, TARGET
from support.ports import STACK, port, verified_io
from support.target import CPUS, ROOT, volume

ARM64 = ROOT / "build/arm64"
PROGRAMS = ARM64 / "install/libexec/laneway"
pytestmark = [
    pytest.mark.long,
    pytest.mark.needs("qemu-aarch64"),
    pytest.mark.skipif(not PROGRAMS.exists(), reason="NOT RUN: the arm64 test needs `make arm64`"),
    STACK,
]


def test_the_arm64_target_passes_verified_io_on_a_socket_and_a_port(serve, folder, monkeypatch):
    # memif's rings are laid out by the machine's cache line, so both of its ends are arm64.
    for name in "laneway-target", "laneway-load-port":
        command = shlex.join(["qemu-aarch64", "-L", f"{ARM64}/sysroot", f"{PROGRAMS}/{name}"])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    (folder / "laneway-load").symlink_to(paths.program("laneway-load"))
    monkeypatch.setenv("LANEWAY_PROGRAM_DIR", str(folder))
    # qemu-user cannot ask whose a socket is, so this needs a listener that trusts names.
    target = serve(volume() + port("memif:memif.sock"), hosts=[TARGET, "127.0.0.2"], cores=CPUS)
    assert target.child("qemu-aarch64")
    on_port = "--port", f"memif:{target.folder}/memif.sock", "--source", f"{HOST}/24"
    for url, options in (target.url().replace(TARGET, "127.0.0.2"), ()), (target.url(), on_port):
        verified_io(url, *options, size="4k", runtime=2)
        verified_io(url, *options, "--digests", "--stock", size="256k", runtime=2)
    assert target.tenant("etl")["coalesced_commands"] > 0
