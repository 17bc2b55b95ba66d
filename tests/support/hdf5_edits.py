"""hdf5_edits.py URL PATH SEED ROUNDS: edits two files alike, and checks that they read alike."""

import random
import sys

import h5py
import numpy as np

LENGTHS = 7, 1000, 70_001, 1_500_000, 5_000_003  # the longest outgrows the driver's cache


def edit(files, choose):
    name = f"d{choose.randrange(len(LENGTHS))}"
    length, action = LENGTHS[int(name[1:])], choose.random()
    if name not in files[0]:
        chunks = (min(length, choose.choice([999, 50_000])),) if choose.random() < 0.3 else None
        for file in files:
            file.create_dataset(name, (length,), "i4", chunks=chunks)
    start = choose.randrange(length) if choose.random() < 0.8 else 0
    step = choose.choice([1, 1, 1, 3, 1025, 40_000])
    count = choose.choice([1, 50, 5000, 100_000, *[length] * (step != 3)])
    where = slice(start, min(length, start + count * step), step)
    values = np.arange(len(range(length)[where]), dtype="i4") + choose.randrange(1, 1 << 20)
    if 0.5 <= action < 0.88:
        assert np.array_equal(files[0][name][where], files[1][name][where]), (name, where)
    for file in files:
        if action < 0.5:
            file[name][where] = values
        elif 0.88 <= action < 0.93:
            file[name].attrs[f"a{start % 20}"] = values[:500]
        elif 0.93 <= action < 0.97:
            del file[name]
        elif action >= 0.97:
            file.flush()


def main(url, path, seed, rounds):
    choose = random.Random(seed)
    for number in range(int(rounds)):
        mode = "r+" if number % 3 else "w"
        with h5py.File(url, mode) as ours, h5py.File(path, mode, driver="sec2") as plain:
            for _ in range(100):
                edit([ours, plain], choose)
            assert all(np.array_equal(ours[name], plain[name]) for name in plain)


main(*sys.argv[1:])
