"""What TLS costs its user, and what a flood of handshakes costs everyone else."""

import base64
import secrets
import socket
import struct
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from urllib.parse import urlsplit

from laneway import load
from laneway.config import keys
from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.measures import Figures, Measure
from laneway.lab.benchmark.peers import Peer, Peers
from laneway.lab.benchmark.rows import Suite, both, loads, ours
from laneway.load import Client, Connection, Workload

SECURE_NQN = sandbox.volume_nqn("secure")
TLS_HOST, PLAIN_HOST, CLAIMED_HOST = map(sandbox.host_nqn, ("tls", "plain", "claimed"))
FLOOD_CONNECTIONS = 16
TIMEOUT_S = 30
IC_BYTES, CHALLENGE_ROOM_BYTES = 128, 4096
PDU_HEADER = struct.Struct("<BBxBI")
C2H_DATA, C2H_SUCCESS = 7, 0x08
DHCHAP_PROTOCOL = 0xE9010100
CHALLENGE = b"\1\1"


@dataclass(frozen=True, kw_only=True)
class KeyedPeer(Peer):
    over_tls: Connection
    in_clear: Connection


def write_key(path: Path, form: keys.KeyFormat) -> str:
    secret = secrets.token_bytes(32)
    body = base64.b64encode(secret + zlib.crc32(secret).to_bytes(4, "little")).decode()
    path.touch(0o600)
    path.write_text(f"{form.prefix}:01:{body}:")  # SPDK takes no newline
    return str(path)


def with_keys(peer: Peer, psk_file: str, dhchap_key_file: str) -> KeyedPeer:
    """Both targets get the same calls. SPDK offers TLS only on a listener that demands it."""
    call, nqn = peer.rpc.call, SECURE_NQN
    call("keyring_file_add_key", name="psk", path=psk_file)
    call("keyring_file_add_key", name="dhchap", path=dhchap_key_file)
    call("bdev_malloc_create", name="secure", num_blocks=peers.VOLUME_BYTES // 2048, block_size=512)
    call("nvmf_create_subsystem", nqn=nqn)
    call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "secure"})
    call("nvmf_subsystem_add_host", nqn=nqn, host=TLS_HOST, psk="psk")
    call("nvmf_subsystem_add_host", nqn=nqn, host=PLAIN_HOST)
    call("nvmf_subsystem_add_host", nqn=nqn, host=CLAIMED_HOST, dhchap_key="dhchap")
    urls = []
    for tls in True, False:
        port = sandbox.free_tcp_port()
        place = {
            "trtype": "TCP",
            "adrfam": "IPv4",
            "traddr": sandbox.LOOPBACK,
            "trsvcid": str(port),
        }
        call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place, secure_channel=tls)
        urls.append(sandbox.url(port, volume="secure"))
    over_tls = Connection(urls[0], TLS_HOST, stock=True, psk_file=psk_file)
    in_clear = Connection(urls[1], PLAIN_HOST, stock=True)
    load.fill(in_clear)
    return KeyedPeer(peer.pid, peer.url, peer.rpc, over_tls=over_tls, in_clear=in_clear)


@contextmanager
def keyed_rig() -> Iterator[Peers]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = write_key(folder / "psk", keys.PSK), write_key(folder / "dhchap", keys.DHCHAP)
        running = peers.fill(peers.start_targets(stack, [], sandbox.LOOPBACK, True), "lab")
        keyed: Peers = {}
        for name, peer in running.items():
            with peers.only_running(name, running):
                keyed[name] = with_keys(peer, *files)
        yield keyed


def one_host(workload: Workload, tls: bool) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        assert isinstance(peer, KeyedPeer)
        client = Client(peer.over_tls if tls else peer.in_clear, [workload])
        total = m.drive(peer, [client], seconds)["total"]
        return m.figures_of(workload, total["iops"], total["mean_us"])

    return measure


def fabrics_capsule(kind: int, cdw10: int, cdw11: int, data: bytes = b"") -> bytes:
    """A command without data asks for `cdw11` bytes."""
    header = struct.pack("<BxBBI", 4, 72, 72 if data else 0, 72 + len(data))
    sgl = (len(data), 0x01) if data else (cdw11, 0x5A)
    return header + struct.pack("<BB2xB27xI3xBII16x", 0x7F, 0x40, kind, *sgl, cdw10, cdw11) + data


def costly_opening() -> list[bytes]:
    """ICReq, Connect, an offer of ffdhe8192 alone, and a request for the challenge."""
    names = SECURE_NQN.encode(), CLAIMED_HOST.encode()
    parties = struct.pack("<16sH238x256s256s256x", b"flood", 0xFFFF, *names)
    offer = struct.pack("<7xBBxBB30s30s", 1, 1, 1, 1, b"\1", b"\5")
    return [
        struct.pack("<2xBxI120x", IC_BYTES, IC_BYTES),
        fabrics_capsule(1, 0, 31, parties),
        fabrics_capsule(5, DHCHAP_PROTOCOL, len(offer), offer),
        fabrics_capsule(6, DHCHAP_PROTOCOL, CHALLENGE_ROOM_BYTES),
    ]


def read_answer(answers: BufferedReader) -> bytes:
    """Reads to the end of one message's answer, and returns the data that came with it."""
    data = b""
    while len(header := answers.read(PDU_HEADER.size)) == PDU_HEADER.size:
        kind, flags, data_offset, pdu_bytes = PDU_HEADER.unpack(header)
        pdu = header + answers.read(pdu_bytes - len(header))
        if kind == C2H_DATA:
            data += pdu[data_offset:]
            if flags & C2H_SUCCESS:
                return data
        elif any(pdu[-2:]):
            break
        else:
            return data
    raise LanewayError("the target refused a step of a handshake")


def flooded(inner: Measure) -> Measure:
    """Hosts without a key make the target work out challenges, which costs them next to nothing."""

    def measure(peer: Peer, seconds: float) -> Figures:
        assert isinstance(peer, KeyedPeer)
        place, opening = (sandbox.LOOPBACK, urlsplit(peer.in_clear.url).port), costly_opening()
        finished = threading.Event()

        def flood() -> int:
            count = 0
            while not finished.is_set():
                with (
                    socket.create_connection(place, TIMEOUT_S) as host,
                    host.makefile("rb") as answers,
                ):
                    for message in opening:
                        host.sendall(message)
                        data = read_answer(answers)
                if not data.startswith(CHALLENGE):
                    raise LanewayError("the target sent no challenge")
                count += 1
            return count

        start_s = time.monotonic()
        with ThreadPoolExecutor(FLOOD_CONNECTIONS) as pool:
            floods = [pool.submit(flood) for _ in range(FLOOD_CONNECTIONS)]
            try:
                figures = inner(peer, seconds)
            finally:
                finished.set()
        rate = sum(each.result() for each in floods) / (time.monotonic() - start_s)
        return figures | {"challenges a second": rate}

    return measure


def security_suite() -> Suite:
    rows = {
        f"TLS, {name}": both(one_host(each, True)) | {"without TLS": ours(one_host(each, False))}
        for name, each in loads((4, "read write", 128), (128, "read write", 32), (4, "read", 1))
    }
    quiet = m.beside(m.busy(), busy_count=0)
    rows["beside a flood of handshakes"] = both(flooded(quiet)) | {"no flood": ours(quiet)}
    return Suite("security", "TLS, and floods of handshakes", rows, rig=keyed_rig)
