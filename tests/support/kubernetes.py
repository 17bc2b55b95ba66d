"""A real Kubernetes control plane, with no kubelet."""

import json
import os
import shutil
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest

from laneway.lab.sandbox import free_tcp_port
from support.target import ROOT, wait_until

TOOLS, DRIVER = ROOT / "build/kubernetes", ROOT / "build/laneway-csi"
NAME, NAMESPACE, ADMIN_TOKEN = "csi.laneway.io", "laneway", "administrator"
IP = "192.0.2.1"  # on the loopback device of a network namespace
HAS_DRIVER = pytest.mark.skipif(
    not DRIVER.exists() or not shutil.which("go"), reason="NOT RUN: the CSI driver needs Go"
)
NEEDS = [
    HAS_DRIVER,
    pytest.mark.long,
    pytest.mark.timeout(1200),
    pytest.mark.needs("root", "openssl"),
    pytest.mark.skipif(
        not (TOOLS / "fetched").exists(), reason="NOT RUN: these need `make kubernetes`"
    ),
]
STORAGE, SNAPSHOTS = "storage.k8s.io/v1", "snapshot.storage.k8s.io/v1"
GROUPS = (
    dict.fromkeys(["StorageClass", "VolumeAttributesClass", "CSINode", "VolumeAttachment"], STORAGE)
    | dict.fromkeys(["VolumeSnapshot", "VolumeSnapshotClass", "VolumeSnapshotContent"], SNAPSHOTS)
    | dict.fromkeys(["Deployment", "DaemonSet"], "apps/v1")
)


def make_certificate(folder):
    """For the target's API and for Kubernetes'. The key also signs service accounts' tokens."""
    cert, key = folder / "ca.crt", folder / "tls.key"
    words = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    words += f" -addext subjectAltName=IP:{IP} -keyout {key} -out {cert}"
    subprocess.run(words.split(), check=True, capture_output=True)
    return cert, key


class Container:
    """A program that starts again whenever it ends, as under a kubelet."""

    def __init__(self, log, *command):
        self.log, self.command, self.closing = log, list(map(str, command)), threading.Event()
        self._start()
        self.keeper = threading.Thread(target=self._keep)
        self.keeper.start()

    def _start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def _keep(self):
        while not self.closing.wait(0.1):
            if self.process.poll() is not None:
                self._start()

    def close(self):
        self.closing.set()
        self.keeper.join()
        self.process.kill()
        self.process.wait()


class Kubernetes:
    def __init__(self, folder):
        self.folder, self.port = folder, free_tcp_port()
        self.cert, self.key = make_certificate(folder)
        context = ssl.create_default_context(cafile=self.cert)
        self.opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
        self.admin = self.write_config("admin", ADMIN_TOKEN)

    def write_config(self, name, token):
        cluster = {"server": f"https://{IP}:{self.port}", "certificate-authority": str(self.cert)}
        parts = {
            "cluster": cluster,
            "user": {"token": token},
            "context": {"cluster": "it", "user": "it"},
        }
        config = {f"{kind}s": [{"name": "it", kind: part}] for kind, part in parts.items()}
        (path := self.folder / f"{name}.config").touch(0o600)
        path.write_text(json.dumps(config | {"current-context": "it"}))
        return path

    def account(self, name):
        """The configuration of one of the chart's service accounts."""
        if not (path := self.folder / f"{name}.config").exists():
            self.write_config(
                name, self.tool("kubectl", "create", "token", name, "-n", NAMESPACE).strip()
            )
        return path

    def tool(self, name, *arguments, config=None):
        variables = {"KUBECONFIG": str(config or self.admin), "HOME": str(self.folder)}
        command = [TOOLS / "bin" / name, *map(str, arguments)]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert not result.returncode, result.stderr
        return result.stdout

    def call(self, method, kind, name="", namespace=None, body=None):
        """None if there is no such object."""
        path = f"apis/{GROUPS[kind]}" if kind in GROUPS else "api/v1"
        path += f"/namespaces/{namespace}" * bool(namespace)
        path += f"/{kind.lower()}{'es' if kind.endswith('s') else 's'}" + f"/{name}" * bool(name)
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}", "Content-Type": form}
        data = body and json.dumps(body).encode()
        try:
            with self.opener.open(
                Request(f"https://{IP}:{self.port}/{path}", data, headers, method=method)
            ) as answer:
                return json.load(answer)
        except HTTPError as error:
            if (method, error.code) != ("GET", 404):
                raise OSError(error.read()) from error

    def get(self, kind, name, namespace=None):
        return self.call("GET", kind, name, namespace)

    def all(self, kind, namespace=None):
        return self.get(kind, "", namespace)["items"]

    def create(self, kind, name, namespace=None, annotations=None, **fields):
        head = {"apiVersion": GROUPS.get(kind, "v1"), "kind": kind}
        head["metadata"] = {"name": name, "annotations": annotations}
        return self.call("POST", kind, "", namespace, head | fields)

    def delete(self, kind, name, namespace=None):
        self.call("DELETE", kind, name, namespace, {"gracePeriodSeconds": 0})

    def is_ready(self):
        with suppress(OSError):
            return self.get("Namespace", "default")

    def pod(self, kind, name):
        return self.get(kind, name, NAMESPACE)["spec"]["template"]["spec"]

    def arguments(self, kind, name):
        """Of each container that the chart has made."""
        return {each["name"]: each["args"] for each in self.pod(kind, name)["containers"]}


@contextmanager
def control_plane(folder):
    kubernetes, etcd = Kubernetes(folder), f"http://127.0.0.1:{free_tcp_port()}"
    (folder / "tokens").write_text(f"{ADMIN_TOKEN},admin,admin,system:masters\n")
    with ExitStack() as stack:

        def start(name, words):
            stack.enter_context(
                closing(Container(folder / f"{name}.log", TOOLS / "bin" / name, *words.split()))
            )

        start(
            "etcd",
            f"--data-dir {folder}/etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} "
            f"--listen-peer-urls http://127.0.0.1:{free_tcp_port()}",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers {etcd} --bind-address {IP} --secure-port {kubernetes.port} "
            f"--advertise-address {IP} "
            f"--tls-cert-file {kubernetes.cert} --tls-private-key-file {kubernetes.key} "
            f"--token-auth-file {folder}/tokens --authorization-mode RBAC --allow-privileged "
            f"--service-account-key-file {kubernetes.key} --service-account-issuer https://{IP} "
            f"--service-account-signing-key-file {kubernetes.key} "
            "--service-cluster-ip-range 198.51.100.0/24 --disable-admission-plugins ServiceAccount",
        )
        log = folder / "kube-apiserver.log"
        wait_until(
            lambda: (
                kubernetes.is_ready()
                or '"command failed"' in log.read_text()
                or "Error: " in log.read_text()
            ),
            60,
        )
        assert kubernetes.is_ready(), log.read_text()[-2000:]
        kubernetes.tool("kubectl", "create", "-f", TOOLS / "definitions")
        kubernetes.tool("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        # With no kubelet, these would evict every pod, or make ones that never run.
        idle = "node-lifecycle", "pod-garbage-collector", "deployment", "daemonset"
        start(
            "kube-controller-manager",
            f"--kubeconfig {kubernetes.admin} --secure-port 0 --leader-elect=false "
            f"--controllers *,{','.join(f'-{each}-controller' for each in idle)}",
        )
        start("snapshot-controller", f"--kubeconfig {kubernetes.admin}")
        yield kubernetes
