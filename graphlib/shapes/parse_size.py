"""Reads arithmetic that users type, such as `4*width + 1`. The text is parsed, never run."""

from __future__ import annotations

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias, cast

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Atom, Expr, Size

Number: TypeAlias = Size | float
Lookup: TypeAlias = Callable[[str], Number]

ANY_SIZE = frozenset({"?", "null", "none", "nil", "~", "-1"})

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Number]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Div: operator.truediv,
}
_SYNTAX = "write numbers and names, joined by + - * // % ** and brackets, or min(), max() and sqrt()"
_HIGHEST_POWER = 64


class Formula(Expr):
    """Arithmetic on a size that is not known until the check. It stays text, and is read again then.

    >>> evaluate("sqrt(2*(n + 1)) / 4", Formula.of)
    sqrt(2*(n + 1))/4
    """

    __slots__ = ()

    @classmethod
    def of(cls, text: str) -> Formula:
        formula = cls({(Atom(text, "name"),): 1}, text)
        formula._text = text
        return formula

    @property
    def names(self) -> frozenset[str]:
        return frozenset(re.findall(r"(?<![\w.])[^\W\d]\w*\b(?!\()", self.key))


class Items(BadValue):
    """What a lookup raises for a list. It is a fault unless the list is being indexed."""

    def __init__(self, name: str, items: Sequence[object]) -> None:
        super().__init__(f"the var {quote(name)} is a list, not a number", f"pick one item, as in {name}[0]")
        self.items = items


def evaluate(text: str, lookup: Lookup = sizes.symbol) -> Number:
    """The value of `text`, with `lookup` giving the value of each name.

    >>> evaluate("2*(seq + 1) - 1"), evaluate("50_257"), evaluate("1e-5")
    (2*seq + 1, 50257, 1e-05)
    """
    text = text.strip()
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise BadValue(
            f"an expression may have at most {limits.EXPRESSION_CHARACTERS} characters", code="limit"
        )
    if text.isdecimal():
        return _bounded(int(text))
    if text.isidentifier():
        return lookup(text)
    try:
        return _walk(_parse(text), text, lookup)
    except ZeroDivisionError:
        raise BadValue(f"{quote(text)} divides by zero") from None


def whole(number: Number, text: object) -> Size:
    """`number` as a size; `8.0` is 8, and `2.5` is refused."""
    if not isinstance(number, float):
        return number
    if not number.is_integer():
        hint = "use // to divide and round down" if "/" in str(text) else None
        raise BadValue(f"{quote(text)} is not a whole number", hint)
    _bounded(number := int(number))
    return number


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise BadValue(f"{quote(text)} is not a number or an expression", _SYNTAX) from None


def _walk(node: ast.expr, text: str, lookup: Lookup) -> Number:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return _bounded(number)
        case ast.Name(id=name) if name != "_" and name.lower() not in ANY_SIZE:
            return lookup(name)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            value = _walk(operand, text, lookup)
            if isinstance(value, Formula):
                return _deferred(ast.UnaryOp(sign, _tree(value)))
            return -value if isinstance(sign, ast.USub) else value
        case ast.BinOp(left=left, op=op, right=right) if type(op) in (*_OPERATORS, ast.Pow):
            a, b = _walk(left, text, lookup), _walk(right, text, lookup)
            if isinstance(a, Formula) or isinstance(b, Formula):
                return _deferred(ast.BinOp(_tree(a), op, _tree(b)))
            return _power(a, b, text) if isinstance(op, ast.Pow) else _apply(op, a, b, text)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if (
            len(arguments) > 1 if name in ("min", "max") else (name, len(arguments)) == ("sqrt", 1)
        ):
            operands = [_walk(argument, text, lookup) for argument in arguments]
            if any(isinstance(operand, Formula) for operand in operands):
                return _deferred(ast.Call(ast.Name(name), list(map(_tree, operands)), []))
            if name == "sqrt":
                return _root(operands[0], text)
            extreme = sizes.minimum if name == "min" else sizes.maximum
            return reduce(extreme, (whole(operand, text) for operand in operands))
        case ast.Subscript():
            return _item(node, text, lookup)
    raise BadValue(f"{quote(text)} is not a number or an expression", _SYNTAX)


def _tree(number: Number) -> ast.expr:
    return _parse(number.key if isinstance(number, Expr) else repr(number))


def _deferred(node: ast.expr) -> Formula:
    text = re.sub(r" ([*/]+) ", r"\1", ast.unparse(node))
    if len(text) > limits.EXPRESSION_CHARACTERS:
        limit = limits.EXPRESSION_CHARACTERS
        raise BadValue(f"an expression may have at most {limit} characters, vars filled in", code="limit")
    return Formula.of(text)


def _power(base: Number, exponent: Number, text: str) -> Number:
    if isinstance(exponent, Expr) or isinstance(base, Expr):
        if not isinstance(exponent, int) or not 0 <= exponent <= _HIGHEST_POWER:
            raise BadValue(f"in {quote(text)}, a named size can only be raised to a small whole number")
        return reduce(lambda a, b: _apply(ast.Mult(), a, b, text), [base] * exponent, cast(Number, 1))
    try:
        if isinstance(exponent, int) and exponent > _HIGHEST_POWER and abs(base) > 1:
            base = float(base)  # a whole number that large is past the limit, and slow to work out
        result = base**exponent
    except OverflowError:
        raise BadValue(f"{quote(text)} is too large", code="limit") from None
    if isinstance(result, complex):
        raise BadValue(f"{quote(text)} takes a root of a negative number")
    return _bounded(result)


def _root(number: Number, text: str) -> Number:
    if isinstance(number, Expr):
        halves = {factors[::2]: math.isqrt(abs(n)) for factors, n in number.terms.items()}
        if number is UNKNOWN or (root := sizes.from_terms(halves)) * root == number:
            return number if number is UNKNOWN else root
        raise BadValue(f"{quote(text)} takes the root of {number}, which may not be a whole number")
    if number < 0:
        raise BadValue(f"{quote(text)} takes a root of a negative number")
    return math.sqrt(number)


def _item(node: ast.Subscript, text: str, lookup: Lookup) -> Number:
    """One number of a list var. An item that is itself a list is raised, as a lookup raises the var."""
    name = ast.unparse(node.value)
    try:
        held = _walk(node.value, text, lookup)
    except Items as found:
        items = found.items
    else:
        if lookup == Formula.of:  # nothing is looked up yet
            return _deferred(ast.Subscript(_tree(held), node.slice))
        raise BadValue(f"{quote(name)} is not a var that holds a list, so it can't be indexed")
    index = whole(_walk(node.slice, text, lookup), text)
    if not isinstance(index, int) or not -len(items) <= index < len(items):
        raise BadValue(f"{name} has no item {index}", f"it has {len(items)}, and they count from 0")
    return number_in(items[index], ast.unparse(node))


def number_in(value: object, name: str) -> Number:
    """The number that the var `name` holds."""
    if isinstance(value, str):
        return evaluate(value)
    if isinstance(value, list | tuple):
        raise Items(name, value)
    if isinstance(value, bool) or not isinstance(value, int | float | Expr):
        raise BadValue(f"the var {quote(name)} is {quote(value)}, not a number")
    return value


def _apply(op: ast.operator, a: Number, b: Number, text: str) -> Number:
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return _bounded(_OPERATORS[type(op)](a, b))
    a, b = whole(a, text), whole(b, text)
    if b == 0 and isinstance(op, ast.FloorDiv | ast.Mod | ast.Div):
        raise ZeroDivisionError
    result = sizes.exact_quotient(a, b) if isinstance(op, ast.Div) else _OPERATORS[type(op)](a, b)
    if result is None:
        message = f"{quote(text)} is read as a division, which may not give a whole number"
        raise BadValue(message, "use // to divide and round down")
    if result is UNKNOWN and UNKNOWN not in (a, b):
        limit = limits.EXPRESSION_CHARACTERS
        raise BadValue(
            f"{quote(text)} multiplies out to more than the limit of {limit} characters", code="limit"
        )
    return result


def _bounded(number: Number) -> Number:
    if isinstance(number, int) and abs(number) > limits.SIZE:
        raise BadValue(f"a whole number may be at most {limits.SIZE:,}", code="limit")
    if isinstance(number, float) and math.isnan(number):
        raise BadValue("the result is not a number")
    return number
