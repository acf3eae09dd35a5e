"""Reads arithmetic that users type, such as `4*width + 1`. The text is parsed, never run."""

from __future__ import annotations

import ast
import math
import operator
import warnings
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size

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
_SYNTAX = "write numbers and names, joined by + - * // % and brackets"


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
            return -value if isinstance(sign, ast.USub) else value
        case ast.BinOp(op=ast.Pow()):
            raise BadValue(f"{quote(text)} uses **, which expressions don't have", _SYNTAX)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _apply(op, _walk(left, text, lookup), _walk(right, text, lookup), text)
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_] as arguments, keywords=[]):
            operands = [whole(_walk(argument, text, lookup), text) for argument in arguments]
            return reduce(sizes.minimum if name == "min" else sizes.maximum, operands)
    raise BadValue(f"{quote(text)} is not a number or an expression", _SYNTAX)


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
