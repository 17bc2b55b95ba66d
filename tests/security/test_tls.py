"""TLS 1.3 with pre-shared keys, from raw hosts, OpenSSL's client and liblaneway."""

import base64
import errno
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from laneway.lab import veth
from laneway.lab.sandbox import free_tcp_port
from laneway.volume import Volume
from support import ports
from support.dhchap import Exchange
from support.keys import PSK, Host, make_host, make_key, refusal_causes, tables_for
from support.target import CPUS, DB, TENANTS, Target, laneway, volume, wait_until
from support.tls import TlsSocket, derive, secure_queue
from support.wire import (
    CC,
    DISCOVERY,
    DNR,
    ENABLE,
    GET_LOG,
    IC_RESP,
    READ,
    WRITE,
    Queue,
    entry,
    ic_request,
    io,
)

DATA = random.Random(0).randbytes(1 << 20)
INVALID_HOST, INVALID_PARAMETERS = DNR | 0x184, 0x182


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return (
        make_host(folder, "alice", "psk"),
        make_host(folder, "bob", "psk", transform=2),
        make_host(folder, "carol", "psk", "dhchap", "ctrl", transform=0),
    )


@pytest.fixture(scope="module")
def target(tmp_path_factory, hosts):
    """Its second listener, at `tls_port`, takes only TLS."""
    tls_port = free_tcp_port()
    tables = f'[[listener]]\naddress = "127.0.0.1:{tls_port}"\ntls = true\n' + tables_for(*hosts)
    target = Target(tmp_path_factory.mktemp("tls"), tables + volume("other") + TENANTS, CPUS)
    target.start().tls_port = tls_port
    yield target
    assert target.stop() == 0, target.log()


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield lambda queue: stack.enter_context(closing(queue))


@pytest.fixture
def dial(target, keep):
    def make(host, version=0, nqn=None, port=None):
        psk = derive(host.psk, host.nqn, nqn or target.nqn(), version)
        return keep(secure_queue(port or target.port, psk))

    return make


def enabled(admin, nqn, host_nqn):
    """Gives the controller's number."""
    reply = admin.connect(nqn, host_nqn)
    assert (reply.status, admin.set_property(CC, ENABLE).status) == (0, 0)
    return reply.dw0


@pytest.fixture
def worker(target, dial, hosts):
    cntlid = enabled(dial(hosts[0]), target.nqn(), hosts[0].nqn)
    queue = dial(hosts[0])
    assert queue.connect(target.nqn(), hosts[0].nqn, 1, cntlid, entries=128).status == 0
    return queue


@pytest.mark.parametrize("version", [0, 1])
def test_each_kind_of_key_works_with_each_identity_on_each_listener(target, dial, hosts, version):
    for port in target.port, target.tls_port:
        for host in hosts[:2]:
            enabled(dial(host, version, port=port), target.nqn(), host.nqn)
        Exchange(dial(hosts[2], version, port=port), target.nqn(), hosts[2]).connect().prove()


def s_client(port, identity, secret, *options):
    """The target's answer to an ICReq, or nothing."""
    command = ["openssl", "s_client", "-connect", f"127.0.0.1:{port}", "-quiet", *options]
    command += ["-psk_identity", identity, "-psk", secret.hex()]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as client:
        client.stdin.write(ic_request())
        client.stdin.flush()
        answer = client.stdout.read(128)
        client.kill()
    return answer


@pytest.mark.needs("openssl")
def test_openssls_client_gets_in_with_the_key_and_tls_1_3_alone(target, hosts):
    identity, secret = derive(hosts[0].psk, hosts[0].nqn, target.nqn())
    for group in "X25519", "P-384", "ffdhe3072", "P-521:P-256":  # the last needs a second hello
        assert s_client(target.tls_port, identity, secret, "-groups", group)[0] == IC_RESP
    assert s_client(target.tls_port, identity, secret[::-1]) == b""
    assert s_client(target.tls_port, identity, secret, "-tls1_2") == b""
    assert s_client(target.tls_port, identity, secret, "-groups", "ffdhe8192") == b""


def test_identities_are_those_that_libnvme_publishes(serve, folder, keep):
    """The key and the digests are from libnvme's test/psk.c. The target checks all of a name."""
    host_nqn, nqn = "nqn.psk-test-host", "nqn.psk-test-subsys"
    secret = base64.b64decode("VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwP/w0S89ELi3W2LxIcLXVsD")
    target = serve(volume(nqn=nqn))
    target.call("nvmf_subsystem_add_host", nqn=nqn, host=host_nqn)
    for number, compat, digest in [
        (1, True, "66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM="),
        (1, False, "iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU="),
        (2, True, "RsKmYJ3nAn1ApjjMloJFbAkLPivONDAX/xW327YBUsn2eGShXSjCZvBaOxscLqmz"),
        (2, False, "QhW2+Rp6RzHlNtCslyRxMnwJ11tKKhz8JCAQpQ+XUD8f9td1VeH5h53yz2wKJG1a"),
    ]:
        key = make_key(folder / f"{number}{compat}.psk", PSK, number, secret[: 16 + 16 * number])
        target.call("keyring_file_add_key", name=key.path.name, path=str(key.path))
        target.call("nvmf_subsystem_set_keys", nqn=nqn, host=host_nqn, psk=key.path.name)
        psk = derive(key, host_nqn, nqn, 1, compat)
        assert psk.identity == f"NVMe1R0{number} {host_nqn} {nqn} {digest}"
        enabled(keep(secure_queue(target.port, psk)), nqn, host_nqn)


def test_a_wrong_key_or_name_ends_the_handshake(target, hosts):
    alice, _, carol = hosts
    right = derive(alice.psk, alice.nqn, target.nqn())
    for psk in [
        derive(carol.psk, alice.nqn, target.nqn()),
        derive(alice.psk, DB, target.nqn()),
        derive(alice.psk, alice.nqn, target.nqn("other")),
        *(right._replace(identity=right.identity + more) for more in (" ", " x", "x" * 1000)),
        *(right._replace(identity=text) for text in ("x", "NVMe0R01", "NVMe0R01 \n \x1b")),
    ]:
        with pytest.raises(ConnectionError):
            secure_queue(target.port, psk)
    assert f"the TLS handshake of host {DB} with {target.nqn()} failed: it has no" in target.log()
    assert "\x1b" not in target.log()
    assert "tls_handshake" in refusal_causes(target)


def test_a_key_is_good_for_its_own_host_and_subsystem_alone(target, dial, keep, hosts):
    alice, bob, carol = hosts
    assert dial(bob).connect(target.nqn(), alice.nqn).status == INVALID_HOST
    assert dial(bob).connect(target.nqn(), DB).status == INVALID_HOST
    assert dial(bob, nqn=DISCOVERY).connect(target.nqn(), bob.nqn).status == INVALID_HOST
    assert keep(Queue(target.port)).connect(target.nqn(), alice.nqn).status == INVALID_HOST
    assert "tls_needed" in refusal_causes(target)
    # TLS does not stand in for DH-HMAC-CHAP, nor the reverse.
    Exchange(dial(carol), target.nqn(), carol).connect()
    assert keep(Queue(target.port)).connect(target.nqn(), carol.nqn).status == INVALID_HOST


def test_an_io_queue_needs_the_key_as_its_admin_queue_did(target, dial, keep, hosts):
    alice, bob, _ = hosts
    cntlid = enabled(dial(alice), target.nqn(), alice.nqn)
    for queue, host_nqn, status in [
        (keep(Queue(target.port)), alice.nqn, INVALID_HOST),
        (dial(bob), alice.nqn, INVALID_HOST),
        (dial(bob), bob.nqn, INVALID_PARAMETERS),
        (dial(alice), alice.nqn, 0),
    ]:
        assert queue.connect(target.nqn(), host_nqn, 1, cntlid).status == status


def test_a_listener_for_tls_refuses_all_else_even_discovery(target, keep):
    for nqn in target.nqn(), DISCOVERY:
        assert keep(Queue(target.tls_port)).connect(nqn, DB).status == INVALID_HOST
        assert keep(Queue(target.port)).connect(nqn, DB).status == 0


def test_discovery_says_where_tls_is_needed(target, dial, keep, hosts):
    def demands(queue, host_nqn):
        enabled(queue, DISCOVERY, host_nqn)
        log = queue.run(entry(GET_LOG, 2047 << 16 | 0x70, length=8192)).data
        records = (log[1024 * n :] for n in range(1, 1 + log[8]))
        ours = (each for each in records if each[256:].startswith(target.nqn().encode()))
        return {int(each[32:64].strip(b"\0 ")): (each[3] & 3, each[768]) for each in ours}

    plain, tls = (0, 0), (1, 2)
    assert demands(keep(Queue(target.port)), DB) == {target.port: plain, target.tls_port: tls}
    assert demands(keep(Queue(target.port)), hosts[0].nqn) == {}
    queue = dial(hosts[0], nqn=DISCOVERY, port=target.tls_port)
    assert demands(queue, hosts[0].nqn) == {target.port: tls, target.tls_port: tls}


@pytest.mark.parametrize(("longest_bytes", "padded_to"), [(16384, 0), (512, 0), (700, 256)])
def test_records_of_any_shape_carry_data(worker, longest_bytes, padded_to):
    worker.socket.shape_records(longest_bytes, padded_to)
    data = DATA[longest_bytes:] + DATA[:longest_bytes]
    assert (worker.write(0, data), worker.read(0, 2048)) == (0, data)


def test_a_byte_in_each_record_and_new_traffic_keys_lose_nothing(worker):
    capsule = worker.capsule(io(WRITE, 0, 2, sgl=1), DATA[:1024])
    records = worker.socket.key_updates(20)
    records += b"".join(worker.socket.seal(bytes([byte])) for byte in capsule)
    worker.socket.raw.sendall(records)
    assert (worker.reply().status, worker.read(0, 2)) == (0, DATA[:1024])


def test_a_host_that_reads_late_gets_all_its_data(worker):
    assert worker.write(0, DATA) == 0
    worker.send(b"".join(worker.capsule(io(READ, 0, 2048, cid=n)) for n in range(12)))
    assert all(worker.reply().data == DATA for _ in range(12))


def test_a_damaged_record_stores_nothing_and_ends_the_connection(target, worker, hosts):
    assert worker.write(0, bytes(4096)) == 0
    record = bytearray(worker.socket.seal(worker.capsule(io(WRITE, 0, 8, sgl=1), DATA[:4096])))
    record[2000] ^= 1
    worker.socket.raw.sendall(record)
    assert worker.is_closed()
    wait_until(lambda: "a TLS record was not valid" in target.log())
    with Volume(target.url(), hostnqn=DB) as volume:
        assert volume.read(4096, 0) == bytes(4096)


def test_hellos_that_are_cut_short_or_damaged_hold_nobody_up(target, keep, dial, hosts):
    chance, psk = random.Random(0), derive(hosts[0].psk, hosts[0].nqn, target.nqn())
    for number in range(90):
        queue = keep(Queue(target.port, initialize=False))
        queue.socket = TlsSocket(queue.socket, psk)
        hello = bytearray(queue.socket.hello())
        place = chance.randrange(1, len(hello))
        hello[place] ^= 0xFF * (number % 3 == 0)
        queue.socket.raw.sendall(hello[:place] if number % 3 == 1 else hello)
    enabled(dial(hosts[0]), target.nqn(), hosts[0].nqn)


@pytest.mark.parametrize("number", range(3), ids=["sha256", "sha384", "with dhchap"])
def test_liblaneway_verifies_data_over_tls(target, hosts, number):
    url = target.url().replace(str(target.port), str(target.tls_port))
    size, more = [("4k", []), ("1m", ["--digests"]), ("64k", ["--stock"])][number]
    ports.verified_io(url, *hosts[number].options, *more, size=size)


def test_liblaneway_says_which_key_is_wrong_or_missing(target, hosts):
    alice, _, carol = hosts
    for host, complaint in [
        (Host("alice"), "give psk_file if it must use TLS"),
        (replace(alice, psk=carol.psk), "the TLS handshake failed"),
        (replace(alice, name="db"), "the TLS handshake failed"),
    ]:
        with pytest.raises(OSError, match=complaint) as refusal:
            Volume(target.url(target.nqn()), hostnqn=host.nqn, **host.files)
        assert refusal.value.errno == errno.EACCES


def test_a_session_shows_its_keys_again_after_a_restart(serve, hosts):
    carol = hosts[2]
    target = serve(tables_for(carol, backend="file"))
    with Volume(target.url(), hostnqn=carol.nqn, **carol.files) as volume:
        volume.write(DATA, 0)
        target.kill()
        with ThreadPoolExecutor(1) as reader:
            data = reader.submit(volume.read, len(DATA), 0)
            target.start()
            assert data.result() == DATA


def test_the_longest_nqns_can_use_tls(serve, folder):
    host = make_host(folder, "h" * 60, "psk", "dhchap")
    nqn, host_nqn = "nqn.2026-12.com.example:" + "v" * 199, host.nqn + "h" * 139
    target = serve(tables_for(host, nqn=nqn).replace(host.nqn, host_nqn))
    with Volume(target.url(nqn), hostnqn=host_nqn, **host.files) as volume:
        assert volume.read(512, 0) == bytes(512)


@ports.STACK
@pytest.mark.needs("root", "ethtool")
def test_a_dpdk_port_asks_for_the_same_keys(serve, hosts):
    carol = hosts[2]
    with veth.direct() as topology:
        target = ports.serve_on(serve, topology, "af_packet", tables_for(*hosts), cores=CPUS)
        with topology.hosts.entered():
            ports.verified_io(target.url(), *carol.options, size="256k")
            for host in replace(carol, psk=None), replace(carol, dhchap=carol.ctrl):
                assert laneway("perf", target.url(), *host.options, check=False).returncode == 1
            own_port = "--port", f"af_packet:{veth.INTERFACE}", "--source", "192.0.2.7/24"
            ports.verified_io(target.url(), *carol.options, *own_port)
        assert refusal_causes(target) == {"tls_needed", "dhchap"}
