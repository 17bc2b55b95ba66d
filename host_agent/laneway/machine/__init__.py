"""What this machine has: disks, hugepages, NICs and virtual machines."""
