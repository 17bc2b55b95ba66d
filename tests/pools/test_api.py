"""The HTTP API: its tokens, its limits, and what a tenant can and cannot reach."""

import itertools
import json
import re
import socket
import subprocess
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laneway.lab.sandbox import free_tcp_port
from support.pools import MIB, Api, command, files_of, noise, read, write
from support.target import DB, ETL, laneway, volume

DATA = noise(MIB)
# Those that cannot name what is another's.
OWN_FIELDS = """
thin block_size hosts max_iops max_bandwidth write_cache read_only lane weight max_io_queues
quota users local local_memory addresses dhchap_key dhchap_ctrl_key psk keep_old_keys
"""


@pytest.fixture
def served(serve_pools):
    """The target, its own socket, and etl's token over TCP."""
    port = free_tcp_port()
    more = volume("secret-own", tenants=["db"]) + f'\n[api]\naddress = "127.0.0.1:{port}"\n'
    target, admin = serve_pools(more, fast="folder", slow="folder")
    token = command(target, "token create job --tenant etl").stdout.strip()
    return target, admin, Api(target, token, port)


def calls_of(api):
    """Each as its method, its path, and the fields of its body."""
    description = api("GET", "/openapi.json")
    for path, methods in description["paths"].items():
        for method, call in methods.items():
            body = call.get("requestBody", {}).get("content", {}).get("application/json")
            name = body and body["schema"]["$ref"].rpartition("/")[2]
            yield method.upper(), path, name and description["components"]["schemas"][name]


def test_every_call_over_tcp_needs_a_token_that_is_kept_only_as_a_hash(served):
    target, admin, tenant = served
    stored = b"".join(
        path.read_bytes() for path in (target.folder / "state").rglob("*") if path.is_file()
    )
    assert tenant.token[8:].encode() not in stored
    assert tenant.ask("GET", "volumes") == (200, [])
    command(target, "token revoke job")
    for (method, path, _), token in itertools.product(calls_of(admin), [None, tenant.token]):
        assert Api(target, token, tenant.port).ask(method, re.sub("[{}]", "", path))[0] == 401
    status, page = Api(target, None, tenant.port).ask("GET", "/docs")
    assert status == 200
    for asset in re.findall(rb'(?:src|href)="([^"]+)"', page):
        assert Api(target, None, tenant.port).ask("GET", asset.decode())[0] == 200
    assert (target.run_dir / "api.sock").stat().st_mode & 0o777 == 0o600


def test_by_no_call_can_a_tenant_see_or_touch_anothers(served, folder):
    """A call that has a parameter or a field that is not known here fails the test."""
    target, admin, tenant = served
    admin.create("secret", tenants=["db", "etl"], pool="fast", hosts=[DB, ETL])
    write(target, "secret", DATA)
    admin.snapshot("secret", "hidden")
    admin("POST", "tokens", name="dbs", tenant="db")
    admin("POST", "tenants", name="web")
    tenant.create("mine", pool="fast")
    in_path = {
        "volume": ["secret", "secret-own", "secret@hidden"],
        "snapshot": ["hidden"],
        "tenant": ["db", "web"],
        "nqn": [DB],
        "pool": ["fast"],
        "token": ["dbs"],
        "socket": ["run/secret.vhost"],
    }
    harmless = {"name": "new", "size": "16M", "pool": "slow"}
    probes = {
        "origin": ["secret", "secret@hidden"],
        "tenants": [["db"], ["etl", "db"], ["*"]],
        "tenant": ["db"],
        "admin": [True],
        "volume": ["secret"],
        "volumes": [["secret"]],
        "socket": ["/secret.vhost"],
        "host": [DB],
    }
    known = {
        *harmless,
        *probes,
        *OWN_FIELDS.split(),
    }

    def everything():
        lists = [admin("GET", kind) for kind in ("volumes", "snapshots", "tenants", "tokens")]
        return (
            [[each | {"allocated_bytes": 0} for each in found] for found in lists],
            files_of(folder / "fast"),
            files_of(folder / "slow"),
        )

    before, count = everything(), 0
    for method, path, schema in calls_of(admin):
        names, fields = re.findall(r"{(\w+)}", path), schema["properties"] if schema else {}
        assert set(fields) <= known
        base = {key: harmless[key] for key in fields if key in harmless}
        bodies = [base | {key: value} for key in fields for value in probes.get(key, [])]
        bodies += [base if schema else None] * (bool(names) or not bodies)
        for values, body in itertools.product(
            itertools.product(*(in_path[name] for name in names)), bodies
        ):
            asked = path.format(**dict(zip(names, values, strict=True))) + "?force=true"
            status, answer = tenant.ask(method, asked, body)
            count += 1
            if method == "GET" and not names and status == 200:
                assert not re.search(rf"secret|hidden|\bdb\b|web|{folder}", json.dumps(answer)), (
                    asked
                )
                continue
            assert status in (403, 404), (method, asked, body, answer)
            # It is answered just as if nothing had that name.
            other = tenant.ask(
                method,
                asked.replace("secret", "absent"),
                json.loads(json.dumps(body).replace("secret", "absent")),
            )
            assert json.dumps(other).replace("absent", "secret") == json.dumps([status, answer])
    assert count > 60
    assert (everything(), read(target, "secret", MIB)) == (before, DATA)


def test_a_tenant_manages_its_own_volumes_but_raises_no_limit(served):
    target, admin, tenant = served
    made = tenant("POST", "volumes", name="mine", size="8M", pool="fast")
    assert (made["tenants"], f" -q {ETL} " in made["connect"][0]) == (["etl"], True)
    admin("PATCH", "volumes/mine", max_iops=1000)
    tenant("PATCH", "volumes/mine", max_iops=900)
    tenant.snapshot("mine")
    assert tenant("POST", "volumes", name="clone", origin="mine@then")["max_iops"] == 900
    for method, path, body in [
        ("PATCH", "volumes/mine", {"max_iops": 901}),
        ("PATCH", "volumes/mine", {"max_iops": None}),
        ("PATCH", "volumes/mine", {"tenants": ["db", "etl"]}),
        ("POST", "volumes", {"name": "more", "origin": "mine", "max_iops": 5000}),
        ("POST", "volumes/mine/move", {"pool": "slow"}),
        *(
            ("PATCH", "tenants/etl", {key: value})
            for key, value in {"lane": "latency", "weight": 9, "quota": None}.items()
        ),
    ]:
        assert tenant.ask(method, path, body)[0] == 403
    tenant("DELETE", "volumes/mine?force=true")
    lines = list(map(json.loads, (target.folder / "state/audit.log").read_text().splitlines()))
    began, ended = lines[-2:]
    assert (
        began.items()
        >= {
            "token": "job",
            "tenant": "etl",
            "from": "127.0.0.1",
            "method": "DELETE",
            "path": "/v1/volumes/mine",
            "version": 1,
        }.items()
    )
    assert (ended["id"], ended["status"]) == (began["id"], 204)
    assert [each.get("status") for each in lines].count(403) == 8


def test_a_bad_request_gets_an_error_that_names_its_field(serve_pools):
    _, api = serve_pools()
    good = {"name": "new", "size": "8M", "tenants": ["etl"]}
    for field, values in {
        "name": ["", "../x", "a@b", "a\nb", "x" * 81, 7, None, "\ud800"],
        "size": ["1 parsec", "1000", 0, -1, "9999PiB", None, [1]],
        "tenants": [[], ["nobody"], "etl"],
        "pool": ["nowhere"],
        "block_size": [100],
        "max_iops": [0, "many"],
        "max_bandwidth": ["10Gb/s"],
        "origin": ["a/b"],
        "hosts": [[DB]],
        "colour": ["red"],
    }.items():
        for value in values:
            status, answer = api.ask("POST", "volumes", good | {field: value})
            assert (status, answer["field"]) == (422, field), (value, answer)
    assert api.ask("POST", "volumes", good | {"size": "4000PiB", "thin": True})[0] == 507
    assert api.ask("POST", "volumes", b"{")[1]["error"] == "the request is not JSON"
    assert api.ask("POST", "volumes", b"[" * 100_000)[0] == 400
    assert api.ask("POST", "volumes", b" " * (257 << 10)) == (
        413,
        {"error": "a request is at most 256 KiB", "field": None},
    )
    assert api.names() == []


def test_no_body_makes_a_call_fail_without_a_reason(serve_pools):
    target, api = serve_pools()
    api.create()
    api("POST", "tenants", name="web")
    calls = [
        (method, path.format(volume="scratch", tenant="web", nqn=DB), schema)
        for method, path, schema in calls_of(api)
        if schema
    ]
    leaves = (
        st.none()
        | st.booleans()
        | st.integers()
        | st.text(max_size=8)
        | st.sampled_from(["1M", "etl", "fast", DB, "scratch"])
    )
    values = st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("nqn"), inner),
        max_leaves=3,
    )

    @settings(max_examples=300)
    @given(st.data())
    def check(data):
        method, path, schema = data.draw(st.sampled_from(calls))
        body = data.draw(
            st.dictionaries(st.sampled_from(sorted(schema["properties"])), values, max_size=3)
        )
        status, answer = api.ask(method, path, body)
        assert status < 500 or status == 507, answer

    check()
    assert "Traceback" not in target.log()
    target.restart()  # all that was accepted can be read again
    assert api.pool()["available"]


def test_a_flood_of_calls_or_connections_holds_up_no_other_caller(served):
    target, admin, tenant = served
    other = Api(target, admin("POST", "tokens", name="boss", admin=True)["secret"], tenant.port)
    for flooder in tenant, Api(target, "wrong", tenant.port):
        assert 429 in (flooder.ask("GET", "jobs")[0] for _ in range(5000))
        assert other.ask("GET", "jobs") == (200, [])
    with ExitStack() as stack:
        idle = [
            stack.enter_context(
                socket.create_connection(("127.0.0.1", tenant.port), 30, ("127.0.0.2", 0))
            )
            for _ in range(70)
        ]
        assert idle[-1].recv(1) == b""
        assert other.ask("GET", "jobs") == (200, [])


@pytest.mark.needs("root", "openssl")
def test_off_loopback_it_needs_tls_and_the_commands_check_the_certificate(
    namespace, serve_pools, folder
):
    cert, key = folder / "cert.pem", folder / "key.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=target -addext "
        "subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    plain = '\n[api]\naddress = "0.0.0.0"\n'
    target, _ = serve_pools(f'{plain}cert_file = "{cert}"\nkey_file = "{key}"\n')
    (token := folder / "token").write_bytes(
        b"\xef\xbb\xbf"
        + command(target, "token create boss --admin").stdout.replace("\n", "\r\n").encode()
    )
    create = (
        "volume",
        "create",
        "far",
        "--size",
        "8M",
        "--tenant",
        "etl",
        "--token-file",
        token,
        "--api",
    )
    assert "certificate verify failed" in laneway(*create, "https://127.0.0.1", check=False).stderr
    assert (
        "must not cross the network in the clear"
        in laneway(*create, "http://192.0.2.1", check=False).stderr
    )
    assert "Made volume" in laneway(*create, "https://127.0.0.1", "--ca-file", cert).stdout
    target.configure(plain)
    assert "off loopback, tokens need TLS" in laneway("check", target.config, check=False).stderr
