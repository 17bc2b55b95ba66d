"""systemd as the first process of a container, with no unit but the one under test."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.target import wait_until

TARGETS = "default", "basic", "sysinit", "shutdown", "network-online", "remote-fs"
# It can change none of the kernel's settings, and sees only its own cgroup.
BOOT = """
    echo $$ >"$0/cgroup.procs"
    exec unshare --pid --fork --kill-child --mount-proc --cgroup --uts --ipc sh -ec '
        mount -o bind,ro /proc/sys /proc/sys
        mount -o remount,bind,ro /sys
        mount -t cgroup2 none /sys/fs/cgroup
        for each in /dev/console /dev/kmsg; do [ ! -e $each ] || mount --bind /dev/null $each; done
        exec /lib/systemd/systemd --log-target=null --show-status=no'
"""


@contextmanager
def own_cgroup():
    roots = [each.mountpoint for each in psutil.disk_partitions(True) if each.fstype == "cgroup2"]
    if not roots or not os.access(roots[0], os.W_OK):
        pytest.skip("NOT RUN: systemd needs a cgroup2 hierarchy that can be written")
    (group := Path(roots[0], f"laneway-test-{os.getpid()}")).mkdir()
    try:
        yield group
    finally:
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for place, _, _ in os.walk(group, topdown=False):
            Path(place).rmdir()


@contextmanager
def booted(inside, folder, unit):
    """Yields it, and `systemctl` for the unit. The prefix `inside` gives it a /run and an /etc."""
    (units := folder / "units").mkdir()
    (units / unit).symlink_to(f"/lib/systemd/system/{unit}")
    for name in TARGETS:
        (units / f"{name}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    variables = {"container": "test", "PATH": os.environ["PATH"], "SYSTEMD_UNIT_PATH": str(units)}
    variables |= {"SYSTEMD_GENERATOR_PATH": str(folder / "none")}
    with (
        own_cgroup() as group,
        subprocess.Popen([*map(str, inside), "sh", "-ec", BOOT, group], env=variables) as outer,
    ):
        try:
            (init,) = wait_until(psutil.Process(outer.pid).children)

            def systemctl(*words):
                command = ["nsenter", "--all", "--target", str(init.pid), "systemctl", *words, unit]
                return subprocess.check_output(command, text=True, timeout=120).strip()

            def answers():
                with suppress(subprocess.CalledProcessError):
                    return systemctl("show")

            wait_until(answers)
            yield init, systemctl
        finally:
            outer.kill()
