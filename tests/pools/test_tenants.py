"""Tenants, their hosts and their keys, by command."""

import json
import os

import pytest

from laneway.rpc import Rpc
from support.library import Session, exercise
from support.local import LOCAL
from support.pools import MIB, Api, command, noise, pool_table, refusal
from support.reloading import listener
from support.target import TENANTS, UNLISTED, perf
from support.wire import DNR, INVALID_HOST, connect_status

DATA = noise(MIB)


def test_a_tenant_is_made_changed_kept_across_a_restart_and_deleted(
    serve_pools, attach, monkeypatch
):
    target, api = serve_pools()
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    command(
        target,
        "tenant create web --host",
        LOCAL,
        "--lane",
        "Latency",
        "--quota",
        "1 GiB",
        "--max-iops",
        90000,
    )
    nqn = api.create(tenants=["web"])["nqn"]
    command(
        target,
        "tenant set web --weight",
        3,
        "--max-iops",
        "none",
        "--user",
        os.getuid(),
        "--local",
        "direct",
    )
    command(target, "tenant add-host web", UNLISTED, "--address", "127.0.0.0/8")
    shown = json.loads(command(target, "tenant show web --json").stdout)
    assert (shown["quota"], shown["used_bytes"], len(shown["hosts"])) == (1 << 30, 8 * MIB, 2)
    target.restart()
    assert api("GET", "tenants/web") == shown
    assert [target.tenant("web")[key] for key in ("lane", "weight", "max_iops")] == [
        "latency",
        3,
        0,
    ]
    exercise(target.url(), DATA, hostnqn=LOCAL, path=b"direct")
    attach(target, nqn, host=UNLISTED).io_queue()
    command(target, "tenant remove-host web", UNLISTED)
    assert (target.status()["controllers"], connect_status(target.port, nqn, UNLISTED)) == (
        [],
        INVALID_HOST | DNR,
    )
    assert 'has volume "scratch"' in refusal(target, "tenant delete web")
    api("DELETE", "volumes/scratch")
    command(target, "tenant delete web")
    assert [each["name"] for each in target.status()["tenants"]] == ["db", "etl"]


@pytest.mark.parametrize(
    ("options", "suffix", "use"), [([], ".key", "dhchap_key_file"), (["--tls"], ".psk", "psk_file")]
)
def test_a_hosts_key_is_made_rotated_and_retired_and_is_never_shown(
    serve_pools, folder, options, suffix, use
):
    target, api = serve_pools()
    api("POST", "tenants", name="web")
    nqn = api.create(tenants=["web"])["nqn"]
    old, new = (folder / f"nqn.2026-12.com.example_local{age}{suffix}" for age in ("", ".new"))

    def admits(path):
        try:
            with Session(
                target.url(nqn), LOCAL, path=b"tcp", **({use: bytes(path)} if path else {})
            ):
                return True
        except OSError:
            return False

    printed = command(target, "key create --tenant web", LOCAL, *options, cwd=folder).stdout
    assert f"-s {target.port} -n {nqn} -q {LOCAL} " in printed
    assert (admits(old), admits(None)) == (True, False)
    command(target, "key rotate --tenant web", LOCAL, cwd=folder)
    target.restart()
    assert (admits(old), admits(new)) == (True, True)
    command(target, "key retire --tenant web", LOCAL)
    assert (admits(old), admits(new)) == (False, True)
    (kept,) = (target.folder / "state/registry-keys").iterdir()
    assert (kept.read_text(), kept.stat().st_mode & 0o777) == (new.read_text(), 0o600)
    told = (
        json.dumps(api("GET", "tenants"))
        + (target.folder / "state/audit.log").read_text()
        + target.log()
    )
    assert not any(path.read_text().split(":")[2] in told for path in (old, new))
    api("DELETE", f"tenants/web/hosts/{LOCAL}")
    assert not kept.exists()


@pytest.mark.needs("root")
def test_where_other_machines_can_connect_a_host_needs_a_key_or_addresses(namespace, serve):
    target = serve(listener(4420, "0.0.0.0", tenants=["guest"]))
    target.reload(listener(4420, "0.0.0.0"))
    assert f"could claim to be {LOCAL}" in refusal(target, "tenant create web --host", LOCAL)
    command(target, "tenant create web --host", LOCAL, "--address", "192.0.2.7")
    assert "could claim to be" in refusal(target, "tenant add-host web", LOCAL, "--address", "none")


def test_a_token_does_not_outlive_its_tenant_or_pass_to_another_of_that_name(
    serve_pools, folder, held
):
    target, api = serve_pools()
    api("POST", "tenants", name="web")
    web, etl = (
        Api(target, api("POST", "tokens", name=name, tenant=name)["secret"])
        for name in ("web", "etl")
    )
    assert [each.ask("GET", "volumes")[0] for each in (web, etl)] == [200, 200]
    api("DELETE", "tenants/web")
    api("POST", "tenants", name="web")
    target.reload(pool_table(folder, held))
    target.reload(pool_table(folder, held) + TENANTS)
    assert [each.ask("GET", "volumes")[0] for each in (web, etl)] == [401, 401]


def test_tenants_beyond_255_share_a_tags_byte_and_nothing_else(target):
    nqn, hosts = target.nqn(), [f"nqn.2026-12.com.example:h{n}" for n in range(520)]
    with Rpc(target.run_dir) as rpc:
        for host in hosts:
            rpc.call("nvmf_subsystem_add_host", nqn=nqn, host=host)
    names = {each["number"]: each["name"] for each in target.call("laneway_get_status")["tenants"]}
    for number in 255, 256, 511:  # the last two have the mark of "db", whose lane is latency
        result = perf(
            target.url(),
            "--hostnqn",
            names[number],
            "--iodepth",
            8,
            "--lane",
            "latency",
            runtime=0.1,
        )
        counts = target.tenant(names[number])
        assert result["extension"]
        assert counts["lowered_lanes"] == counts["throughput_commands"] >= result["ios"] > 0
        assert counts["forged_tenants"] == counts["latency_commands"] == 0
    assert target.tenant("db")["reads"] == target.tenant("db")["latency_commands"] == 0
