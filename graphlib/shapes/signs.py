"""Comparisons of sizes that the normal form can't settle, answered as `Facts` answers: by seeking a witness."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

LARGE = 1024
"""As `least` below, it assumes any bound that a model could need, such as `height >= 7`."""

_SCALES = (4, 4, 64, 64, 4096, 2**24)
_POINTS = 48


@lru_cache(maxsize=4096)
def never_negative(size: Size, least: int = 1) -> bool:
    """Whether `size >= 0` wherever every name is at least `least`."""
    if isinstance(size, int) or size is UNKNOWN or sizes.never_negative(size):
        return sizes.never_negative(size)
    values = (sizes.substitute(size, point) for point in _points(sorted(sizes.names_in(size)), least))
    return all(isinstance(value, int) and value >= 0 for value in values)


def smaller(a: Size, b: Size) -> Size:
    """
    >>> h = sizes.symbol("h")
    >>> smaller(h, h + h % 7), smaller(h, 512)
    (h, min(h, 512))
    """
    return a if never_negative(b - a) else b if never_negative(a - b) else sizes.minimum(a, b)


def larger(a: Size, b: Size) -> Size:
    return a if never_negative(a - b) else b if never_negative(b - a) else sizes.maximum(a, b)


def clipped(length: Size) -> Size:
    """`max(length, 0)`. That `x[:, 2:]` has its two elements to drop is a bound, and is assumed."""
    return length if never_negative(length, 4) else larger(length, 0)


def _points(names: list[str], least: int) -> Iterator[dict[str, int]]:
    """All names small, then each name large alone, then a spread of magnitudes and remainders."""
    for large in (None, *names):
        yield {name: least + _SCALES[-1] * (name == large) for name in names}
    from random import Random

    random = Random(0)
    for _ in range(_POINTS):
        yield {name: least + random.randrange(random.choice(_SCALES)) for name in names}
