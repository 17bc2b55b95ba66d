"""A Linux guest in QEMU's software emulation, driven through a shell on its serial port."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from laneway.lab.sandbox import free_tcp_port
from support.target import ROOT

KERNEL = ROOT / "build" / "guest-kernel"
PROGRAMS = ("busybox", "nvme", "mkfs.ext4", "e2fsck")
MODULES = ("virtio_pci", "virtio_net", "crc32c_generic", "ext4", "nvme-tcp", "nvmet-tcp")
HOST_LOOPBACK = "10.0.2.2"  # QEMU turns connections to this into ones to 127.0.0.1
OWN_ADDRESS = "10.0.2.15"
# For a test that has too many programs for an initramfs, so that the guest borrows ours.
SHARED_ROOT = "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap"
NEEDS = [
    pytest.mark.needs("qemu-system-x86_64", "cpio", "modprobe", *PROGRAMS),
    pytest.mark.skipif(
        not KERNEL.exists(), reason="NOT RUN: the Linux tests need `make test-tools`"
    ),
]
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/tools:/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod /modules/$module; done
mount -t configfs config /sys/kernel/config
ip link set eth0 up; ip address add {OWN_ADDRESS}/24 dev eth0
stty -echo -onlcr -icanon
printf '\\nstatus 0\\n'
# In a shell of its own: an orphan's death would make init's `read` forget what it had.
(while read -r line; do (set -e; eval "$line") </dev/null 2>&1; printf '\\nstatus %d\\n' $?; done)
exit
"""


def copy_into(root, source, place):
    destination = root / str(place).lstrip("/")
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def add_programs(root, more):
    for path in [*(Path(shutil.which(name)) for name in PROGRAMS), *more]:
        copy_into(root, path, f"/{'bin' if path.name == 'busybox' else 'tools'}/{path.name}")
        libraries = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
        for library in map(Path, re.findall(r"(/\S+) \(0x", libraries)):
            copy_into(
                root, library, f"/lib/{library.name}" if "laneway" in library.name else library
            )


def add_modules(root, more):
    version = next((KERNEL / "lib" / "modules").iterdir()).name
    command = ["modprobe", "-d", KERNEL, "-S", version, "--show-depends", "-a", *MODULES, *more]
    paths = dict.fromkeys(re.findall(r"insmod (\S+)", subprocess.check_output(command, text=True)))
    names = [Path(path).name.removesuffix(".xz") for path in paths]
    (root / "modules").mkdir()
    for path, name in zip(paths, names, strict=True):
        (root / "modules" / name).write_bytes(subprocess.check_output(["xz", "-dcf", path]))
    (root / "modules" / "order").write_text("\n".join(names))


def build_initramfs(folder, trees, programs, modules):
    root = folder / "root"
    for name in ("proc", "sys", "dev", "mnt", "tmp", "etc"):
        (root / name).mkdir(parents=True)
    add_programs(root, programs)
    add_modules(root, modules)
    for name, source in trees.items():
        shutil.copytree(source, root / name)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    command = ["cpio", "--quiet", "-o", "-H", "newc", "-O", folder / "initramfs"]
    subprocess.run(command, input=listing, text=True, cwd=root, check=True)
    return folder / "initramfs"


class Guest:
    def __init__(self, folder, trees, tap=None, programs=(), modules=(), options=()):
        """With the name of a tap interface, that is its network, recorded in guest.pcap."""
        self.forwarded_port = free_tcp_port()  # reaches the guest's port 4420
        network = f"user,id=n,ipv6=off,hostfwd=tcp:127.0.0.1:{self.forwarded_port}-:4420"
        if tap:
            network = f"tap,id=n,ifname={tap},script=no,downscript=no,vnet_hdr=off"
        # With a thread for each CPU, one may run stale code that the other has just patched.
        command = ["qemu-system-x86_64", "-accel", "tcg,thread=single", "-smp", "2"]
        command += ["-m", "768", "-no-reboot"]
        command += ["-nodefaults", "-display", "none", "-serial", "stdio"]
        self.qmp = folder / "qmp"
        command += ["-qmp", f"unix:{self.qmp},server=on,wait=off"]
        command += ["-netdev", network, "-device", "virtio-net-pci,netdev=n,romfile="]
        command += options
        if tap:
            command += ["-object", f"filter-dump,id=dump,netdev=n,file={folder}/guest.pcap"]
        command += [
            "-kernel",
            KERNEL / "vmlinuz",
            "-initrd",
            build_initramfs(folder, trees, programs, modules),
        ]
        command += [
            "-append",
            "console=ttyS0 loglevel=1 panic=-1 mitigations=off no_timer_check intel_iommu=on",
        ]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, errors="replace"
        )

    def wait(self):
        """Returns the status and output of the command that is running."""
        lines = []
        for line in self.process.stdout:
            if match := re.fullmatch(r"status (\d+)\n", line):
                return int(match[1]), "".join(lines).strip()
            lines.append(line)
        raise AssertionError("the guest ended:\n" + "".join(lines))

    def attempt(self, command):
        print(command, file=self.process.stdin, flush=True)
        return self.wait()

    def run(self, command):
        status, output = self.attempt(command)
        assert status == 0, f"{command}\n{output}\n{self.attempt('dmesg | tail -30')[1]}"
        return output

    def wait_until(self, condition):
        self.run(f"for i in $(seq 200); do {condition} && exit; sleep 0.1; done; false")

    def close(self):
        self.process.kill()
        self.process.communicate()
