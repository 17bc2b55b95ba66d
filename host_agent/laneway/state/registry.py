"""The tenants, tokens and vhost sockets that commands have made. This is a stored format."""

import hashlib
import re
import secrets
import threading
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field

from laneway.config import keys
from laneway.config.schema import Host, Items, Nqn, Subnet, Tenant, TenantSettings
from laneway.state.database import Database

FILE_NAME = "registry.db"
KEY_FOLDER_NAME = "registry-keys"
KEY_NAME = re.compile(r'"([0-9a-f]{32})"')
TENANT_DEFAULTS = dict(Tenant(name="any"))  # given whole, as pydantic is slow to look for them
FORMAT_VERSION = 1
TABLES = (
    "tenant (name TEXT PRIMARY KEY, record TEXT)",
    "token (name TEXT PRIMARY KEY, record TEXT)",
    "vhost (name TEXT PRIMARY KEY, record TEXT)",
)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def digest_of(secret: str) -> str:
    """Secrets are random, so a fast hash will do."""
    return hashlib.sha256(secret.encode()).hexdigest()


class HostRecord(BaseModel):
    nqn: Nqn
    addresses: Items[Subnet] = []
    # Names in the key folder, by the key of a host's table that they stand for.
    key_names: dict[str, str] = {}
    retiring_names: dict[str, str] = {}


class TenantRecord(TenantSettings):
    name: str
    hosts: list[HostRecord] = Field(default_factory=list)


class TokenRecord(BaseModel):
    name: str
    tenant: str | None  # None for an administrator's
    digest: str
    created_at: datetime


class VhostRecord(BaseModel):
    socket: Path
    volume: str
    tenant: str
    host: str | None
    run_dir: Path  # of the target that serves it


class Registry:
    """Its dictionaries are replaced and never changed, so any thread may read them."""

    def __init__(self, state_dir: Path) -> None:
        self.database = Database(state_dir / FILE_NAME, FORMAT_VERSION, TABLES)
        self.key_folder = state_dir.absolute() / KEY_FOLDER_NAME
        self.changing = threading.RLock()
        self.read()

    def read(self) -> None:
        with self.changing, self.database.reading() as database:
            tenants, tokens, vhosts = (
                database.execute(f"SELECT record FROM {table}").fetchall() if database else []
                for table in ("tenant", "token", "vhost")
            )
            records = (TenantRecord.model_validate_json(text) for (text,) in tenants)
            self.tenants = {record.name: record for record in records}
            made = (TokenRecord.model_validate_json(text) for (text,) in tokens)
            self.tokens = {token.digest: token for token in made}
            sockets = (VhostRecord.model_validate_json(text) for (text,) in vhosts)
            self.vhosts = {record.socket: record for record in sockets}

    def as_table(self, record: TenantRecord) -> Tenant:
        """As the configuration file would give it."""
        hosts = [
            Host.model_construct(
                None,
                **{"nqn": host.nqn, "addresses": host.addresses} | self.key_paths(host.key_names),
            )
            for host in record.hosts
        ]
        return Tenant.model_construct(None, **TENANT_DEFAULTS | dict(record) | {"hosts": hosts})

    def key_paths(self, names: dict[str, str]) -> dict[str, Path]:
        return {use: self.key_folder / name for use, name in names.items()}

    def keep_key(self, text: str) -> str:
        """Returns its name, which is the same for the same key."""
        if not (path := self.key_folder / digest_of(text)[:32]).exists():
            keys.write(path, text)
        return path.name

    def forget_unused_keys(self) -> None:
        with self.changing:
            if not self.key_folder.exists():
                return
            with self.database.reading() as database:  # another target may share the folder
                rows = database.execute("SELECT record FROM tenant") if database else ()
                used = set(KEY_NAME.findall("".join(text for (text,) in rows)))
            for path in self.key_folder.iterdir():
                if path.name not in used:
                    path.unlink()

    def put_tenant(self, record: TenantRecord) -> None:
        text = record.model_dump_json(exclude_defaults=True)
        with self.changing:
            with self.database.writing() as database:
                database.execute("REPLACE INTO tenant VALUES (?, ?)", (record.name, text))
            self.tenants = self.tenants | {record.name: record}

    def drop(self, tenant_names: set[str], token_names: set[str]) -> None:
        if not tenant_names and not token_names:
            return
        with self.changing:
            with self.database.writing() as database:
                for table, names in ("tenant", tenant_names), ("token", token_names):
                    database.executemany(f"DELETE FROM {table} WHERE name = ?", zip(names))
            self.tenants = {k: each for k, each in self.tenants.items() if k not in tenant_names}
            self.tokens = {
                k: each for k, each in self.tokens.items() if each.name not in token_names
            }

    def put_vhost(self, record: VhostRecord) -> None:
        with self.changing:
            with self.database.writing() as database:
                database.execute(
                    "REPLACE INTO vhost VALUES (?, ?)",
                    (str(record.socket), record.model_dump_json()),
                )
            self.vhosts = self.vhosts | {record.socket: record}

    def drop_vhosts(self, sockets: set[Path]) -> None:
        if not sockets:
            return
        with self.changing:
            with self.database.writing() as database:
                database.executemany("DELETE FROM vhost WHERE name = ?", zip(map(str, sockets)))
            self.vhosts = {key: each for key, each in self.vhosts.items() if key not in sockets}

    def token_tenants(self) -> set[str]:
        return {token.tenant for token in self.tokens.values() if token.tenant}

    def token_names_of(self, tenant_names: set[str]) -> set[str]:
        return {token.name for token in self.tokens.values() if token.tenant in tenant_names}

    def add_token(self, name: str, tenant: str | None) -> tuple[TokenRecord, str]:
        """With its secret, which is not kept."""
        secret = f"laneway_{secrets.token_urlsafe(32)}"
        token = TokenRecord(name=name, tenant=tenant, digest=digest_of(secret), created_at=now())
        with self.changing:
            with self.database.writing() as database:
                database.execute("INSERT INTO token VALUES (?, ?)", (name, token.model_dump_json()))
            self.tokens = self.tokens | {token.digest: token}
        return token, secret
