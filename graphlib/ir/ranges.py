"""The interval that a tensor's values lie in, and the functions of one number that move such an interval."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple


class Range(NamedTuple):
    """Every element lies from `low` to `high`, give or take rounding, or is NaN.

    Both ends count as reached. So they are in floats, where a sigmoid gives exactly 0.
    """

    low: float = -inf
    high: float = inf

    def holds(self, number: float) -> bool:
        return self.low <= number <= self.high

    def plus(self, other: Range) -> Range:
        low = -inf if -inf in (self.low, other.low) else self.low + other.low
        return Range(low, inf if inf in (self.high, other.high) else self.high + other.high)

    def negated(self) -> Range:
        return Range(-self.high, -self.low)

    def times(self, other: Range) -> Range:
        """
        >>> Range(-1, 2).times(Range(0, 3))
        Range(low=-3, high=6)
        """
        return spanning(times(a, b) for a in self for b in other)

    def reciprocal(self) -> Range:
        if self.low < 0 < self.high or self == (0, 0):
            return ANY_VALUE
        return Range(1 / self.high if self.high else -inf, 1 / self.low if self.low else inf)

    def magnitude(self) -> Range:
        return Range(max(self.low, -self.high, 0), max(-self.low, self.high))

    def clipped(self, low: float = -inf, high: float = inf) -> Range:
        return Range(min(max(self.low, low), high), min(max(self.high, low), high))

    def summed(self, count: int) -> Range:
        """That of a sum of `count` such elements. A count of 0 is unknown."""
        return self.times(Range(count, count) if count else Range(1, inf))


ANY_VALUE = Range()
NOT_NEGATIVE = Range(0, inf)
NOT_POSITIVE = Range(-inf, 0)
ZERO = Range(0, 0)
ZERO_TO_ONE = Range(0, 1)
WITHIN_ONE = Range(-1, 1)


def spanning(numbers: Iterable[float]) -> Range:
    """The least range that holds all of `numbers`."""
    listed = list(numbers)
    return Range(min(listed), max(listed)) if listed and all(n == n for n in listed) else ANY_VALUE


def hull(ranges: Iterable[Range]) -> Range:
    return spanning(end for each in ranges for end in each)


def times(a: float, b: float) -> float:
    """`a * b`, in which 0 wins over infinity, as it does at the end of a range."""
    return a * b if a and b else 0


class Curve(NamedTuple):
    """A function of one number, which only rises or only falls between its `turns`. It must take infinities."""

    at: Callable[[float], float]
    turns: tuple[float, ...] = ()

    def over(self, x: Range) -> Range:
        """
        >>> Curve(abs, turns=(0,)).over(Range(-3, 2))
        Range(low=0, high=3)
        """
        return spanning(map(self.at, (*x, *filter(x.holds, self.turns))))


class Hazard(NamedTuple):
    """The values of one input at which an op gives NaN or infinity."""

    slot: int = 0
    domain: Range = ANY_VALUE
    """Outside it, the result is NaN."""
    poles: tuple[float, ...] = ()
    """Where the result is infinite, as `log` is at 0."""
    steep: tuple[float, ...] = ()
    """Where the result is finite and its gradient is not, as with `sqrt` at 0."""
