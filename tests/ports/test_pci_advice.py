"""What laneway tells the owner of each kind of NIC, from a made-up sysfs."""

import pytest

from laneway.machine import pci

ADDRESS = "0000:3b:00.0"
INTEL, MELLANOX, AMAZON = "0x8086", "0x15b3", "0x1d0f"


@pytest.mark.parametrize(
    ("vendor", "driver", "present", "advice"),
    [
        (INTEL, "i40e", "iommu", f"--bind vfio-pci {ADDRESS}`"),
        (INTEL, "vfio-pci", "iommu", None),
        (MELLANOX, "mlx5_core", "iommu verbs", None),
        (MELLANOX, "mlx5_core", "iommu", "modprobe -a mlx5_ib ib_uverbs`"),
        (MELLANOX, "vfio-pci", "iommu", f"--bind mlx5_core {ADDRESS}`"),
        (MELLANOX, None, "", f"--bind mlx5_core {ADDRESS}`"),
        (AMAZON, "ena", "", "enable_unsafe_noiommu_mode before binding"),
        (AMAZON, "vfio-pci", "iommu noiommu", "`laneway doctor` says how many"),
        (AMAZON, "vfio-pci", "iommu noiommu hugepages", None),
    ],
)
def test_advice_suits_the_driver(tmp_path, monkeypatch, vendor, driver, present, advice):
    monkeypatch.setattr(pci, "DEVICES", tmp_path)
    monkeypatch.setattr(pci, "GROUPS", tmp_path)
    device, present = tmp_path / ADDRESS, present.split()
    device.mkdir()
    (device / "class").write_text("0x020000\n")
    (device / "vendor").write_text(vendor + "\n")
    for link, name in ("driver", driver), ("iommu_group", "7" * ("iommu" in present)):
        if name:
            (tmp_path / name).mkdir()
            (device / link).symlink_to(tmp_path / name)
    if "verbs" in present:
        (device / "infiniband_verbs/uverbs0").mkdir(parents=True)
    if "noiommu" in present:
        (tmp_path / "noiommu-7").touch()
    found = pci.obstacle(ADDRESS, "hugepages" in present)
    assert found.endswith(advice) if advice else found is None


def test_a_disk_is_not_offered_to_dpdk(tmp_path, monkeypatch):
    monkeypatch.setattr(pci, "DEVICES", tmp_path)
    (tmp_path / ADDRESS).mkdir()
    (tmp_path / ADDRESS / "class").write_text("0x010802\n")
    assert "is not a NIC" in pci.obstacle(ADDRESS, True)
