"""The keys of the spdk and rbd backends, which are judged whether or not those were built."""

import json
import shutil

import pytest

from laneway import paths
from laneway.config import loading, plugin_backends
from laneway.rpc import RpcError
from support.target import ROOT, TENANTS, Target, volume


def on(backend, name="a", **keys):
    return volume(name, backend, **{"size": None} | keys)


def load(folder, tables, settings="", to_serve=False):
    return loading.load(Target(folder, tables + TENANTS, settings=settings).config, to_serve)


BDEV_CONFIG = 'bdev_config = "spdk.json"\n'
SHARED = {"nqn": "nqn.2026-12.com.example:shared"}
MISTAKES = {
    "image: is missing": on("rbd"),
    "bdev: is missing": on("spdk"),
    "bdev_config: is missing": on("spdk", bdev="x"),
    "image: write POOL/IMAGE": on("rbd", image="disk"),
    "size: comes from the image": on("rbd", image="p/i", size="1GiB"),
    'bdev: needs backend = "spdk"': on("rbd", image="p/i", bdev="x"),
    'ceph_user: needs backend = "rbd"': volume(ceph_user="x"),
    'image: is also that of volume "a"': on("rbd", image="p/i") + on("rbd", "b", image="p/i"),
    "nqn: is shared": on("rbd", image="p/i", nsid=1, **SHARED) + volume(nsid=2, **SHARED),
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_mistake_is_named(folder, complaint):
    with pytest.raises(loading.ConfigError, match=complaint):
        load(folder, MISTAKES[complaint])


@pytest.mark.parametrize(
    ("text", "complaint"), [(None, "cannot read"), ("{", "is not SPDK's JSON")]
)
def test_an_unusable_spdk_file_is_named(folder, text, complaint):
    if text:
        (folder / "spdk.json").write_text(text)
    with pytest.raises(loading.ConfigError, match=f"bdev_config: .*{complaint}"):
        load(folder, volume(), BDEV_CONFIG, to_serve=True)


def test_the_target_admits_the_ssds_that_spdk_attaches(folder):
    places = [("PCIe", "3B:00.0"), ("tcp", "127.0.0.1"), ("pcie", "0000:5e:00.0")]
    first, *batch = (
        {"method": "bdev_nvme_attach_controller", "params": {"trtype": kind, "traddr": address}}
        for kind, address in places
    )
    subsystems = [{"subsystem": "sock", "config": None}, {"config": [first, batch]}]
    (folder / "spdk.json").write_text(json.dumps({"subsystems": subsystems}))
    options = plugin_backends.target_options(load(folder, volume(), BDEV_CONFIG))
    assert options == ["--hugepages", "--pci=0000:3b:00.0", "--pci=0000:5e:00.0"]


def test_a_backend_that_was_not_built_comes_with_its_remedy(serve, folder, monkeypatch):
    shutil.copy(paths.program("laneway-target"), folder)
    monkeypatch.setenv("LANEWAY_PROGRAM_DIR", str(folder))
    target = serve()
    for backend, key, remedy in ("rbd", "image", "librbd-dev"), ("spdk", "bdev", "PKG_CONFIG_PATH"):
        wanted = f"{remedy}, and run `make backends`"
        with pytest.raises(loading.ConfigError, match=wanted):
            load(folder, on(backend, **{key: "p/i"}), to_serve=True)
        with pytest.raises(RpcError, match=wanted):
            target.call(f"laneway_bdev_{backend}_create", name="a", config_file="x", **{key: "p/i"})


@pytest.mark.parametrize("backend", plugin_backends.SOURCE_KEYS)
def test_the_example_is_sound(backend):
    example = loading.load(ROOT / "configs" / "backends" / f"{backend}.toml", to_serve=False)
    assert {each.backend for each in example.volume} == {backend}
