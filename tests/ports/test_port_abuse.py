"""Bad frames, floods and bad settings on the target's own TCP."""

import json
import random
import struct
from contextlib import closing

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import ARP
from scapy.utils import checksum

from laneway.lab import veth
from laneway.lab.namespaces import run
from laneway.lab.veth import INTERFACE, TARGET
from laneway.rpc import RpcError
from support.ports import NEEDS, FrameHost, port, port_status, serve_on, verified_io
from support.target import TENANTS, Target, laneway, volume, wait_until

pytestmark = NEEDS
DATA = random.Random(0).randbytes(64 << 10)
HALF_OPEN_LIMIT = 1024


@pytest.fixture
def rig(serve, attach):
    """A target, a source of frames, and an attached host, which must still work afterwards."""
    with veth.direct() as topology:
        target = serve_on(serve, topology, addresses=[f"{TARGET}/24", "2001:db8::1/64"])
        with topology.hosts.entered(), closing(FrameHost(target)) as host:
            queue = attach(target).io_queue()
            assert queue.write(0, DATA) == 0
            yield target, host, queue
            assert queue.read(0, len(DATA) // 512) == DATA
            verified_io(target.url())


def settle(host):
    """Frames of no flow are handled in order."""
    host.send(host.link() / IP(src=host.ADDRESS, dst=TARGET) / ICMP(id=4242))
    while host.receive(ICMP).id != 4242:
        pass


def test_each_kind_of_bad_frame_is_counted(rig):
    target, host, _ = rig
    packet = {"src": host.ADDRESS, "dst": TARGET}
    call = TCP(dport=target.port)
    malformed = [
        bytes(host.segment())[:30],
        host.link() / IP(**packet, len=400) / call,
        host.link() / IP(**packet, len=19) / call,
        host.link() / IP(**packet, ihl=4) / call,
        host.link() / IP(**packet, ihl=15) / call,
        host.link() / IP(**packet, version=5) / call,
        host.link() / IP(**packet, chksum=1) / call,
        host.segment(chksum=1),
        host.segment(dataofs=4),
        host.segment(dataofs=15),
        host.link() / IPv6(src="2001:db8::9", dst="2001:db8::1", plen=900) / call,
        host.link() / IPv6(src="::ffff:192.0.2.2", dst="::ffff:192.0.2.1") / call,
    ]
    foreign = [
        host.link() / IP(**packet, flags="MF") / call,
        host.link() / IP(**packet) / UDP(),
        host.link() / IP(src=host.ADDRESS, dst="192.0.2.77") / call,
    ]
    before = port_status(target)
    for frame in malformed + foreign:
        host.send(frame)
    settle(host)
    after = port_status(target)
    assert after["malformed_frames"] == len(malformed)
    assert after["foreign_frames"] - before["foreign_frames"] >= len(foreign)
    assert after["tcp"]["half_open"] == 0
    assert "12 malformed" in " ".join(
        laneway(
            "status", env={"LANEWAY_RUN_DIR": str(target.run_dir), "COLUMNS": "200"}
        ).stdout.split()
    )


def with_sums(frame):
    """Of an untagged IPv4 TCP frame, so that it gets as far as the stack."""
    frame[24:26] = frame[50:52] = b"\0\0"
    frame[24:26] = checksum(bytes(frame[14:34])).to_bytes(2)
    pseudo_header = frame[26:34] + struct.pack(">HH", 6, len(frame) - 34)
    frame[50:52] = checksum(bytes(pseudo_header + frame[34:])).to_bytes(2)
    return frame


@pytest.mark.parametrize("count", [4000, pytest.param(200_000, marks=pytest.mark.long)])
def test_mangled_frames_harm_no_attached_host(rig, count):
    _, host, _ = rig
    chance, options = random.Random(0), [("MSS", 1460), ("WScale", 7), ("SAckOK", b"")]
    solicitation = ICMPv6ND_NS(tgt="2001:db8::1") / ICMPv6NDOptSrcLLAddr(lladdr=host.MAC)
    others = [
        bytes(host.link() / ARP(hwsrc=host.MAC, psrc=host.ADDRESS, pdst=TARGET)),
        bytes(host.link() / IP(src=host.ADDRESS, dst=TARGET) / ICMP() / bytes(40)),
        bytes(host.link() / IPv6(src="2001:db8::9", dst="2001:db8::1") / solicitation),
    ]
    for number in range(count // 100):
        host.send(host.segment(sport=1000 + number, flags="S", options=options))
        while (answer := host.receive(TCP)).dport != 1000 + number:
            pass
        fields = {"sport": 1000 + number, "seq": 1, "ack": answer.seq + 1, "flags": "A"}
        host.send(host.segment(**fields))
        segment = bytes(host.segment(**fields, options=options) / bytes(30))
        for _ in range(100):
            is_segment = chance.random() < 0.7
            frame = bytearray(segment if is_segment else chance.choice(others))
            for _ in range(chance.randrange(1, 4)):
                frame[chance.randrange(38 if is_segment else 12, len(frame))] = chance.getrandbits(
                    8
                )
            host.send(
                with_sums(frame) if is_segment else frame[: chance.randrange(14, 2 * len(frame))]
            )
        settle(host)


def test_a_flood_of_calls_stays_within_fixed_memory(rig):
    target, host, queue = rig
    call, process = bytearray(bytes(host.segment(flags="S"))), target.child("laneway-target")

    def calls_taken():
        tcp = port_status(target)["tcp"]
        assert tcp["half_open"] <= HALF_OPEN_LIMIT
        return tcp["half_open"] + tcp["abandoned_handshakes"]

    def flood(ports):
        for number in ports:
            call[34:36] = number.to_bytes(2)
            host.send(with_sums(call))
            if number % 500 == 0:
                wait_until(lambda count=number: calls_taken() == count)
                assert queue.read(0, 8) == DATA[:4096]
        return process.memory_info().rss

    resident_bytes = flood(range(1, 8001))
    assert flood(range(8001, 24001)) - resident_bytes < 2 << 20
    verified_io(target.url(), "--offset", "8M")
    wait_until(lambda: port_status(target)["tcp"]["half_open"] == 0)


def test_a_reset_from_outside_the_window_ends_nothing(rig):
    _, host, queue = rig
    for sequence in range(0, 1 << 32, 1 << 30):
        host.send(
            host.segment(veth.HOST, sport=queue.socket.getsockname()[1], flags="R", seq=sequence)
        )
    settle(host)


def test_a_host_may_call_again_at_once_from_the_port_of_a_connection_that_it_reset(rig):
    _, host, _ = rig
    for first in range(0, 20 << 24, 1 << 24):
        host.send(host.segment(sport=2000, flags="S", seq=first))
        answer = host.receive(TCP)
        assert (answer.flags, answer.ack) == ("SA", first + 1)
        for flags in "A", "R":
            host.send(host.segment(sport=2000, flags=flags, seq=first + 1, ack=answer.seq + 1))


def refused(folder, tables, command="serve", env=None):
    target = Target(folder / "refused", volume() + tables + TENANTS, hosts=[TARGET])
    result = laneway(command, target.config, check=False, env=env)
    assert result.returncode == 1
    return result.stdout + result.stderr


@pytest.mark.parametrize("command", ["serve", "doctor"])
def test_a_port_that_cannot_start_says_why_and_what_to_do(folder, command):
    xdp = f"af_xdp:{INTERFACE}"
    assert "no PCI device ffff:ff:1f.7; `lspci" in refused(folder, port("ffff:ff:1f.7"), command)
    with veth.direct(queue_count=2) as topology, topology.targets.entered():
        assert "no interface absent; `ip link`" in refused(folder, port("af_xdp:absent"), command)
        assert "run `ip link set lab mtu 2000`" in refused(folder, port(xdp, mtu=2000), command)
        if command == "serve":
            assert "run `ethtool -L lab rx 1`" in refused(folder, port(xdp))
        run("ethtool -K lab gro on")
        run(f"ip address add {TARGET}/24 dev lab")
        message = refused(folder, port("af_packet:lab"), command)
        assert "run `ethtool -K lab gro off`" in message
        assert f"run `ip address del {TARGET}/24 dev lab`" in message


def test_rpc_refuses_a_port_that_makes_no_sense(target):
    own = {"addresses": [f"{TARGET}/24"]}
    for params, words in [
        ({"addresses": [TARGET]}, "address and prefix"),
        ({"addresses": [f"{TARGET}/33"]}, "address and prefix"),
        ({"addresses": [1]}, "lists of text"),
        ({"addresses": [f"192.0.2.{n}/24" for n in range(1, 10)]}, "at most 8"),
        (own | {"gateways": ["10.0.0.1"]}, "not an address in a subnet"),
        (own | {"vlan": 4095}, "vlan is from 1"),
        (own | {"mtu": -1}, "an MTU is from"),
        (own | {"device": f"memif:{target.config}"}, "is in use"),
        (own | {"device": f"memif:{target.folder}/absent/s"}, "folder exist"),
    ]:
        with pytest.raises(RpcError, match=words):
            target.call("laneway_port_create", **{"name": "a", "device": "memif:s"} | params)
    assert json.dumps(target.status()["ports"]) == "[]"
