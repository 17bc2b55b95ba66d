"""Several targets on one P4 switch, each in a slot of its own."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from ipaddress import ip_network
from pathlib import Path

import grpc
import pytest
from finsy.proto import p4r, p4r_grpc

from laneway.config import loading
from laneway.config.schema import P4
from laneway.lab.namespaces import Namespace, run
from laneway.p4 import plan, runtime
from laneway.p4.device import Rates, built_in_schema
from ptf_tests.lab.network import veth_pair
from ptf_tests.lab.switches import Bmv2
from support.devices import counted, rows, shown
from support.ports import verified_io
from support.target import DB, ROOT, Target, laneway, volume, wait_until

NEEDS_BMV2 = pytest.mark.needs("root", "ethtool", "simple_switch_grpc")
EXAMPLE = ROOT / "configs/p4-shared.toml"
SUBNETS = {1: "192.0.2", 2: "198.51.100"}
BYSTANDER = "192.0.2.99"
CELLS_PER_SLOT = 4097


class Lab:
    """Both targets are in the switch's namespace, so each has a subnet to itself."""

    def __init__(self, stack, folder):
        self.folder, self.targets = folder, []
        self.hosts, self.bystander = (stack.enter_context(closing(Namespace())) for _ in range(2))
        Path("/proc/sys/net/ipv4/conf/all/arp_ignore").write_text("1")
        for slot, subnet in SUBNETS.items():
            stack.enter_context(veth_pair(f"switch{slot}", f"target{slot}", f"{subnet}.1/24"))
        stack.enter_context(veth_pair("switch3", "eth0", "192.0.2.17/24", self.hosts))
        stack.enter_context(veth_pair("switch4", "eth0", f"{BYSTANDER}/24", self.bystander))
        with self.hosts.entered():
            run("ip address add 198.51.100.17/24 dev eth0")
        ports = {number: f"switch{number}" for number in range(1, 5)}
        self.switch = stack.enter_context(Bmv2(folder / "switch", ports))
        stack.callback(lambda: [target.stop() for target in self.targets if target.process])

    def load_switch(self):
        ports = [word for number in range(1, 5) for word in ("--port", number)]
        return laneway("p4", "switch", "--address", self.switch.address, *ports).stdout

    def serve(self, subnet, slot, rate="100MiB/s"):
        tables = volume(tenants=["db"]) + (
            f'[[tenant]]\nname = "db"\nlane = "latency"\nwire_rate = "{rate}"\n'
            f'hosts = [{{ nqn = "{DB}", addresses = ["{subnet}.16/28"] }}]\n'
            f'[p4]\naddress = "{self.switch.address}"\n' + f"slot = {slot}\n" * bool(slot)
        )
        folder = self.folder / f"target{len(self.targets)}"
        self.targets.append(Target(folder, tables, hosts=[f"{subnet}.1"]))
        return self.targets[-1].start()

    def load(self, target):
        with self.hosts.entered():
            verified_io(target.url(), "--hostnqn", DB, "--path", "tcp", size="4k")

    def report(self):
        return shown(self.switch)


@pytest.fixture
def lab(namespace, folder):
    with ExitStack() as stack:
        yield Lab(stack, folder)


def problems(target):
    return " ".join(target.status()["p4_device"]["problems"])


def latency_frames(report, slot):
    return counted(report, "laneway_latency_frames", (slot - 1) * CELLS_PER_SLOT + 1)


def share_of(report, slot):
    """What a target has put on the device, but for its flows, which come and go."""
    tables = ("laneway_subnet_v4", "laneway_marking")
    rules = [row for table in tables for row in rows(report, table) if row[0] == slot]
    listeners = [row for row in rows(report, "laneway_to_target_v4") if row[3] == slot]
    meter = report["meters"]["laneway_tenant_rate"].get(str((slot - 1) * CELLS_PER_SLOT + 1))
    return rules, listeners, meter


@NEEDS_BMV2
@pytest.mark.long
@pytest.mark.timeout(600)
def test_two_targets_and_plain_traffic_share_a_switch_through_a_restart_of_each(lab, attach):
    assert "loaded the switch" in lab.load_switch()
    targets = {slot: lab.serve(SUBNETS[slot], slot, f"{slot}00MiB/s") for slot in SUBNETS}
    with lab.bystander.entered():
        server = socket.create_server((BYSTANDER, 4420))
    with lab.hosts.entered():
        client = socket.create_connection((BYSTANDER, 4420), 20)

    with server, client, server.accept()[0] as echo:

        def all_work():
            before = lab.report()
            for target in targets.values():
                lab.load(target)
            client.sendall(b"plain")
            assert echo.recv(5) == b"plain"
            after = lab.report()
            assert all(latency_frames(after, n) > latency_frames(before, n) for n in targets)
            return {slot: share_of(after, slot) for slot in targets}

        wait_until(lambda: not any(map(problems, targets.values())))
        shares = all_work()
        assert shares[2][0][0] == (2, "198.51.100.16/28", "laneway_classify", 4098, "latency")
        rates = [meter["peak_bytes_per_s"] for _, _, meter in shares.values()]
        assert rates == pytest.approx([100 << 20, 200 << 20], rel=0.01)

        for slot, other in (1, 2), (2, 1):
            with lab.hosts.entered():
                queue = attach(targets[other], host=DB).io_queue()
                attach(targets[slot], host=DB)

            def flows(slot):
                found = rows(lab.report(), "laneway_flow_v4")
                return [row for row in found if row[1] == f"{SUBNETS[slot]}.1"]

            wait_until(lambda slot=slot, other=other: len(flows(other)) == 2 and flows(slot), 60)
            kept = flows(other)
            targets[slot].kill()
            assert queue.write(0, bytes(4096)) == 0
            targets[slot].start()
            wait_until(lambda slot=slot: not flows(slot), 60)
            assert flows(other) == kept
            assert all_work() == shares

        lab.switch.stop()
        lab.switch.start()
        lab.load_switch()
        wait_until(lambda: {n: share_of(lab.report(), n) for n in targets} == shares, 60)
        assert all_work() == shares


@NEEDS_BMV2
def test_a_mistake_in_one_targets_file_disturbs_no_other(lab):
    first = lab.serve(SUBNETS[1], 1)
    wait_until(lambda: "run `laneway p4 switch`" in problems(first))
    lab.load_switch()
    wait_until(lambda: not problems(first), 60)
    before = lab.report()["tables"]
    for slot, complaint in (1, "is another target's"), (5, "has 4 slots"), (None, "give slot"):
        second = lab.serve(SUBNETS[2], slot)
        wait_until(lambda second=second, complaint=complaint: complaint in problems(second))
        assert second.stop() == 0
    whole = ROOT / "configs/p4-switch.toml"
    result = laneway("p4", "load", whole, "--address", lab.switch.address, check=False)
    assert "would cut off its targets (slots 1)" in result.stderr
    assert "already had the switch" in lab.load_switch()
    assert lab.report()["tables"] == before


class ServerWithRoles(p4r_grpc.P4RuntimeServicer):
    """Has a primary for each role, as the specification asks and BMv2 does not."""

    def __init__(self):
        self.primaries, self.writes = {}, []

    def StreamChannel(self, requests, context):
        bid = next(requests).arbitration
        self.primaries[bid.role.name] = bid.election_id.low
        yield p4r.StreamMessageResponse(arbitration=bid)
        list(requests)

    def Write(self, request, context):
        assert self.primaries[request.role] == request.election_id.low
        self.writes.append(request.role)
        return p4r.WriteResponse()


def test_each_target_holds_its_own_role_where_the_server_has_roles():
    service, server = ServerWithRoles(), grpc.server(ThreadPoolExecutor(4))
    p4r_grpc.add_P4RuntimeServicer_to_server(service, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    async def write_from_both():
        settings = [P4(address=address, slot=slot, election_id=slot) for slot in (1, 2)]
        async with runtime.connect(settings[0]) as first, runtime.connect(settings[1]) as second:
            for device in (first, second):
                device.schema = built_in_schema("switch")
                await device.become_primary()
            for device in (first, second, first):
                assert device.election
                await device.set_meter("laneway_tenant_rate", 1, Rates(1, 1, 1, 1))

    try:
        asyncio.run(write_from_both())
    finally:
        server.stop(0)
    assert service.writes == ["laneway-1", "laneway-2", "laneway-1"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("192.0.2.1:4420", "0.0.0.0:4420", "must name one address"),
        ("slot = 1", "slot = 1\n[[link]]\nhost_port = 1\ntarget_port = 2", "forwards by itself"),
        ("slot = 1", "trusted_ports = [1]", "needs slot"),
    ],
)
def test_settings_that_a_shared_device_cannot_have_are_refused(folder, old, new, complaint):
    (folder / "laneway.toml").write_text(EXAMPLE.read_text().replace(old, new))
    assert complaint in laneway("check", folder / "laneway.toml", check=False).stderr


def test_hosts_addresses_classify_unless_another_tenant_has_them_too(folder):
    tenants = {
        "a": ('["192.0.2.0/28", "192.0.2.32/28", "192.0.2.64/28"]', "[]"),
        "b": ('["192.0.2.16/28", "192.0.2.32/28"]', '["192.0.2.64/28"]'),
    }
    (folder / "laneway.toml").write_text(
        '[[listener]]\naddress = "192.0.2.1:4420"\n'
        + "".join(
            f'[[tenant]]\nname = "{name}"\nsubnets = {subnets}\n'
            f'hosts = [{{ nqn = "{DB}-{name}", addresses = {addresses} }}]\n'
            for name, (addresses, subnets) in tenants.items()
        )
    )
    config = loading.load(folder / "laneway.toml", to_serve=False)
    entries = plan.entries(config, plan.facts_from(config), plan.device_wiring(config))
    found = {
        key: action.arguments[0] for key, action in entries.items() if key.table == "subnet_v4"
    }
    wanted = {"192.0.2.0/28": 1, "192.0.2.16/28": 2, "192.0.2.64/28": 2}
    assert found == {plan.subnet_key(ip_network(net)): number for net, number in wanted.items()}
