"""NVMe/TCP on DPDK ports, against the kernel's TCP and against `laneway perf --port`."""

import json
import os
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from scapy.layers.inet import ICMP, IP, TCP

from laneway.lab import veth
from laneway.lab.namespaces import run
from laneway.lab.veth import INTERFACE, TARGET
from support.ports import DRIVERS, NEEDS, FrameHost, port_status, serve_on, verified_io
from support.target import CPUS, DB, ETL, freeze, laneway, volume, wait_until
from support.wire import BLOCK, READ, io

pytestmark = NEEDS
TARGET_V6, HOST_V6 = "2001:db8::1", "2001:db8::2"
LOST, LATE = r"htb 1:2.*\n.*dropped [1-9]", r"htb 1:3.*\n Sent [1-9]"
DATA = random.Random(0).randbytes(1 << 20)


def checksum_errors():
    with open("/proc/thread-self/net/snmp") as counters:  # noqa: PTH123
        names, values = (line.split() for line in counters if line.startswith("Tcp:"))
    return int(values[names.index("InCsumErrors")])


def wire_counts(target, counter):
    report = json.loads(laneway("p4", "show", target.config, "--json").stdout)[1]
    return {int(index): cell["frames"] for index, cell in report["counters"][counter].items()}


@pytest.mark.parametrize(("driver", "mtu"), [("af_xdp", 1500), ("af_packet", 9000)])
def test_a_port_serves_both_families_beside_a_socket(serve, driver, mtu):
    with veth.direct(mtu) as topology:
        addresses = [f"{TARGET}/24", f"{TARGET_V6}/64"]
        hosts = TARGET, f"[{TARGET_V6}]", "127.0.0.1"
        target = serve_on(serve, topology, driver, hosts=hosts, addresses=addresses)
        with topology.hosts.entered():
            run(f"ip address add {HOST_V6}/64 dev {INTERFACE} nodad")
            for address in TARGET, TARGET_V6:
                run(f"ping -c 1 -W 20 -s 1000 {address}")
            neighbours = json.loads(subprocess.check_output(["ip", "-json", "neighbour"]))
            assert {TARGET, TARGET_V6} <= {each["dst"] for each in neighbours if "lladdr" in each}
            verified_io(target.url(), "--digests", "--hostnqn", DB, size="1m")
            verified_io(target.url().replace(TARGET, hosts[1]), "--stock", size="4k")
            refused = laneway("perf", f"nvme+tcp://{TARGET}:9/scratch", check=False)
            assert "Connection refused" in refused.stderr
            assert checksum_errors() == 0
        with topology.targets.entered():
            verified_io(target.url().replace(TARGET, hosts[2]))
        wait_until(lambda: port_status(target)["tcp"]["connections"] == 0)
        status = port_status(target)
        assert (status["mtu"], status["malformed_frames"], status["unsent_frames"]) == (mtu, 0, 0)


@pytest.mark.skipif(len(CPUS) < 2, reason="NOT RUN: needs two CPUs")
def test_two_cores_share_a_port_that_has_one_queue(serve, attach):
    with veth.direct() as topology:
        target = serve_on(serve, topology, cores=CPUS)
        with topology.hosts.entered():
            verified_io(target.url(), "--numjobs", 4)
            controller = attach(target)
            queues = [controller.io_queue() for _ in range(16)]
        for number, queue in enumerate(queues):
            assert queue.write(0, DATA[number : number + (256 << 10)]) == 0
            assert queues[number - 1].read(0, 512) == DATA[number : number + (256 << 10)]
        cores = target.call("laneway_get_status")["cores"]
        assert [core["io_queues"] > 0 for core in cores] == [True, True]


@pytest.mark.skipif(len(CPUS) < 2, reason="NOT RUN: needs two CPUs")
def test_a_tenant_on_two_cores_has_one_meter(serve, attach):
    tenant = '[[tenant]]\nname = "fast"\nlane = "latency"\nhosts = ["nqn.fast"]\n'
    tenant += f'subnets = ["{veth.HOST}"]\nwire_rate = "1KiB/s"\nwire_burst = "1MiB"\n'
    with veth.direct() as topology:
        target = serve_on(serve, topology, tables=volume(tenants=["fast"]) + tenant, cores=CPUS)
        with topology.hosts.entered():
            controller = attach(target, host="nqn.fast")
            for queue in [controller.io_queue() for _ in range(16)]:
                assert len(queue.read(0, 1024)) == 512 << 10
        assert all(core["io_queues"] > 3 for core in target.call("laneway_get_status")["cores"])
        counter = {"pipeline": "ports", "counter": "latency_frames_bytes"}
        green_bytes = target.call("laneway_p4_get_counter", **counter)[1]
        assert green_bytes == pytest.approx(1 << 20, rel=0.2)


def test_the_wire_stage_learns_a_flows_tenant_and_marks_its_frames(serve, attach):
    with veth.direct() as topology:
        target = serve_on(serve, topology)
        with topology.hosts.entered():
            quiet, busy = (attach(target, host=host).io_queue() for host in (DB, ETL))
            watcher = FrameHost(target)

        def marks(queue):
            assert queue.read(0, 1) == bytes(BLOCK)
            while True:
                frame = IP(watcher.raw.recv(2048)[14:])
                if frame.src == TARGET and frame.len > BLOCK:
                    return frame.tos >> 2

        with closing(watcher):
            wait_until(lambda: marks(quiet) == 46)
            wait_until(lambda: marks(busy) == 0 and 2 in wire_counts(target, "throughput_frames"))
        assert wire_counts(target, "latency_frames").keys() == {1}


@pytest.mark.parametrize(("subnets", "place"), [('["192.0.2.99"]', 0), ("[]", 8)])
def test_only_a_latency_frame_overtakes_those_that_wait(serve, subnets, place):
    """Each flow is sent a segment that it must answer at once, since it leaves a gap."""
    tenant = f'[[tenant]]\nname = "fast"\nlane = "latency"\nsubnets = {subnets}\n'
    with veth.direct() as topology:
        target = serve_on(serve, topology, tables=volume() + tenant)
        with topology.hosts.entered(), closing(FrameHost(target)) as host:
            probes = []
            for number in range(91, 100):
                source = f"192.0.2.{number}"
                host.send(host.segment(source, flags="S"))
                numbers = {"flags": "A", "ack": host.receive(TCP).seq + 1}
                host.send(host.segment(source, seq=1, **numbers))
                probes.append(host.segment(source, seq=100, **numbers) / b"late")
            wait_until(lambda: port_status(target)["tcp"]["connections"] == 9)
            process = target.child("laneway-target")
            freeze(process)
            # Or the flows' core could answer each frame as the port's core hands it over.
            for thread in process.threads():
                os.sched_setaffinity(thread.id, CPUS[:1])
                os.sched_setscheduler(thread.id, os.SCHED_BATCH, os.sched_param(0))
            for probe in probes:
                host.send(probe)
            process.send_signal(signal.SIGCONT)
            assert [host.receive(IP).dst for _ in probes].index("192.0.2.99") == place


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_port_with_a_vlan_hears_only_that_vlan(serve, driver):
    with veth.direct() as topology:
        target = serve_on(serve, topology, driver, vlan=20)
        with topology.hosts.entered(), closing(FrameHost(target, vlan=20)) as host:
            for host.vlan in None, 21, 20:
                host.send(host.link() / IP(src=host.ADDRESS, dst=TARGET) / ICMP(id=host.vlan or 0))
            assert host.receive(ICMP).id == 20
            # With its tag, which a kernel would take off before a test could see it.
            run(f"ethtool -K {INTERFACE} txvlan off")
            report = verified_io(
                target.url(),
                "--port",
                f"{driver}:{INTERFACE}",
                "--source",
                "192.0.2.3/24",
                "--vlan",
                20,
            )
            assert report["path"] == "tcp"
            ping = subprocess.run(["ping", "-c1", "-W0.2", TARGET], capture_output=True)
            assert ping.returncode == 1


def test_perf_on_a_port_works_against_the_kernels_tcp_behind_a_router(serve):
    with veth.routed() as topology:
        veth.give_address(topology.targets, TARGET, veth.ROUTER)
        with topology.targets.entered():
            target = serve(hosts=[TARGET])
        options = "--port", f"af_packet:{INTERFACE}", "--source", "198.51.100.3/24"
        with topology.hosts.entered():
            assert "unreachable" in laneway("perf", target.url(), *options, check=False).stderr
            verified_io(target.url(), *options, "--gateway", veth.ROUTER_FAR_SIDE, "--numjobs", 2)


@pytest.mark.needs("tc")
@pytest.mark.parametrize("driver", ["af_xdp", pytest.param("af_packet", marks=pytest.mark.long)])
def test_data_survives_loss_reordering_and_a_link_that_goes_down(serve, driver):
    with veth.routed() as topology, ThreadPoolExecutor() as pool:
        target = serve_on(serve, topology, driver)

        def load(runtime):
            with topology.hosts.entered():
                return verified_io(target.url(), runtime=runtime)

        for fault, harm in ({"lost_share": 0.01}, LOST), ({"late_share": 0.02}, LATE):
            with veth.impaired(topology, **fault), topology.router.entered():
                load(0.5)
                for name in veth.ROUTER_INTERFACES:
                    command = ["tc", "-s", "class", "show", "dev", name]
                    assert re.search(harm, subprocess.check_output(command, text=True))

        done_before = target.tenant("etl")["reads"]
        running = pool.submit(load, 1)
        wait_until(lambda: target.tenant("etl")["reads"] > done_before + 10)
        with topology.router.entered():
            run("ip link set to-target down")
            time.sleep(2)
            run("ip link set to-target up")
        running.result()
        wait_until(lambda: port_status(target)["tcp"]["connections"] == 0)


def test_a_host_that_does_not_read_holds_up_no_other(serve, attach):
    with veth.direct() as topology:
        target = serve_on(serve, topology)
        with topology.hosts.entered():
            deaf = attach(target).io_queue()
            assert deaf.write(0, DATA) == 0
            for cid in range(32):
                deaf.send(deaf.capsule(io(READ, 0, len(DATA) // BLOCK, cid=cid)))
            verified_io(target.url(), "--hostnqn", DB, "--offset", "8M")
        received_bytes = answered = 0
        while answered < 32:
            pdu = deaf.receive()
            received_bytes += len(pdu.data)
            answered += not pdu.data
        assert received_bytes == 32 * len(DATA)


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_port_starts_again_after_its_target_ends(serve, ending):
    with veth.direct() as topology:
        target = serve_on(serve, topology)
        getattr(target.child("laneway-target"), ending)()
        target.process.wait(30)
        target.stop()
        with topology.targets.entered():
            assert (
                "xdp" not in subprocess.check_output(["ip", "link"], text=True) or ending == "kill"
            )
            target.start()
        with topology.hosts.entered():
            verified_io(target.url())
