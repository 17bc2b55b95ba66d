"""What the kernel says of a NIC that a port names by its PCI address."""

import os
from collections.abc import Iterator
from pathlib import Path

from laneway.config.checks import Problem, key_of
from laneway.config.schema import Config

DEVICES = Path("/sys/bus/pci/devices")
NETWORK_CLASS = "0x02"
# DPDK shares a NIC with these last two, which stay bound.
USABLE_DRIVERS = ("vfio-pci", "uio_pci_generic", "igb_uio", "mlx4_core", "mlx5_core")


def obstacle(address: str) -> str | None:
    device = DEVICES / address
    if not device.exists():
        return f"there is no PCI device {address}; `lspci -D` lists them"
    if not (device / "class").read_text().startswith(NETWORK_CLASS):
        return f"{address} is not a NIC; `lspci -D` lists those as Ethernet controllers"
    driver = (device / "driver").resolve().name if (device / "driver").exists() else "no driver"
    if driver not in USABLE_DRIVERS:
        remedy = f"modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {address}"
        return f"{address} is bound to {driver}; run `{remedy}`"
    group = Path("/dev/vfio", (device / "iommu_group").resolve().name)
    if driver == "vfio-pci" and group.exists() and not os.access(group, os.R_OK | os.W_OK):
        return f"this user may not open {group}; run as root, or change its owner"
    return None


def check(config: Config) -> Iterator[Problem]:
    for port in config.port:
        if port.driver == "pci" and (text := obstacle(port.device)):
            yield key_of(port, "device"), text
