"""What a process holds, as /proc tells it."""

import re
from pathlib import Path

RESIDENT_HEAP = re.compile(r"\[heap\]\n.*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL)


def is_lasting_thread(task):
    """Submitters come and go with the disks' delays."""
    try:
        return (task / "comm").read_text() != "submitter\n"
    except (FileNotFoundError, ProcessLookupError):
        return False


def footprint(pid):
    """Memory is the process's own: not files or regions. Reserved memory may be untouched."""
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "resident_kib": int(status["RssAnon"].split()[0]),
        "reserved_kib": int(status["VmData"].split()[0]),
        "heap_kib": sum(map(int, RESIDENT_HEAP.findall((process / "smaps").read_text()))),
        "mappings": len((process / "maps").read_text().splitlines()),
        "threads": sum(map(is_lasting_thread, (process / "task").iterdir())),
        "descriptors": len(list((process / "fd").iterdir())),
    }
