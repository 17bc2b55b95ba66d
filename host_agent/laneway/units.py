"""Sizes as people write them: `4k` and `4 KiB` are binary, `MB` is decimal."""

import re
from fractions import Fraction

PREFIXES = "kmgtp"
SIZE = re.compile(
    rf"(\d[\d_]{{0,30}}(?:\.\d{{1,30}})?)\s*(?:([{PREFIXES}])(ib|i|b)?|b|bytes?)?", re.ASCII
)
MAX_BYTES = 2**63 - 1
MAX_BYTES_PER_S = 2**40


def parse_size(text: str) -> int:
    match = SIZE.fullmatch(" ".join(text.lower().split()))
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 4096, 4k, 1GiB or 500MB")
    number, prefix, suffix = match.groups()
    unit = (1000 if suffix == "b" else 1024) ** (PREFIXES.index(prefix) + 1) if prefix else 1
    size = Fraction(number.replace("_", "")) * unit
    if size.denominator != 1:
        raise ValueError(f"{text!r} is not a whole number of bytes; use a smaller unit")
    if size > MAX_BYTES:
        raise ValueError(f"{text!r} is too large; a size is under 8192 PiB")
    return int(size)


def parse_rate(text: str) -> int:
    """Bytes per second, from `500MiB/s`, `500MB/s` or `10Gbit/s`."""
    amount = re.sub(r"\s*(/\s*s|ps)$", "", text.strip(), flags=re.IGNORECASE)
    remedy = "write it like 500MiB/s, 500MB/s or 10Gbit/s"
    if re.search(r"(?<![iI])b$", amount):
        raise ValueError(f"{text!r} could be bits or bytes; {remedy}")
    amount, in_bits = re.subn(r"(?<=b)it$", "", amount, flags=re.IGNORECASE)
    try:
        rate = parse_size(amount) // (8 if in_bits else 1)
    except ValueError:
        raise ValueError(f"{text!r} is not a rate; {remedy}") from None
    if not 1 <= rate <= MAX_BYTES_PER_S:
        raise ValueError(f"{text!r} is out of range; a rate is from 1B/s to 1TiB/s")
    return rate


def format_size(size_bytes: float) -> str:
    for power in range(len(PREFIXES), 0, -1):
        if size_bytes >= 1024**power:
            return f"{size_bytes / 1024**power:.4g} {PREFIXES[power - 1].upper()}iB"
    return f"{size_bytes:.0f} B"
