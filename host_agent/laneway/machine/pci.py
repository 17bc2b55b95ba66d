"""What the kernel says of a NIC that a port names by its PCI address."""

import os
from collections.abc import Iterator
from pathlib import Path

from laneway.config.checks import Problem, key_of
from laneway.config.schema import Config
from laneway.machine import hugepages

DEVICES = Path("/sys/bus/pci/devices")
GROUPS = Path("/dev/vfio")
NETWORK_CLASS = "0x02"
MELLANOX = "0x15b3"
MELLANOX_DRIVERS = ("mlx5_core", "mlx4_core")
UIO_DRIVERS = ("uio_pci_generic", "igb_uio")
NO_IOMMU_SWITCH = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"


def shared_obstacle(device: Path, driver: str) -> str | None:
    """DPDK drives these through the kernel's own driver, and cannot once VFIO has them."""
    if driver not in MELLANOX_DRIVERS:
        return (
            f"{device.name} is a Mellanox NIC, which must keep the kernel's driver, but is bound "
            f"to {driver}; run `modprobe mlx5_core && dpdk-devbind.py --bind mlx5_core "
            f"{device.name}`"
        )
    if not any(device.glob("infiniband_verbs/*")):
        modules = f"{driver.removesuffix('_core')}_ib ib_uverbs"
        return f"{device.name} has no verbs device for DPDK; run `modprobe -a {modules}`"
    return None


def obstacle(address: str, has_hugepages: bool) -> str | None:
    device = DEVICES / address
    if not device.exists():
        return f"there is no PCI device {address}; `lspci -D` lists them"
    if not (device / "class").read_text().startswith(NETWORK_CLASS):
        return f"{address} is not a NIC; `lspci -D` lists those as Ethernet controllers"
    driver = (device / "driver").resolve().name if (device / "driver").exists() else "no driver"
    if (device / "vendor").read_text().strip() == MELLANOX:
        return shared_obstacle(device, driver)
    group = (device / "iommu_group").resolve()
    if driver not in ("vfio-pci", *UIO_DRIVERS):
        remedy = f"run `modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {address}`"
        if not group.exists():
            remedy += (
                ". That needs an IOMMU, which is off. A cloud machine that has none can do "
                f"without its protection: write 1 to {NO_IOMMU_SWITCH} before binding"
            )
        return f"{address} is bound to {driver}; {remedy}"
    unprotected = GROUPS / f"noiommu-{group.name}"
    if (driver in UIO_DRIVERS or unprotected.exists()) and not has_hugepages:
        return f"{address} has no IOMMU, so it needs hugepages; `laneway doctor` says how many"
    for path in (GROUPS / group.name, unprotected):
        if driver == "vfio-pci" and path.exists() and not os.access(path, os.R_OK | os.W_OK):
            return f"this user may not open {path}; run as root, or change its owner"
    return None


def check(config: Config) -> Iterator[Problem]:
    has_hugepages = hugepages.suffice(config.port, len(config.cores or [0]))
    for port in config.port:
        if port.driver == "pci" and (text := obstacle(port.device, has_hugepages)):
            yield key_of(port, "device"), text
