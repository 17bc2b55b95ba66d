"""What a process holds, as /proc tells it."""

import re
from pathlib import Path

SUBMITTER_STACK_KIB, HEAP_BYTES = 256, 64 << 20
RESIDENT_HEAP = re.compile(r"\[heap\]\n.*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL)


def is_lasting_thread(task):
    """Submitters come and go with the disks' delays."""
    try:
        return (task / "comm").read_text() != "submitter\n"
    except (FileNotFoundError, ProcessLookupError):
        return False


def mappings_of(process):
    """Their number and the submitters' stacks, apart from what libc keeps for as many threads as
    have ever run at once: stacks, heaps, and the guard beside each."""
    count = stack_count = 0
    for line in (process / "maps").read_text().splitlines():
        span, access, *_ = fields = line.split()
        start, end = (int(address, 16) for address in span.split("-"))
        is_anonymous = len(fields) == 5
        is_stack = is_anonymous and end - start == SUBMITTER_STACK_KIB << 10
        stack_count += is_stack
        count += not (is_stack or access == "---p" or (is_anonymous and start % HEAP_BYTES == 0))
    return count, stack_count


def footprint(pid):
    """Memory is the process's own: not files or regions. Reserved memory may be untouched."""
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    mapping_count, stack_count = mappings_of(process)
    return {
        "resident_kib": int(status["RssAnon"].split()[0]),
        "reserved_kib": int(status["VmData"].split()[0]) - stack_count * SUBMITTER_STACK_KIB,
        "heap_kib": sum(map(int, RESIDENT_HEAP.findall((process / "smaps").read_text()))),
        "mappings": mapping_count,
        "threads": sum(map(is_lasting_thread, (process / "task").iterdir())),
        "descriptors": len(list((process / "fd").iterdir())),
    }
