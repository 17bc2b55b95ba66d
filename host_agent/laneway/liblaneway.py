"""laneway.h, for ctypes. `laneway.volume` is the interface that is meant for use."""

import ctypes as c
from functools import cache

from laneway import paths

LIBRARY_NAME = "liblaneway.so.0"
LANES = {"latency": 1, "throughput": 2}
NO_RECONNECT = 1 << 3


class Options(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("hostnqn", c.c_char_p),
        ("path", c.c_char_p),
        ("lane", c.c_uint32),
        ("flags", c.c_uint32),
        ("queue_depth", c.c_uint32),
        ("window_size", c.c_uint32),
        ("slice_bytes", c.c_uint32),
        ("timeout_ms", c.c_uint32),
        ("buffer_bytes", c.c_uint64),
        ("without", c.c_uint64),
        ("dhchap_key_file", c.c_char_p),
        ("dhchap_ctrl_key_file", c.c_char_p),
        ("psk_file", c.c_char_p),
        ("session_id", c.c_char_p),
    )


class Info(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("volume_bytes", c.c_uint64),
        ("block_bytes", c.c_uint32),
        ("nsid", c.c_uint32),
        ("read_only", c.c_uint32),
        ("tenant", c.c_uint32),
        ("path", c.c_char_p),
        ("subsystem_nqn", c.c_char_p),
        ("fallback_reason", c.c_char_p),
        ("reconnects", c.c_uint64),
        ("uuid", c.c_uint8 * 16),
    )


class Completion(c.Structure):
    _fields_ = (("user_data", c.c_uint64), ("result", c.c_int32), ("nvme_status", c.c_uint32))


@cache
def library() -> c.CDLL:
    """The one that was installed with this package, or else the system's."""
    own = paths.prefix() / "lib" / LIBRARY_NAME
    loaded = c.CDLL(str(own) if own.exists() else LIBRARY_NAME)
    pointer, wide = c.c_void_p, c.c_uint64
    signatures: dict[str, tuple[type | None, ...]] = {
        "connect": (c.c_int, c.c_char_p, pointer, pointer),
        "close": (None, pointer),
        "last_error": (c.c_char_p,),
        "get_info": (c.c_int, pointer, pointer),
        "alloc": (pointer, pointer, c.c_size_t),
        "free": (None, pointer, pointer),
        "get_request": (pointer, pointer),
        "prep_read": (None, pointer, pointer, c.c_size_t, wide),
        "prep_write": (None, pointer, pointer, c.c_size_t, wide),
        "prep_compare_and_write": (None, pointer, pointer, pointer, c.c_size_t, wide),
        "prep_write_zeroes": (None, pointer, wide, wide),
        "prep_discard": (None, pointer, wide, wide),
        "prep_flush": (None, pointer),
        "set_user_data": (None, pointer, wide),
        "set_lane": (None, pointer, c.c_int),
        "set_fua": (None, pointer),
        "submit": (c.c_int, pointer),
        "reap": (c.c_int, pointer, pointer, c.c_uint, c.c_int),
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(loaded, f"laneway_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def last_error() -> str:
    return str(library().laneway_last_error().decode(errors="replace"))
