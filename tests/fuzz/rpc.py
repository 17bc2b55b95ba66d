"""What RPC clients say, for rpc.c."""

import base64
import json
import re
import zlib

from fuzz import dhchap, target_pdus
from fuzz.script import DEVICE, SEPARATOR, script, step
from support.target import ROOT

HANG_UP, KEY_FILE, WITH_REGION, TEXT = (target_pdus.ACTION_COUNT + each for each in range(4))
SIM, NEW, HOST = "nqn.2026-12.io.laneway:sim", "nqn.a", "nqn.h"
UUID = "01234567-89ab-cdef-0123-456789abcdef"

MUST_REACH = {
    "add_namespace",
    "finish_namespace",
    "finish_subsystem",
    "grant_create",
    "key_read",
    "ram_extend",
    "rpc_describe_controller",
    "save_subsystems",
    "set_entry",
    "set_keys",
    "set_limit",
}


def request(method, /, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def say(message, action=TEXT):
    return step(action, 0, json.dumps(message, separators=(",", ":")).encode())


def call(method, /, **params):
    return say(request(method, **params))


def reports():
    return [
        *(call(method) for method in ("bdev_get_bdevs", "nvmf_get_subsystems")),
        *(call("framework_get_config", name=name) for name in ("bdev", "laneway", "nvmf")),
    ]


def key(number, start, secret):
    encoded = base64.b64encode(secret + zlib.crc32(secret).to_bytes(4, "little")).decode()
    return [
        step(KEY_FILE, number, f"{start}:{encoded}:\r\n".encode()),
        call("keyring_file_add_key", name=f"k{number}", path=f"/{number}"),
    ]


def key_sessions():
    keys = [
        *key(0, "DHHC-1:00", dhchap.HOST_KEY),
        *key(1, "\ufeff dhhc-1:03", bytes(64)),
        *key(2, "NVMeTLSkey-1:02", bytes(48)),
    ]
    names = {"dhchap_key": "k0", "dhchap_ctrlr_key": "k1", "psk": "k2"}
    yield [
        *keys,
        call("nvmf_set_config", dhchap_digests=["sha384"], dhchap_dhgroups=["null", "ffdhe2048"]),
        call("nvmf_subsystem_add_host", nqn=SIM, host=HOST, **names),
        call("keyring_get_keys"),
        call("framework_get_config", name="keyring"),
        *reports()[1:],
        call("nvmf_subsystem_remove_host", nqn=SIM, host=HOST),
        call("keyring_file_remove_key", name="k1"),
    ]
    # Keys change under hosts that have shown them, and under one that is showing its own.
    host = {"nqn": SIM, "host": dhchap.HOST.decode()}
    yield [
        *keys[:2],
        call("nvmf_subsystem_set_keys", **host, dhchap_key="k0"),
        *target_pdus.attached_with(target_pdus.KEYED, after=target_pdus.exchange),
        *target_pdus.exchange(target_pdus.IO)[:2],
        call("nvmf_subsystem_set_keys", **host),
        call("keyring_file_remove_key", name="k0"),
        *target_pdus.exchange(target_pdus.IO)[2:],
    ]
    yield [
        *keys[4:],
        target_pdus.hello(target_pdus.ADMIN, target_pdus.SEALED),
        *target_pdus.enabled(target_pdus.SEALED),
        call("nvmf_subsystem_set_keys", nqn=SIM, host="nqn.sim:sealed", psk="k2"),
        call("laneway_get_status"),
    ]


def sessions():
    """Lists of steps, in which every call succeeds."""
    yield from key_sessions()
    disk = call("bdev_malloc_create", name="a", num_blocks=8, block_size=512, uuid=UUID)
    latencies = {f"{kind}_{way}_latency": 1 for kind in ("avg", "p99") for way in ("read", "write")}
    yield [
        call("bdev_delay_create", name="d", base_bdev_name="a", **latencies),
        disk,
        call("laneway_bdev_grow", name="a", size=8192, prepare=False),
        call("bdev_get_iostat", names=["a"]),
        *reports(),
        call("bdev_malloc_delete", name="a"),
    ]
    yield [
        call("bdev_null_create", name="n", num_blocks=8, block_size=4096, md_size=0),
        call("laneway_bdev_delay_create", name="s", size=4096, channels=2, device="x"),
        call("laneway_set_tuning", without=["device_depth"], workers=0),
        call("laneway_bdev_delete", name="s"),
        call("bdev_null_delete", name="n"),
    ]
    namespace = {"bdev_name": "a", "nsid": 2, "nguid": UUID.replace("-", ""), "eui64": "1" * 16}
    yield [
        disk,
        call("nvmf_create_subsystem", nqn=NEW, serial_number="1", max_namespaces=4, min_cntlid=2),
        call("nvmf_subsystem_add_ns", nqn=NEW, namespace=namespace),
        call("nvmf_subsystem_add_host", nqn=NEW, host=HOST),
        call("bdev_set_qos_limit", name="a", rw_ios_per_sec=1000, rw_mbytes_per_sec=1),
        *reports(),
        call("nvmf_subsystem_remove_host", nqn=NEW, host=HOST),
        call("nvmf_subsystem_allow_any_host", nqn=NEW, allow_any_host=True),
        call("nvmf_delete_subsystem", nqn=NEW),
    ]
    attach = {"nqn": SIM, "tenant": "t", "peer": "p", "limit_bytes": 1 << 20, "nsid": 1}
    yield [
        call("laneway_tenant_create", name="t", lane="latency", weight=2, max_io_queues=4),
        call("laneway_subsystem_set_local_tenants", nqn=SIM, tenants=["t"]),
        say(request("laneway_local_attach", **attach, paths=["direct"], vm=False), WITH_REGION),
        call("laneway_tenant_set", name="t", max_iops=10, max_bandwidth=4096),
        call("laneway_get_status"),
        call("laneway_local_detach", tenant="t"),
        call("laneway_subsystem_set_local_tenants", nqn=SIM, tenants=[]),
        call("laneway_tenant_delete", name="t"),
    ]
    yield [
        call("laneway_p4_set_entry", table="tenant_lane", key=[2], action="latency", cookie=1),
        call("laneway_p4_get_entries", pipeline="cores", table="tenant_lane"),
        call("laneway_p4_delete_entry", table="coalescing", key=[1]),
        call("laneway_p4_get_counter", counter="latency_commands"),
    ]
    busy = [*target_pdus.attached(target_pdus.PLAIN), *target_pdus.transfers()[:3]]
    yield [
        *busy,
        *(call(f"nvmf_subsystem_get_{what}", nqn=SIM) for what in ("controllers", "qpairs")),
        *(call(f"laneway_get_{what}") for what in ("status", "metrics", "flows")),
        call("nvmf_get_stats"),
    ]
    yield [
        *busy,
        call("nvmf_delete_subsystem", nqn=SIM),
        step(target_pdus.WAIT, 50),
        call("laneway_bdev_delete", name="sim"),
    ]
    yield [
        *busy,
        call("nvmf_subsystem_remove_ns", nqn=SIM, nsid=1),
        target_pdus.transfers()[3],
        call("spdk_get_version"),
    ]


def seeds():
    for steps in sessions():
        yield script(step(DEVICE), *steps)
    policy = {"allow": ["read"], "ranges": [{"volume": "sim", "offset": 512, "size": 512}] * 2}
    address = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": "4420", "adrfam": "IPv4"}
    yield script(
        step(0),
        call("laneway_tenant_set_policy", name="nqn.sim:plain", policy=policy),
        call("nvmf_subsystem_remove_listener", nqn=SIM, listen_address=address),
        call("nvmf_create_transport", trtype="TCP", max_io_size=1),
        call("laneway_p4_set_meter", meter="m", index=0, rates=[1, 1, 1, 1]),
    )
    batch = [request("rpc_get_methods"), {"jsonrpc": "2.0", "method": 'a"\\}'}, 1]
    pieces = [step(TEXT, 1, text) for text in (b' {"id":[', b'"\\u00e9"]}\n{}', b"{")]
    yield script(step(0), say(batch), *pieces, step(HANG_UP, 1), step(TEXT, 0, b"x"))


def dictionary():
    """Every name that the methods' sources quote, so that new ones are tried as they come."""
    sources = (path.read_text() for path in (ROOT / "dpdk_app/control").rglob("*.c"))
    names = {name for source in sources for name in re.findall(r'"[a-z_0-9]{2,}"', source)}
    values = "null", "true", "[]", "{}", '""', "-1", "0.5", 1 << 32, (1 << 63) - 1, -(1 << 63)
    words = [*sorted(names), *map(str, values), *(f'"{name}"' for name in (SIM, NEW, HOST, UUID))]
    words += ["DHHC-1:", "NVMeTLSkey-1:", "=:"]
    return [SEPARATOR + step(TEXT), *(word.encode() for word in words)]
