"""A target inside the Linux guest, which runs this machine's own files."""

from contextlib import contextmanager

from support.target import LANEWAY

MODULES = "9p", "9pnet_virtio", "vfio-pci", "vfio_iommu_type1"
MOUNT_ROOT = (
    "mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 root /mnt; "
    "for each in proc sys dev; do mount --bind /$each /mnt/$each; done; "
    "for each in run tmp; do mount -t tmpfs none /mnt/$each; done"
)
INSIDE = "LANEWAY_RUN_DIR=/run/laneway PATH=/usr/sbin:/usr/bin /bin/chroot /mnt"


@contextmanager
def serving(guest, target):
    guest.run(
        f"{INSIDE} {LANEWAY} serve {target.config} >/tmp/log 2>&1 & echo $! >/tmp/pid; "
        "until grep -q ^ready /tmp/log; do sleep 1; kill -0 $! || { cat /tmp/log; false; }; done"
    )
    try:
        yield
    finally:
        print(guest.run("cat /tmp/log"))
    guest.run("kill $(cat /tmp/pid); while [ -S /mnt/run/laneway/rpc.sock ]; do sleep 1; done")
