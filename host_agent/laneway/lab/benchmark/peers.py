"""The targets that are measured, and the rigs that they run in."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from laneway import load, paths
from laneway.config.schema import Port
from laneway.errors import LanewayError
from laneway.lab import namespaces, sandbox, veth
from laneway.lab.veth import Topology
from laneway.load import Connection
from laneway.rpc import NoTargetError, Rpc

LANEWAY, SPDK = "laneway", "SPDK"
VOLUME_BYTES = 1 << 30
SMALL_VOLUME_BYTES = 64 << 20
SPDK_MEMORY_MIB = 2048
SPDK_HOST_MEMORY_MIB = 512
SPDK_SOCKET_BUFFER_BYTES = 2 << 20


@dataclass(frozen=True)
class Peer:
    pid: int
    url: str
    rpc: Rpc
    port: Port | None = None  # the host's own
    topology: Topology | None = None
    nqns: dict[str, str] = field(default_factory=dict)  # of pools' volumes

    def reached(self) -> AbstractContextManager[None]:
        """Puts this thread where the host is."""
        return self.topology.hosts.entered() if self.topology else nullcontext()

    def volume_url(self, name: str) -> str:
        return f"{self.url.rpartition('/')[0]}/{self.nqns.get(name) or sandbox.volume_nqn(name)}"

    def path_of(self, volume: str) -> Path:
        (described,) = self.rpc.call("bdev_get_bdevs", name=volume)
        return Path(described["driver_specific"]["laneway"]["filename"])


Peers = dict[str, Peer]
Bdevs = Mapping[str, Mapping[str, object]]  # their parameters, by SPDK's module


@contextmanager
def running_spdk(*options: str) -> Iterator[tuple[int, Rpc]]:
    """Yields the process id and RPC client of an unconfigured nvmf_tgt."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = ["nvmf_tgt", "--no-pci", "-r", f"{folder}/{paths.RPC_SOCKET_NAME}", *options]
        command += ["-m", f"[{sandbox.target_and_host_cpus()[0]}]", "--disable-cpumask-locks"]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                while process.poll() is None:
                    try:
                        rpc = Rpc(Path(folder))
                    except NoTargetError:
                        time.sleep(0.05)
                        continue
                    with rpc:
                        yield process.pid, rpc
                    return
                log.seek(0)
                raise LanewayError(f"SPDK's target did not start:\n{log.read()}")
            finally:
                process.kill()


def configure_spdk(rpc: Rpc, host: str, port: int, files: Bdevs | None = None) -> None:
    """It serves memory, unless it is given bdevs on files."""
    # Its TLS sockets would have 4 KiB, which stalls long reads. The others have this much.
    buffers = dict.fromkeys(("recv_buf_size", "send_buf_size"), SPDK_SOCKET_BUFFER_BYTES)
    rpc.call("sock_impl_set_options", impl_name="ssl", **buffers)
    rpc.call("framework_start_init")
    # A queue holds one command fewer than its depth.
    settings = {"zcopy": not files, "in_capsule_data_size": 8192, "max_queue_depth": 129}
    rpc.call("nvmf_create_transport", trtype="TCP", **settings)
    place = {"trtype": "TCP", "adrfam": "IPv4", "traddr": host, "trsvcid": str(port)}
    sizes = {"lab": VOLUME_BYTES, "small": SMALL_VOLUME_BYTES}
    for name in files or sizes:
        nqn = sandbox.volume_nqn(name)
        if files:
            rpc.call(f"bdev_{name}_create", name=name, **files[name])
        else:
            rpc.call("bdev_malloc_create", name=name, num_blocks=sizes[name] // 512, block_size=512)
        rpc.call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        rpc.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name})
        rpc.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place)


def spdk_has_hugepages() -> bool:
    free = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
    mounted = " hugetlbfs " in Path("/proc/mounts").read_text()
    return mounted and 2 * int(free.read_text()) >= SPDK_MEMORY_MIB + SPDK_HOST_MEMORY_MIB


def describe_spdk() -> str:
    if not shutil.which("nvmf_tgt"):
        return "not measured: nvmf_tgt is not on PATH"
    version = subprocess.check_output(["nvmf_tgt", "--version"], text=True).strip()
    if spdk_has_hugepages():
        return f"{version}, with hugepages, zcopy and 8 KiB in-capsule data"
    return (
        f"{version}, NOT AT ITS BEST: for that, mount hugetlbfs and run "
        f"`sysctl vm.nr_hugepages={(SPDK_MEMORY_MIB + SPDK_HOST_MEMORY_MIB) // 2}`"
    )


@contextmanager
def spdk_peer(host: str, files: Bdevs | None = None) -> Iterator[Peer]:
    port, pages = sandbox.free_tcp_port(), "--huge-unlink" if spdk_has_hugepages() else "--no-huge"
    with running_spdk("-s", str(SPDK_MEMORY_MIB), pages, "--wait-for-rpc") as (pid, rpc):
        configure_spdk(rpc, host, port, files)
        yield Peer(pid, sandbox.url(port, host), rpc)


@contextmanager
def only_running(name: str, peers: Peers) -> Iterator[None]:
    """An idle target still polls, and would take the other's core."""
    others = [peer.pid for other, peer in peers.items() if other != name]
    for pid in others:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in others:
            os.kill(pid, signal.SIGCONT)


def laneway_peer(
    stack: ExitStack,
    host: str,
    size: int = VOLUME_BYTES,
    volumes: Sequence[Mapping[str, object]] = (),
    ports: Sequence[Mapping[str, object]] = (),
    pools: Sequence[Path] = (),
) -> Peer:
    server, url = stack.enter_context(
        sandbox.running_target(size, volumes, host, ports, pools=pools)
    )
    return Peer(server.target.pid, url, stack.enter_context(Rpc(server.config.run_dir)))


def start_targets(
    stack: ExitStack, volumes: Sequence[Mapping[str, object]], host: str, with_spdk: bool
) -> Peers:
    size = VOLUME_BYTES if with_spdk else SMALL_VOLUME_BYTES
    peers = {LANEWAY: laneway_peer(stack, host, size, volumes)}
    if with_spdk and shutil.which("nvmf_tgt"):
        peers[SPDK] = stack.enter_context(spdk_peer(host))
    return peers


def fill(peers: Peers, *volumes: str) -> Peers:
    for name, peer in peers.items():
        with only_running(name, peers), peer.reached():
            for volume in volumes:
                host = sandbox.host_nqn(sandbox.BUSY_TENANTS[0])
                load.fill(Connection(peer.volume_url(volume), host, path="tcp"), port=peer.port)
    return peers


@contextmanager
def memory_rig() -> Iterator[Peers]:
    small = {"name": "small", "backend": "ram", "size": SMALL_VOLUME_BYTES}
    with ExitStack() as stack:
        yield fill(start_targets(stack, [small], sandbox.LOOPBACK, True), "lab", "small")


@contextmanager
def device_rig() -> Iterator[Peers]:
    """Two volumes on a modelled device, two on a disk, and one behind the page cache."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        volumes: list[dict[str, object]] = []
        on_file = {"backend": "file", "write_cache": True}
        for role in "quiet", "busy":
            volumes.append({"name": f"model-{role}", "backend": "delay", "device": "model"})
            volumes.append({"name": f"file-{role}", "path": folder / role} | on_file)
        volumes = [each | {"size": 512 << 20} for each in volumes]
        cached = {"name": "cached", "path": folder / "cached", "buffered": True} | on_file
        volumes.append(cached | {"size": VOLUME_BYTES, "device": "cached"})
        peers = start_targets(stack, volumes, sandbox.LOOPBACK, False)
        fill(peers, *(str(each["name"]) for each in volumes))
        os.sync()
        yield peers


@contextmanager
def link_rig(
    gigabits: int, qdisc: str, volumes: Sequence[Mapping[str, object]] = ()
) -> Iterator[Peers]:
    """A veth pair, shaped both ways, with `qdisc` as the queue in front of the shaper. Given
    volumes, it has only laneway."""
    with ExitStack() as stack:
        targets, hosts = (stack.enter_context(closing(namespaces.Namespace())) for _ in range(2))
        with targets.entered():
            namespaces.run(f"ip link add name lab type veth peer name lab netns {hosts.path}")
        for namespace, address in (targets, veth.TARGET), (hosts, veth.HOST):
            with namespace.entered():
                namespaces.run(f"ip address add {address}/24 dev lab")
                namespaces.run("ip link set dev lab up")
                shaper = f"tbf rate {gigabits}gbit burst {64 + 32 * gigabits}k latency 50ms"
                namespaces.run(f"tc qdisc add dev lab root handle 1: {shaper}")
                namespaces.run(f"tc qdisc add dev lab parent 1:1 {qdisc}")
        with targets.entered():
            peers = fill(
                start_targets(stack, volumes, veth.TARGET, not volumes),
                "lab",
                *(str(each["name"]) for each in volumes),
            )
        with hosts.entered():
            yield peers
