"""Claims in a real control plane, with the stock sidecars, under the chart's own RBAC."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import psutil
import pytest

from support.csi import Node, cluster_with_chart, controller_pod, serving
from support.kubernetes import NAME, NAMESPACE, NEEDS
from support.library import NO_RECONNECT, Session
from support.pools import MIB, Api, files_of, noise, pool_table
from support.target import wait_until

pytestmark = NEEDS
CLAIM, DATA, numbers = "PersistentVolumeClaim", noise(MIB), count()


def soon(condition):
    return wait_until(lambda: time.sleep(0.1) or condition(), 100)


@pytest.fixture(scope="module")
def kubernetes():
    with cluster_with_chart() as made:
        made.create(
            "StorageClass",
            "quick",
            provisioner=NAME,
            allowVolumeExpansion=True,
            parameters={"lane": "latency", "weight": "3", "quota": "2Gi"},
        )
        made.create(
            "StorageClass", "bulk", provisioner=NAME, parameters={"Pool": "fast", "thin": "true"}
        )
        made.create(
            "VolumeAttributesClass", "capped", driverName=NAME, parameters={"maxIops": "500"}
        )
        made.create("VolumeSnapshotClass", "plain", driver=NAME, deletionPolicy="Delete")
        yield made


@pytest.fixture(scope="module")
def nodes(kubernetes):
    return [Node(kubernetes, kubernetes.folder, name) for name in ("one", "two")]


class Team:
    """A namespace of Kubernetes."""

    def __init__(self, kubernetes, target, driver):
        self.kubernetes, self.target, self.driver = kubernetes, target, driver
        self.name, self.api = f"team{next(numbers)}", Api(target)
        kubernetes.create("Namespace", self.name)

    def claim(self, name, class_name="quick", size="8Mi", **more):
        spec = {"storageClassName": class_name, "accessModes": ["ReadWriteOnce"]}
        self.kubernetes.create(
            CLAIM,
            name,
            self.name,
            spec=spec | {"resources": {"requests": {"storage": size}}} | more,
        )

    def change(self, name, **spec):
        self.kubernetes.call("PATCH", CLAIM, name, self.name, {"spec": spec})

    def status(self, name, kind=CLAIM):
        return self.kubernetes.get(kind, name, self.name).get("status", {})

    def volume(self, claim):
        """Its PersistentVolume's spec, once it is bound."""
        soon(lambda: self.status(claim)["phase"] == "Bound")
        name = self.kubernetes.get(CLAIM, claim, self.name)["spec"]["volumeName"]
        return self.kubernetes.get("PersistentVolume", name)["spec"]

    def open(self, claim, node):
        url = self.target.url(self.volume(claim)["csi"]["volumeHandle"])
        return Session(
            url, node.nqn, path=b"tcp", flags=NO_RECONNECT, dhchap_key_file=bytes(node.key_file)
        )

    def attachments(self, claim, node):
        name = self.kubernetes.get(CLAIM, claim, self.name)["spec"]["volumeName"]
        return [
            each
            for each in self.kubernetes.all("VolumeAttachment")
            if (each["spec"]["source"]["persistentVolumeName"], each["spec"]["nodeName"])
            == (name, node.name)
        ]

    @contextmanager
    def pod(self, claim, node):
        handle = self.volume(claim)["csi"]["volumeHandle"]
        spec = {"nodeName": node.name, "containers": [{"name": "it", "image": "none"}]}
        spec["volumes"] = [{"name": "it", "persistentVolumeClaim": {"claimName": claim}}]
        self.kubernetes.create("Pod", name := f"{claim}-{node.name}", self.name, spec=spec)
        # What a kubelet waits for.
        soon(lambda: handle in json.dumps(self.kubernetes.get("Node", node.name)["status"]))
        assert node.key not in json.dumps([self.attachments(claim, node), self.volume(claim)])
        yield
        self.kubernetes.delete("Pod", name, self.name)
        soon(lambda: not self.attachments(claim, node))

    def clear(self):
        for kind in "VolumeSnapshot", CLAIM:
            self.kubernetes.delete(kind, "", self.name)
        kinds = CLAIM, "PersistentVolume", "VolumeSnapshotContent", "VolumeAttachment"
        soon(lambda: not any(map(self.kubernetes.all, kinds)))


@pytest.fixture
def team(kubernetes, folder, held):
    with (
        serving(kubernetes, folder, pool_table(folder, held)) as target,
        controller_pod(kubernetes, folder) as driver,
    ):
        yield (made := Team(kubernetes, target, driver))
        made.clear()
        assert (made.api.names(), made.api("GET", "tenants")) == ([], [])
        soon(lambda: not files_of(folder / "fast"))


@contextmanager
def killing_at_each_step(team, victim):
    """As each change begins at the target, on its first try. Yields the changes."""
    steps, stopping = [], threading.Event()

    def watch():
        with (team.target.folder / "state/audit.log").open() as log:
            while not stopping.wait(0.001):
                line = json.loads(log.readline() or "{}")
                step = line.get("method"), line.get("path"), line.get("body")
                if line.get("token") == "csi" and step not in steps:
                    steps.append(step)
                    with suppress(psutil.NoSuchProcess, AttributeError):  # it has yet to come back
                        (
                            team.driver.process
                            if victim == "driver"
                            else team.target.child("laneway.agent")
                        ).kill()

    (watcher := threading.Thread(target=watch if victim else None)).start()
    try:
        yield steps
    finally:
        stopping.set()
        watcher.join()


@pytest.mark.parametrize("victim", [None, "driver", "agent"])
def test_a_claims_life_leaves_nothing(kubernetes, team, nodes, victim):
    one, two = nodes
    with killing_at_each_step(team, victim) as steps:
        team.claim("data")
        with team.pod("data", one):
            stale = team.open("data", one)
            assert stale.run("write", DATA, MIB, 0) == 0
            with pytest.raises(OSError, match="host"):
                team.open("data", two)
            team.change("data", resources={"requests": {"storage": "16Mi"}})
            soon(lambda: team.volume("data")["capacity"]["storage"] == "16Mi")
            spec = {
                "volumeSnapshotClassName": "plain",
                "source": {"persistentVolumeClaimName": "data"},
            }
            kubernetes.create("VolumeSnapshot", "then", team.name, spec=spec)
            soon(lambda: team.status("then", "VolumeSnapshot").get("readyToUse"))
            assert stale.run("write", DATA[::-1], MIB, 0) == 0
        with stale, team.pod("data", two):
            assert stale.run("write", bytes(MIB), MIB, 0) < 0
            team.claim("twin", size="16Mi", dataSource={"kind": CLAIM, "name": "data"})
            team.volume("twin")
        kubernetes.delete(CLAIM, "data", team.name)
        soon(lambda: len(kubernetes.all("PersistentVolume")) == 1)
        source = {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "then"}
        team.claim("back", "bulk", "24Mi", dataSource=source)
        for claim, data, size_mib in ("back", DATA, 24), ("twin", DATA[::-1], 16):
            with team.pod(claim, one), team.open(claim, one) as session:
                assert (session.read(MIB, 0) == data, session.info().volume_bytes) == (
                    True,
                    size_mib * MIB,
                )
        team.clear()
    assert len(steps) >= 25 * bool(victim)
    soon(lambda: team.api.ask("GET", "tenants")[0] == 200)


def test_classes_choose_lanes_and_one_key_serves_both(team, nodes):
    team.claim("tables")
    team.claim("logs", "bulk")
    with team.pod("tables", nodes[0]), team.pod("logs", nodes[0]):
        tenants = {each["name"]: each for each in team.api("GET", "tenants")}
        assert {
            name: (each["lane"], each["weight"], each["quota"]) for name, each in tenants.items()
        } == {
            f"k8s.{team.name}.quick": ("latency", 3, 2 << 30),
            f"k8s.{team.name}.bulk": ("throughput", 1, None),
        }
        with team.open("tables", nodes[0]), team.open("logs", nodes[0]):
            team.change("tables", volumeAttributesClassName="capped")
            soon(lambda: team.status("tables").get("currentVolumeAttributesClassName") == "capped")
        assert {each["max_iops"] for each in team.api("GET", "volumes")} == {500, None}


def test_a_raw_block_is_for_several_nodes_and_a_filesystem_is_not(kubernetes, team, nodes):
    team.claim("files", accessModes=["ReadWriteMany"])
    team.claim("huge", size="3Gi")
    team.claim("raw", accessModes=["ReadWriteMany"], volumeMode="Block")
    one, two = nodes
    with (
        team.pod("raw", one),
        team.pod("raw", two),
        team.open("raw", one) as writer,
        team.open("raw", two) as reader,
    ):
        assert (writer.run("write", DATA, MIB, 0), reader.read(MIB, 0) == DATA) == (0, True)
    for words in "several nodes would corrupt", "of its quota":
        soon(lambda words=words: words in json.dumps(kubernetes.all("Event", team.name)))


def test_a_node_can_read_no_secret(kubernetes):
    account = kubernetes.account("laneway-node")
    for words in "get secret laneway-api", "get secrets", "delete secret laneway-api", "get pv":
        with pytest.raises(AssertionError, match="Forbidden"):
            kubernetes.tool("kubectl", *words.split(), "-n", NAMESPACE, config=account)


def test_200_claims_bind(kubernetes, team, record_property):
    team.claim("first", "bulk")
    team.volume("first")
    began_s = time.monotonic()
    for number in range(200):
        team.claim(f"c{number}", "bulk")
    soon(
        lambda: (
            time.sleep(0.4)
            or {each["status"]["phase"] for each in kubernetes.all(CLAIM)} == {"Bound"}
        )
    )
    record_property("figure", f"{time.monotonic() - began_s:.1f} s")
    assert len(team.api.names()) == 201
