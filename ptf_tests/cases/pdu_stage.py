"""Tags, lanes and windows."""

import itertools

from ptf_tests.base import LATENCY, THROUGHPUT, TO_HOST, Base, ethernet, segment
from ptf_tests.layers import Command, Initialize, Pdu, Response, Shim, Transfer

QUIET, BUSY = 1, 4096  # tenants
BUSY_MARK = 16  # what its commands claim. The other's mark is its number
QUEUE, BUSY_QUEUE, STOCK_QUEUE = 7, 16383, 0
WINDOWED = "valid+windowed"
FAILED = 0x4281 << 1


def framed(body, queue=QUEUE, **shim):
    return ethernet() / Shim(queue=queue, **shim) / Pdu() / body


def command(queue=QUEUE, **fields):
    return framed(Command(first_block=0x1122334455, **fields), queue)


def response(cid, queue=QUEUE, event="pdu", notes=0, **fields):
    return framed(Response(cid=cid, sq_head=9, sq_id=3, **fields), queue, event=event, notes=notes)


def coalesced(window, slots, **options):
    return response(window << 5, dw0=sum(1 << slot for slot in slots), dw1=1, **options)


class PduBase(Base):
    """Responses come back on the port that they went in by; each lane has another."""

    def setUp(self):
        super().setUp()
        self.add("port_role", {"port": self.pdus}, "pdus")
        self.steer(self.pdus, TO_HOST, self.pdus)
        self.steer(self.pdus, LATENCY, self.fast)
        self.steer(self.pdus, THROUGHPUT, self.target)
        self.add("queue_tenant", {"queue": QUEUE}, "bind", tenant=QUIET, mark=QUIET, extension=1)
        self.add(
            "queue_tenant", {"queue": BUSY_QUEUE}, "bind", tenant=BUSY, mark=BUSY_MARK, extension=1
        )
        self.add(
            "queue_tenant", {"queue": STOCK_QUEUE}, "bind", tenant=QUIET, mark=QUIET, extension=0
        )
        self.add("tenant_lane", {"tenant": QUIET}, "latency")
        self.add("tenant_lane", {"tenant": BUSY}, "throughput")
        for tenant in (QUIET, BUSY):
            self.add("coalescing", {"tenant": tenant}, "coalesce")
        # P4Runtime cannot be relied on to write registers.
        for queue, window in itertools.product((QUEUE, BUSY_QUEUE), (0, 1, 31)):
            self.held(response(window << 5, queue, event="reset"))

    def answered(self, frame, answer=None, port=None):
        self.send(self.pdus, frame)
        self.expect(port or self.pdus, answer or frame)

    def held(self, frame):
        """A probe comes back behind whatever the frame gave, which must be nothing."""
        self.send(self.pdus, frame)
        self.answered(response(0, 0xFFFF, event="probe"))

    def submit(self, window, slots, drain=True, queue=QUEUE, tenant=QUIET):
        for slot in slots:
            tag = WINDOWED + "+drain" * (drain and slot == slots[-1])
            frame = command(queue, cid=window << 5 | slot, tenant=tenant, tag=tag)
            self.answered(frame, port=self.target)


class AnUntaggedCommandGetsItsTenantsLane(PduBase):
    def runTest(self):
        with self.counting(QUIET, latency_commands=1, throughput_commands=0, forged_tenants=0):
            self.answered(command(), command(tenant=QUIET, tag="valid+latency"), self.fast)
        with self.counting(BUSY, latency_commands=0, throughput_commands=1):
            tagged = command(BUSY_QUEUE, tenant=BUSY_MARK, tag="valid")
            self.answered(command(BUSY_QUEUE), tagged, self.target)


class WithoutItsEntryALatencyTenantHasNoPriority(PduBase):
    def runTest(self):
        self.remove("tenant_lane", {"tenant": QUIET})
        self.answered(command(), command(tenant=QUIET, tag="valid"), self.target)


class ALatencyTenantChoosesEachCommandsLane(PduBase):
    def runTest(self):
        with self.counting(QUIET, lowered_lanes=0, latency_commands=1, throughput_commands=1):
            self.answered(command(tenant=QUIET, tag="valid+latency"), port=self.fast)
            self.answered(command(tenant=QUIET, tag="valid"), port=self.target)


class AForgedTenantIsOverwrittenAndCounted(PduBase):
    def runTest(self):
        forged = command(BUSY_QUEUE, tenant=QUIET, tag="valid")
        with self.counting(BUSY, forged_tenants=1), self.counting(QUIET, throughput_commands=0):
            self.answered(forged, command(BUSY_QUEUE, tenant=BUSY_MARK, tag="valid"), self.target)


class AForgedLaneIsLoweredAndCounted(PduBase):
    def runTest(self):
        forged = command(BUSY_QUEUE, tenant=BUSY_MARK, tag=0xF3)
        with self.counting(BUSY, lowered_lanes=1, forged_tenants=0):
            self.answered(forged, command(BUSY_QUEUE, tenant=BUSY_MARK, tag="valid"), self.target)


class AStockHostsBytesAreNoTag(PduBase):
    def runTest(self):
        tagged = command(STOCK_QUEUE, tenant=QUIET, tag="valid+latency")
        with self.counting(QUIET, forged_tenants=0):
            self.answered(
                command(STOCK_QUEUE, tenant=9, tag=WINDOWED + "+drain"), tagged, self.fast
            )
        self.answered(response(0, STOCK_QUEUE))
        self.held(response(0, STOCK_QUEUE, event="tick"))


class EveryOrderOfCompletionGivesOneResponse(PduBase):
    def runTest(self):
        slots = (0, 7, 8, 31)
        with self.counting(QUIET, coalesced_commands=4 * 24, coalesced_responses=24):
            for *others, last in itertools.permutations(slots):
                self.submit(31, slots)
                for slot in others:
                    self.held(response(31 << 5 | slot))
                self.answered(response(31 << 5 | last), coalesced(31, slots))


class AFullWindowSetsEveryBit(PduBase):
    def runTest(self):
        self.submit(1, range(32))
        for slot in range(31):
            self.held(response(32 + slot))
        self.answered(response(63), coalesced(1, range(32)))


class AWindowWaitsForItsDrain(PduBase):
    def runTest(self):
        self.submit(0, [0], drain=False)
        self.held(response(0))
        self.submit(0, [1])
        self.answered(response(1), coalesced(0, [0, 1]))


class WindowsAndQueuesAreApart(PduBase):
    def runTest(self):
        self.submit(0, [0, 1])
        self.submit(1, [0])
        self.submit(0, [0], queue=BUSY_QUEUE, tenant=BUSY_MARK)
        self.held(response(1))
        self.answered(response(0, BUSY_QUEUE), coalesced(0, [0], queue=BUSY_QUEUE))
        self.answered(response(32), coalesced(1, [0]))
        self.answered(response(0), coalesced(0, [0, 1]))


class AFailureIsNeverCoalescedAndStallsNothing(PduBase):
    def runTest(self):
        for order, failing in itertools.product(itertools.permutations(range(3)), range(3)):
            self.submit(0, range(3))
            successes = set(order) - {failing}
            for slot in order[:-1]:
                if slot == failing:
                    self.answered(response(slot, status=FAILED))
                else:
                    self.held(response(slot))
            if order[-1] != failing:
                self.answered(response(order[-1]), coalesced(0, successes))
                continue
            noted = response(failing, status=FAILED, notes="release_due")
            self.answered(response(failing, status=FAILED), noted)
            self.answered(response(0, event="tick"), coalesced(0, successes, event="tick"))


class AResultIsNeverCoalesced(PduBase):
    def runTest(self):
        self.submit(0, [0])
        self.answered(response(0, dw0=5))


class ATickReleasesWhatIsHeldOnce(PduBase):
    def runTest(self):
        self.submit(1, range(3))
        self.held(response(32, event="tick"))
        self.held(response(33))
        self.answered(response(32, event="tick"), coalesced(1, [1], event="tick"))
        self.held(response(32, event="tick"))
        self.held(response(32))
        self.answered(response(34), coalesced(1, [0, 2]))


class ARepeatedResponseIsNotCountedTwice(PduBase):
    def runTest(self):
        self.submit(0, [0, 1])
        self.held(response(0))
        self.answered(response(0))
        self.answered(response(1), coalesced(0, [0, 1]))


class AHighCidNamesNoWindow(PduBase):
    def runTest(self):
        self.submit(0, [0])
        claim = command(cid=1024, tenant=QUIET, tag=WINDOWED + "+drain")
        self.answered(claim, command(cid=1024, tenant=QUIET, tag="valid"), self.target)
        self.answered(response(1024))
        self.held(response(1024, event="reset"))
        self.answered(response(0), coalesced(0, [0]))


class CoalescingIsTheTablesToAllow(PduBase):
    def runTest(self):
        self.change("coalescing", {"tenant": QUIET}, "report_each")
        self.remove("coalescing", {"tenant": BUSY})
        for queue, tenant in ((QUEUE, QUIET), (BUSY_QUEUE, BUSY_MARK)):
            self.submit(0, [0, 1], queue=queue, tenant=tenant)
            self.answered(response(0, queue))
            self.answered(response(1, queue))


class AQueuesNextOwnerInheritsNothing(PduBase):
    def runTest(self):
        self.submit(0, [1, 2, 3], drain=False)
        self.held(response(1))
        self.change(
            "queue_tenant", {"queue": QUEUE}, "bind", tenant=BUSY, mark=BUSY_MARK, extension=1
        )
        self.held(response(0, event="reset"))
        self.held(response(0, event="tick"))
        self.answered(response(2))
        self.submit(0, [0], tenant=BUSY_MARK)
        self.answered(response(0), coalesced(0, [0]))


class AProbeShowsWhoseAQueueIs(PduBase):
    def runTest(self):
        for queue, tenant, on in ((BUSY_QUEUE, BUSY, 1), (STOCK_QUEUE, QUIET, 0), (8, 0, 0)):
            answer = response(0, queue, event="probe", dw0=tenant, dw1=on)
            self.answered(response(0, queue, event="probe", dw0=77, dw1=77), answer)


class WhatFollowsAHeaderComesBack(PduBase):
    def runTest(self):
        self.answered(command(tenant=QUIET, tag="valid") / b"ticket", port=self.target)


class StrayFramesAreDropped(PduBase):
    def runTest(self):
        self.submit(0, [0])
        for frame in (
            command(8),
            response(0, 8),
            framed(Command(), 8, event="probe"),
            response(0, event=4),
            framed(Transfer()),
            framed(Initialize()),
            segment(),
        ):
            self.held(frame)


class ACutPduIsDropped(PduBase):
    def runTest(self):
        # A link that pads short frames leaves nothing cut, and fails this case.
        for frame, parsed_bytes in ((command(), 38), (response(0), 42)):
            for length in range(14, parsed_bytes):
                self.held(bytes(frame)[:length])


class OnlyAPduPortReachesTheStage(PduBase):
    def runTest(self):
        self.submit(0, [0, 1])
        self.held(response(0))
        for verdict in (TO_HOST, LATENCY, THROUGHPUT):
            self.steer(self.hosts, verdict, self.pdus)
        frames = response(0, event="reset"), response(0, event="probe"), command()
        self.expect_dropped(self.hosts, *frames)
        self.add("port_role", {"port": self.hosts}, "hosts")
        self.expect_dropped(self.hosts, *frames)
        self.answered(response(1), coalesced(0, [0, 1]))
