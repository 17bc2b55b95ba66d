"""SPDK's own RPC client, and a script for it."""

import json
import subprocess
import sys
from pathlib import Path

from support.target import ETL, Target

FIRST, SECOND = "nqn.2016-06.io.spdk:cnode1", "nqn.2016-06.io.spdk:cnode2"
CAPPED, CAPPED_HOST = "nqn.2016-06.io.spdk:capped", "nqn.2016-06.io.spdk:host"
NO_HUGEPAGES = ("--no-huge", "-s", "1024")


def spdk_rpc(run_dir, *words, script=None, check=True):
    command = [Path(sys.prefix, "bin", "spdk-rpc"), "-s", run_dir / "rpc.sock", *map(str, words)]
    result = subprocess.run(command, input=script, capture_output=True, text=True, timeout=120)
    assert (result.returncode == 0) == check, result.stdout + result.stderr
    return result.stdout + result.stderr


def replies(text):
    """Those of a script that are JSON; names and `true` come bare, or not at all."""
    decoder, found, text = json.JSONDecoder(), [], text.strip()
    while text:
        if text[0] in "[{":
            value, end = decoder.raw_decode(text)
        else:
            value = text.partition("\n")[0]
            end = len(value)
        found.append(value)
        text = text[end:].lstrip()
    return found


def set_up_script(folder, port):
    with (folder / "aio.img").open("ab") as file:
        file.truncate(16 << 20)
    place = f"-t tcp -a 127.0.0.1 -s {port}"
    return f"""bdev_malloc_create -b m0 32 512
bdev_malloc_create 8 4096
bdev_null_create n0 64 512
bdev_aio_create {folder}/aio.img a0 512
bdev_delay_create -b Malloc0 -d d0 -r 100 -t 200 -w 300 -n 400
nvmf_create_transport -t tcp
nvmf_create_subsystem {FIRST} -s SN1 -d Model
nvmf_create_subsystem {SECOND} -a
nvmf_create_subsystem {CAPPED} -i 100 -I 101
nvmf_subsystem_add_ns {FIRST} m0
nvmf_subsystem_add_ns {FIRST} a0 -n 5 -e 0123456789ABCDEF -g 00112233445566778899AABBCCDDEEFF
nvmf_subsystem_add_ns {SECOND} d0
nvmf_subsystem_add_ns {CAPPED} n0
nvmf_subsystem_add_host {FIRST} {ETL}
nvmf_subsystem_add_host {CAPPED} {CAPPED_HOST}
nvmf_subsystem_add_listener {FIRST} {place}
nvmf_subsystem_add_listener {SECOND} {place}
nvmf_subsystem_add_listener {CAPPED} {place}
nvmf_subsystem_add_listener discovery {place}
bdev_set_qos_limit n0 --rw-ios-per-sec 20000
"""


def json_target(folder, monkeypatch, text='{"subsystems": []}'):
    """A target whose whole configuration is SPDK's JSON."""
    target = Target(folder, "")
    target.config = folder / "saved.json"
    target.config.write_text(text)
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return target


def serve_malloc(rpc, nqn, port, block_count):
    """Has SPDK's own target serve memory to any host."""
    rpc.call("framework_wait_init")
    rpc.call("nvmf_create_transport", trtype="TCP")
    rpc.call("bdev_malloc_create", name="disk", num_blocks=block_count, block_size=512)
    rpc.call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
    rpc.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "disk"})
    place = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(port)}
    rpc.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place)
