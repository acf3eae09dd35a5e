"""Turns the arithmetic that the traced code did on sizes into formulas."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TypeAlias

from modelviz.graphlib.frontends.torch.trace.data import Reading, Recipe
from modelviz.graphlib.shapes import signs, sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

Quotient: TypeAlias = tuple[Size, Size]
"""A numerator and a denominator."""

_HIGHEST_POWER = 4


class Recipes:
    def __init__(self, readings: Mapping[Reading, Sequence[Size]]) -> None:
        self._readings = readings
        self._done: dict[Recipe, Quotient] = {}

    def whole(self, recipe: Recipe | int | Fraction | None) -> Size:
        top, bottom = self.quotient(recipe)
        return top if bottom == 1 else top // bottom

    def quotient(self, recipe: Recipe | int | Fraction | None) -> Quotient:
        if not isinstance(recipe, Recipe):
            return (UNKNOWN, 1) if recipe is None else (recipe.numerator, recipe.denominator)
        if recipe not in self._done:
            self._done[recipe] = self._work_out(recipe)
        return self._done[recipe]

    def _work_out(self, recipe: Recipe) -> Quotient:
        if recipe.name == "read":
            shape = self._readings.get(recipe.left)
            return UNKNOWN if shape is None else shape[recipe.right], 1
        (a, b), (c, d) = self.quotient(recipe.left), self.quotient(recipe.right)
        match recipe.name:
            case "add":
                return a * d + c * b, b * d
            case "sub":
                return a * d - c * b, b * d
            case "mul":
                return a * c, b * d
            case "truediv":
                return a * d, b * c
            case "floordiv":
                return _floor(a * d, b * c), 1
            case "ceil":
                return sizes.ceil_divide(a, b), 1
            case "mod":
                return a * d - c * b * _floor(a * d, b * c), b * d
            case "pow" if isinstance(c, int) and d == 1 and (0 <= c <= _HIGHEST_POWER or _is_number(a, b, c)):
                return sizes.product([a] * c), sizes.product([b] * c)
            case "pow" if isinstance(a, int) and (b, c, d) == (1, 1, 2) and round(a**0.5) ** 2 == a:
                return round(a**0.5), 1
        return UNKNOWN, 1

    def ways_to_join(self, left: Recipe | int | Fraction, right: Recipe | int | Fraction) -> Iterator[Size]:
        """What code may make of two sizes that it compares: `min`, `max`, or a size rounded to a multiple."""
        a, b = self.whole(left), self.whole(right)
        remainders = [each for each in (left, right) if isinstance(each, Recipe) and each.name == "mod"]
        for remainder in remainders:
            size, step = self.whole(remainder.left), self.whole(remainder.right)
            yield from (step * sizes.floor_divide(size, step), step * sizes.ceil_divide(size, step))
        if not remainders:
            yield from (signs.smaller(a, b), signs.larger(a, b))


def _is_number(top: Size, bottom: Size, power: int) -> bool:
    return isinstance(top, int) and isinstance(bottom, int) and 0 <= power <= 64


def _floor(top: Size, bottom: Size) -> Size:
    """Code rounds up by writing `-n % 8` or `-(-n // 8)`. This gives those the form `(n + 7)//8`."""
    at_large = sizes.value_at(top, dict.fromkeys(sizes.names_in(top), 2**20))
    is_negative = at_large is not None and at_large < 0 and isinstance(bottom, int) and bottom > 0
    return -sizes.ceil_divide(-top, bottom) if is_negative else sizes.floor_divide(top, bottom)
