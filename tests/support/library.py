"""liblaneway, loaded through ctypes."""

import ctypes as c
import sys
from pathlib import Path

from laneway.liblaneway import Completion, Info, Options
from support.target import ETL

LATENCY, THROUGHPUT = 1, 2
STOCK, DIGESTS, NO_RECONNECT = 1, 6, 8

lib = c.CDLL(str(Path(sys.prefix, "lib", "liblaneway.so")))
lib.laneway_last_error.restype = c.c_char_p
lib.laneway_get_request.restype = lib.laneway_alloc.restype = c.c_void_p


class Session:
    def __init__(self, url, hostnqn=ETL, options=None, **fields):
        options = options or Options(c.sizeof(Options), hostnqn and hostnqn.encode(), **fields)
        self.handle = c.c_void_p()
        if error := lib.laneway_connect(url.encode(), c.byref(options), c.byref(self.handle)):
            raise OSError(-error, lib.laneway_last_error().decode())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        lib.laneway_close(self.handle)

    def info(self):
        info = Info(c.sizeof(Info))
        assert lib.laneway_get_info(self.handle, c.byref(info)) == 0
        return info

    def alloc(self, count):
        return lib.laneway_alloc(self.handle, c.c_size_t(count))

    def free(self, address):
        lib.laneway_free(self.handle, c.c_void_p(address))

    def prepare(self, operation, *arguments, user_data=0, lane=0):
        """Numbers are 64 bits wide. Returns False if the session has no request to spare."""
        request = c.c_void_p(lib.laneway_get_request(self.handle))
        if request:
            wide = (c.c_uint64(each) if isinstance(each, int) else each for each in arguments)
            getattr(lib, f"laneway_prep_{operation}")(request, *wide)
            lib.laneway_set_user_data(request, c.c_uint64(user_data))
            lib.laneway_set_lane(request, lane)
        return bool(request)

    def submit(self):
        return lib.laneway_submit(self.handle)

    def reap(self, timeout_ms=-1, count=64):
        """Each completion as user data, result and status."""
        pointers = (c.POINTER(Completion) * count)()
        if (got := lib.laneway_reap(self.handle, pointers, count, timeout_ms)) < 0:
            raise OSError(-got, lib.laneway_last_error().decode())
        return [(p[0].user_data, p[0].result, p[0].nvme_status) for p in pointers[:got]]

    def finish(self):
        count, completions = self.submit(), []
        while len(completions) < count:
            completions += self.reap()
        return completions

    def run(self, operation, *arguments, **options):
        assert self.prepare(operation, *arguments, **options)
        return self.finish()[0][1]

    def read(self, count, offset, **options):
        buffer = c.create_string_buffer(count)
        assert self.run("read", buffer, count, offset, **options) == 0, lib.laneway_last_error()
        return buffer.raw


def exercise(url, data, zeroes=True, **fields):
    """Uses every operation, and leaves `data` at the start of the volume."""
    with Session(url, **fields) as session:
        assert session.run("write", data, len(data), 0) == 0
        if zeroes:
            assert session.run("write_zeroes", 8192, 4096) == 0
            assert session.read(16384, 0) == data[:4096] + bytes(8192) + data[12288:16384]
        assert session.run("discard", 1 << 20, 0) == 0
        assert session.run("write", data, len(data), 0, lane=LATENCY) == 0
        assert session.run("flush") == 0
        assert session.read(len(data), 0) == data
