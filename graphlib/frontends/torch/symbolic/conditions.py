"""Conditions on the named sizes, and a search for numbers that meet them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import gcd
from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.solver import Multiple, period_of

Binding: TypeAlias = Mapping[str, int]
"""A number for each name."""

SMALLEST = 2
"""A name stands for any size from this up. PyTorch treats 0 and 1 apart: they broadcast, and `squeeze()` drops 1."""
_LARGEST = 2**22
_LONGEST_SCAN = 1024
_MOST_REPAIRS = 8
_SIDES_SCANNED = 130


class Condition(NamedTuple):
    """`gap` compared with zero."""

    gap: Size
    sign: Literal["==", "!=", ">="]

    def holds(self, binding: Binding) -> bool:
        gap = sizes.value_at(self.gap, binding)
        if gap is None:
            return False
        return gap >= 0 if self.sign == ">=" else (gap == 0) == (self.sign == "==")

    def well_inside(self) -> Condition:
        """A little stricter. At the very edge both ways of a branch often give the same sizes, which proves nothing."""
        return Condition(self.gap - 2, ">=") if self.sign == ">=" else self

    def negated(self) -> Condition:
        if self.sign == ">=":
            return Condition(-self.gap - 1, ">=")
        return Condition(self.gap, "!=" if self.sign == "==" else "==")


def compared(name: str, gap: Size) -> Condition:
    """The condition for `a < b` and the like, by the operator's name and `a - b`."""
    if name in ("eq", "ne"):
        return Condition(gap, "==" if name == "eq" else "!=")
    return Condition({"ge": gap, "gt": gap - 1, "le": -gap, "lt": -gap - 1}[name], ">=")


def rounded(number: int, multiple: Multiple) -> int:
    """The nearest to `number` of the sizes that `multiple` allows."""
    modulus, remainder = multiple
    return max(round((number - remainder) / modulus), SMALLEST) * modulus + remainder


def solve(
    conditions: Sequence[Condition], start: Binding, multiples: Mapping[str, Multiple]
) -> dict[str, int] | None:
    """Numbers near `start` that meet every condition. It mends one broken condition at a time, so it may miss some."""
    point = dict(start)
    for name, (modulus, remainder) in multiples.items():
        if point[name] % modulus != remainder:
            point[name] = rounded(point[name], multiples[name])
    visited = []
    for _ in range(_MOST_REPAIRS):
        broken = next((condition for condition in conditions if not condition.holds(point)), None)
        if broken is None:
            return point
        visited.append(point)
        moves = [move for move in _moves(broken, point, multiples) if move not in visited]
        if not moves:
            return None
        point = min(moves, key=lambda move: sum(not condition.holds(move) for condition in conditions))
    return None


def solve_by_scanning(
    wanted: Condition, others: Sequence[Condition], start: Binding
) -> dict[str, int] | None:
    """For an equation such as `h*w == 196`, which holds only if several names change, each in its own way."""
    if not changes_sign(wanted, start):
        return None
    *scanned, last = sorted(sizes.names_in(wanted.gap))
    for number in range(SMALLEST, _SIDES_SCANNED):
        line = _Line({**start, **dict.fromkeys(scanned, SMALLEST), scanned[-1]: number}, [last], {})
        for point in map(line.at, line.around_the_turns(wanted)):
            if all(each.holds(point) for each in (wanted, *others)):
                return point
    return None


def changes_sign(wanted: Condition, start: Binding) -> bool:
    """Whether it is an equation in several names that may hold at some sizes."""
    names = sizes.names_in(wanted.gap)
    if wanted.sign != "==" or len(names) < 2:
        return False
    smallest = dict.fromkeys(names, SMALLEST)
    corners = smallest, dict.fromkeys(names, _LARGEST), *({**smallest, name: _LARGEST} for name in names)
    gaps = [gap for point in (start, *corners) if (gap := sizes.value_at(wanted.gap, point)) is not None]
    return min(gaps, default=1) <= 0 <= max(gaps)


def _moves(wanted: Condition, point: Binding, multiples: Mapping[str, Multiple]) -> Iterator[dict[str, int]]:
    """Points where `wanted` holds, reached by changing all its names in step, or one alone."""
    names = sorted(sizes.names_in(wanted.gap))
    groups = [[name] for name in names]
    for group in [names, *groups] if len(names) > 1 else groups:
        line = _Line(point, group, multiples)
        for steps in line.worth_trying(wanted):
            if wanted.holds(move := line.at(steps)):
                yield move


class _Line:
    """The points that are a whole number of steps from `point`, along `names`."""

    def __init__(self, point: Binding, names: Sequence[str], multiples: Mapping[str, Multiple]) -> None:
        self.point = point
        self.strides = {name: multiples.get(name, Multiple()).modulus for name in names}
        self.lowest = -max((point[name] - SMALLEST) // stride for name, stride in self.strides.items())
        self.highest = _LARGEST // max(self.strides.values())

    def at(self, steps: int) -> dict[str, int]:
        moved = dict(self.point)
        for name, stride in self.strides.items():
            moved[name] += stride * max(steps, -((moved[name] - SMALLEST) // stride))
        return moved

    def worth_trying(self, wanted: Condition) -> Iterator[int]:
        """The nearest step at which a remainder comes right, and steps around each place where the sign turns."""
        period = period_of(wanted.gap)
        scan = min(period // gcd(period, *self.strides.values()), _LONGEST_SCAN)
        for direction in 1, -1:
            near = range(direction, direction * (scan + 1), direction)
            yield next((steps for steps in near if wanted.holds(self.at(steps))), 0)
        yield from self.around_the_turns(wanted)

    def around_the_turns(self, wanted: Condition) -> Iterator[int]:
        yield 0
        for direction, end in (-1, self.lowest), (1, self.highest):
            before, steps = 0, direction
            while abs(before) < abs(end):
                if self._sign(wanted, steps) != self._sign(wanted, before):
                    edge = self._edge(wanted, before, steps)
                    size = min(self.at(edge)[name] // stride for name, stride in self.strides.items())
                    yield from (
                        edge + direction * (size // 4 + 1),
                        edge + direction * 2,
                        edge + direction,
                        edge,
                    )
                    break
                before, steps = steps, direction * min(abs(steps) * 4, abs(end))

    def _sign(self, wanted: Condition, steps: int) -> int:
        gap = sizes.value_at(wanted.gap, self.at(steps))
        return -2 if gap is None else -1 if gap < 0 else int(gap > 0 or wanted.sign == ">=")

    def _edge(self, wanted: Condition, near: int, far: int) -> int:
        """The first step from `near` towards `far` that has another sign."""
        sign = self._sign(wanted, near)
        while abs(far - near) > 1:
            middle = (near + far) // 2
            near, far = (middle, far) if self._sign(wanted, middle) == sign else (near, middle)
        return far
