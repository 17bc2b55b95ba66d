"""Stores a NumPy matrix, and fetches some of its rows in one batch. It overwrites the first 4 MiB.

.venv/bin/python initiator/examples/arrays.py nvme+tcp://127.0.0.1/scratch
"""

import sys

import numpy as np

from laneway.volume import Volume


def main(url: str) -> None:
    with Volume(url) as volume:
        # On a local path, the target copies straight from this array.
        matrix = volume.array((1024, 1024), np.float32)
        matrix[:] = np.arange(1024)[:, np.newaxis]
        volume.write(matrix, 0, lane="throughput")
        volume.flush()

        wanted = [3, 141, 592]
        rows = volume.array((len(wanted), 1024), np.float32)
        with volume.batch(lane="latency") as batch:
            for row, number in zip(rows, wanted, strict=True):
                batch.readinto(row, number * row.nbytes)
        print(f"means by {volume.path}: {rows.mean(axis=1).tolist()}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} URL")
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(f"arrays: {error}")
