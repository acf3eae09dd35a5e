"""What becomes of a size in Python's arithmetic, `math`, NumPy, a range or a string.

We do the same sums with the `Measured` number, and note for symbolic/ a `Comparison` that was read, an `Edge` that
a run should pass, or an `Escape` where no formula can follow.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import combinations, product
from typing import Any

import numpy
import torch

from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.data import CHECK, Edge, Escape, Place, Recipe, Value
from modelviz.graphlib.frontends.torch.trace.measured import Ratio, SizeLog, recipe_of
from modelviz.graphlib.frontends.torch.trace.reading.seen import (
    COUNTER,
    ITEMS,
    TEXT,
    UNREAD,
    Fixed,
    Seen,
    lengths_of,
    made_of,
    sources_of,
)

CHOICES = names("min max minimum maximum amin amax clip")
_ROUNDINGS = names("int floor trunc ceil round rint int32 int64")
_SAME_NUMBER = names("float float32 float64 array asarray")
_OF_A_SHAPE = names("zeros ones empty full")
_MOST_MEMBERS = 16
_SHORT = 2
"""Some run has a loop of more turns than this."""
_LONG_STEP = 4
"""A step this many times the size is too long to search for a multiple of it."""

COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda a, b: a**b if type(b) is int and abs(b) < 64 else math.pow(a.real, b.real),
}


class Numbers:
    """For one look at the rest of a function. Each method takes the expression that it stands for."""

    def __init__(self, log: SizeLog, place: Place, value_of: Callable[[torch.Tensor], Value]) -> None:
        self._log, self._place, self._value_of = log, place, value_of
        self.only_checks = False
        """The expression is the condition of an `assert`, or of a `raise`."""

    def shape_of(self, x: torch.Tensor | Value, node: ast.expr) -> Any:
        if isinstance(x, torch.nn.Parameter):  # a lazy one has no shape yet
            return UNREAD if torch.nn.parameter.is_lazy(x) else tuple(x.shape)
        return tuple(self._log.read(x if isinstance(x, Value) else self._value_of(x), self._at(node, "read")))

    # Arithmetic

    def worked_out(self, node: ast.expr, sign: type, a: Seen, b: Seen) -> Seen:
        if a.is_number and b.is_number and sign in ARITHMETIC:
            with suppress(ArithmeticError, ValueError):
                return self._of_numbers(node, sign, a, b)
        if a.value is TEXT or b.value is TEXT or (isinstance(a.value, str) and sign is ast.Mod):
            return self.text(a, b)
        if sign is ast.Add and all(isinstance(each.value, tuple | list | Fixed) for each in (a, b)):
            is_known = not any(isinstance(each.value, Fixed) for each in (a, b))
            return made_of((*a.value, *b.value) if is_known else UNREAD, a, b)
        for one, other in (a, b), (b, a):
            if one.value is COUNTER or one.value is ITEMS:
                if sign in (ast.FloorDiv, ast.Mod, ast.Div) and one.value is COUNTER:
                    self._pass(node, one, other.value)
                return one
            if sign is ast.Mult and isinstance(one.value, tuple | list | str) and other.is_number:
                if type(other.value) is int and not (one.sources or other.sources):
                    return Seen(Fixed((len(one.value) * other.value,)))
                return self.range_of(node, [other])
        # With anything else, such as a tensor in `total / len(x)`, the result is likely no number.
        return made_of(UNREAD, a, b) if all(each.sources or each.is_number for each in (a, b)) else Seen()

    def _of_numbers(self, node: ast.expr, sign: type, a: Seen, b: Seen) -> Seen:
        result = made_of(ARITHMETIC[sign](a.value, b.value), a, b)
        if result.is_opaque or not getattr(result.value, "recipe", None):  # as for `n ** 0.5`
            sources = sources_of([a.escaped(), b.escaped()])
            result = Seen(result.value.real, sources, bool(sources))
            if sign in (ast.FloorDiv, ast.Mod):
                self._lose(node, result, result.value if sign is ast.FloorDiv else None)
        elif result.sources and sign in (ast.FloorDiv, ast.Mod):
            self._try_each_step(node, a.value / b.value)
        return result

    def called(self, node: ast.Call, name: str, function: Any, given: Sequence[Seen]) -> Seen:
        """A function of `math` or NumPy, or one of Python's that takes numbers."""
        given = [each.escaped() for each in given]
        if not (sources := sources_of(given)):
            if name == "arange":
                return self.range_of(node, given)
            if name in _OF_A_SHAPE and given and all(type(n) is int for n in leaves(given[0].value)):
                return Seen(Fixed(tuple(leaves(given[0].value))))
            is_plain = name in _ROUNDINGS | _SAME_NUMBER and len(given) == 1 and given[0].is_number
            return self._evaluated(function, given) if is_plain else Seen()
        first = given[0]
        if name in CHOICES:
            return self.chosen(node, name, given)
        if name in _SAME_NUMBER and first.value is not TEXT:
            return first
        if name in _ROUNDINGS and len(given) == 1:
            return self._rounded(node, name, first)
        is_a_shape = isinstance(first.value, tuple | list) and all(isinstance(n, int) for n in first.value)
        if name == "prod" and is_a_shape and len(given) == 1:
            return first._replace(value=math.prod(first.value))
        if name == "fmod" and len(given) == 2:
            return self.worked_out(node, ast.Mod, *given)
        if name == "arange":
            return self.range_of(node, given)
        is_pythons = getattr(function, "__module__", None) in ("math", "builtins")
        if not (is_pythons or isinstance(function, numpy.ufunc)):
            return Seen(ITEMS, sources)
        if any(each.value is ITEMS or each.value is COUNTER for each in given):
            return Seen(first.value if first.value is COUNTER else ITEMS, sources)
        return self.opaque(node, function, given)

    def opaque(self, node: ast.expr, function: Any, given: Sequence[Seen]) -> Seen:
        """A function that no formula has."""
        sources = sources_of(given)
        result = Seen(self._evaluated(function, given).value, sources, bool(sources))
        if type(result.value) is int:  # as from `gcd`
            self._lose(node, result, result.value)
        return result

    def _evaluated(self, function: Any, given: Sequence[Seen]) -> Seen:
        if all(each.is_number for each in given):
            with suppress(ArithmeticError, TypeError, ValueError), numpy.errstate(all="ignore"):
                result = function(*[each.value.real for each in given])
                return Seen(result.item() if isinstance(result, numpy.generic) else result)
        return Seen()

    def _rounded(self, node: ast.expr, name: str, number: Seen) -> Seen:
        if isinstance(number.value, int) or number.value is COUNTER or number.value is ITEMS:
            return number
        if isinstance(number.value, Ratio) and not number.is_opaque:
            is_nearest = name in ("round", "rint")
            self._try_each_step(node, number.value, is_nearest)
            rounding: Any = math.ceil if name == "ceil" else math.floor
            return number._replace(value=rounding(number.value + 0.5 if is_nearest else number.value))
        whole = self._evaluated({"ceil": math.ceil, "round": round}.get(name, int), [number]).value
        self._lose(node, number, None if whole is UNREAD else whole)
        return Seen(whole, number.sources, True)

    def chosen(self, node: ast.expr, name: str, given: Sequence[Seen]) -> Seen:
        if len(given) == 1 and isinstance(given[0].value, tuple | list):
            given = [given[0]._replace(value=each) for each in given[0].value[:_MOST_MEMBERS]]
        elif len(given) == 1 and given[0].is_unread:
            self._lose(node, given[0])
        for a, b in combinations(given, 2):
            self.compare(node, "lt", a, b)
        if name == "clip" or not given or not all(each.is_number for each in given):
            is_a_count = any(each.value is COUNTER or each.value is ITEMS for each in given)
            return made_of(COUNTER if is_a_count else UNREAD, *given)
        choose = min if "min" in name else max
        return made_of(choose((each.value for each in given), key=lambda n: n.real), *given)

    def element(self, node: ast.expr, constant: Value, number: float) -> Seen:
        """As from `item()`."""
        self._note(Escape(self._at(node, "item"), constant, is_a_size=True))
        return Seen(number, (constant,), True)

    # Sequences and strings

    def range_of(self, node: ast.expr, given: Sequence[Seen]) -> Seen:
        given = [each.escaped() for each in given]
        if not (sources := sources_of(given)) or len(given) > 3:
            is_fixed = all(type(each.value) is int for each in given)
            with suppress(TypeError, ValueError):
                return Seen(range(*(each.value for each in given))) if is_fixed else Seen()
            return Seen()
        start, stop, step = (*[Seen(0)] * (len(given) == 1), *given, Seen(1))[:3]
        turns = made_of(UNREAD, *given)
        if all(each.is_number for each in given) and step.value.real and not turns.is_opaque:
            count = (stop.value - start.value) / step.value if len(given) > 1 else stop.value
            if abs(step.value.real) > _SHORT:
                self._try_each_step(node, count)
            elif getattr(getattr(count, "recipe", None), "name", "read") != "read":
                self._seek(node, "gt", count, _SHORT)
            sources = sources_of([turns, Seen(count).escaped()])
        elif not step.is_number and step.value is not COUNTER:
            self._lose(node, turns)
        return Seen(ITEMS, sources)

    def sliced(self, node: ast.expr, items: Seen, ends: Iterable[Seen]) -> Seen:
        for end in ends:
            self._pass(node, items, end.value)
        return items

    def cut(self, node: ast.expr, lengths: Sequence[int], ends: Sequence[Seen]) -> Seen:
        """A slice stops at the end of its sequence, and the run doesn't see that even for a `Measured` number."""
        ends = [end.escaped() for end in ends]
        for end, length in product(ends, lengths):
            if end.is_number and not end.is_opaque and end.sources:
                self._seek(node, "gt", end.value if end.value.real >= 0 else 0 - end.value, length)
            else:
                self.compare(node, "lt", end, Seen(length))
        return made_of(ITEMS, *ends)

    def text(self, *parts: Seen) -> Seen:
        sources = sources_of(each.escaped() for each in parts)
        return Seen(TEXT, sources, True) if sources else Seen()

    def length_of(self, node: ast.expr, items: Seen) -> Seen:
        if items.value is TEXT:
            self._lose(node, items)
        if items.value is ITEMS:
            return items._replace(value=COUNTER)
        is_sized = type(items.value) in (tuple, list, dict, torch.Size)
        return Seen(len(items.value)) if is_sized else Seen(next(iter(lengths_of(items.value)), UNREAD))

    # Decisions

    def compare_with_members(self, node: ast.expr, size: Seen, members: Seen) -> None:
        table = members.value
        if table is ITEMS or table is TEXT:
            self.compare(node, "lt", size, members)
        elif not size.sources:
            return
        elif isinstance(table, range):
            self.compare(node, "ge", size, Seen(table.start))
            self.compare(node, "lt", size, Seen(table.stop))
        elif size.value is TEXT and isinstance(table, dict):
            if not all(isinstance(each, torch.Tensor) for each in leaves(dict(table))):  # or it is a cache
                self._lose(node, size)
        elif isinstance(table, set | frozenset | dict | tuple | list) and size.value is not TEXT:
            numbers = sorted({each.real for each in leaves(list(table)) if isinstance(each, int)})
            for part in leaves(size.value):
                for number in numbers[:_MOST_MEMBERS]:
                    self.compare(node, "eq", size._replace(value=part), Seen(number))
            if len(numbers) > _MOST_MEMBERS:
                self.compare(node, "eq", size, Seen())
        else:
            self.compare(node, "eq", size, Seen())

    def compare(self, node: ast.expr, name: str, a: Seen, b: Seen) -> None:
        if not (a.sources or b.sources):
            return
        both = made_of(UNREAD, a, b)
        for one, other in (a, b), (b, a):
            if one.value is COUNTER or one.value is ITEMS:
                self._pass(node, one, other.value, name in ("eq", "ne"))
                return
        if a.value is TEXT or b.value is TEXT:
            self._lose(node, both)
            return
        pairs = zip(a.value, b.value) if isinstance(a.value, tuple) and isinstance(b.value, tuple) else None
        for left, right in pairs or [(a.value, b.value)]:
            action = f"{name} {right if type(right) is int else ''}{CHECK * self.only_checks}"
            is_read = isinstance(left, int | float) and isinstance(right, int | float) and not both.is_opaque
            if is_read and (type(left), type(right)) == (int, int):
                continue
            is_read = is_read and self._log.compare(name, left, right, self._at(node, action))
            if not (is_read or any(isinstance(each, str | None | torch.Tensor) for each in (left, right))):
                self._lose(node, both)

    # Notes for symbolic/

    def _pass(self, node: ast.expr, count: Seen, limit: Any, may_equal: bool = False) -> None:
        """Asks for a run in which `count` gets past the plain number `limit`."""
        if type(limit) is int and abs(limit) > _SHORT:
            for size in count.sources:
                self._seek(node, "gt", size, abs(limit) + 1)
                if may_equal:
                    self._seek(node, "eq", size, limit)

    def _try_each_step(self, node: ast.expr, quotient: Any, is_nearest: bool = False) -> None:
        """Asks for the runs that tell `n // 4096` from a constant, and from the other ways to round."""
        self._seek(node, "gt", quotient, _SHORT)
        for part in (0, 0.5, 1.5) if is_nearest else (0,):  # a half is rounded to the even side
            if abs(quotient.real) < 1 / _LONG_STEP:
                self._seek(node, "eq", quotient, 2 + part)
            else:
                self._seek(node, "eq", quotient % (2 if part else 1), part)

    def _seek(self, node: ast.expr, name: str, size: Any, limit: float) -> None:
        left = recipe_of(size, self._log) if isinstance(size, int | float) else None
        right = recipe_of(limit, self._log)
        if isinstance(left, Recipe) and right is not None:
            self._note(Edge(self._at(node, f"{name} {limit}"), name, left, right))

    def _lose(self, node: ast.expr, seen: Seen, number: float | None = None) -> None:
        for source in seen.sources:
            origin = source if isinstance(source, Value) else recipe_of(source, self._log)
            if isinstance(origin, Recipe | Value):
                self._note(Escape(self._at(node, "lost"), origin, number))

    def _note(self, event: Edge | Escape) -> None:
        if self._log.events is not None and not self.only_checks:
            self._log.events.append(event)

    def _at(self, node: ast.expr, action: str) -> Place:
        return self._place._replace(action=f"{action} {node.lineno}:{node.col_offset}")
