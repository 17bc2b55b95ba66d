"""The guide, with its own commands, against a real control plane."""

import base64
import json
from contextlib import closing

from support.csi import controller_pod
from support.fleet import own_network
from support.guides import Machine, Reader
from support.kubernetes import IP, NAMESPACE, NEEDS, TOOLS, control_plane
from support.target import ROOT, wait_until

pytestmark = NEEDS


def mount_secret(kubernetes, folder):
    """As a kubelet would."""
    volumes = kubernetes.pod("Deployment", "laneway-controller")["volumes"]
    (name,) = (each["secret"]["secretName"] for each in volumes if "secret" in each)
    for file, data in kubernetes.get("Secret", name, NAMESPACE)["data"].items():
        (folder / file).write_bytes(base64.b64decode(data))


def test_it_leads_from_an_empty_cluster_to_a_latency_volume(folder):
    with (
        own_network(IP) as home,
        control_plane(home) as kubernetes,
        closing(Machine(home / "m")) as machine,
    ):
        reader = Reader([machine])
        machine.run(
            f"mkdir /srv/fast; ln -s {ROOT}/csi; podman() {{ :; }}\n"
            f"export KUBECONFIG={kubernetes.admin} PATH={TOOLS}/bin:$PATH"
        )
        reader.follow("docs/getting-started/first-server.md", section="2. Start laneway")

        def apply(text):
            machine.run(f"kubectl apply -f - <<END\n{text}END")

        reader.follow("docs/how-to/kubernetes.md", {"kind: StorageClass": apply})
        mount_secret(kubernetes, folder)
        with controller_pod(kubernetes, folder):
            claim = "PersistentVolumeClaim", "tables", "default"
            wait_until(lambda: kubernetes.get(*claim)["status"]["phase"] == "Bound", 100)
        tenant = json.loads(machine.run("laneway tenant show k8s.default.latency --json"))
        assert tenant["lane"] == "latency"
        assert "k8s.default.latency" in machine.run("laneway status")
