"""ANA states that an operator sets, by SPDK's calls."""

import json
import struct

import pytest

from laneway.lab.sandbox import free_tcp_port
from laneway.rpc import RpcError
from support.library import NO_RECONNECT, Session
from support.spdk_rpc import FIRST, spdk_rpc
from support.target import ETL
from support.wire import BLOCK, INACCESSIBLE, READ, Controller, io

ANA_NOTICE = 0x0C << 16 | 3 << 8 | 2


@pytest.fixture
def ports(target):
    """Two namespaces in group 7, and one in its own, on an optimized port and an inaccessible."""
    ports = free_tcp_port(), free_tcp_port()
    script = [f"nvmf_create_subsystem {FIRST} -r -m 8", f"nvmf_subsystem_add_host {FIRST} {ETL}"]
    for number, group in (1, "-a 7"), (2, ""), (3, "-a 7"):
        script += [
            f"bdev_malloc_create -b m{number} 8 512",
            f"nvmf_subsystem_add_ns {FIRST} m{number} {group}",
        ]
    script += [
        f"nvmf_subsystem_add_listener {name} -t tcp -a 127.0.0.1 -s {port}"
        for port in ports
        for name in (FIRST, "discovery")
    ]
    script += [
        f"nvmf_subsystem_listener_set_ana_state {FIRST} -t tcp -a 127.0.0.1 -s {ports[1]} -n "
        "inaccessible"
    ]
    spdk_rpc(target.run_dir, script="\n".join(script) + "\n")
    return ports


def set_state(target, port, state, **group):
    place = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": str(port)}
    target.call(
        "nvmf_subsystem_listener_set_ana_state",
        nqn=FIRST,
        listen_address=place,
        ana_state=state,
        **group,
    )


def test_each_listener_has_its_states_and_hosts_hear_of_changes(target, ports):
    near, far = (Controller(port, FIRST) for port in ports)
    page = far.identify(1).data
    assert (page[76] & 8, struct.unpack_from("<II", page, 344), page[540]) == (8, (8, 8), 8)
    assert far.identify(0, nsid=3).data[92] == 7
    assert near.ana_groups() == {2: (1, [2]), 7: (1, [1, 3])}
    assert far.ana_groups() == {2: (3, [2]), 7: (3, [1, 3])}
    queue = far.io_queue()
    far.await_events(1 << 11)
    set_state(target, ports[1], "non_optimized", anagrpid=7)
    assert far.admin.reply().dw0 == ANA_NOTICE
    assert far.ana_groups() == {2: (3, [2]), 7: (2, [1, 3])}
    assert [queue.run(io(READ, 0, 1, nsid=nsid)).status for nsid in (1, 2)] == [0, INACCESSIBLE]
    spdk_rpc(target.run_dir, "nvmf_subsystem_set_ns_ana_group", FIRST, 2, 7)
    assert far.ana_groups() == {7: (2, [1, 2, 3])}

    listed = target.call("nvmf_subsystem_get_listeners", nqn=FIRST)[1]["ana_states"]
    assert [each["ana_state"] for each in listed[5:7]] == ["inaccessible", "non_optimized"]
    saved = json.dumps(target.call("framework_get_config", name="nvmf"))
    assert '"ana_reporting": true' in saved
    assert '"ana_state": "non_optimized", "anagrpid": 7' in saved
    for mistake in {"state": "best"}, {"state": "optimized", "anagrpid": 9}:
        with pytest.raises(RpcError, match="must be"):
            set_state(target, ports[0], **mistake)
    near.close()
    far.close()


def test_liblaneway_finds_the_path_that_works_and_follows_it(target, ports):
    url = f"nvme+tcp://127.0.0.1:{ports[1]}/{FIRST}?nsid=2"
    with (
        Session(url, path=b"tcp") as session,
        Session(url, path=b"tcp", flags=NO_RECONNECT) as rigid,
    ):
        assert session.run("write", b"1" * BLOCK, BLOCK, 0) == 0
        set_state(target, ports[0], "inaccessible")
        set_state(target, ports[1], "optimized")
        assert (session.read(BLOCK, 0), session.info().reconnects) == (b"1" * BLOCK, 1)
        assert rigid.run("flush") < 0


def test_liblaneway_takes_other_addresses_from_the_url(target):
    dead = f"nvme+tcp://127.0.0.1:{free_tcp_port()}/scratch?path=tcp&also="
    with Session(f"{dead}[::1]:{free_tcp_port()},127.0.0.1:{target.port}") as session:
        assert session.read(BLOCK, 0) == bytes(BLOCK)
    with pytest.raises(OSError, match="HOST"):
        Session(f"{dead}127.0.0.1:99999")
