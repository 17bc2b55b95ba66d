"""Each pool on Ceph has a thread that opens it, follows its records, and tidies up."""

import threading
import time
from contextlib import suppress

from laneway.errors import LanewayError, log
from laneway.pools.catalog import Catalog
from laneway.pools.ceph import peers
from laneway.pools.ceph.store import CephStore
from laneway.pools.pool import Pool, Space
from laneway.pools.watcher import CHORE_INTERVAL_S, INTERVAL_S
from laneway.state.registry import Registry


class CephWatcher:
    def __init__(self, catalog: Catalog, registry: Registry, pool: Pool) -> None:
        self.catalog, self.registry, self.pool = catalog, registry, pool
        self.store: CephStore | None = None
        self.chores_due_s, self.complaint = 0.0, ""
        threading.Thread(target=self.run, daemon=True).start()

    def follow(self, store: CephStore) -> None:
        """Tenants come first, so that no volume is served to an earlier tenant of the same name."""
        names: set[str] = set()
        if self.pool is self.catalog.home_of_tenants():
            names = self.registry.follow(store.records.uuid, store.records.registry)
        self.catalog.note_records(self.pool, store.records, names)

    def publish_tenants(self, store: CephStore) -> None:
        """Those that were made before this target had the pool."""
        if (
            self.pool is self.catalog.home_of_tenants()
            and self.registry.with_own(store.records.registry) != store.records.registry
        ):
            with store.turn():
                store.change(registry=self.registry.with_own(store.records.registry))

    def answer(self, store: CephStore, request: peers.Request) -> peers.Answer:
        """A target serves a moment before its agent can answer."""
        try:
            answerer = self.catalog.answerer.result(peers.PATIENCE_S - 1)
        except TimeoutError:
            return peers.Answer(problem="it is still starting")
        return answerer(store, request)

    def close(self) -> None:
        if self.store:
            self.store.client.unwatch()
        self.store = None

    def look(self) -> None:
        pool = self.pool
        try:
            if not (store := pool.ceph):
                self.close()
                store = self.store = CephStore(pool.table, pool.uuid, self.follow)
            store.refresh()
            peers.listen(store, self.answer)
            if not pool.ceph:
                store.refresh()  # it heard nothing before it listened
                self.publish_tenants(store)
                self.catalog.note_reached(pool, store)
            if pool.wants_space:
                pool.wants_space = False
                with suppress(LanewayError):
                    space = store.client.space()
                    pool.space = Space(sum(space), *space) if space else None
        except (LanewayError, OSError) as error:
            self.catalog.note_unavailable(pool, str(error))
            self.close()
        pool.has_looked.set()

    def do_chores(self, store: CephStore) -> None:
        try:
            self.publish_tenants(store)
            store.sweep()
        except (LanewayError, OSError) as error:
            if str(error) != self.complaint:
                self.complaint = str(error)
                log(f'pool "{self.pool.name}": {error}')
        self.chores_due_s = time.monotonic() + CHORE_INTERVAL_S

    def run(self) -> None:
        pool = self.pool
        while not pool.is_removed:
            pool.wake.clear()
            self.look()
            if (store := pool.ceph) and time.monotonic() >= self.chores_due_s:
                self.do_chores(store)
            pool.wake.wait(INTERVAL_S)
        self.catalog.note_unavailable(pool, "it has left the configuration file")
        self.close()
