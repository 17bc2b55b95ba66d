"""Where changes to tenants and tokens go: to a pool on Ceph if there is one, or to state_dir."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from laneway.daemon.goal import Sources
from laneway.state.registry import TenantRecord, TokenRecord


class Roster:
    """A record that is only here, because the pool has another of its name, is changed here."""

    def __init__(self, sources: Sources) -> None:
        self.registry, pool = sources.registry, sources.catalog.home_of_tenants()
        self.store = pool.reached() if pool else None

    def _is_own(self, kind: str, name: str) -> bool:
        own = self.registry.tenants if kind == "tenant" else self.registry.tokens_by_name()
        return not self.store or (name in own and (kind, name) not in self.registry.copies)

    def _share(
        self, tenants: dict[str, TenantRecord | None], tokens: dict[str, TokenRecord | None]
    ) -> None:
        assert self.store
        shared = self.store.records.registry
        self.store.change(
            registry=self.registry.sharing(
                shared,
                {name: each for name, each in (shared.tenants | tenants).items() if each},
                {name: each for name, each in (shared.tokens | tokens).items() if each},
            )
        )

    def token_names(self, tenant_name: str | None = None) -> set[str]:
        """All that are taken, or those of one tenant."""
        is_shared = self.store and not (tenant_name and self._is_own("tenant", tenant_name))
        shared = self.store.records.registry.tokens.values() if self.store and is_shared else ()
        return {
            each.name
            for each in (*self.registry.tokens.values(), *shared)
            if tenant_name in (None, each.tenant)
        }

    def put_tenant(self, record: TenantRecord) -> None:
        if self._is_own("tenant", record.name):
            self.registry.put_tenant(record)
        else:
            self._share({record.name: record}, {})

    def put_token(self, token: TokenRecord) -> None:
        if not self.store or (token.tenant and self._is_own("tenant", token.tenant)):
            self.registry.put_token(token)
        else:
            self._share({}, {token.name: token})

    def drop(self, tenant_names: set[str], token_names: set[str]) -> None:
        tenants = {name for name in tenant_names if self._is_own("tenant", name)}
        tokens = {name for name in token_names if self._is_own("token", name)}
        self.registry.drop(tenants, tokens)
        if tenant_names - tenants or token_names - tokens:
            self._share(dict.fromkeys(tenant_names - tenants), dict.fromkeys(token_names - tokens))


@contextmanager
def changing(sources: Sources) -> Iterator[Roster]:
    """The registry is the latest, and nobody else changes it."""
    roster = Roster(sources)
    # Following the pool's records takes `changing`, so that is not held while Ceph is asked.
    with roster.store.turn() if roster.store else nullcontext(), sources.registry.editing:
        yield roster
