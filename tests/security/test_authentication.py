"""DH-HMAC-CHAP, from a raw host and from liblaneway. Linux and SPDK are in their own files."""

import errno
import random
import socket
import struct
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from laneway.volume import Volume
from support import dhchap as chap
from support.dhchap import AUTHENTICATION_REQUIRED, SEQUENCE_ERROR, Exchange, fault, kind
from support.keys import GROUPS, make_host, refusal_causes, tables_for
from support.target import DB, TENANTS, Target, freeze, wait_until
from support.wire import (
    CC,
    DNR,
    ENABLE,
    IDENTIFY,
    KEEP_ALIVE,
    READ,
    RESPONSE,
    WRITE,
    Queue,
    Reply,
    entry,
    io,
)

BLOCK = bytes(range(256)) * 2
INVALID_PARAMETERS = 0x182


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return make_host(folder, "alice", "dhchap", "ctrl"), make_host(folder, "bob", "dhchap")


@pytest.fixture(scope="module")
def target(tmp_path_factory, hosts):
    """One for all, so each test also shows that the earlier ones did it no harm."""
    target = Target(tmp_path_factory.mktemp("chap"), tables_for(*hosts) + TENANTS).start()
    yield target
    assert target.stop() == 0, target.log()


@pytest.fixture
def dial(target, hosts):
    """Gives a queue whose Connect has been answered with a demand for proof."""

    def make(host=hosts[0], **fields):
        queue = stack.enter_context(closing(Queue(target.port)))
        return Exchange(queue, target.nqn(), host).connect(**fields)

    with ExitStack() as stack:
        yield make


def controllers(target):
    return target.call("laneway_get_status")["controllers"]


def assert_can_do_nothing(queue):
    for command, data in [
        (io(READ, 0, 1), b""),
        (io(WRITE, 0, 1, sgl=1), BLOCK),
        (entry(IDENTIFY, 1, length=4096), b""),
        (entry(KEEP_ALIVE), b""),
        (entry(0x7F, 0, CC, ENABLE), b""),
    ]:
        reply = queue.run(command, data)
        assert (reply.status, reply.data) == (DNR | AUTHENTICATION_REQUIRED, b"")


@pytest.mark.parametrize("group", range(len(GROUPS)), ids=GROUPS)
def test_both_ends_prove_themselves_in_each_group_with_each_hash(dial, group):
    for number in 1, 2, 3:
        exchange = dial().begin(hashes=[number], groups=[group])
        assert len(exchange.shared) * 8 == int(GROUPS[group][5:] or 0)
        success = exchange.ask(exchange.reply(mutual=True))
        assert success[16:].rstrip(b"\0") == exchange.controller_proof().rstrip(b"\0")
        assert_can_do_nothing(exchange.queue)  # the host has yet to give its verdict
        assert exchange.send(chap.success2()) == 0
        exchange.enable()


def test_a_host_that_offers_everything_gets_the_cheapest_real_group(dial):
    assert len(dial().begin(hashes=[1, 2, 3], groups=range(6)).shared) * 8 == 2048


def test_until_it_has_proved_itself_a_queue_can_do_nothing_and_holds_nothing(target, dial):
    wait_until(lambda: not controllers(target))
    unlisted = dial()
    assert_can_do_nothing(unlisted.queue)
    assert_can_do_nothing(unlisted.begin().queue)
    assert unlisted.queue.connect(target.nqn(), DB).status == DNR | SEQUENCE_ERROR
    assert controllers(target) == []

    owner = dial().prove().enable()
    squatter = dial(qid=1, cntlid=owner.cntlid)
    assert_can_do_nothing(squatter.queue)
    queue = dial(qid=1, cntlid=owner.cntlid).prove().queue
    assert (queue.write(0, BLOCK), queue.read(0, 1)) == (0, BLOCK)


def test_another_tenants_nqn_is_no_use_without_its_key(target, dial, hosts):
    impostor = dial().begin()
    assert fault(impostor.ask(impostor.reply(hosts[1].dhchap))) == chap.WRONG_KEY
    assert impostor.send(chap.negotiate()) == DNR | SEQUENCE_ERROR  # one try a connection
    assert_can_do_nothing(impostor.queue)
    assert f"host {hosts[0].nqn} did not authenticate" in target.log()
    assert "dhchap" in refusal_causes(target)


def test_an_io_queue_cannot_join_anothers_controller(target, dial, hosts):
    owner = dial().prove().enable()
    bob = dial(hosts[1], qid=1, cntlid=owner.cntlid).begin()
    assert bob.send(bob.reply()) == 0
    assert bob.receive().status == INVALID_PARAMETERS
    assert_can_do_nothing(bob.queue)
    with closing(Queue(target.port)) as keyless:
        assert keyless.connect(target.nqn(), DB, 1, owner.cntlid).status == INVALID_PARAMETERS


def test_a_recorded_reply_is_no_use_again(dial):
    first = dial().begin()
    recorded = first.reply()
    assert kind(first.ask(recorded)) == chap.SUCCESS1
    for exchange in dial(), first:
        assert fault(exchange.begin().ask(recorded)) == chap.WRONG_KEY


def test_the_target_does_not_answer_its_own_challenge(dial):
    exchange = dial().begin()
    reflected = exchange.reply(mutual=True, challenge=exchange.challenge)
    assert fault(exchange.ask(reflected)) == chap.BAD_PAYLOAD


@pytest.mark.parametrize("public", [0, 1, 2**2048 - 1], ids=["zero", "one", "too large"])
def test_a_public_value_that_hides_nothing_is_refused(dial, public):
    exchange = dial().begin(groups=[1])
    assert fault(exchange.ask(exchange.reply(public=public))) == chap.BAD_PAYLOAD


def test_a_bad_opening_gets_the_reason_and_no_access(dial):
    for message, reason in [
        (chap.negotiate(protocol=2), chap.NO_PROTOCOL),
        (chap.negotiate()[:-1], chap.NO_PROTOCOL),
        (chap.negotiate(concatenation=1), chap.NO_CONCATENATION),
        (chap.negotiate(hashes=[0, 4, 33, 255]), chap.NO_HASH),
        (chap.negotiate(groups=[6, 32, 255]), chap.NO_GROUP),
        (b"\0", chap.BAD_PAYLOAD),
        (chap.success2(), chap.BAD_MESSAGE),
    ]:
        exchange = dial()
        assert fault(exchange.ask(message)) == reason
        assert_can_do_nothing(exchange.queue)


def test_no_step_can_be_skipped(dial):
    exchange = dial()
    assert exchange.receive().status == DNR | SEQUENCE_ERROR
    assert fault(exchange.begin().ask(chap.success2())) == chap.BAD_MESSAGE
    assert_can_do_nothing(exchange.queue)


def test_no_damaged_reply_passes(dial):
    chance = random.Random(0)
    # Of a one-way Reply: its kind, transaction, lengths, response and public value.
    places = [0, 1, 4, 5, 6, 10, 11, *range(16, 48), *range(80, 336)]
    for place in places[:7] + chance.sample(places, 20):
        exchange = dial().begin(groups=[1])
        reply = bytearray(exchange.reply())
        reply[place] ^= 1 << chance.randrange(8)
        exchange.send(bytes(reply))
        assert_can_do_nothing(exchange.queue)
        assert kind(exchange.receive().data) != chap.SUCCESS1
    for length in 7, 8, 16, 79, 335:
        exchange = dial().begin(groups=[1])
        assert fault(exchange.ask(exchange.reply()[:length])) == chap.BAD_PAYLOAD


def test_a_live_queue_authenticates_again_between_its_commands(dial):
    admin = dial().prove().enable()
    worker = dial(qid=1, cntlid=admin.cntlid).prove()
    admin.prove()
    worker.begin(groups=[1])
    assert worker.queue.write(1, BLOCK) == 0
    assert kind(worker.ask(worker.reply())) == chap.SUCCESS1
    assert worker.queue.read(1, 1) == BLOCK


def keep_the_line_busy(dial, host, count):
    waiting = [dial(host).queue for _ in range(count)]
    message = chap.negotiate(groups=[5])
    for queue in waiting:
        queue.send(queue.capsule(chap.send_command(message), message))
    return waiting


def completions(queue, count):
    found = {}
    while len(found) < count:
        if (got := queue.receive()).kind == RESPONSE:
            found[Reply.parse(got).cid] = Reply.parse(got).status
    return found


def test_a_host_cannot_keep_its_io_queue_off_its_core(target, dial, hosts):
    """There its commands would escape its tenant's caps and counters."""
    admin = dial().prove().enable()
    worker = dial(qid=1, cntlid=admin.cntlid).begin()
    queue, again = worker.queue, chap.negotiate()
    assert worker.send(worker.reply()) == 0
    before = target.tenant("alice")["writes"]
    keep_the_line_busy(dial, hosts[0], 8)
    queue.send(
        queue.capsule(chap.receive_command(cid=1))
        + queue.capsule(chap.send_command(again, cid=2), again)
    )
    assert queue.reply().status == 0
    queue.send(queue.capsule(io(WRITE, 2, 1, sgl=1, cid=3), BLOCK))
    assert completions(queue, 2)[3] == 0
    assert target.tenant("alice")["writes"] == before + 1


def test_commands_that_follow_the_last_message_at_once_are_refused_or_counted(target, dial):
    admin = dial().prove().enable()
    before, accepted = target.tenant("alice")["writes"], 0
    for qid in range(1, 9):
        worker = dial(qid=qid, cntlid=admin.cntlid, entries=256).begin()
        worker.ask(worker.reply(mutual=True))
        queue, last = worker.queue, chap.success2()
        writes = (queue.capsule(io(WRITE, 0, 16, sgl=1, cid=n), BLOCK * 16) for n in range(1, 200))
        queue.send(queue.capsule(chap.send_command(last), last) + b"".join(writes))
        statuses = list(completions(queue, 200).values())
        assert set(statuses) <= {0, DNR | AUTHENTICATION_REQUIRED}
        accepted += statuses.count(0) - 1
    assert target.tenant("alice")["writes"] == before + accepted


def test_a_flood_of_handshakes_does_not_go_before_another_hosts(target, dial, hosts):
    """All have a wrong key, so that the list of refusals tells who was heard last."""
    alice, bob = hosts
    exchanges = [dial(host).begin(groups=[5]) for host in [bob] * 30 + [alice]]
    process = target.child("laneway-target")
    freeze(process)
    for exchange in exchanges:
        reply = exchange.reply(alice.ctrl)
        exchange.queue.send(exchange.queue.capsule(chap.send_command(reply), reply))
    process.resume()
    assert {exchange.queue.reply().status for exchange in exchanges} == {0}
    latest = target.call("laneway_get_status")["refused_connects"][:2]
    assert [each["hostnqn"] for each in latest] == [bob.nqn, alice.nqn]


def test_handshakes_left_half_done_hold_nobody_up(target, dial, hosts):
    for number in range(60):
        exchange = dial()
        if number % 2:
            exchange.begin()
        exchange.queue.send(exchange.queue.capsule(chap.send_command(BLOCK), BLOCK)[:100])
    with Volume(target.url(), hostnqn=hosts[0].nqn, **hosts[0].files) as volume:
        volume.write(BLOCK, 0)
    with Volume(target.url(), hostnqn=DB) as volume:
        assert volume.read(512, 0) == BLOCK


def test_hosts_that_leave_in_the_middle_leave_nothing(target, dial, hosts):
    process = target.child("laneway-target")
    before = process.num_fds()
    for queue in keep_the_line_busy(dial, hosts[1], 30):
        queue.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        queue.close()
    wait_until(lambda: process.num_fds() <= before)
    dial(hosts[1]).prove()


def test_liblaneway_authenticates_and_says_which_key_is_wrong(target, hosts):
    alice, bob = hosts
    with Volume(target.url(), hostnqn=alice.nqn, **alice.files) as volume:
        volume.write(BLOCK, 4096)
        assert volume.read(512, 4096) == BLOCK
    for host, complaint in [
        (replace(alice, dhchap=None, ctrl=None), "to authenticate; give dhchap_key_file"),
        (replace(alice, dhchap=bob.dhchap), "did not accept the DH-HMAC-CHAP key"),
        (replace(alice, ctrl=bob.dhchap), "did not prove that it has the key"),
        (replace(bob, ctrl=alice.ctrl), "has no controller key"),
        (replace(alice, name="db"), "does not authenticate, so it cannot prove"),
    ]:
        with pytest.raises(OSError, match=complaint) as refusal:
            Volume(target.url(), hostnqn=host.nqn, **host.files)
        assert refusal.value.errno == errno.EACCES
