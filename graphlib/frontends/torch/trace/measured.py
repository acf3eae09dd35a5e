"""The numbers that `x.shape` gives the traced code. They remember how they were worked out.

So `x.view(b, h * w)` tells us the formula of each size, and `if n > 100` tells us where the code may go another way.
`int()`, `len()` and most of `math` give plain numbers. escapes.py finds what those are compared with, and symbolic/
finds their formulas by comparing runs.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

from modelviz.graphlib.frontends.torch.trace.data import (
    Axis,
    Comparison,
    Event,
    Quotient,
    Reading,
    Recipe,
    Value,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes import dtypes

_DEEPEST = 100
"""The most steps in a recipe. A total that a long loop keeps adding to goes past it, and becomes a plain number."""
_MOST_AXES = 16
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class SizeLog:
    """Keeps what one run's Python code does with sizes, in order."""

    def __init__(self, events: list[Event] | None, place: Callable[[str], Hashable]) -> None:
        self.events = events
        """None if the inputs have no named sizes, so that there are no formulas to find."""
        self.place = place
        self.is_listening = False
        """False while our own code runs, and once the run is over."""
        self.follow_escape: Callable[..., None] | None = None

    def compare(self, name: str, a: float, b: float, place: Hashable = None) -> bool:
        """Note that the code compares two numbers. False if that can't be said in formulas."""
        if self.events is None:
            return False
        left, right = recipe_of(a, self), recipe_of(b, self)
        if not (isinstance(left, Recipe) or isinstance(right, Recipe)):
            return False
        if left is not None and right is not None:
            answer = getattr(operator, name)(_plain(a), _plain(b))
            self.events.append(Comparison(place or self.place(name), name, left, right, answer))
        return left is not None and right is not None

    def read(self, value: Value, place: Hashable = None) -> list[int]:
        reading = None if self.events is None else Reading(place or self.place("read"), value)
        if reading and self.events is not None:
            self.events.append(reading)
        shape = [
            Measured(
                axis.size, self, (axis,), Recipe("read", reading, at) if reading else None, is_product=True
            )
            for at, axis in enumerate(value.axes)
        ]
        for size in shape:
            size.read_from = value
        return [*shape]

    def close(self) -> None:
        """A number that lives on in one of the user's caches must not keep the run alive."""
        self.is_listening, self.events, self.place, self.follow_escape = False, None, str, None


class _Remembering:
    log: SizeLog
    axes: Sequence[Axis]
    """The axes that it was worked out from, so that doubt about one follows it through Python."""
    recipe: Recipe | None
    is_product: bool
    """It is nothing but the sizes of `axes`, multiplied."""

    def __new__(
        cls,
        number: Any,
        log: SizeLog,
        axes: Sequence[Axis],
        recipe: Recipe | None = None,
        is_product: bool = False,
    ) -> Self:
        self = super().__new__(cls, number)  # type: ignore[call-arg]
        self.log, self.axes, self.recipe, self.is_product = log, axes, recipe, is_product
        return self

    def _escape(self, is_a_key: bool = False, depth: int = 2) -> None:
        if self.log.is_listening and self.log.follow_escape and self.recipe:
            self.log.follow_escape(self, sys._getframe(depth), is_a_key)

    def __int__(self) -> int:
        self._escape()
        return int(_plain(self))

    def __float__(self) -> float:
        self._escape()
        return float(_plain(self))


class Measured(_Remembering, int):
    """A whole number that comes from the sizes of tensors."""

    read_from: Value | None = None
    """The value whose shape it is a part of."""

    def __hash__(self) -> int:
        self._escape(is_a_key=True)
        return int.__hash__(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return int, (int(self),)

    def __bool__(self) -> bool:
        return self != 0

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __neg__(self) -> int:
        return 0 - self

    def __abs__(self) -> int:
        self._escape()
        return int.__abs__(self)

    def __rshift__(self, bits: int) -> int:
        return self // (1 << bits) if type(bits) is int else self._in_bits("rshift", bits)

    def __lshift__(self, bits: int) -> int:
        return self * (1 << bits) if type(bits) is int else self._in_bits("lshift", bits)

    def __and__(self, mask: int) -> int:
        takes_the_last_bits = type(mask) is int and mask >= 0 and not mask & (mask + 1)
        return self % (mask + 1) if takes_the_last_bits else self._in_bits("and", mask)

    def _in_bits(self, name: str, other: int) -> int:
        """No formula says this, as in `n & (n - 1)`."""
        self._escape(depth=3)
        result: int = getattr(int, f"__{name}__")(self, other)
        return result

    def __ceil__(self) -> int:
        return self

    __floor__ = __ceil__

    def __round__(self, digits: Any = None) -> int:
        return self if digits is None else round(int(self), digits)


class Ratio(_Remembering, float):
    """A float that comes from sizes, such as `n / 4` on its way into `math.ceil`."""

    __hash__ = float.__hash__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return float, (float(self),)

    def __ceil__(self) -> int:
        whole: int = _result("ceil", self, 1, math.ceil(float(self)))
        return whole

    def __floor__(self) -> int:
        whole: int = _result("floordiv", self, 1, math.floor(float(self)))
        return whole


@lru_cache(maxsize=256)
def exact_fraction(number: float) -> Fraction | None:
    """The fraction that `number` stands for, unless rounding shows: `100 * 0.29` falls just short of 29."""
    if not math.isfinite(number):
        return None
    fraction = Fraction(number).limit_denominator(10_000)
    top, bottom = fraction.numerator, fraction.denominator
    return fraction if all(n * bottom * number == n * top for n in range(1, 4096)) else None


def recipe_of(number: Any, log: SizeLog) -> Recipe | int | Fraction | None:
    """A number that an earlier run left in a cache counts as a plain one."""
    if isinstance(number, _Remembering) and number.log is log:
        return number.recipe
    return int(number) if isinstance(number, int) else exact_fraction(float(number))


def combined(name: str, left: Any, right: Any) -> Recipe | None:
    """The recipe for an operator's result, from those of its operands."""
    if left is None or right is None:
        return None
    depth = 1 + max(getattr(left, "depth", 0), getattr(right, "depth", 0))
    return Recipe(name, left, right, depth) if depth <= _DEEPEST else None


def product_of(shape: Sequence[int], log: SizeLog) -> int:
    product = shape[0] if shape else 1
    for size in shape[1:]:
        product = _worked_out("mul", product, size, int(product) * int(size), log)
    return product


_ON_SCALARS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "truediv",
    "floordiv": "floordiv",
    "mod": "mod",
}


def recipe_of_scalar(call: Invocation, result: Value, log: SizeLog) -> Recipe | None:
    """Some code works out sizes in tensors of one element, so that it can be exported."""
    operands = [
        (item.recipe or _number_in(item, log)) if isinstance(item, Value) else recipe_of(item, log)
        for item in call.args
        if isinstance(item, Value | int | float)
    ]
    if not any(isinstance(each, Recipe) for each in operands) or call.kwargs.get("rounding_mode"):
        return None
    if call.name in _COMPARISONS and len(operands) == 2 and log.events is not None:
        left, right = operands
        if left is not None and right is not None:
            log.events.append(Comparison(log.place("compare"), call.name, left, right, bool(result.known)))
            return combined(call.name, left, right)
    if call.name in _ON_SCALARS and len(operands) == 2:
        is_reflected = call.function.__name__.startswith("__r")
        return combined(_ON_SCALARS[call.name], *(operands[::-1] if is_reflected else operands))
    if call.name in ("ceil", "floor", "to", "long", "int", "float", "tensor", "as_tensor"):
        rounding = "floordiv" if call.name == "floor" or result.dtype in dtypes.INTEGERS else "mul"
        return combined("ceil" if call.name == "ceil" else rounding, operands[0], 1)
    return None


def _number_in(value: Value, log: SizeLog) -> Recipe | int | Fraction | None:
    is_real_scalar = value.known is not None and not value.axes and not value.known.is_complex()
    return recipe_of(value.known.item(), log) if is_real_scalar else None


def number_in(value: Value, number: Any, log: SizeLog) -> Any:
    """What `item()` gives for a constant."""
    return Measured(number, log, (), value.recipe) if value.recipe and type(number) is int else number


def _log_of(left: Any, right: Any) -> SizeLog | None:
    for number in left, right:
        if isinstance(number, _Remembering) and number.log.is_listening:
            return number.log
    return None


def _result(name: str, left: Any, right: Any, number: Any) -> Any:
    log = _log_of(left, right)
    return _worked_out(name, left, right, number, log) if log and isinstance(number, int | float) else number


def _worked_out(name: str, left: Any, right: Any, number: Any, log: SizeLog) -> Any:
    recipe = None if log.events is None else combined(name, recipe_of(left, log), recipe_of(right, log))
    axes = (*getattr(left, "axes", ()), *getattr(right, "axes", ()))
    if len(axes) > _MOST_AXES:
        axes = tuple(dict.fromkeys(axes))[-_MOST_AXES:]
    if isinstance(number, int):
        is_product = name == "mul" and all(getattr(each, "is_product", False) for each in (left, right))
        return Measured(number, log, axes, recipe, is_product)
    if recipe is None or log.events is None:
        return number
    log.events.append(Quotient(None, recipe))
    return Ratio(number, log, axes, recipe)


def _plain(number: Any) -> Any:
    return int.__int__(number) if isinstance(number, int) else float.__float__(number)


def _arithmetic(name: str, is_reflected: bool) -> Callable[..., Any]:
    work = getattr(operator, name)

    def method(self: Any, other: Any, *modulus: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        if modulus:
            return pow(_plain(left), _plain(right), *modulus)
        return _result(name, left, right, work(_plain(left), _plain(right)))

    return method


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    work = getattr(operator, name)

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        if log := _log_of(self, other):
            log.compare(name, self, other)
        return work(_plain(self), _plain(other))

    return method


for _name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow"):
    for _kind in Measured, Ratio:
        setattr(_kind, f"__{_name}__", _arithmetic(_name, is_reflected=False))
        setattr(_kind, f"__r{_name}__", _arithmetic(_name, is_reflected=True))
for _name in _COMPARISONS:
    for _kind in Measured, Ratio:
        setattr(_kind, f"__{_name}__", _comparison(_name))
