"""Appends to an HDF5 dataset with h5py. Nothing here knows of laneway.

export HDF5_DRIVER=laneway HDF5_PLUGIN_PATH=$PWD/.venv/lib/laneway/hdf5
.venv/bin/python initiator/examples/time_series.py nvme+tcp://127.0.0.1/scratch
"""

import sys

import h5py
import numpy as np

SENSOR_COUNT = 64


def main(name: str) -> None:
    with h5py.File(name, "a") as file:
        if "readings" not in file:
            file.create_dataset("readings", (0, SENSOR_COUNT), "f4", maxshape=(None, SENSOR_COUNT))
        readings = file["readings"]
        readings.resize(len(readings) + 1000, axis=0)
        readings[-1000:] = np.random.default_rng().normal(size=(1000, SENSOR_COUNT))
        print(f"{len(readings)} rows")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} URL")
    main(sys.argv[1])
