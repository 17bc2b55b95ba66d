"""Linux's nvme-tcp host in the guest, and real files to put on its disk."""

import hashlib
import shutil

from support.guest import HOST_LOOPBACK, KERNEL
from support.target import DB, ROOT

HOST_ID = "--hostid 3f1a1c0e-7d0b-4a55-9d3c-0123456789ab"
DIGESTS = "--hdr-digest --data-digest"
DISK = "/dev/nvme0n1"


def fill_tree(tree):
    """Real files, small and large: kernel headers, our own sources, and two programs."""
    shutil.copytree("/usr/include/linux/netfilter", tree / "netfilter")
    shutil.copytree(ROOT / "dpdk_app", tree / "dpdk_app")
    shutil.copy(KERNEL / "vmlinuz", tree)
    shutil.copy(shutil.which("busybox"), tree)
    return tree


def place(target, host=DB):
    host_id = HOST_ID if host == DB else HOST_ID[:-1] + "c"
    address = HOST_LOOPBACK if target.host == "127.0.0.1" else target.host
    return f"-t tcp -a {address} -s {target.port} -q {host} {host_id}"


def connect(guest, target, options=""):
    guest.run(f"nvme connect {place(target)} -n {target.nqn()} {options}")
    guest.run(f"for i in $(seq 200); do [ -b {DISK} ] && break; sleep 0.1; done; [ -b {DISK} ]")


def checksums(tree):
    files = (path for path in tree.rglob("*") if path.is_file())
    return {f"./{p.relative_to(tree)}": hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


def guest_checksums(guest):
    lines = guest.run("cd /mnt/tree; find . -type f | xargs sha256sum").splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def assert_kernel_is_content(guest):
    """An NQN may spell "bad", and Linux logs a Keep Alive that its own disconnect cancels."""
    words, cancelled = r"error|fail|timeout|invalid|\<bad\>|warn", "keep_alive_end_io error=4$"
    complaints = guest.attempt(f"dmesg | grep -iE '{words}' | grep -v '{cancelled}'")[1]
    assert not complaints, complaints
