"""Verified writes in the Linux guest, which note when each of them ended."""

import re
from itertools import pairwise

from support.target import wait_until

COUNT, SLOTS, SLOT_BYTES = 3, 4, 64 << 10
PATIENCE_S = 120
# Each rewrites its own slots in turn, and first checks that one holds what it last wrote.
SCRIPT = (
    f"round=0; while [ ! -e /tmp/stop ]; do slot=$((writer * {SLOTS} + round % {SLOTS})); "
    f"dd if=$disk of=/tmp/got$writer bs={SLOT_BYTES} skip=$slot count=1 iflag=direct status=none; "
    "cmp /tmp/got$writer /tmp/slot$slot; "
    f"head -c {SLOT_BYTES} /dev/urandom >/tmp/slot$slot; "
    f"dd if=/tmp/slot$slot of=$disk bs={SLOT_BYTES} seek=$slot oflag=direct status=none; "
    "read now idle </proc/uptime; echo $now >>/tmp/times$writer; "
    "round=$((round + 1)); done; touch /tmp/done$writer"
)


class Writers:
    WRITTEN_BYTES = COUNT * SLOTS * SLOT_BYTES

    def __init__(self, guest, disk):
        self.guest, self.slots = guest, [f"/tmp/slot{slot}" for slot in range(COUNT * SLOTS)]
        guest.run(
            f"rm -f /tmp/*; touch /tmp/complaints; truncate -s {SLOT_BYTES} {' '.join(self.slots)}"
        )
        for writer in range(COUNT):
            start = f"writer={writer} disk={disk}; touch /tmp/times{writer}"
            guest.run(f"{start}; (set -e; {SCRIPT}) >>/tmp/complaints 2>&1 &")
        self.await_more()

    def _counts(self):
        *lines, _, complaints = self.guest.run(
            "wc -l /tmp/times*; echo :$(cat /tmp/complaints)"
        ).splitlines()
        assert complaints == ":", complaints + self.guest.run("dmesg | tail -30")
        return [int(line.split()[0]) for line in lines]

    def await_more(self, count=2):
        before = self._counts()
        wait_until(
            lambda: all(
                now >= then + count for now, then in zip(self._counts(), before, strict=True)
            ),
            PATIENCE_S,
        )

    def mark(self):
        """The guest's time. Its log is cleared."""
        self.check_log()
        return float(self.guest.run("cat /proc/uptime").split()[0])

    def longest_pause_s(self, since_s):
        """From a writer's last write before it, so with one round of its own work."""
        each_ones = (
            self.guest.run(f"tail -n 2000 /tmp/times{each}").split() for each in range(COUNT)
        )
        return max(
            end - start
            for times in each_ones
            for start, end in pairwise(map(float, times))
            if end > since_s
        )

    def check_log(self):
        log = self.guest.run("dmesg -c")
        assert not re.search(r"I/O error, dev|identifiers changed|Duplicate cntlid", log), log
        return log

    def finish(self):
        """Returns the SHA-256 of what the disk must begin with."""
        finished = " -a ".join(f"-e /tmp/done{writer}" for writer in range(COUNT))
        self.guest.run("touch /tmp/stop")
        self.guest.wait_until(f"[ {finished} -o -s /tmp/complaints ]")
        self._counts()
        self.check_log()
        return self.guest.run(f"cat {' '.join(self.slots)} | sha256sum").split()[0]
