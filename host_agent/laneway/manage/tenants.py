"""Tenants, their hosts and keys, and tokens."""

from collections.abc import Callable
from http import HTTPStatus

from laneway.config.checks import wary_listener
from laneway.config.schema import TenantSettings
from laneway.config.values import GUEST, MAX_TENANTS, uid_of
from laneway.daemon.roster import changing
from laneway.errors import RequestError
from laneway.manage.orders import HostChange, NewTenant, NewToken
from laneway.manage.service import Service, raise_if_any, refuse_if_in_file
from laneway.state.registry import HostRecord, TenantRecord, TokenRecord, new_token

INVALID = HTTPStatus.UNPROCESSABLE_ENTITY
MAX_HOSTS, MAX_TOKENS = 1024, 16384
KEY_FIELDS = {
    "dhchap_key": "dhchap_key_file",
    "dhchap_ctrl_key": "dhchap_ctrl_key_file",
    "psk": "psk_file",
}


def check_settings(settings: TenantSettings) -> None:
    for user in settings.users:
        if uid_of(user) is None:
            raise RequestError(
                INVALID, f'there is no account "{user}"; correct it, or give a uid', "users"
            )
    if settings.local and not settings.users:
        raise RequestError(INVALID, "needs users; list the accounts that may use it", "local")


def changed_host(
    service: Service, tenant_name: str, host: HostRecord, order: HostChange
) -> HostRecord:
    names, retiring = dict(host.key_names), dict(host.retiring_names)
    for field, use in KEY_FIELDS.items():
        text = getattr(order, field)
        name = service.registry.keep_key(text) if text else None
        if field not in order.model_fields_set or name == names.get(use):
            continue
        if order.keep_old_keys and use in retiring:
            raise RequestError(
                HTTPStatus.CONFLICT,
                "is being rotated already; finish that with `laneway key retire`",
                field,
            )
        retiring.pop(use, None)
        if (old := names.pop(use, None)) and name and order.keep_old_keys:
            retiring[use] = old
        names |= {use: name} if name else {}
    addresses = order.addresses if "addresses" in order.model_fields_set else host.addresses
    if "dhchap_ctrl_key_file" in names and "dhchap_key_file" not in names:
        raise RequestError(INVALID, "needs dhchap_key too", "dhchap_ctrl_key")
    listener = wary_listener(service.sources.desired.config, tenant_name)
    if listener and not names and not addresses:
        problem = (
            f"anyone who reaches {listener.address} could claim to be {host.nqn}; give it "
            "addresses, or a key with `laneway key create --tenant`"
        )
        raise RequestError(INVALID, problem, "hosts")
    return HostRecord(nqn=host.nqn, addresses=addresses, key_names=names, retiring_names=retiring)


def follow(service: Service, name: str, had_keys: bool) -> None:
    service.apply(service.sources.volume_names_of(name), [name])
    if had_keys:
        service.registry.forget_unused_keys()


def has_keys(record: TenantRecord) -> bool:
    return any(host.key_names for host in record.hosts)


def create(service: Service, order: NewTenant) -> bool:
    """False if it was there already."""
    name, registry = order.name, service.registry
    refuse_if_in_file("tenant", name, service.sources)
    check_settings(order)
    with changing(service.sources) as roster:
        hosts = {
            each.nqn: changed_host(service, name, HostRecord(nqn=each.nqn), each)
            for each in order.hosts
        }
        record = TenantRecord.model_validate(dict(order) | {"hosts": list(hosts.values())})
        if (before := registry.tenants.get(name)) and dict(before) != dict(record):
            raise RequestError(
                HTTPStatus.CONFLICT,
                f'tenant "{name}" exists already, with other settings or hosts',
                "name",
            )
        if not before:
            with service.connect() as rpc:
                observed = service.observe(rpc, tenants=[name])
            if name in observed.tenants and name != GUEST:
                raise RequestError(
                    HTTPStatus.CONFLICT, "is that of a tenant that RPC made; choose another", "name"
                )
            if observed.state["tenant_count"] >= MAX_TENANTS:
                raise RequestError(
                    HTTPStatus.INSUFFICIENT_STORAGE, f"a target has at most {MAX_TENANTS} tenants"
                )
            roster.drop(set(), roster.token_names(name))  # of a tenant that left the file
            roster.put_tenant(record)
    follow(service, name, had_keys=False)
    return not before


def find_record(service: Service, name: str) -> TenantRecord:
    refuse_if_in_file("tenant", name, service.sources)
    service.find_tenant(name)
    return service.registry.tenants[name]


def edit(service: Service, name: str, fields: Callable[[TenantRecord], dict[str, object]]) -> None:
    with changing(service.sources) as roster:
        before = find_record(service, name)
        record = before.model_copy(update=fields(before))
        if record.users != before.users or record.local != before.local:
            check_settings(record)
        roster.put_tenant(record)
    follow(service, name, has_keys(before))


def change(service: Service, name: str, order: TenantSettings) -> None:
    edit(service, name, lambda _: order.model_dump(exclude_unset=True))


def put_host(service: Service, name: str, nqn: str, order: HostChange) -> None:
    def fields(record: TenantRecord) -> dict[str, object]:
        hosts = {host.nqn: host for host in record.hosts}
        hosts[nqn] = changed_host(service, name, hosts.get(nqn) or HostRecord(nqn=nqn), order)
        if len(hosts) > MAX_HOSTS:
            raise RequestError(INVALID, f"are at most {MAX_HOSTS}", "hosts")
        return {"hosts": list(hosts.values())}

    edit(service, name, fields)


def is_named_by_volume(service: Service, name: str, nqn: str) -> bool:
    with service.catalog.lock:
        return any(
            name in each.tenants and nqn in (each.hosts or ())
            for each, _ in service.catalog.entries.values()
        )


def edit_host(service: Service, name: str, nqn: str, stays: bool) -> None:
    """Takes away the keys that a rotation replaced, or else the whole host."""

    def fields(record: TenantRecord) -> dict[str, object]:
        if not any(host.nqn == nqn for host in record.hosts):
            raise RequestError(HTTPStatus.NOT_FOUND, f'tenant "{name}" has no host {nqn}')
        hosts = (
            host.model_copy(update={"retiring_names": {}}) if host.nqn == nqn else host
            for host in record.hosts
        )
        return {"hosts": [host for host in hosts if stays or host.nqn != nqn]}

    edit(service, name, fields)


def delete(service: Service, name: str) -> None:
    with changing(service.sources) as roster:
        record = find_record(service, name)
        with service.catalog.lock:
            names = service.sources.volume_names_of(name) | {
                each.volume for each in service.running if each.tenant == name
            }
        if names:
            problem = (
                f'tenant "{name}" has volume "{min(names)}"; delete that, or give it other tenants'
            )
            raise RequestError(HTTPStatus.CONFLICT, problem)
        roster.drop({name}, roster.token_names(name))
    follow(service, name, has_keys(record))


def create_token(service: Service, order: NewToken) -> tuple[TokenRecord, str]:
    if order.admin == bool(order.tenant):
        raise RequestError(INVALID, "give either a tenant or admin", "tenant")
    registry = service.registry
    with changing(service.sources) as roster:
        if order.tenant:
            service.find_tenant(order.tenant, INVALID, "tenant")
        if order.name in roster.token_names():
            problem = (
                "is taken, and a secret is shown only once; revoke that token, or choose another"
            )
            raise RequestError(HTTPStatus.CONFLICT, problem, "name")
        if len(registry.tokens) >= MAX_TOKENS:
            raise RequestError(
                HTTPStatus.INSUFFICIENT_STORAGE, f"a target has at most {MAX_TOKENS} tokens"
            )
        token, secret = new_token(order.name, order.tenant)
        roster.put_token(token)
    raise_if_any(service.peers.share())
    return token, secret


def revoke_token(service: Service, name: str) -> None:
    with changing(service.sources) as roster:
        if name not in roster.token_names():
            raise RequestError(HTTPStatus.NOT_FOUND, f'there is no token "{name}"')
        roster.drop(set(), {name})
    raise_if_any(service.peers.share())
