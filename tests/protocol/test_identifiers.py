"""What hosts know a namespace by."""

import struct

from support.target import TENANTS, laneway, volume

NQN = "nqn.2026-12.com.example:three"
VOLUMES = {
    name: volume(name, "file", nqn=NQN, nsid=nsid) for name, nsid in (("a", 1), ("b", 2), ("c", 5))
}
UUID, NGUID = slice(4, 20), slice(24, 40)  # in a namespace's list of descriptors


def tables(names):
    return "".join(VOLUMES[name] for name in names)


def identifiers(controller):
    nsids = filter(None, struct.unpack("<1024I", controller.identify(2).data))
    lists = {nsid: controller.identify(3, nsid).data for nsid in nsids}
    return {
        nsid: (listed[UUID], listed[NGUID], controller.identify(0, nsid).data[104:120])
        for nsid, listed in lists.items()
    }


def test_a_host_sees_the_same_bytes_after_restarts_reordering_and_deletion(serve, attach):
    target = serve(tables("abc"))
    before = identifiers(attach(target, NQN))
    assert list(before) == [1, 2, 5]
    for column in zip(*before.values(), strict=True):
        assert len({*column, bytes(16)}) == 4
    for names, nsids in ("abc", [1, 2, 5]), ("cab", [1, 2, 5]), ("cb", [2, 5]):
        assert target.stop() == 0
        target.configure(tables(names) + TENANTS)
        assert identifiers(attach(target.start(), NQN)) == {nsid: before[nsid] for nsid in nsids}
    target.reload(tables("c") + TENANTS, "--force")
    assert identifiers(attach(target, NQN)) == {5: before[5]}


def test_a_repeated_identifier_is_refused_even_if_it_repeats_a_default(serve, attach):
    target = serve(tables("a"))
    taken = identifiers(attach(target, NQN))[1][0].hex()
    assert target.stop() == 0
    for key, more in [
        ("nguid", volume("b", nguid="ab" * 16) + volume("c", nguid="ab" * 16)),
        ("uuid", volume("b", uuid=taken)),
        ("nguid", volume("b", nguid=taken)),
    ]:
        target.configure(tables("a") + more + TENANTS)
        result = laneway("serve", target.config, check=False)
        assert (result.returncode, key in result.stderr) == (1, True), result.stderr
