"""Key files, the keyring, changing keys, and keeping them secret."""

import base64
import json
import os
from contextlib import closing
from dataclasses import replace

import pytest

from laneway.config import keys
from laneway.config.loading import ConfigError, load, summary
from laneway.lab.sandbox import free_tcp_port
from laneway.rpc import RpcError
from laneway.volume import Volume
from support.dhchap import AUTHENTICATION_REQUIRED, Exchange
from support.keys import (
    DHCHAP,
    PSK,
    Host,
    key_text,
    make_host,
    make_key,
    tables_for,
    write_private,
)
from support.local import LOCAL
from support.metrics import Page, set_metrics
from support.spdk_rpc import json_target, replies, spdk_rpc
from support.target import ROOT, TENANTS, UNLISTED, Target, laneway, volume
from support.tls import derive, secure_queue
from support.wire import DNR, Queue

SHARED_HOST = "nqn.2026-12.io.laneway:shared"


def open_as(target, host, **options):
    """By NQN, because discovery would only show a refused host nothing."""
    (nqn,) = (
        each["nqn"]
        for each in target.call("nvmf_get_subsystems")
        if each["nqn"].endswith(":scratch")
    )
    return Volume(target.url(nqn), hostnqn=host.nqn, **host.files, **options)


def gets_in(target, host, **options):
    try:
        with open_as(target, host, **options) as opened:
            return len(opened.read(512, 0)) == 512
    except PermissionError:
        return False


def keyring(target):
    return {each["name"]: each["path"] for each in target.call("keyring_get_keys")}


@pytest.fixture(scope="module")
def alice(tmp_path_factory):
    return make_host(tmp_path_factory.mktemp("keys"), "alice", "dhchap", "ctrl", "psk")


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, alice):
    target = Target(tmp_path_factory.mktemp("keyed"), tables_for(alice) + TENANTS)
    target.metrics_port = free_tcp_port()
    set_metrics(target, f'"127.0.0.1:{target.metrics_port}"').start()
    yield target
    assert target.stop() == 0, target.log()


SAVINGS = {
    "newline": lambda text: f"{text}\n".encode(),
    "CRLF": lambda text: f"{text}\r\n".encode(),
    "BOM": lambda text: f"{text}\r\n".encode("utf-8-sig"),
    "blanks": lambda text: f"\n  {text} \t\n\n".encode(),
    "letter case": lambda text: (text[:4].swapcase() + text[4:]).encode(),
}
DAMAGES = {
    "empty": (lambda text: b"", "no key"),
    "UTF-16": (lambda text: text.encode("utf-16"), "as UTF-8"),
    "quoted": (lambda text: f'"{text}"'.encode(), "no key"),
    "no-break space": (lambda text: f"\N{NO-BREAK SPACE}{text}".encode(), "no key"),
    "cut short": (lambda text: text[:-9].encode(), "is damaged"),
    "no last colon": (lambda text: text[:-1].encode(), "is damaged"),
    "mistyped": (lambda text: (text[:20] + text[20:].swapcase()).encode(), "is damaged"),
    "wrapped": (lambda text: f"{text[:40]}\n{text[40:]}".encode(), "is damaged"),
    "two keys": (lambda text: f"{text}\n{text}\n".encode(), "not alone"),
    "one after a NUL": (lambda text: f"{text}\0{text}\n".encode(), "not alone"),
    "unknown hash": (lambda text: text.replace(":01:", ":04:").encode(), "is damaged"),
    "long": (lambda text: text.encode() * 100, "one short line"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_key_is_the_same_however_its_file_was_saved(keyed, alice, folder, saving):
    copies = {}
    for use, form in ("dhchap", keys.DHCHAP), ("psk", keys.PSK):
        key = getattr(alice, use)
        path = write_private(folder / use, SAVINGS[saving](key.text))
        assert keys.fault_of(path, form) is None
        copies[use] = replace(key, path=path)
    assert gets_in(keyed, replace(alice, **copies))


@pytest.mark.parametrize("damage", DAMAGES)
def test_check_target_and_library_all_name_what_is_wrong_with_a_file(keyed, alice, folder, damage):
    spoil, cause = DAMAGES[damage]
    path = write_private(folder / "key", spoil(alice.dhchap.text))
    with pytest.raises(RpcError) as from_target:
        keyed.call("keyring_file_add_key", name="spoilt", path=str(path))
    with pytest.raises(OSError, match=cause) as from_library:
        Volume(keyed.url(), hostnqn=alice.nqn, dhchap_key_file=path)
    for message in keys.fault_of(path, keys.DHCHAP), from_target.value, from_library.value:
        assert cause in str(message)
        assert str(path) in str(message)
        assert alice.dhchap.text[12:20] not in str(message)


def test_serve_names_the_setting_whose_key_it_cannot_use(folder, alice):
    open_to_all = make_key(folder / "open")
    open_to_all.path.chmod(0o644)
    os.mkfifo(folder / "pipe", 0o600)
    for host, complaint in [
        (Host("x", dhchap=open_to_all), "dhchap_key_file: .* run chmod 600"),
        (Host("x", dhchap=alice.psk), 'dhchap_key_file: .* no key that starts "DHHC-1:"'),
        (Host("x", psk=alice.dhchap), "psk_file: .*nvme gen-tls-key"),
        (Host("x", psk=replace(alice.psk, path=folder / "pipe")), "psk_file: .* not a key file"),
        (Host("x", ctrl=alice.ctrl), "needs dhchap_key_file too"),
    ]:
        config = Target(folder, tables_for(host) + TENANTS).config
        with pytest.raises(ConfigError, match=complaint):
            load(config)


def test_the_example_works_with_the_keys_that_its_comment_makes(folder, monkeypatch):
    text = (ROOT / "configs/secure.toml").read_text()
    recipe = "\n".join(line[1:] for line in text.splitlines() if line.startswith("#   "))
    (folder / "secure.toml").write_text(text)
    for line in recipe.splitlines():
        laneway(*line.split()[1:], cwd=folder)
    target = Target(folder, "", hosts=())
    target.host, tls_port = "127.0.0.1", free_tcp_port()
    target.configure(text.replace(":4420", f":{target.port}").replace(":4421", f":{tls_port}"))
    target.start()
    monkeypatch.chdir(folder / "keys")
    try:
        query = "?hostnqn=nqn.2026-12.com.example:db&dhchap_key_file=db.key"
        with Volume(target.url("orders", query + "&dhchap_ctrl_key_file=db-ctrl.key")) as db:
            db.write(b"x" * 512, 0)
        target.port = tls_port
        query = "?hostnqn=nqn.2026-12.com.example:etl&psk_file=etl.psk"
        with Volume(target.url("orders", query)) as etl:
            assert etl.read(512, 0) == b"x" * 512
    finally:
        assert target.stop() == 0


def test_no_key_appears_in_anything_that_laneway_says(keyed, alice, folder):
    said, environment = [], {"LANEWAY_RUN_DIR": str(keyed.run_dir)}

    def command(*words):
        result = laneway(*words, check=False, env=environment)
        said.append(result.stdout + result.stderr)
        return result.returncode

    # The mistakes: a key where its file or its name belongs, and the wrong key.
    text, nqn = alice.dhchap.text, keyed.nqn()
    inline = folder / "inline.toml"
    inline.write_text(keyed.config.read_text().replace(str(alice.dhchap.path), text))
    assert command("check", inline) == command("check", alice.psk.path) == 1
    assert command("perf", keyed.url(), "--dhchap-key-file", text) == 1
    assert command("perf", keyed.url(query=f"?psk={alice.psk.text}")) == 1
    for method, params in [
        ("keyring_file_add_key", {"name": "inline", "path": text}),
        ("keyring_file_add_key", {"name": text, "path": str(alice.dhchap.path)}),
        ("keyring_file_remove_key", {"name": text}),
        ("nvmf_subsystem_add_host", {"nqn": nqn, "host": UNLISTED, "psk": alice.psk.text}),
        ("nvmf_subsystem_set_keys", {"nqn": nqn, "host": alice.nqn, "dhchap_key": text}),
    ]:
        with pytest.raises(RpcError, match="put it in a file") as refusal:
            keyed.call(method, **params)
        said.append(str(refusal.value))
    for mistake in {"dhchap": alice.ctrl}, {"ctrl": alice.dhchap}, {"psk": None}:
        with pytest.raises(PermissionError) as refusal:
            open_as(keyed, replace(alice, **mistake))
        said.append(str(refusal.value))

    with open_as(keyed, alice):
        assert command("status") == command("status", "--json") == 0
        assert "authenticated, TLS" in " ".join(said[-2].split())
        said.append(Page(keyed.metrics_port).text)
        said.append(spdk_rpc(keyed.run_dir, "save_config"))
        said += [json.dumps(keyed.call(m)) for m in ("keyring_get_keys", "nvmf_get_subsystems")]
    assert command("check", keyed.config) == command("reload", keyed.config) == 0
    said.append(keyed.log())
    for kept in keyed.run_dir, keyed.folder / "state":
        said += [path.read_text("latin-1") for path in kept.rglob("*") if path.is_file()]

    secrets = [key.secret for key in (alice.dhchap, alice.ctrl, alice.psk)]
    secrets.append(derive(alice.psk, alice.nqn, nqn).secret)
    for secret in secrets:
        for form in base64.b64encode(secret[:9]).decode(), secret[:8].hex():
            assert [each for each in said if form.lower() in each.lower()] == []


def test_a_reload_changes_keys_and_keeps_the_hosts_that_proved_the_old_ones(serve, folder):
    old = make_host(folder, "alice", "dhchap", "psk")
    target = serve(tables_for(old))
    old_copy = Host(
        "alice",
        dhchap=make_key(folder / "a", secret=old.dhchap.secret),
        psk=make_key(folder / "b", PSK, secret=old.psk.secret),
    )
    with open_as(target, old) as before:
        write_private(old.dhchap.path, key_text(DHCHAP, b"d" * 32, 1).encode())
        write_private(old.psk.path, key_text(PSK, b"p" * 32, 1).encode())
        assert gets_in(target, old_copy)  # the target reads them only when told to
        assert "change the keys of" in target.reload(tables_for(old) + TENANTS).stdout
        assert before.read(512, 0) == bytes(512)
    assert gets_in(target, old)
    assert not gets_in(target, replace(old, dhchap=old_copy.dhchap))
    assert not gets_in(target, replace(old, psk=old_copy.psk))
    assert len(keyring(target)) == 2

    write_private(old.psk.path, b"half a key")
    assert "psk_file" in target.reload(tables_for(old) + TENANTS, check=False).stderr
    target.reload(tables_for(Host("alice")) + TENANTS)
    assert (gets_in(target, Host("alice")), keyring(target)) == (True, {})


@pytest.mark.parametrize("use", ["dhchap", "psk"])
def test_a_first_key_drops_the_host_that_came_without_it(serve, folder, use):
    target, host = serve(tables_for(Host("alice"))), make_host(folder, "alice", use)
    with open_as(target, Host("alice")), open_as(target, Host("db")) as bystander:
        target.reload(tables_for(host) + TENANTS)
        controllers = target.call("laneway_get_status")["controllers"]
        assert [each["tenant"] for each in controllers] == ["db"]
        assert bystander.read(512, 0) == bytes(512)
    assert (gets_in(target, host), gets_in(target, Host("alice"))) == (True, False)


def test_a_key_that_is_replaced_in_mid_handshake_opens_nothing(serve, folder):
    chap, tls = make_host(folder, "chap", "dhchap"), make_host(folder, "tls", "psk")
    target = serve(tables_for(chap, tls))
    nqn = target.nqn()
    with (
        closing(Queue(target.port)) as plain,
        closing(secure_queue(target.port, derive(tls.psk, tls.nqn, nqn))) as secured,
    ):
        exchange = Exchange(plain, nqn, chap).connect().begin()
        assert exchange.send(exchange.reply()) == 0
        new = (
            make_host(folder, "chap", "dhchap", seed="2"),
            make_host(folder, "tls", "psk", seed="2"),
        )
        target.reload(tables_for(*new) + TENANTS)
        assert exchange.receive().status == AUTHENTICATION_REQUIRED
        assert secured.connect(nqn, tls.nqn).status == DNR | 0x184


def test_a_host_with_a_key_cannot_be_played_by_a_guest(serve, alice):
    target = serve(volume(tenants=["*", "alice"]) + alice.table)
    assert (gets_in(target, Host("anyone")), gets_in(target, Host("alice"))) == (True, False)


def test_on_local_paths_the_user_counts_and_a_claimed_nqn_does_not(serve_local, alice):
    target = serve_local(tenants=["local", "alice"], more=alice.table, local=["direct", "shared"])
    assert not gets_in(target, Host("alice"))  # which falls back to TCP
    for path in "direct", "shared":
        with open_as(target, Host("alice"), path=path) as opened:
            opened.write(bytes(512), 0)
    assert (target.tenant("local")["writes"], target.tenant("alice")["writes"]) == (2, 0)

    # The shared path's Connect has a token in place of a key, and joins nothing without it.
    with open_as(target, alice), Volume(target.url(), hostnqn=LOCAL, path="shared"):
        numbers = [each["cntlid"] for each in target.call("laneway_get_status")["controllers"]]
        for qid, cntlid in [(0, 0xFFFF), *((3, number) for number in numbers)]:
            with closing(Queue(target.port)) as queue:
                status = queue.connect(target.nqn(), SHARED_HOST, qid, cntlid).status
                assert status & ~DNR == (0x182 if qid else 0x184)


def test_spdks_client_manages_keys_and_saves_them_by_name(folder, monkeypatch, alice):
    target, nqn = json_target(folder, monkeypatch).start(), "nqn.2016-06.io.spdk:scratch"
    second = replace(alice, dhchap=make_key(folder / "second", transform=3), ctrl=None)
    files = {"k": alice.dhchap, "c": alice.ctrl, "p": alice.psk, "k2": second.dhchap}
    script = "".join(f"keyring_file_add_key {name} {key.path}\n" for name, key in files.items())
    script += f"""nvmf_set_config --dhchap-digests sha384,sha512 --dhchap-dhgroups ffdhe3072
bdev_malloc_create -b m0 8 512
nvmf_create_transport -t tcp
nvmf_create_subsystem {nqn}
nvmf_subsystem_add_ns {nqn} m0
nvmf_subsystem_add_host {nqn} {alice.nqn} --dhchap-key k --dhchap-ctrlr-key c --psk p
nvmf_subsystem_add_listener {nqn} -t tcp -a 127.0.0.1 -s {target.port} --secure-channel
keyring_get_keys
"""
    try:
        listed = replies(spdk_rpc(target.run_dir, script=script))[-1]
        assert {k["name"]: k["refcnt"] for k in listed} == {"k": 2, "c": 2, "p": 2, "k2": 1}
        assert (gets_in(target, alice), gets_in(target, second)) == (True, False)
        for words, complaint in [
            ("keyring_file_remove_key k", 'a host has key \\"k\\"'),
            (f"keyring_file_add_key k {alice.psk.path}", "already exists"),
            (f"nvmf_subsystem_set_keys {nqn} {alice.nqn} --dhchap-key p", "gen-dhchap-key"),
            (f"nvmf_subsystem_add_listener {nqn} -t tcp -a 127.0.0.1 -s {target.port}", "another"),
        ]:
            assert complaint in spdk_rpc(target.run_dir, *words.split(), check=False)
        script = f"nvmf_subsystem_set_keys {nqn} {alice.nqn} --dhchap-key k2\n"
        spdk_rpc(target.run_dir, script=script + "keyring_file_remove_key k\n")
        target.config.write_text(spdk_rpc(target.run_dir, "save_config"))
        assert target.stop() == 0
        target.start()
        assert keyring(target).keys() == {"c", "p", "k2"}
        assert (gets_in(target, alice), gets_in(target, second)) == (False, True)
        with closing(secure_queue(target.port, derive(alice.psk, alice.nqn, nqn))) as queue:
            exchange = Exchange(queue, nqn, second).connect()
            exchange.begin(hashes=[1, 2], groups=range(6))
            assert (exchange.hash, len(exchange.shared) * 8) == ("sha384", 3072)
    finally:
        assert target.stop() == 0


def test_check_says_when_no_host_could_use_a_tls_listener(folder, alice):
    for host, warned in (alice, False), (replace(alice, psk=None), True):
        config = load(Target(folder, "tls = true\n" + tables_for(host) + TENANTS).config)
        assert summary(config)[0].endswith("without a psk_file" if warned else "TLS only")
