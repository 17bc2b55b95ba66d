"""A discovery controller that a management tool keeps open."""

import struct
import time

import pytest

from support.wire import DISCOVERY, KEEP_ALIVE, entry

DISCOVERY_LOG = 0x70
FIVE_MINUTES = pytest.param(60, 5, marks=[pytest.mark.long, pytest.mark.timeout(420)])


@pytest.mark.parametrize(("count", "interval_s"), [(60, 0), FIVE_MINUTES])
def test_keep_alives_alone_hold_it_and_its_log_still_reads(target, attach, count, interval_s):
    controller = attach(target, DISCOVERY, kato=30000)
    for _ in range(count):
        time.sleep(interval_s)
        assert controller.admin.run(entry(KEEP_ALIVE)).status == 0
    log = controller.log(DISCOVERY_LOG, 4096)
    assert log.status == 0
    (record_count,) = struct.unpack_from("<Q", log.data, 8)
    names = [log.data[1024 * n + 256 :][:256].rstrip(b"\0") for n in range(1, record_count + 1)]
    assert target.nqn().encode() in names
