"""The CSI driver, with the arguments and the accounts that its chart gives it."""

import base64
import json
import shlex
import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from laneway.lab.sandbox import free_tcp_port
from support.fleet import own_network
from support.guest import HOST_LOOPBACK, SHARED_ROOT, Guest
from support.kubernetes import DRIVER, IP, NAME, NAMESPACE, TOOLS, Container, control_plane
from support.pools import Api
from support.reloading import table
from support.target import ROOT, TRUST, Target, wait_until

MODULES = "9p", "9pnet_virtio", "xfs", "ublk_drv"
PREPARATIONS = [
    f"ip link set lo up; ip route add default via {HOST_LOOPBACK}",
    "mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /mnt",
    "for place in proc sys dev; do mount --rbind /$place /mnt/$place; done",
    "for place in tmp mnt run; do mount -t tmpfs none /mnt/$place; done",
    "head -c 1 /dev/random >/dev/null",
]
INSIDE = "chroot /mnt /usr/bin/env PATH=/usr/sbin:/usr/bin:/sbin:/bin LANEWAY_RUN_DIR=/run/laneway"


@contextmanager
def cluster_with_chart():
    """In a network namespace, which the caller is then in too."""
    with own_network(IP) as folder, control_plane(folder) as kubernetes:
        kubernetes.api_port = free_tcp_port()
        values = f"image=laneway-csi,api={{https://{IP}:{kubernetes.api_port}}}"
        place = "--namespace", NAMESPACE, "--create-namespace"
        kubernetes.tool("helm", "install", "laneway", ROOT / "csi/chart", *place, "--set", values)
        for name in "laneway-controller", "laneway-node":
            kubernetes.account(name)  # before any guest has looked for it
        yield kubernetes


@contextmanager
def serving(kubernetes, folder, tables, has_api=True):
    """A target that takes no host at its word. It leaves the chart's Secret in `folder`."""
    files = {"cert_file": str(kubernetes.cert), "key_file": str(kubernetes.key)}
    api = table("api", address=f"{IP}:{kubernetes.api_port}", **files).replace("[[api]]", "[api]")
    target = Target(Path(tempfile.mkdtemp(dir=folder)), "", hosts=[IP])
    target.preamble = target.preamble.replace(TRUST, "")
    target.configure(tables + api * has_api)
    try:
        target.start()
        if has_api:
            (folder / "token").write_text(
                Api(target)("POST", "tokens", name="csi", admin=True)["secret"]
            )
            shutil.copy(kubernetes.cert, folder)
        yield target
    finally:
        assert not target.process or not target.stop(), target.log()


def placed(arguments, places):
    """With other paths for those of a pod."""
    for inner, outer in places.items():
        arguments = [each.replace(f"={inner}", f"={outer}") for each in arguments]
    return arguments


@contextmanager
def controller_pod(kubernetes, folder):
    """Yields the driver's container."""
    account = f"--kubeconfig={kubernetes.account('laneway-controller')}"
    with ExitStack() as stack:
        containers = {}
        for name, arguments in kubernetes.arguments("Deployment", "laneway-controller").items():
            program = DRIVER if name == "driver" else TOOLS / f"bin/csi-{name}"
            command = program, *placed(arguments, {"/csi": folder, "/secret": folder}), account
            containers[name] = stack.enter_context(
                closing(Container(folder / f"{name}.log", *command))
            )
            wait_until((folder / "csi.sock").exists)
        try:
            yield containers["driver"]
        finally:
            logs = {name: each.log.read_text() for name, each in containers.items()}
            print(*(f"{name}:\n{text[-3000:]}" for name, text in logs.items()), sep="\n")
    assert (folder / "token").read_text() not in "".join(logs.values())
    assert [
        line for text in logs.values() for line in text.splitlines() if "forbidden" in line
    ] == []


def node_arguments(kubernetes, name, folder, laneway=""):
    arguments = kubernetes.arguments("DaemonSet", "laneway-node")["driver"]
    places = {"/csi": folder, "/state": folder, "$(NODE_NAME)": name}
    return [
        *placed(arguments, places),
        f"--laneway={laneway}",
        f"--kubeconfig={kubernetes.account('laneway-node')}",
    ]


class Node:
    """Its plug-in hands in its key, and it is then registered as a kubelet would do that."""

    def __init__(self, kubernetes, folder, name):
        def find_secret():
            for each in kubernetes.all("Secret", NAMESPACE):
                if (
                    each["metadata"]
                    .get("annotations", {})
                    .get("laneway.io/node-id", "")
                    .startswith(f"{name}:")
                ):
                    return each
            return None

        (home := folder / name).mkdir()
        with closing(Container(home / "log", DRIVER, *node_arguments(kubernetes, name, home))):
            secret = wait_until(find_secret)
        self.name, self.key_file = name, home / "key"
        self.key = base64.b64decode(secret["data"]["dhchap-key"]).decode()
        node_id = secret["metadata"]["annotations"]["laneway.io/node-id"]
        self.nqn = f"nqn.2026-12.io.laneway:node:{node_id}"
        managed = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        kubernetes.create("Node", name, annotations=managed)
        kubernetes.create("CSINode", name, spec={"drivers": [{"name": NAME, "nodeID": node_id}]})


class Machine(Guest):
    """A Linux guest that runs this machine's programs. Each role has its socket in /run/ROLE."""

    def __init__(self, folder):
        super().__init__(
            folder,
            {},
            modules=MODULES,
            options=["-cpu", "max", "-m", "1536", "-virtfs", SHARED_ROOT],
        )

    def prepare(self):
        self.wait()
        for line in PREPARATIONS:
            self.run(line)

    def inside(self, *words):
        return self.run(f"{INSIDE} {shlex.join(map(str, words))}")

    def start(self, role, *command, sign="ready"):
        log = f"/tmp/{role}.log"
        self.run(
            f"mkdir -p /mnt/run/{role}; {INSIDE} {shlex.join(map(str, command))} >{log} 2>&1 & "
            f"echo $! >/tmp/{role}.pid; "
            f"until grep -q {sign} {log}; do sleep 0.5; kill -0 $! || {{ cat {log}; false; }}; done"
        )

    def kill(self, role):
        self.run(f"kill -9 $(cat /tmp/{role}.pid); rm /tmp/{role}.log")

    def start_controller(self, kubernetes, folder, *more):
        arguments = kubernetes.arguments("Deployment", "laneway-controller")["driver"]
        arguments = placed(arguments, {"/csi": "/run/controller", "/secret": folder})
        self.start(
            "controller",
            DRIVER,
            *arguments,
            f"--kubeconfig={kubernetes.account('laneway-controller')}",
            *more,
        )

    def ask(self, method, **fields):
        """Returns the status and the output of grpcurl."""
        service = "Node" if method.startswith("Node") else "Controller"
        words = [TOOLS / "bin/grpcurl", "-plaintext", "-import-path", TOOLS, "-proto", "csi.proto"]
        words += ["-d", json.dumps(fields), f"unix:///run/{service.lower()}/csi.sock"]
        return self.attempt(
            f"{INSIDE} {shlex.join(map(str, words))} csi.v1.{service}/{method} </dev/null "
            f">/tmp/out 2>&1 || s=1; cat /tmp/out; exit ${{s:-0}}"
        )

    def call(self, method, **fields):
        status, output = self.ask(method, **fields)
        assert not status, output + self.run("dmesg | tail; tail /tmp/*.log")
        return json.loads(output)
