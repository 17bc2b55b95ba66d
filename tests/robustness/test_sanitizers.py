"""The sanitized run does watch our code. Elsewhere these are skipped."""

import os
import subprocess
import sys

import pytest

from laneway import paths
from laneway.liblaneway import library
from support import sanitizers
from support.library import lib

pytestmark = pytest.mark.skipif(
    not sanitizers.ARE_ON, reason="NOT RUN: this is for `make test-sanitized`"
)

# The library is told that a buffer is larger than it is, or is given one out of alignment.
MISUSE = """
import ctypes as c, sys
from support.library import Info, Session, lib
malloc = c.CDLL(None).malloc
malloc.restype = c.c_void_p
address = malloc(int(sys.argv[2])) + int(sys.argv[3])
c.c_size_t.from_address(address).value = c.sizeof(Info)
lib.laneway_get_info(Session(sys.argv[1]).handle, c.c_void_p(address))
"""


def test_programs_and_library_are_the_sanitized_ones():
    for path in paths.program("laneway-target"), lib._name, library()._name:
        symbols = subprocess.check_output(["nm", "--dynamic", path], text=True)
        assert ("__asan_report" in symbols, "__ubsan_handle" in symbols) == (True, True)


@pytest.mark.parametrize(
    ("size", "offset", "words"), [(8, 0, "heap-buffer-overflow"), (256, 1, "misaligned")]
)
def test_a_fault_in_the_library_leaves_a_report(target, folder, size, offset, words):
    environment = os.environ | {"LD_PRELOAD": sanitizers.RUNTIME, "PYTHONPATH": ":".join(sys.path)}
    for name in "ASAN_OPTIONS", "UBSAN_OPTIONS":
        environment[name] += f":log_path={folder}/report"
    command = [sys.executable, "-c", MISUSE, target.url(), str(size), str(offset)]
    assert subprocess.run(command, env=environment).returncode != 0
    assert [words in path.read_text() for path in folder.glob("report*")] == [True]
