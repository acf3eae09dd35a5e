"""Holds formulas against the sizes that runs really had, and seeks another where one doesn't hold.

A formula fails where a size went through plain Python, or where runs took different branches.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import combinations, islice
from math import lcm
from typing import TypeAlias

from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.solver import period_of

Numbers: TypeAlias = tuple[int | None, ...]
"""One size in each run, or None where a run didn't get there."""

_MOST_FACTORS = 6
_MOST_KNOWN = 400
_DIVISORS = (2, 3, 4)


class Evidence:
    def __init__(self, bindings: Sequence[Binding]) -> None:
        self._bindings = bindings
        self._values: dict[Size, Numbers] = {}
        self._known: dict[Size, None] = {}
        """The formulas that the model has worked out so far, the latest last."""
        self._found: dict[Numbers, Size] = {}
        self.has_guessed = False
        """Some formula rests on the runs alone, and not on how the size was worked out."""
        self.guessed_divisor = 0
        """The largest divisor in such a formula."""
        self.remember(map(sizes.symbol, bindings[0]))

    def remember(self, formulas: Iterable[Size]) -> None:
        for size in formulas:
            if isinstance(size, Expr) and size is not UNKNOWN:
                self._known.setdefault(size)

    def values(self, size: Size) -> Numbers:
        if size not in self._values:
            self._values[size] = tuple([sizes.value_at(size, binding) for binding in self._bindings])
        return self._values[size]

    def holds(self, size: Size, numbers: Numbers) -> bool:
        values = self.values(size)
        return values == numbers or all(n is None or n == value for n, value in zip(numbers, values))

    def settle(self, size: Size, numbers: Numbers, near: Sequence[Size] = ()) -> Size:
        """`size` if it gives `numbers`, or else another formula that does. `near` are the sizes that went in."""
        if self.holds(size, numbers):
            return size
        seen = [n for n in numbers if n is not None]
        if len(seen) < 2:
            return UNKNOWN
        if len(set(seen)) == 1:
            self.has_guessed |= size is not UNKNOWN
            return seen[0]
        found = next((each for each in near if self.holds(each, numbers)), None)
        if found is not None and size is UNKNOWN:
            return found
        self.has_guessed = True
        if numbers not in self._found or self._found[numbers] is UNKNOWN:
            self._found[numbers] = self._search(numbers, [size, *near]) if found is None else found
            self.remember([self._found[numbers]])
        return self._found[numbers]

    def _search(self, numbers: Numbers, near: Sequence[Size]) -> Size:
        known = list(islice(reversed(self._known), _MOST_KNOWN))
        if same := [size for size in known if self.holds(size, numbers)]:
            return min(same, key=lambda size: len(repr(size)))
        if len({n for n in numbers if n is not None}) < 3:
            return UNKNOWN
        names = map(sizes.symbol, self._bindings[0])
        factors = [
            size for size in dict.fromkeys([*near, *names]) if isinstance(size, Expr) and size is not UNKNOWN
        ]
        for base in (*_combinations(factors[:_MOST_FACTORS]), *known[:24]):
            if (size := self._line_through(base, numbers)) is not None:
                return size
        for base in factors[:3]:
            guesses = (
                (base + offset) // divisor for divisor in _DIVISORS for offset in range(-divisor, divisor)
            )
            if len(fitting := [size for size in guesses if self.holds(size, numbers)]) == 1:
                self.guessed_divisor = max(self.guessed_divisor, min(period_of(fitting[0]), max(_DIVISORS)))
                return fitting[0]
        return UNKNOWN

    def _line_through(self, base: Size, numbers: Numbers) -> Size | None:
        """`a * base + b`, if that gives `numbers`. Two runs fix it, and the others confirm it."""
        points = sorted(
            {(x, y) for x, y in zip(self.values(base), numbers) if x is not None and y is not None}
        )
        if len({x for x, _ in points}) < 3:
            return None
        (x0, y0), (x1, y1) = points[0], points[-1]
        if any((y - y0) * (x1 - x0) != (y1 - y0) * (x - x0) for x, y in points):
            return None
        slope = Fraction(y1 - y0, x1 - x0)
        offset = y0 - slope * x0
        scale = lcm(slope.denominator, offset.denominator)
        if scale > 1 and offset:  # it is rounded, and the runs can't tell in which direction
            return None
        size = (base * int(slope * scale) + int(offset * scale)) // scale
        return size if self.holds(size, numbers) else None


def _combinations(factors: Sequence[Size]) -> Iterator[Size]:
    yield from factors
    for count in 2, 3, 4:
        for some in islice(combinations(factors, count), 20):
            yield sizes.product(some)
            yield sizes.total(some)
    yield from (factor * factor for factor in factors)
