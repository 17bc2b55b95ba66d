"""A Ceph cluster: one monitor, and two OSDs that keep their objects in memory."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from uuid import NAMESPACE_URL, uuid4, uuid5

import psutil
import pytest

from laneway.config.plugin_backends import is_built
from laneway.lab.sandbox import free_tcp_port
from support.reloading import table
from support.target import Target, frozen, volume, wait_until

PATIENCE_S = 120
OSDS = "0", "1"
NQN = "nqn.2026-12.com.example:shared"
NEEDS = [
    pytest.mark.long,
    pytest.mark.needs("ceph", "ceph-mon", "ceph-osd", "ceph-authtool", "monmaptool", "rbd"),
    pytest.mark.skipif(not is_built("rbd"), reason="NOT RUN: the rbd backend was not built"),
]
CONFIG = """
[global]
fsid = {fsid}
mon_host = v2:{ip}:{port}
public_addr = {ip}
cluster_addr = {ip}
keyring = {folder}/keyring
run_dir = {folder}
crash_dir = {folder}
admin_socket =
log_file = {folder}/$name.log
mon_cluster_log_file = {folder}/cluster.log
mon_data = {folder}/mon
mon_data_avail_crit = 0
osd_data = {folder}/osd$id
osd_objectstore = memstore
memstore_device_bytes = 2147483648
# A lone OSD never serves again after a stall that outlasts its read lease.
osd_pool_default_size = 2
osd_crush_chooseleaf_type = 0
rbd_skip_partial_discard = false
[mon]
public_addr = v2:{ip}:{port}
"""


def is_standby(target: Target, name: str = "scratch") -> bool:
    return target.volume(name)["sharing"]["standby"]


def await_ownership(target: Target, name: str = "scratch") -> None:
    wait_until(lambda: not is_standby(target, name), PATIENCE_S)


def await_meeting(targets: list[Target], name: str = "scratch") -> Target:
    """Returns the owner, once each knows of all the others."""

    def owner() -> Target | None:
        facts = {each: each.volume(name)["sharing"] for each in targets}
        have_met = all(len(each["other_listeners"]) == len(facts) - 1 for each in facts.values())
        return next((each for each in facts if have_met and not facts[each]["standby"]), None)

    return wait_until(owner, PATIENCE_S)


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, folder / "ceph.conf"
        self.osds: list[subprocess.Popen[bytes]] = []

    @contextmanager
    def stalled(self) -> Iterator[None]:
        with ExitStack() as stack:
            for each in self.osds:
                stack.enter_context(frozen(psutil.Process(each.pid)))
            yield

    def run(self, program: str, *arguments: object) -> bytes:
        command = [program, "-c", str(self.config), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, timeout=120)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    def create_image(self, *options: object, size: str = "64M", place: str = "rbd") -> str:
        image = f"{place}/{uuid4().hex[:8]}"
        self.run("rbd", "create", image, "--size", size, *options)
        return image

    def volume(self, image: str, **keys: object) -> str:
        """A table that has the same identifiers at every target."""
        access = {"image": image, "ceph_config": str(self.config), "ceph_user": "laneway"}
        uuid = uuid5(NAMESPACE_URL, image)
        identifiers = {"nqn": NQN, "uuid": str(uuid), "nguid": uuid.hex, "serial": "SHARED01"}
        return volume(backend="rbd", size=None, **access, **identifiers, **keys)

    def pool(self) -> tuple[str, str]:
        """A new namespace, and a table for a pool there."""
        self.run("rbd", "namespace", "create", place := f"rbd/{uuid4().hex[:8]}")
        access = {"rbd": place, "ceph_config": str(self.config), "ceph_user": "laneway"}
        return place, table("pool", name="ceph", **access)

    def content(self, image: str) -> bytes:
        return self.run("rbd", "export", image, "-")

    def lock_owners(self, image: str) -> list[str]:
        locks = json.loads(self.run("rbd", "lock", "ls", image, "--format", "json"))
        return [lock["address"] for lock in locks]

    def watchers(self, image: str) -> list[object]:
        return json.loads(self.run("rbd", "status", image, "--format", "json"))["watchers"]

    def blocklist(self) -> dict[str, datetime]:
        """When each address will be let in again."""
        lines = self.run("ceph", "osd", "blocklist", "ls").decode().splitlines()
        return {address: datetime.fromisoformat(end) for address, end in map(str.split, lines)}

    def add_key(self, name: str, **capabilities: str) -> None:
        keyring = self.folder / "keyring"
        grants = [word for pair in capabilities.items() for word in ("--cap", *pair)]
        create = ["--create-keyring"] * (not keyring.exists())
        self.run("ceph-authtool", keyring, *create, "--gen-key", "-n", name, *grants)

    @contextmanager
    def daemon(self, program: str, name: str) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen([program, "-c", self.config, "-f", "-i", name]) as process:
            try:
                yield process
            finally:
                process.kill()


@contextmanager
def running_cluster(folder: Path, ip: str = "127.0.0.1") -> Iterator[Cluster]:
    """It has the pool "rbd", and the user "laneway", who may do only what a target needs."""
    cluster, fsid, port = Cluster(folder), uuid4(), free_tcp_port()
    cluster.config.write_text(CONFIG.format(fsid=fsid, port=port, folder=folder, ip=ip))
    cluster.add_key("mon.", mon="allow *")
    for name in OSDS:
        cluster.add_key(
            f"osd.{name}", mon="allow profile osd", osd="allow *", mgr="allow profile osd"
        )
    cluster.add_key("client.admin", mon="allow *", osd="allow *", mgr="allow *")
    cluster.add_key("client.laneway", mon="profile rbd", osd="profile rbd pool=rbd")
    monmap, address = folder / "monmap", f"[v2:{ip}:{port}]"
    cluster.run("monmaptool", "--create", "--fsid", fsid, "--addv", "a", address, monmap)
    cluster.run("ceph-mon", "--mkfs", "-i", "a", "--monmap", monmap)
    with ExitStack() as daemons:
        daemons.enter_context(cluster.daemon("ceph-mon", "a"))
        for name in OSDS:
            (folder / f"osd{name}").mkdir()
            cluster.run("ceph", "osd", "create", osd_uuid := uuid4())
            cluster.run("ceph-osd", "--mkfs", "-i", name, "--osd-uuid", osd_uuid)
            cluster.osds.append(daemons.enter_context(cluster.daemon("ceph-osd", name)))
        cluster.run("ceph", "osd", "pool", "create", "rbd", 8)
        cluster.run("rbd", "pool", "init", "rbd")
        yield cluster
