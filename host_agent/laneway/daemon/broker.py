"""Hands out regions on public/agent.sock. common/region.h has the messages' layout."""

import errno
import fcntl
import os
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import UUID

from laneway import paths
from laneway.config.schema import Tenant
from laneway.daemon.local_access import (
    FOR_VM,
    Caller,
    RefusalError,
    Request,
    find_namespace,
    listeners_reached,
    paths_for,
    tenant_for,
)
from laneway.errors import LanewayError, log
from laneway.rpc import Rpc, RpcError

VERSION = 1
REQUEST = struct.Struct("=IIIIQ16s256s256s256s")
REPLY = struct.Struct("=iIIIIIQ512s")
GRANTED = struct.Struct("=256s16s?")
CREDENTIALS = struct.Struct("=iII")
MIN_REGION_BYTES = 1 << 20
REQUEST_TIMEOUT_S = 5
MAX_WAITING_PER_USER = 64
SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


def listen(run_dir: Path) -> socket.socket:
    """The folder stays, so that a container that mounts it finds the next target's socket too."""
    public = run_dir / paths.PUBLIC_FOLDER_NAME
    public.mkdir(exist_ok=True)
    public.chmod(0o755)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    folder = os.open(public, os.O_PATH)
    try:
        # By descriptor, because the whole path may be too long for an address.
        path = Path(f"/proc/self/fd/{folder}", paths.AGENT_SOCKET_NAME)
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        path.chmod(0o666)
    finally:
        os.close(folder)
    listener.listen(socket.SOMAXCONN)
    return listener


def parse(message: bytes) -> Request:
    if len(message) != REQUEST.size or REQUEST.unpack(message)[0] != VERSION:
        raise RefusalError(errno.EPROTO, f"the agent knows only requests of version {VERSION}")
    _, path_named, port, nsid, region_bytes, *texts = REQUEST.unpack(message)
    path, addresses, name, host_nqn = (
        text.partition(b"\0")[0].decode(errors="replace") for text in texts
    )
    return Request(
        path, bool(path_named), addresses.split(), port, name, nsid, host_nqn, region_bytes
    )


def pack(request: Request) -> bytes:
    texts = request.path, " ".join(request.addresses), request.name, request.host_nqn
    numbers = request.path_named, request.port, request.nsid, request.region_bytes
    return REQUEST.pack(VERSION, *numbers, *(text.encode(errors="replace") for text in texts))


def refusal(code: int, reason: str, not_here: bool = False) -> bytes:
    return REPLY.pack(-code, not_here, 0, 0, 0, 0, 0, reason.encode())


def is_like(offered: int, region: int) -> bool:
    """Seals come first: only memory has them, and asking about any other file could block."""
    with suppress(OSError):
        if fcntl.fcntl(offered, fcntl.F_GET_SEALS) == fcntl.fcntl(region, fcntl.F_GET_SEALS):
            theirs, ours = os.fstat(offered), os.fstat(region)
            return (theirs.st_dev, theirs.st_size) == (ours.st_dev, ours.st_size)
    return False


def make_region(region_bytes: int, offered: list[int], cleanup: ExitStack) -> tuple[int, int]:
    """Its memory, and its doorbell. A client that reconnects keeps the memory that it had."""
    region = os.memfd_create("laneway-region", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    cleanup.callback(os.close, region)
    os.ftruncate(region, region_bytes)
    fcntl.fcntl(region, fcntl.F_ADD_SEALS, SEALS)
    doorbell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
    cleanup.callback(os.close, doorbell)
    return next((each for each in offered if is_like(each, region)), region), doorbell


def make_sockets(filtered: bool, cleanup: ExitStack) -> tuple[socket.socket, socket.socket]:
    """Nothing may arrive at the target's end: closing a parked descriptor could block it."""
    kind = socket.SOCK_SEQPACKET if filtered else socket.SOCK_STREAM
    targets_end, clients_end = map(cleanup.enter_context, socket.socketpair(type=kind))
    if not filtered:
        targets_end.shutdown(socket.SHUT_RD)
    return targets_end, clients_end


class Broker:
    def __init__(
        self, run_dir: Path, tenants: Callable[[], list[Tenant]], listener: socket.socket
    ) -> None:
        self.tenants = tenants  # those that have users
        self.listener = listener
        self.rpc = Rpc(run_dir)
        self.rpc_lock = threading.Lock()
        self.waiting: Counter[int] = Counter()  # by uid
        self.waiting_lock = threading.Lock()
        self.turned_away: set[int] = set()  # uids; each is logged once, as any user can provoke it

    def grant(
        self, request: Request, caller: Caller, offered: list[int], cleanup: ExitStack
    ) -> tuple[bytes, list[int]]:
        tenants = self.tenants()
        offers = self.rpc.call(
            "laneway_local_get_offers", name=request.name, uid=caller.uid, host=request.host_nqn
        )
        if not listeners_reached(request, offers):
            return refusal(errno.ENOENT, "the URL is not a listener of a local target", True), []
        nqn, namespace, admitted = find_namespace(tenants, request, caller, offers)
        listers = offers["listers"]
        tenant = tenant_for(admitted, listers, request, caller)
        allowed = paths_for(tenant, request)
        if not MIN_REGION_BYTES <= request.region_bytes <= tenant.local_memory:
            problem = f'a region must be from 1 MiB to the local_memory of "{tenant.name}"'
            raise RefusalError(errno.EDQUOT, problem)
        shape = namespace["block_shift"], namespace["read_only"], namespace["block_count"]

        for_vm = request.path == FOR_VM
        region, doorbell = make_region(request.region_bytes, offered, cleanup)
        choices = [allowed] if for_vm else [[path] for path in allowed]
        refusals = []
        for choice in choices:
            targets_end, clients_end = make_sockets(choice == ["mediated"], cleanup)
            try:
                number = self.rpc.call(
                    "laneway_local_attach",
                    *(region, doorbell, targets_end.fileno()),
                    nqn=nqn,
                    nsid=namespace["nsid"],
                    tenant=tenant.name,
                    peer=("a VM" if for_vm else f"pid {caller.pid}") + f", uid {caller.uid}",
                    limit_bytes=tenant.local_memory,
                    paths=choice,
                    vm=for_vm,
                    host=request.host_nqn,
                    uid=caller.uid,  # so the target judges it again, and for as long as it lasts
                )
            except RpcError as error:
                refusals.append(error)
                continue
            names = GRANTED.pack(
                nqn.encode(), UUID(namespace["uuid"]).bytes, namespace["is_shared"]
            )
            reply = REPLY.pack(0, False, number, namespace["nsid"], *shape, names)
            return reply, [region, doorbell, clients_end.fileno()]
        raise refusals[-1]

    def answer(self, connection: socket.socket, caller: Caller) -> None:
        with suppress(OSError), connection, ExitStack() as cleanup:
            cleanup.callback(self.count_waiting, caller, -1)
            connection.settimeout(REQUEST_TIMEOUT_S)
            message, offered, _, _ = socket.recv_fds(connection, REQUEST.size + 1, 1)
            for descriptor in offered:
                cleanup.callback(os.close, descriptor)
            descriptors: list[int] = []
            try:
                with self.rpc_lock:
                    reply, descriptors = self.grant(parse(message), caller, offered, cleanup)
            except (RefusalError, RpcError) as error:
                reply = refusal(abs(error.code), str(error))
            except (LanewayError, OSError) as error:
                reply = refusal(errno.EIO, str(error))
            socket.send_fds(connection, [reply], descriptors)

    def count_waiting(self, caller: Caller, change: int) -> int:
        with self.waiting_lock:
            self.waiting[caller.uid] += change
            return self.waiting[caller.uid]

    def accept(self) -> None:
        connection, _ = self.listener.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        caller = Caller(*CREDENTIALS.unpack(credentials)[:2])
        with ExitStack() as refuse:
            refuse.callback(connection.close)
            refuse.callback(self.count_waiting, caller, -1)
            if self.count_waiting(caller, 1) <= MAX_WAITING_PER_USER:
                threading.Thread(target=self.answer, args=(connection, caller), daemon=True).start()
                refuse.pop_all()
            elif caller.uid not in self.turned_away:
                self.turned_away.add(caller.uid)
                problem = f"uid {caller.uid} has {MAX_WAITING_PER_USER} unfinished requests"
                log(f"{problem}; the agent hangs up on more")

    def run(self) -> None:
        while True:
            try:
                self.accept()
            except (OSError, RuntimeError):
                time.sleep(0.1)  # out of descriptors or threads, until a waiting caller times out

    def start(self) -> None:
        threading.Thread(target=self.run, daemon=True).start()
