"""`laneway import nvmet`. tests/interop/test_linux_host.py moves a real nvmet's disks."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from laneway.config import keys, loading
from laneway.config.loading import ConfigError
from laneway.config.nvmet import Import
from laneway.lab.sandbox import free_tcp_port
from support.target import DB, ETL, laneway

ORDERS, LOGS = "nqn.2026-12.com.example:orders", "nqn.2026-12.com.example:logs"
UUID = "0e6f3c5a-1b2d-4c3e-8f90-a1b2c3d4e5f6"


def space(nsid, path="/dev/example", **more):
    return {"nsid": nsid, "enable": 1, "device": {"path": str(path)}} | more


def subsystem(nqn, *hosts, spaces=None, **attributes):
    attr = {"allow_any_host": "0" if hosts else "1"} | attributes
    return {
        "nqn": nqn,
        "allowed_hosts": hosts,
        "attr": attr,
        "namespaces": spaces or [space(1, f"/dev/{nqn}")],
    }


def port(number, *nqns, **address):
    place = {"trtype": "tcp", "traddr": f"192.0.2.{number}", "trsvcid": "4420"} | address
    return {"portid": number, "addr": place, "subsystems": nqns}


def save(folder, subsystems, ports, hosts=()):
    (path := folder / "nvmet.json").write_text(
        json.dumps({"subsystems": subsystems, "ports": ports, "hosts": hosts})
    )
    return path


def test_each_host_reaches_only_what_it_did_and_where_it_did(folder):
    key = keys.generate(keys.DHCHAP)
    path = save(
        folder,
        [
            subsystem(ORDERS, DB, serial="S1", model='A "B"'),
            subsystem(LOGS, DB, ETL),
            subsystem("nqn.open"),
        ],
        [
            port(1, ORDERS, LOGS),
            port(2, LOGS, "nqn.open", traddr="2001:db8::2"),
            port(3, ORDERS, trtype="rdma"),
        ],
        [{"nqn": DB, "dhchap": {"key": key, "ctrl_key": ""}}, {"nqn": ETL}],
    )
    output = folder / "new/laneway.toml"
    said = laneway("import", "nvmet", path, "--output", output).stderr
    assert "port 3 is left out" in said
    assert (f"claim to be {ETL}" in said, f"claim to be {DB}" in said) == (True, False)
    config = loading.validate(output, tomllib.loads(output.read_text()))
    hosts = {"*": ["*"]} | {each.name: [host.nqn for host in each.hosts] for each in config.tenant}
    assert {
        (each.nqn, host, str(listener.address))
        for each in config.volume
        for tenant in each.tenants
        for host in hosts[tenant]
        for listener in config.listener
        if listener.serves(tenant)
    } == {
        (ORDERS, DB, "192.0.2.1:4420"),
        *(
            (LOGS, host, at)
            for host in (DB, ETL)
            for at in ("192.0.2.1:4420", "[2001:db8::2]:4420")
        ),
        ("nqn.open", "*", "[2001:db8::2]:4420"),
    }
    assert (config.volume[0].serial, config.volume[0].model) == ("S1", 'A "B"')
    key_file = config.tenant[0].hosts[0].dhchap_key_file
    assert (key_file.read_text(), keys.fault_of(key_file, keys.DHCHAP)) == (key, None)
    assert key not in output.read_text() + said
    assert "exists" in laneway("import", "nvmet", path, "--output", output, check=False).stderr


def test_what_it_writes_passes_check(folder):
    (disk := folder / "disk").write_bytes(bytes(1 << 20))
    spaces = [space(7, device={"path": str(disk), "uuid": UUID.upper()}), space(8, enable=0)]
    place = port(1, "plain name", traddr="127.0.0.1", trsvcid=free_tcp_port(), trtype="TCP")
    path = save(folder, [subsystem("plain name", "host", spaces=spaces)], [place])
    path.write_text(
        path.read_text().replace("plain name", "plain").replace(", ", ",\r\n"), "utf-8-sig"
    )
    said = laneway("import", "nvmet", path, "--trust-host-names", cwd=folder).stderr
    assert said.count("is not an NQN, so hosts must now say nqn.") == 2
    (written,) = tomllib.loads((folder / "laneway.toml").read_text())["volume"]
    assert (written["nsid"], written["uuid"], written["block_size"]) == (7, UUID, 4096)
    (folder / "laneway.toml").write_text(
        'state_dir = "state"\n' + (folder / "laneway.toml").read_text()
    )
    assert "at their word" in laneway("check", folder / "laneway.toml").stdout


STANDBY = {"ana_groups": [{"grpid": 1, "ana": {"state": "inaccessible"}}]}


def test_hosts_are_told_to_register_again(folder):
    subsystems = [subsystem(ORDERS, spaces=[space(1, resv={"enable": "1"})])]
    made = Import(save(folder, subsystems, [port(1, ORDERS)]), trust_host_names=True)
    assert any("must register again" in note for note in made.notes)


@pytest.mark.parametrize(
    ("subsystems", "ports", "cause"),
    [
        ([subsystem(ORDERS), subsystem(LOGS)], [port(1, ORDERS), port(2, LOGS)], "on other ports"),
        ([subsystem(ORDERS)], [port(1, ORDERS) | STANDBY], "on standby"),
        ([subsystem(ORDERS, pi_enable="1")], [port(1, ORDERS)], "protection information"),
        ([subsystem(ORDERS)], [port(1, ORDERS, trtype="loop")], "no namespace over TCP"),
        ([subsystem(ORDERS)], [port(1, ORDERS, traddr="target")], "port 1: needs an IP address"),
        ([subsystem(ORDERS, spaces=[space("one")])], [], "subsystems.0.namespaces.0.nsid"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(folder, subsystems, ports, cause):
    with pytest.raises(ConfigError, match=cause):
        Import(save(folder, subsystems, ports), trust_host_names=False)


@pytest.mark.skipif(
    not os.environ.get("NVMETCLI_DIR"),
    reason="NOT RUN: nvmetcli's examples need NVMETCLI_DIR to name its source",
)
def test_nvmetclis_own_examples(folder):
    examples = sorted(Path(os.environ["NVMETCLI_DIR"]).rglob("*.json"))
    assert "tcp.json" in [each.name for each in examples]
    for number, example in enumerate(examples):
        output = folder / f"{number}.toml"
        result = laneway("import", "nvmet", example, "--output", output, check=False)
        if example.name == "tcp.json":
            saved = json.loads(example.read_text())["subsystems"][0]
            (written,) = tomllib.loads(output.read_text())["volume"]
            assert (written["uuid"], written["serial"]) == (
                saved["namespaces"][0]["device"]["uuid"],
                saved["attr"]["serial"],
            )
        else:
            assert "no namespace over TCP" in result.stderr
