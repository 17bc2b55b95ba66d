"""A local client cannot make the target spin, fault or take risks at others' cost."""

import mmap

from support.region import DATA_OFFSET, REGION_BYTES, RawClient, transfer
from support.wire import READ


def test_a_client_that_punches_holes_pays_for_the_faults(serve_local):
    target = serve_local()
    with RawClient(target) as client:
        for _ in range(50):
            client.region.madvise(mmap.MADV_REMOVE, DATA_OFFSET, REGION_BYTES - DATA_OFFSET)
            assert client.run(transfer(READ, 0, 1024)) == 0
    assert target.tenant("local")["region_faults"] >= 50
    assert target.tenant("etl")["region_faults"] == 0
