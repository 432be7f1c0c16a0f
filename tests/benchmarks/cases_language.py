"""Speed cases for R's regression splines, and for differences from the first level."""

from collections.abc import Iterator

from tests.benchmarks import datasets
from tests.benchmarks.case import Case, faster
from tests.benchmarks.sides import bam, gam, ours

_TERMS = {
    "ns": "splines::ns(x1, 8) + splines::bs(x2, 8)",
    "ordered": 'f + s(x1, bs="cr", k=10) + s(x1, by=ordered(f), bs="cr", k=10)',
}


def language() -> Iterator[Case]:
    for size, rows in (("1k", 1000), ("200k", 200_000)):
        for name, terms in _TERMS.items():
            # bam(discrete=TRUE) needs a smooth.
            peer = gam if rows == 1000 or name == "ns" else bam
            sides = [ours(f"y ~ {terms}"), peer(f"y ~ {terms}")]
            yield Case(f"{name}-{size}", f"`{terms}`", datasets.every_term, rows, sides, [faster()])
