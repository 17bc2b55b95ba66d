"""Keeps the targets of a pool on Ceph in step: a command returns once all that are up follow it."""

import errno
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus

from laneway.daemon.goal import Sources
from laneway.daemon.observed import AGENT
from laneway.errors import LanewayError, RequestError
from laneway.pools.ceph.peers import Answer, Request, ask
from laneway.pools.ceph.store import TURN_S, CephStore
from laneway.rpc import Rpc, RpcError

HOLD_S = 2 * TURN_S  # after which the target that asked has died, or can change nothing
SETTLING_S, SETTLING_POLL_S = 2, 0.01
Converge = Callable[[Rpc, Iterable[str], Iterable[str]], list[str]]


class Peers:
    def __init__(self, sources: Sources, converge: Converge) -> None:
        self.sources, self.catalog, self.converge = sources, sources.catalog, converge
        self.following = threading.Lock()
        self.held: dict[str, threading.Timer] = {}  # closed, for another target's command
        self.catalog.answerer.set_result(self.answer)

    def _connect(self) -> Rpc:
        return Rpc(self.sources.desired.config.run_dir)

    def settle(self, rpc: Rpc, names: Iterable[str], peer_count: int = 0) -> None:
        """Waits a moment for the target to notice a new size, and the other targets' addresses."""
        entries = (self.catalog.entries.get(name) for name in names)
        sizes = {
            each.volume.name: each.volume.size_bytes
            for each in entries
            if each and each.pool.table.rbd
        }
        deadline_s, rpc.envelope = time.monotonic() + SETTLING_S, {}
        while sizes and time.monotonic() < deadline_s:
            found = rpc.call("laneway_get_state", only={"volumes": list(sizes)})["volumes"]
            if all(
                each["size_bytes"] >= sizes.get(name, 0)
                and len(each["sharing"]["other_listeners"]) >= peer_count
                for name, each in found.items()
                if "sharing" in each
            ):
                return
            time.sleep(SETTLING_POLL_S)

    # ---- Asking ----

    def share(self, release: Iterable[str] = (), names: Iterable[str] = ()) -> list[str]:
        """Returns what is unfinished at the other targets."""
        unfinished, request = [], Request(release=list(release))
        for pool in list(self.catalog.pools.values()):
            if not (store := pool.ceph) or (
                store.written_version == store.told_version and not request.release
            ):
                continue
            version = store.written_version
            try:
                answers = ask(store, request)
            except LanewayError as error:
                answers = [Answer(problem=str(error))]
            problems = [f"at another target: {each.problem}" for each in answers if each.problem]
            unfinished += problems
            if not problems:
                store.told_version = version
                with self._connect() as rpc:
                    self.settle(rpc, names, len(answers))
        return unfinished

    def close_everywhere(self, store: CephStore, name: str, force: bool, remedy: str) -> None:
        for answer in ask(store, Request(close=name, force=force)):
            if answer.is_attached:
                raise RequestError(
                    HTTPStatus.CONFLICT,
                    f'volume "{name}" has a host attached at another target; {remedy}',
                )
            if answer.problem and not force:
                raise RequestError(
                    HTTPStatus.SERVICE_UNAVAILABLE,
                    f'cannot close volume "{name}" at another target: {answer.problem}',
                )

    # ---- Answering ----

    def _release(self, names: Iterable[str]) -> None:
        with self.sources.reconciling:
            for name in names:
                if timer := self.held.pop(name, None):
                    timer.cancel()
                    self.sources.steered.discard(name)
                    with self.catalog.lock:
                        self.catalog.unfollowed[0].add(name)
                        self.catalog.news_count += 1

    def _close(self, name: str, force: bool) -> Answer:
        self._release([name])
        with self.sources.reconciling:
            self.sources.steered.add(name)
            timer = self.held[name] = threading.Timer(HOLD_S, self._release, ([name],))
            timer.daemon = True
            timer.start()
        with self._connect() as rpc:
            rpc.envelope = {"owner": AGENT}
            try:
                rpc.call(
                    "laneway_bdev_close",
                    name=name,
                    reason="another target is changing it",
                    unless_attached=not force,
                )
            except RpcError as error:  # otherwise it was not open
                return Answer(is_attached=error.code == -errno.EISCONN)
        return Answer()

    def answer(self, store: CephStore, request: Request) -> Answer:
        if request.close:
            return self._close(request.close, request.force)
        store.refresh()
        self._release(request.release)
        with self.following, self._connect() as rpc:
            with self.catalog.lock:
                (names, tenants), self.catalog.unfollowed = self.catalog.unfollowed, (set(), set())
            names.update(*map(self.sources.volume_names_of, tenants))
            unfinished = self.converge(rpc, names, tenants) if names or tenants else []
            self.settle(rpc, names)
        if tenants:
            with suppress(OSError):
                self.sources.registry.forget_unused_keys()
        return Answer(problem="; ".join(unfinished[:3]))
