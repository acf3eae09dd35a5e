"""How many elements a slice takes. Bounds beyond an axis are clamped to it, as in NumPy."""

from __future__ import annotations

from functools import reduce

from modelviz.graphlib.shapes import signs, sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

_ENDLESS = 10**9
"""Programs write "to the end" as a number of at least this."""

_SETTLED = 16
"""A slice's bound counts from the front, or from the back, if it does so once every name is at least this."""


def slice_length(length: Size, start: Size | None, stop: Size | None, step: Size | None) -> Size:
    """The length of `x[start:stop:step]`.

    >>> seq = sizes.symbol("seq")
    >>> slice_length(seq, 1, None, 2), slice_length(seq, -100, None, 1), slice_length(seq, None, None, -1)
    (seq//2, min(seq, 100), seq)
    """
    if isinstance(length, int) and all(isinstance(each, int | None) for each in (start, stop, step)):
        return len(range(*slice(start, stop, step).indices(length)))
    if isinstance(step, int) and step < 0:  # the same elements, counted on the reversed axis
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
        step = -step
    if start in (None, 0) and stop is None and step in (None, 1):
        return length
    first = 0 if start is None else from_front(start, length)
    last = length if stop is None else from_front(stop, length)
    return count_between(length, first, last, 1 if step is None else step)


def from_front(position: Size, length: Size) -> Size:
    """`position`, which counts from the back if it is negative, counted from the front."""
    if isinstance(position, int) and abs(position) >= _ENDLESS:
        return length if position > 0 else 0
    if position == length or signs.never_negative(position, _SETTLED):
        return position
    if signs.never_negative(-position - 1, _SETTLED):
        return position + length
    return UNKNOWN


def count_between(length: Size, first: Size, last: Size, step: Size) -> Size:
    """How many of `first`, `first + step` and so on lie before `last`, once both are clamped to the axis."""
    if not signs.never_negative(step - 1):
        return UNKNOWN
    lows = [first] if signs.never_negative(first) else [0, first]
    highs = [last] if signs.never_negative(length - last) else [length, last]
    span = reduce(signs.smaller, (high - low for high in highs for low in lows))
    return sizes.ceil_divide(signs.clipped(span), step)
