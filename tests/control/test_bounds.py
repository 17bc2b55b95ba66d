"""Files within the size limit cost little, and what SPDK's users call and save works."""

import json
import resource

import pytest

from support.disks import allocated_bytes, sparse_file
from support.library import Session
from support.spdk_rpc import spdk_rpc
from support.storing import noise
from support.target import laneway

MIB = 1 << 20
HOSTILE = {
    "dotted.toml": lambda: "a." * 20_000 + "a = 1",
    "dotted-table.toml": lambda: "[" + "a." * 20_000 + "a]",
    "unknown.toml": lambda: "".join(f"k{number:x}=1\n" for number in range(420_000)),
    "nested.toml": lambda: "a = " + "[" * 500_000,
    "volumes.toml": lambda: "volume = [" + "{}," * 1_000_000 + "]",
    "numbers.json": lambda: json.dumps(
        {"subsystems": [{"subsystem": "bdev", "config": [1] * 2_000_000}]}, separators=",:"
    ),
    "nested.json": lambda: '{"subsystems":' + "[" * 500_000,
}


def limit_memory_and_cpu():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_file_gets_a_short_message(folder, name):
    (path := folder / name).write_text(HOSTILE[name]())
    assert path.stat().st_size < 4 * MIB
    result = laneway("check", path, check=False, preexec_fn=limit_memory_and_cpu)
    assert (result.returncode, name in result.stderr) == (1, True)
    assert len(result.stderr) < 20_000


def test_spdks_client_rescans_lists_listeners_and_chooses_fallocate(target, folder):
    image, nqn = folder / "aio.img", target.nqn()
    image.write_bytes(data := noise(2 * MIB))
    for option, frees in ("", False), ("--fallocate", True):
        script = f"bdev_aio_create {image} a 512 {option}\nnvmf_subsystem_add_ns {nqn} a -n 2\n"
        spdk_rpc(target.run_dir, script=script)
        sparse_file(image, size_bytes := image.stat().st_size + MIB)
        spdk_rpc(target.run_dir, "bdev_aio_rescan", "a")
        with Session(target.url(query="?nsid=2")) as session:
            assert session.info().volume_bytes == size_bytes
            assert session.run("discard", len(data), 0) == 0
        assert (allocated_bytes(image) < MIB) == frees
        spdk_rpc(target.run_dir, "bdev_aio_delete", "a")
    (found,) = json.loads(spdk_rpc(target.run_dir, "nvmf_subsystem_get_listeners", nqn))
    assert found["address"]["trsvcid"] == str(target.port)


def test_check_refuses_saved_calls_that_serve_would_refuse(target):
    (target.folder / "saved.json").write_text(spdk_rpc(target.run_dir, "save_config"))
    assert target.stop() == 0
    target.config.write_text('spdk_config = "saved.json"\n' + target.config.read_text())
    checked, served = (laneway(each, target.config, check=False) for each in ("check", "serve"))
    assert checked.returncode == served.returncode == 1
    assert checked.stderr.splitlines()[-1] == served.stderr.splitlines()[-1]
