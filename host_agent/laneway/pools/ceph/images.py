"""librbd, for ctypes. A record's file is IMAGE, or IMAGE@SNAPSHOT."""

import ctypes as c
import errno
from collections.abc import Iterator
from contextlib import contextmanager

from laneway.pools.ceph.client import CephError, Client, invoke, library

OPTION_FEATURES_SET, OPTION_CLONE_FORMAT = 8, 12
LAYERING, EXCLUSIVE_LOCK = 1, 4
EXTENT_READER = c.CFUNCTYPE(c.c_int, c.c_uint64, c.c_size_t, c.c_int, c.c_void_p)


def rbd(name: str, aim: str, *arguments: object) -> int:
    return invoke(getattr(library("librbd.so.1"), f"rbd_{name}"), aim, *arguments)


@contextmanager
def options(more: dict[int, int]) -> Iterator[c.c_void_p]:
    handle = c.c_void_p()
    library("librbd.so.1").rbd_image_options_create(c.byref(handle))
    try:
        for key, value in ({OPTION_FEATURES_SET: LAYERING | EXCLUSIVE_LOCK} | more).items():
            rbd(
                "image_options_set_uint64", "set an image's options", handle, key, c.c_uint64(value)
            )
        yield handle
    finally:
        library("librbd.so.1").rbd_image_options_destroy(handle)


class Images:
    """librbd has whichever target owns an image carry out a change to it."""

    def __init__(self, client: Client) -> None:
        self.client = client

    @contextmanager
    def _opened(self, file: str, function: str = "open") -> Iterator[c.c_void_p]:
        (name, _, snapshot), image = file.partition("@"), c.c_void_p()
        rbd(
            function,
            f"open image {file}",
            self.client.context,
            name,
            c.byref(image),
            snapshot or None,
        )
        try:
            yield image
        finally:
            library("librbd.so.1").rbd_close(image)

    def create(self, file: str, size_bytes: int) -> None:
        with options({}) as chosen:
            aim = (
                f"create an image in {self.client.pool_name}"
                + f"/{self.client.namespace}" * bool(self.client.namespace)
            )
            rbd("create4", aim, self.client.context, file, c.c_uint64(size_bytes), chosen)

    def snapshot(self, file: str) -> None:
        name, _, snapshot = file.partition("@")
        with self._opened(name) as image:
            rbd("snap_create", f"take a snapshot of {name}", image, snapshot)

    def clone(self, origin: str, file: str) -> None:
        (name, _, snapshot), context = origin.partition("@"), self.client.context
        # In the second format, a snapshot can be deleted while it has clones.
        with options({OPTION_CLONE_FORMAT: 2}) as chosen:
            rbd("clone3", f"clone {origin}", context, name, snapshot, context, file, chosen)

    def resize(self, file: str, size_bytes: int) -> None:
        """It shrinks only to nothing."""
        with self._opened(file) as image:
            present = c.c_uint64()
            rbd("get_size", f"measure {file}", image, c.byref(present))
            if size_bytes > present.value or (present.value and not size_bytes):
                rbd("resize", f"resize {file}", image, c.c_uint64(size_bytes))

    def remove(self, file: str) -> bool:
        """False while a target has it open, or a clone or a snapshot needs it."""
        name, _, snapshot = file.partition("@")
        try:
            if snapshot:
                with self._opened(name) as image:
                    rbd("snap_remove", f"remove {file}", image, snapshot)
            else:
                rbd("remove", f"remove {file}", self.client.context, name)
        except CephError as error:
            if error.code in (errno.EBUSY, errno.ENOTEMPTY, errno.ECHILD):
                return False
            if error.code != errno.ENOENT:
                raise
        return True

    def allocated_bytes(self, file: str) -> int:
        """In whole objects, and with those that it shares."""
        total_bytes = 0

        def add(_: int, length: int, exists: int, __: int) -> int:
            nonlocal total_bytes
            total_bytes += length * bool(exists)
            return 0

        with self._opened(file, "open_read_only") as image:
            size = c.c_uint64()
            rbd("get_size", f"measure {file}", image, c.byref(size))
            rbd(
                "diff_iterate2",
                f"measure {file}",
                image,
                None,
                c.c_uint64(0),
                size,
                1,
                1,
                EXTENT_READER(add),
                None,
            )
        return total_bytes
