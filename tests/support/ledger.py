"""What each block of a volume may hold, given the writes that were sent and acknowledged.

Writes are numbered by stamps that only grow, and every word of a block depends on its place and
its stamp. Two writes to one block must never be in flight together.
"""

import numpy as np

ODD_NUMBERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03)


class Ledger:
    def __init__(self, volume_bytes, block_bytes):
        self.block_bytes, self.block_count = block_bytes, volume_bytes // block_bytes
        self.last_stamp = 0
        # For each block, the stamp of the latest write that is so. A new volume is all zeroes.
        self.sent, self.zeroed, self.acknowledged, self.durable = np.zeros(
            (4, self.block_count), np.uint64
        )

    def _pattern(self, blocks, stamps):
        words = self.block_bytes // 8
        places = np.arange(blocks.start * words, blocks.stop * words, dtype=np.uint64)
        pattern = places.reshape(-1, words) * ODD_NUMBERS[0] + (stamps * ODD_NUMBERS[1])[:, None]
        pattern[:, 0] = stamps
        return pattern

    def send(self, blocks, zeroes=False):
        """`blocks` is a slice. Returns the data to write there."""
        self.last_stamp += 1
        self.sent[blocks] = self.last_stamp
        if zeroes:
            self.zeroed[blocks] = self.last_stamp
            return None
        return self._pattern(blocks, self.sent[blocks]).tobytes()

    def acknowledge(self, blocks, durable=False):
        self.acknowledged[blocks] = self.sent[blocks]
        if durable:
            self.durable[blocks] = self.sent[blocks]

    def flushed(self, acknowledged_before):
        """Takes `acknowledged` as it was when the flush was sent."""
        np.maximum(self.durable, acknowledged_before, out=self.durable)

    def _examine(self, data, first_block):
        """The blocks, their stamps, and which of them no single write left."""
        found = np.frombuffer(data, np.uint64).reshape(-1, self.block_bytes // 8)
        blocks = slice(first_block, first_block + len(found))
        blank = ~found.any(axis=1)
        stamps = np.where(blank, self.zeroed[blocks], found[:, 0])
        whole = blank | (found == self._pattern(blocks, stamps)).all(axis=1)
        return blocks, stamps, ~whole | (stamps > self.sent[blocks])

    def faults(self, data, promised, first_block=0):
        """Block numbers by what is wrong. `promised` is `acknowledged` or `durable`."""
        blocks, stamps, torn = self._examine(data, first_block)
        kinds = {"torn": torn, "lost": ~torn & (stamps < promised[blocks])}
        return {
            kind: (np.flatnonzero(wrong) + first_block).tolist()
            for kind, wrong in kinds.items()
            if wrong.any()
        }

    def settle(self, data):
        """After a crash, what the volume was found to hold is what it must go on holding."""
        stamps = self._examine(data, 0)[1]
        self.sent[:] = self.acknowledged[:] = self.durable[:] = stamps
        np.minimum(self.zeroed, stamps, out=self.zeroed)
