"""What Python's own functions and methods give. They have no source of the user's to read."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy
import torch

from modelviz.graphlib.frontends.torch.trace.reading.parts import item_of, items_of, shape_of
from modelviz.graphlib.frontends.torch.trace.reading.plain_numbers import CHOICES, Numbers
from modelviz.graphlib.frontends.torch.trace.reading.seen import (
    COUNTER,
    ITEMS,
    TEXT,
    UNREAD,
    Fixed,
    Named,
    Seen,
    holding,
    lengths_of,
    made_of,
    member_of,
    members_of,
)

_OF_NUMBERS = (int, float, abs, round, pow)
_OF_ITEMS = (list, tuple, set, sorted, reversed, enumerate, zip)

Apply: TypeAlias = Callable[[Any, list[Seen], Named], Seen]
"""Says what a function gives for these arguments."""


def method_called(numbers: Numbers, node: ast.Call, name: str, owner: Seen, given: list[Seen]) -> Seen | None:
    """None if it is no method of a tensor, a size, a shape, a sequence or a string."""
    value = owner.value
    if name == "size" and isinstance(value, torch.Tensor):
        shape = shape_of(numbers, node, owner)
        return item_of(numbers, node, shape, given[0]) if given else shape
    if value is TEXT or isinstance(value, str):
        return numbers.text(owner, *given)
    if name == "get" and isinstance(value, dict) and given:
        numbers.compare_with_members(node, given[0], owner)
    elif value is ITEMS:
        return owner._replace(value=COUNTER) if name in (*CHOICES, "sum") else owner
    elif isinstance(value, tuple) and (name in ("numel", "prod") or name in CHOICES):
        return numbers.called(node, name.replace("numel", "prod"), None, [owner])
    elif isinstance(value, tuple) and name in ("tolist", "astype"):
        return owner
    elif owner.is_number and name in ("bit_length", "bit_count", "is_integer"):
        return numbers.opaque(node, getattr(type(value.real), name, None), [owner.escaped()])
    elif owner.is_number and name == "item":
        return owner
    else:
        return None
    return Seen()


def builtin_called(numbers: Numbers, node: ast.Call, callee: Any, given: list[Seen], apply: Apply) -> Seen:
    first = given[0] if given else Seen()
    if callee is len and isinstance(first.value, torch.Tensor):
        return item_of(numbers, node, shape_of(numbers, node, first), Seen(0)).escaped()
    if callee is len:
        return numbers.length_of(node, first)
    if callee is range:
        return numbers.range_of(node, given)
    if callee is map and len(given) == 2:
        members = members_of(given[1])
        turns = [apply(first.value, [each], {}) for each in members or [member_of(given[1])]]
        if members:
            return holding(tuple(each.value for each in turns), turns)
        return given[1] if given[1].value is ITEMS else holding(UNREAD, turns)
    if callee is next:
        return member_of(first)
    if first.is_unread and len(given) == 1 and callee in (sum, iter, *_OF_ITEMS):
        return first
    if callee in (min, max):
        return numbers.chosen(node, callee.__name__, given)
    if callee is divmod and len(given) == 2:
        parts = [numbers.worked_out(node, sign, *given) for sign in (ast.FloorDiv, ast.Mod)]
        return holding(tuple(each.value for each in parts), parts)
    if callee in (sum, sorted) and isinstance(first.value, tuple) and first.sources:
        members = [first._replace(value=each) for each in first.value]
        if callee is sum:
            return reduce(partial(numbers.worked_out, node, ast.Add), members, Seen(0))
        numbers.chosen(node, "min", members)
    if callee in (str, repr, format):
        return numbers.text(*given)
    if callee in (list, tuple) and isinstance(first.value, tuple | range | Fixed):
        return first
    if callee in _OF_ITEMS:
        items = made_of(ITEMS, *(items_of(numbers, node, each) for each in given))
        for length in (length for each in given for length in lengths_of(each.value)[:1]):
            numbers.sliced(node, items, [Seen(length)])  # `zip` ends with the shortest
        return items if items.sources else holding(UNREAD, given)
    is_of_numbers = callee in _OF_NUMBERS or isinstance(callee, numpy.ufunc)
    if is_of_numbers or getattr(callee, "__module__", None) == "math":
        return numbers.called(node, callee.__name__, callee, given)
    return Seen()
