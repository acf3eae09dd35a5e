"""The size that each copy of a repeat is built for, as code in the copy's number `i`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from modelviz.graphlib.export.pytorch.ops.site import literal
from modelviz.graphlib.export.pytorch.symbols import Symbol, Symbols
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

_MOST_LISTED = 64


class Course(NamedTuple):
    """How one axis changes from copy to copy."""

    at_each: object
    at_last: Size
    """As it enters the last copy."""
    after: Size


def courses(
    first: Sequence[Size], entering: Sequence[Size], leaving: Sequence[Size], count: Size, symbols: Symbols
) -> list[Course]:
    """`first` enters the first copy. A copy turns the symbols `entering` into `leaving`."""
    copies = symbols.value(count)
    shapes = [[symbols.replaced(size, symbols.aliases) for size in first]]
    for _ in range(max(min(copies, _MOST_LISTED), 3)):
        meanings = dict(zip(map(str, entering), shapes[-1]))
        shapes.append(
            [symbols.replaced(symbols.replaced(size, symbols.aliases), meanings) for size in leaving]
        )
    return [_course(run, count, symbols) for run in zip(*shapes)]


def _course(run: Sequence[Size], count: Size, symbols: Symbols) -> Course:
    start, copies = run[0], symbols.value(count)
    if len(set(run[1:])) == 1:
        each = start if start == run[1] else f"{start} if i == 0 else {run[1]}"
        return Course(each, run[copies > 1], run[1])
    if len(steps := {b - a for a, b in pairwise(run)}) == 1 and (step := steps.pop()) is not UNKNOWN:
        return Course(f"{start} + i * ({step})", start + (count - 1) * step, start + count * step)
    if copies > _MOST_LISTED:
        return Course(UNKNOWN, UNKNOWN, UNKNOWN)
    course = Course(f"{literal(run[:copies])}[i]", run[copies - 1], run[copies])
    if isinstance(count, int):
        return course
    pins = frozenset(symbol.var for symbol in symbols.used_in(count) if symbol.var)
    free = 0 if symbols.is_free(course.after) else None
    return Course(
        *(symbols.new(Symbol("size", symbols.value(each), free=free, pins=pins)) for each in course)
    )
