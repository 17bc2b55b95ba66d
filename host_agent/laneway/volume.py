"""Reads and writes a volume from Python, through liblaneway. See docs/reference/python.md."""

import ctypes as c
import errno
import math
import operator
import os
import random
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from laneway import units
from laneway.liblaneway import LANES, NO_RECONNECT, Completion, Info, Options, last_error, library

if TYPE_CHECKING:
    from typing_extensions import Buffer as AnyBuffer

__all__ = ["Batch", "Volume"]

Buffer: TypeAlias = "AnyBuffer | NDArray[Any]"
Lane = Literal["latency", "throughput"]
DataPath = Literal["auto", "tcp", "shared", "mediated", "direct"]
Bytes = NDArray[np.uint8]
MAX_QUEUE_DEPTH = 65536
MAX_TIMEOUT_S = 86400
# For a block that others keep changing.
EAGER_SWAP_TRIES, MAX_SWAP_TRIES, MAX_SWAP_PAUSE_S = 3, 10000, 0.002


def lane_number(lane: Lane | None) -> int:
    if lane is not None and lane.lower() not in LANES:
        raise ValueError(f"unknown lane {lane!r}; use latency or throughput")
    return LANES[lane.lower()] if lane else 0


def c_text(text: str | None) -> bytes | None:
    if text and "\0" in text:
        raise ValueError(f"{text!r} has a null character")
    return None if text is None else text.encode()


def c_path(path: str | os.PathLike[str] | None) -> bytes | None:
    return None if path is None else c_text(os.fspath(path))


def bytes_of(buffer: Buffer, *, writable: bool = False) -> Bytes:
    """A view, which keeps the buffer alive and stops it from being resized."""
    if isinstance(buffer, np.ndarray) and buffer.dtype.hasobject:
        raise TypeError("an array of Python objects holds pointers, not data")
    if not isinstance(buffer, np.ndarray):
        buffer = memoryview(buffer)
    if not (buffer.flags.c_contiguous if isinstance(buffer, np.ndarray) else buffer.c_contiguous):
        raise ValueError("the buffer is not C-contiguous")
    view = np.frombuffer(buffer, np.uint8)
    if writable and not view.flags.writeable:
        raise TypeError("cannot read into a read-only buffer")
    return view


@dataclass(frozen=True, slots=True)
class Request:
    operation: str
    arguments: tuple[int, ...]
    lane: int = 0
    fua: bool = False
    buffer: Bytes | None = None


class Session:
    """Lasts as long as its volume is open, or an array lies in its memory."""

    def __init__(self, url: str, options: Options) -> None:
        self.handle = c.c_void_p()
        if result := library().laneway_connect(c_text(url), c.byref(options), c.byref(self.handle)):
            raise OSError(-result, last_error())
        self.pid = os.getpid()
        # An array can be collected, and so freed, in the middle of any call.
        self.lock = threading.RLock()
        self.completions = (c.POINTER(Completion) * options.queue_depth)()
        self.in_flight: Sequence[Request] = ()
        weakref.finalize(self, self.disconnect, self.handle, self.pid).atexit = False

    @staticmethod
    def disconnect(handle: c.c_void_p, pid: int) -> None:
        if os.getpid() == pid:
            library().laneway_close(handle)

    def allocate(self, count: int) -> Any:
        with self.lock:
            address = library().laneway_alloc(self.handle, max(count, 1))
        if not address:
            raise MemoryError(last_error())
        memory = (c.c_uint8 * count).from_address(address)
        weakref.finalize(memory, self.free, address).atexit = False
        return memory

    def free(self, address: int) -> None:
        if os.getpid() == self.pid:
            with self.lock:
                library().laneway_free(self.handle, address)

    def start(self, request: Request, number: int) -> None:
        lib = library()
        slot = lib.laneway_get_request(self.handle)
        getattr(lib, f"laneway_prep_{request.operation}")(slot, *request.arguments)
        lib.laneway_set_user_data(slot, number)
        lib.laneway_set_lane(slot, request.lane)
        if request.fua:
            lib.laneway_set_fua(slot)

    def reap(self) -> int:
        library().laneway_submit(self.handle)
        return int(library().laneway_reap(self.handle, self.completions, len(self.completions), -1))

    def drain(self) -> None:
        """After an interrupt, buffers are held until the library has finished with them."""
        while self.in_flight and self.reap() > 0:
            pass
        self.in_flight = ()

    def run(self, requests: Sequence[Request]) -> None:
        """Finishes every request, and raises the first failure."""
        failure: OSError | None = None
        started = finished = 0
        with self.lock:
            self.drain()
            self.in_flight = requests
            try:
                while finished < len(requests):
                    while started < min(len(requests), finished + len(self.completions)):
                        self.start(requests[started], started)
                        started += 1
                    if (count := self.reap()) < 0:
                        raise OSError(-count, last_error())
                    finished += count
                    for each in self.completions[:count]:
                        if each[0].result and not failure:
                            failure = OSError(-each[0].result, last_error())
                self.in_flight = ()
            finally:
                self.drain()
        if failure:
            raise failure


class Batch:
    """Requests of whole blocks, which run together and in any order."""

    def __init__(self, volume: "Volume", lane: Lane | None) -> None:
        self._volume, self._lane = volume, lane
        self._requests: list[Request] | None = []

    def _add(
        self,
        operation: str,
        count: int,
        offset: int,
        lane: Lane | None,
        buffer: Bytes | None = None,
        fua: bool = False,
    ) -> None:
        if self._requests is None:
            raise ValueError("the batch has ended")
        count, offset = self._volume._check_range(count, offset, writing=operation != "read")
        if (count | offset) % self._volume.block_bytes:
            raise ValueError(f"offset and length must be multiples of {self._volume.block_bytes}")
        address = () if buffer is None else (buffer.ctypes.data,)
        number = lane_number(lane or self._lane)
        if count:
            self._requests.append(
                Request(operation, (*address, count, offset), number, fua, buffer)
            )

    def readinto(self, buffer: Buffer, offset: int, *, lane: Lane | None = None) -> None:
        view = bytes_of(buffer, writable=True)
        self._add("read", len(view), offset, lane, view)

    def write(
        self, buffer: Buffer, offset: int, *, lane: Lane | None = None, fua: bool = False
    ) -> None:
        view = bytes_of(buffer)
        self._add("write", len(view), offset, lane, view, fua)

    def write_zeroes(self, count: int, offset: int, *, lane: Lane | None = None) -> None:
        self._add("write_zeroes", count, offset, lane)

    def discard(self, count: int, offset: int, *, lane: Lane | None = None) -> None:
        self._add("discard", count, offset, lane)


class Volume:
    """A connection to nvme+tcp://HOST[:4420]/NAME. Threads may share it, and take turns."""

    def __init__(
        self,
        url: str,
        *,
        hostnqn: str | None = None,
        lane: Lane | None = None,
        path: DataPath | None = None,
        queue_depth: int = 128,
        timeout_s: float | None = None,
        buffer_bytes: int | str = "48MiB",
        dhchap_key_file: str | os.PathLike[str] | None = None,
        dhchap_ctrl_key_file: str | os.PathLike[str] | None = None,
        psk_file: str | os.PathLike[str] | None = None,
        reconnect: bool = True,
    ) -> None:
        if not 1 <= queue_depth <= MAX_QUEUE_DEPTH:
            raise ValueError(f"queue_depth must be from 1 to {MAX_QUEUE_DEPTH}")
        if timeout_s is not None and not 0 < timeout_s <= MAX_TIMEOUT_S:
            raise ValueError(f"timeout_s must be above 0, and at most {MAX_TIMEOUT_S}")
        options = Options(
            size=c.sizeof(Options),
            hostnqn=c_text(hostnqn),
            path=c_text(path),
            lane=lane_number(lane),
            queue_depth=queue_depth,
            timeout_ms=math.ceil((timeout_s or 0) * 1000),
            buffer_bytes=units.parse_size(str(buffer_bytes)),
            flags=0 if reconnect else NO_RECONNECT,
            dhchap_key_file=c_path(dhchap_key_file),
            dhchap_ctrl_key_file=c_path(dhchap_ctrl_key_file),
            psk_file=c_path(psk_file),
        )
        session, info = Session(url, options), Info(c.sizeof(Info))
        library().laneway_get_info(session.handle, c.byref(info))
        self._session: Session | None = session
        self.size_bytes: int = info.volume_bytes
        self.block_bytes: int = info.block_bytes
        self.read_only = bool(info.read_only)
        self.path: str = info.path.decode()
        self.fallback_reason: str = info.fallback_reason.decode(errors="replace")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Does not flush. Arrays stay usable, and the connection ends with the last of them."""
        self._session = None

    def _open_session(self) -> Session:
        if not self._session:
            raise ValueError("I/O operation on a closed volume")
        if self._session.pid != os.getpid():
            raise ValueError("the volume was opened before a fork; open it again")
        return self._session

    def _check_range(self, count: int, offset: int, *, writing: bool) -> tuple[int, int]:
        count, offset = operator.index(count), operator.index(offset)
        if count < 0 or offset < 0:
            raise ValueError("offset and length must not be negative")
        if writing and self.read_only:
            raise OSError(errno.EROFS, "the volume is read-only")
        if offset + count > self.size_bytes:
            problem = f"{count} bytes at {offset} reach past the volume's {self.size_bytes}"
            raise OSError(errno.ENOSPC if writing else errno.ERANGE, problem)
        return count, offset

    def array(self, shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """An uninitialised array. On a local path the target reads and writes it in place."""
        kind = np.dtype(dtype)
        if kind.hasobject:
            raise TypeError("an array of Python objects holds pointers, not data")
        count = np.broadcast_to(0, shape).size * kind.itemsize
        if count > units.MAX_BYTES:
            raise MemoryError(f"no memory for an array of {count} bytes")
        return np.ndarray(shape, kind, self._open_session().allocate(count))

    @contextmanager
    def batch(self, *, lane: Lane | None = None) -> Iterator[Batch]:
        """Runs what was added when the block ends, and nothing if the block raises."""
        self._open_session()
        batch = Batch(self, lane)
        try:
            yield batch
        finally:
            requests, batch._requests = batch._requests, None
        self._open_session().run(requests or [])

    def _widen(self, count: int, offset: int) -> tuple[Bytes, int]:
        """Room for the whole blocks that hold a range, and their offset."""
        start, end = offset - offset % self.block_bytes, offset + count
        return np.empty(end + -end % self.block_bytes - start, np.uint8), start

    def readinto(self, buffer: Buffer, offset: int, *, lane: Lane | None = None) -> None:
        """Fills the whole buffer, or raises."""
        view = bytes_of(buffer, writable=True)
        count, offset = self._check_range(len(view), offset, writing=False)
        aligned = not (count | offset) % self.block_bytes
        blocks, start = (view, offset) if aligned else self._widen(count, offset)
        with self.batch(lane=lane) as batch:
            batch.readinto(blocks, start)
        if not aligned:
            view[:] = blocks[offset - start :][:count]

    def read(self, count: int, offset: int, *, lane: Lane | None = None) -> bytes:
        self._check_range(count, offset, writing=False)
        buffer = np.empty(count, np.uint8)
        self.readinto(buffer, offset, lane=lane)
        return buffer.tobytes()

    def write(
        self, buffer: Buffer, offset: int, *, lane: Lane | None = None, fua: bool = False
    ) -> None:
        """Writes the whole buffer, or raises. The rest of a block that is written in part stays."""
        view = bytes_of(buffer)
        count, offset = self._check_range(len(view), offset, writing=True)
        head = min(count, -offset % self.block_bytes)
        tail = count - (count - head) % self.block_bytes
        with self._open_session().lock:
            with self.batch(lane=lane) as batch:
                if tail > head:
                    batch.write(view[head:tail], offset + head, fua=fua)
            for start, end in (0, head), (tail, count):
                if end > start:
                    self._write_within_block(view[start:end], offset + start, lane, fua)

    def _write_within_block(self, part: Bytes, offset: int, lane: Lane | None, fua: bool) -> None:
        blocks, start = self._widen(2 * self.block_bytes, offset - offset % self.block_bytes)
        old, new = blocks[: self.block_bytes], blocks[self.block_bytes :]
        arguments = old.ctypes.data, new.ctypes.data, self.block_bytes, start
        swap = Request("compare_and_write", arguments, lane_number(lane), fua, blocks)
        for tries in range(MAX_SWAP_TRIES):
            if tries >= EAGER_SWAP_TRIES:
                time.sleep(random.SystemRandom().uniform(0, MAX_SWAP_PAUSE_S))
            self.readinto(old, start, lane=lane)
            new[:] = old
            new[offset - start :][: len(part)] = part
            try:
                self._open_session().run([swap])
            except OSError as error:
                if error.errno == errno.EILSEQ:
                    continue
                if error.errno != errno.EOPNOTSUPP:
                    raise
                self.write(new, start, lane=lane, fua=fua)
            return
        raise OSError(errno.EBUSY, f"others keep changing the block at {start}")

    def flush(self) -> None:
        """Makes every finished write durable."""
        self._open_session().run([Request("flush", ())])
