"""`laneway attach`, in the Linux guest, whose kernel has ublk. The guest borrows our programs."""

import json
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import pytest

from support.guest import HOST_LOOPBACK, NEEDS, SHARED_ROOT, Guest
from support.target import ETL, LANEWAY, laneway, volume, wait_until

PREPARATIONS = [
    "mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 root /mnt",
    "for place in proc sys dev; do mount --rbind /$place /mnt/$place; done",
    "for place in mnt run; do mount -t tmpfs none /mnt/$place; done",
]
FIO = (
    "fio --name=load --filename=/mnt/file --size=8M --bs=16k --rw=randwrite --direct=1 "
    "--ioengine=libaio --iodepth=8 --verify=crc32c --verify_fatal=1 --verify_state_save=0"
)


@pytest.mark.skipif(
    Path("/sys/module/ublk_drv").exists()
    or any(Path("/lib/modules").glob("*/kernel/drivers/block/ublk*")),
    reason="NOT RUN: this kernel has ublk",
)
def test_without_ublk_it_says_how_linux_can_connect(target):
    result = laneway("attach", target.url(query=f"?hostnqn={ETL}"), check=False)
    assert (result.returncode, "has no ublk driver" in result.stderr) == (1, True)
    assert (
        f"nvme connect -t tcp -a 127.0.0.1 -s {target.port} -n {target.nqn()} -q {ETL}"
        in result.stderr
    )
    assert (
        "no device that `laneway attach` made" in laneway("detach", "/dev/null", check=False).stderr
    )


class TestInTheGuest:
    pytestmark: ClassVar = [
        *NEEDS,
        pytest.mark.long,
        pytest.mark.needs("fio"),
        pytest.mark.timeout(600),
    ]

    def test_a_filesystem_outlives_a_kill_of_each_process(self, serve, folder):
        target = serve(volume(backend="file"))
        uuid = target.call("laneway_get_state")["subsystems"][target.nqn()]["namespaces"][
            "scratch"
        ]["uuid"]
        link, url = (
            f"/dev/disk/by-id/laneway-{uuid}",
            f"'nvme+tcp://{HOST_LOOPBACK}:{target.port}/scratch?hostnqn={ETL}'",
        )
        options = ["-cpu", "max", "-virtfs", SHARED_ROOT]
        with closing(
            Guest(folder, {}, modules=["9p", "9pnet_virtio", "ublk_drv"], options=options)
        ) as guest:

            def attach():
                made = json.loads(
                    guest.run(f"chroot /mnt {LANEWAY} attach {url} --json 2>&1 | cat")
                )
                assert (made["link"], made["device"]) == (link, "/dev/ublkb0")

            def await_writes():
                count = target.tenant("etl")["writes"]
                wait_until(lambda: target.tenant("etl")["writes"] > count + 50, 120)

            guest.wait()
            for line in PREPARATIONS:
                guest.run(line)
            attach()
            guest.run(f"mkfs.ext4 -q {link}; mount {link} /mnt/mnt")
            guest.run(
                f"(for i in $(seq 99); do [ -e /tmp/stop ] && break; chroot /mnt /usr/bin/{FIO} "
                "--loops=2; done; touch /tmp/done) >/tmp/out 2>&1 &"
            )
            await_writes()
            target.kill()
            target.start()
            await_writes()
            guest.run("kill -9 $(pidof laneway-server)")
            await_writes()
            guest.run("kill -9 $(pidof laneway-block laneway-server)")
            attach()
            await_writes()
            guest.run("touch /tmp/stop")
            guest.run(
                "for i in $(seq 300); do [ -e /tmp/done ] && exit; sleep 0.2; done; cat "
                "/tmp/out; false"
            )
            status, refusal = guest.attempt(f"chroot /mnt {LANEWAY} detach {link}")
            assert (status, "unmount it first" in refusal) == (1, True)
            guest.run(
                f"rm /mnt/mnt/file; sync; fstrim /mnt/mnt; umount /mnt/mnt; e2fsck -fn {link}"
            )
            guest.run(
                f"chroot /mnt {LANEWAY} detach /dev/ublkb0; [ ! -e /dev/ublkb0 -a ! -L {link} ]"
            )
            guest.wait_until("! pidof laneway-block laneway-server")
            assert "error" not in guest.run("dmesg | grep ublk").lower()
