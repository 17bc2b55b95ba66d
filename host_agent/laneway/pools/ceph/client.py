"""librados, for ctypes. Ceph's own bindings are not on PyPI, and are built for one Python."""

import ctypes as c
import errno
import json
import os
import struct
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from laneway.config.schema import Pool
from laneway.errors import LanewayError

PATIENCE_S = 10  # for any one answer
WATCH_TIMEOUT_S = 5
CREATE_EXCLUSIVE = 1
WATCHER = c.CFUNCTYPE(None, c.c_void_p, c.c_uint64, c.c_uint64, c.c_uint64, c.c_void_p, c.c_size_t)
Message = dict[str, Any]
Reply = Callable[[Message], None]


class CephError(LanewayError):
    def __init__(self, code: int, aim: str) -> None:
        cause = "Ceph does not answer" if code == errno.ETIMEDOUT else os.strerror(code)
        super().__init__(f"cannot {aim}: {cause}")
        self.code = code


@cache
def library(name: str) -> c.CDLL:
    try:
        return c.CDLL(name)
    except OSError as error:
        raise LanewayError(f"cannot load {name}; install librbd1") from error


def invoke(function: Any, aim: str, *arguments: object) -> int:
    """A bare int is C's, so a wider argument must come in its own type."""
    result = int(
        function(*(each.encode() if isinstance(each, str) else each for each in arguments))
    )
    if result < 0:
        raise CephError(-result, aim)
    return result


def rados(name: str, aim: str, *arguments: object) -> int:
    return invoke(getattr(library("librados.so.2"), f"rados_{name}"), aim, *arguments)


def tidy(name: str, *arguments: object) -> None:
    """For a function that returns nothing."""
    getattr(library("librados.so.2"), f"rados_{name}")(*arguments)


def shut_down(cluster: c.c_void_p, contexts: list[c.c_void_p]) -> None:
    for context in contexts:
        tidy("ioctx_destroy", context)
    tidy("shutdown", cluster)


class Client:
    """It stays connected for as long as any thread refers to it."""

    def __init__(self, table: Pool) -> None:
        self.pool_name, _, self.namespace = (table.rbd or "").partition("/")
        self.cluster, self.contexts = c.c_void_p(), list[c.c_void_p]()
        user = (table.ceph_user or "admin").removeprefix("client.")
        rados("create", "make a Ceph client", c.byref(self.cluster), user)
        weakref.finalize(self, shut_down, self.cluster, self.contexts).atexit = False
        path = table.ceph_config and os.fsencode(table.ceph_config)
        rados("conf_read_file", f"read {table.ceph_config or 'ceph.conf'}", self.cluster, path)
        timeouts = "client_mount_timeout", "rados_mon_op_timeout", "rados_osd_op_timeout"
        for key, value in (
            dict.fromkeys(timeouts, PATIENCE_S) | {"objecter_tick_interval": 1}
        ).items():
            rados("conf_set", f"set Ceph's {key}", self.cluster, key, str(value))
        rados("connect", f"connect to Ceph as client.{user}", self.cluster)
        # Each remembers the version of the object that it last touched.
        self.context, self.versioned = self._open_context(), self._open_context()
        self.watch_id = c.c_uint64()
        self.watcher: object = None  # Ceph calls it, so it must outlive the watch

    def _open_context(self) -> c.c_void_p:
        context = c.c_void_p()
        rados(
            "ioctx_create",
            f'open Ceph\'s pool "{self.pool_name}"',
            self.cluster,
            self.pool_name,
            c.byref(context),
        )
        self.contexts.append(context)
        tidy("ioctx_set_namespace", context, self.namespace.encode())
        return context

    # One thread at a time may call the next four.

    def _last_version(self) -> int:
        function = library("librados.so.2").rados_get_last_version
        function.restype = c.c_uint64
        return int(function(self.versioned))

    def look(self, name: str) -> tuple[int, int] | None:
        """An object's version and size."""
        size = c.c_uint64()
        try:
            rados("stat", f"look at {name}", self.versioned, name, c.byref(size), None)
        except CephError as error:
            if error.code == errno.ENOENT:
                return None
            raise
        return self._last_version(), size.value

    def read(self, name: str, most_bytes: int) -> tuple[int, bytes]:
        buffer = c.create_string_buffer(most_bytes)
        count = rados(
            "read",
            f"read {name}",
            self.versioned,
            name,
            buffer,
            c.c_size_t(most_bytes),
            c.c_uint64(0),
        )
        return self._last_version(), buffer.raw[:count]

    def replace(self, name: str, version: int | None, data: bytes) -> int | None:
        """The new version, or None if it was not at that one. With no version, it is made."""
        create = library("librados.so.2").rados_create_write_op
        create.restype = c.c_void_p
        change = c.c_void_p(create())
        try:
            if version is None:
                tidy("write_op_create", change, CREATE_EXCLUSIVE, None)
            else:
                tidy("write_op_assert_version", change, c.c_uint64(version))
            tidy("write_op_write_full", change, data, c.c_size_t(len(data)))
            rados("write_op_operate", f"write {name}", change, self.versioned, name, None, 0)
        except CephError as error:
            if error.code in (errno.ERANGE, errno.EOVERFLOW, errno.EEXIST):
                return None
            raise
        finally:
            tidy("release_write_op", change)
        return self._last_version()

    def remove(self, name: str) -> None:
        rados("remove", f"remove {name}", self.context, name)

    def lock(self, name: str, cookie: str, duration_s: int) -> bool:
        duration = struct.pack("ll", duration_s, 0)
        try:
            rados(
                "lock_exclusive",
                f"lock {name}",
                self.context,
                name,
                "turn",
                cookie,
                "",
                duration,
                0,
            )
        except CephError as error:
            if error.code != errno.EBUSY:
                raise
            return False
        return True

    def unlock(self, name: str, cookie: str) -> None:
        rados("unlock", f"unlock {name}", self.context, name, "turn", cookie)

    def is_watching(self) -> bool:
        return (
            bool(self.watch_id)
            and library("librados.so.2").rados_watch_check(self.context, self.watch_id) >= 0
        )

    def watch(self, name: str, hear: Callable[[bytes, Reply], None]) -> None:
        """`hear` must not block. It gets each message, and the means to answer that."""

        def heard(_: int, notify_id: int, watch_id: int, __: int, data: int, size: int) -> None:
            def reply(answer: Message) -> None:
                text, ids = json.dumps(answer).encode(), map(c.c_uint64, (notify_id, watch_id))
                rados("notify_ack", "answer a target", self.context, name, *ids, text, len(text))

            hear(c.string_at(data, size) if size else b"", reply)

        self.unwatch()
        self.watcher = WATCHER(heard)
        rados(
            "watch3",
            f"watch {name}",
            self.context,
            name,
            c.byref(self.watch_id),
            self.watcher,
            None,
            WATCH_TIMEOUT_S,
            None,
        )

    def unwatch(self) -> None:
        if self.watch_id:
            tidy("unwatch2", self.context, self.watch_id)
            tidy("watch_flush", self.cluster)
        self.watch_id, self.watcher = c.c_uint64(), None

    def notify(self, name: str, message: Message, timeout_s: int) -> list[bytes | None]:
        """Each watcher's answer, or None for one that gave none in time."""
        text, reply, size = json.dumps(message).encode(), c.c_void_p(), c.c_size_t()
        try:
            rados(
                "notify2",
                "reach the other targets",
                self.context,
                name,
                text,
                len(text),
                c.c_uint64(timeout_s * 1000),
                c.byref(reply),
                c.byref(size),
            )
        except CephError as error:
            if error.code != errno.ETIMEDOUT or not size:
                raise
        packed = c.string_at(reply, size.value)
        tidy("buffer_free", reply)
        answers: list[bytes | None] = []
        (count,), offset = struct.unpack_from("<I", packed), 4
        for _ in range(count):
            *_, length = struct.unpack_from("<QQI", packed, offset)
            offset += 20 + length
            answers.append(packed[offset - length : offset])
        return answers + [None] * int(struct.unpack_from("<I", packed, offset)[0])

    def space(self) -> tuple[int, int] | None:
        """What the whole of Ceph's pool stores, and has room for. Only a manager daemon knows."""
        command = c.c_char_p(json.dumps({"prefix": "df", "format": "json"}).encode())
        output, size = c.c_void_p(), c.c_size_t()
        rados(
            "mon_command",
            "ask for Ceph's space",
            self.cluster,
            c.byref(command),
            c.c_size_t(1),
            None,
            c.c_size_t(0),
            c.byref(output),
            c.byref(size),
            None,
            None,
        )
        report = json.loads(c.string_at(output, size.value))
        tidy("buffer_free", output)
        found = [each["stats"] for each in report["pools"] if each["name"] == self.pool_name]
        return (found[0]["stored"], found[0]["max_avail"]) if found else None
