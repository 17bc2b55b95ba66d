"""Targets that share a Ceph cluster, each in a network namespace with a link to it and to hosts."""

import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from laneway.lab.namespaces import Namespace, run
from support.target import TENANTS, Target

CEPH_IP = "203.0.113.1"
SUBNETS = {"ceph": "192.0.2", "hosts": "198.51.100"}


@contextmanager
def own_network(ip):
    """The caller is in a new network namespace, which has that address. Yields a folder."""
    with (
        closing(Namespace()) as namespace,
        namespace.entered(),
        tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as folder,
    ):
        run(f"ip address add {ip} dev lo")
        yield Path(folder)


class Member(Target):
    """It is made in the namespace of Ceph and the hosts."""

    def __init__(self, folder, tables, number):
        self.namespace, self.number = Namespace(), number
        for link, subnet in SUBNETS.items():
            run(f"ip link add {link}{number} type veth peer {link} netns {self.namespace.path}")
            run(f"ip address add {subnet}.{4 * number + 1}/30 dev {link}{number}")
            run(f"ip link set {link}{number} up")
            with self.namespace.entered():
                run(f"ip address add {subnet}.{4 * number + 2}/30 dev {link}")
                run(f"ip link set {link} up")
        with self.namespace.entered():
            run(f"ip route add {CEPH_IP} via {SUBNETS['ceph']}.{4 * number + 1}")
        super().__init__(folder, tables, hosts=[f"{SUBNETS['hosts']}.{4 * number + 2}"])

    def start(self):
        with self.namespace.entered():
            return super().start()

    @contextmanager
    def cut_off_from_ceph(self):
        run(f"ip link set ceph{self.number} down")
        try:
            yield
        finally:
            run(f"ip link set ceph{self.number} up")

    def close(self):
        status = self.process and self.stop()
        for link in SUBNETS:
            run(f"ip link delete {link}{self.number}")
        self.namespace.close()
        assert not status, self.log()


@contextmanager
def fleet(folder, tables, count):
    with ExitStack() as stack:
        yield [
            stack.enter_context(closing(Member(folder / str(each), tables + TENANTS, each))).start()
            for each in range(count)
        ]
