"""Prometheus's text format.

prometheus-client checks and escapes every label again for each bucket, which takes several times
as long as this, on CPUs that the tenants may need.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, zip_longest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Lines = Iterator[str]


def labels(**values: str) -> str:
    """What goes between a sample's braces. Two of these can be joined by a comma."""
    return ",".join(f'{key}="{value.translate(ESCAPES)}"' for key, value in values.items())


def heading(name: str, kind: str, text: str) -> str:
    return f"# HELP {name} {text}\n# TYPE {name} {kind}\n"


def numbers(name: str, text: str, samples: Iterable[tuple[str, float]]) -> Lines:
    yield heading(name, "counter" if name.endswith("_total") else "gauge", text)
    for labelled, value in samples:
        yield f"{name}{{{labelled}}} {value}\n" if labelled else f"{name} {value}\n"


def histograms(
    name: str, text: str, bounds: Sequence[float], samples: Iterable[tuple[str, list[int], float]]
) -> Lines:
    """A sample is its labels, each bucket's own count, and its sum. Missing counts are 0."""
    yield heading(name, "histogram", text)
    endings = [f',le="{bound}"}} ' for bound in (*bounds, "+Inf")]
    for labelled, counts, total in samples:
        start, count = f"{name}_bucket{{{labelled}", sum(counts)
        buckets = zip_longest(endings, accumulate(counts), fillvalue=count)
        yield "".join([f"{start}{ending}{within}\n" for ending, within in buckets])
        yield f"{name}_sum{{{labelled}}} {total}\n{name}_count{{{labelled}}} {count}\n"
