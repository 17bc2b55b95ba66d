"""What differs when scripts/test-sanitized runs the tests."""

import os
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

from support.target import ROOT

SANITIZED_BUILD = ROOT / "build/sanitized"
ARE_ON = Path(sys.prefix) == SANITIZED_BUILD / "prefix"
RUNTIME = f"{SANITIZED_BUILD}/asan-runtime.so {SANITIZED_BUILD}/asan-first.so"

# By patterns of their names.
LEFT_OUT = {
    "test_serve.py::*under_256_mib": "it bounds memory, and ASan takes its own",
    "test_port_abuse.py::*within_fixed_memory": "it bounds memory, and ASan delays frees",
    "test_stalls.py::*within_fixed_memory": "it bounds memory, and ASan takes its own",
    "test_soak.py::*": "it bounds memory, and ASan delays frees",
    "test_library.py::test_the_example_builds*": "gcc cannot link clang's sanitizers",
    "test_local.py::test_a_container*": "its reports would stay inside its container",
    "test_simulation.py::test_one_target_serves*": "ASan cannot follow its coroutines",
    "test_simulation.py::*of_a_take_over*": "ASan cannot follow its coroutines",
    "test_fuzz.py::*": "the fuzzers are sanitized in every run",
}
GUEST_REASON = "an emulated guest is too slow beside ASan, or would have to run it"

# In these, others' programs load our libraries, and ASan has to be there before them.
PRELOADED = {"test_fio.py", "test_hdf5.py", "test_nbdkit.py", "test_python.py"}


def reason_to_leave_out(item):
    if any("qemu-system-x86_64" in marker.args for marker in item.iter_markers("needs")):
        return GUEST_REASON
    name = f"{item.path.name}::{item.name}"
    return next((why for pattern, why in LEFT_OUT.items() if fnmatch(name, pattern)), None)


def prepare(item):
    if reason := reason_to_leave_out(item):
        pytest.skip(f"NOT RUN with sanitizers: {item.name}, as {reason}")
    if item.path.name in PRELOADED:
        os.environ["LD_PRELOAD"] = RUNTIME
    else:
        os.environ.pop("LD_PRELOAD", None)
