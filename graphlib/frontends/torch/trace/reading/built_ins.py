"""What Python's built-in functions and methods give. They have no source of the user's to read."""

from __future__ import annotations

import ast
from functools import partial, reduce
from typing import Any

import numpy
import torch

from modelviz.graphlib.frontends.torch.trace.reading.parts import item_of, items_of, shape_of
from modelviz.graphlib.frontends.torch.trace.reading.plain_numbers import CHOICES, Numbers
from modelviz.graphlib.frontends.torch.trace.reading.seen import (
    COUNTER,
    ITEMS,
    TEXT,
    UNREAD,
    Apply,
    Fixed,
    Named,
    Seen,
    holding,
    lengths_of,
    made_of,
    member_of,
    members_of,
    tuple_of,
)

_OF_NUMBERS = (int, float, abs, round, pow)
_OF_ITEMS = (list, tuple, set, sorted, reversed, enumerate, zip)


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
    elif name == "values" and isinstance(value, dict):
        return owner._replace(value=tuple(dict.values(value)))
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


def builtin_called(
    numbers: Numbers, node: ast.Call, callee: Any, given: list[Seen], named: Named, apply: Apply
) -> Seen:
    first = given[0] if given else Seen()
    if callee is len and isinstance(first.value, torch.Tensor):
        return item_of(numbers, node, shape_of(numbers, node, first), Seen(0)).escaped()
    if callee is len:
        return numbers.length_of(node, first)
    if callee is range:
        return numbers.range_of(node, given)
    if callee is map and (lists := given[1:]):
        if rows := list(zip(*map(members_of, lists))):
            return tuple_of([apply(first.value, list(row), {}) for row in rows])
        turn = apply(first.value, list(map(member_of, lists)), {})
        return next((each for each in lists if each.value is ITEMS), holding(UNREAD, [turn]))
    if callee is dict and not given and None not in named:
        return holding({name: each.value for name, each in named.items()}, list(named.values()))
    if callee is next:
        return member_of(first)
    if first.is_unread and len(given) == 1 and callee in (sum, iter, *_OF_ITEMS):
        return first
    if callee is slice and given:
        return holding(slice(*(each.value for each in given[:3])), given)
    if callee in (min, max, sorted) and "key" in named:
        keys = [apply(named["key"].value, [each], {}) for each in members_of(first) or given]
        numbers.chosen(node, "min", keys)
    if callee in (min, max):
        return numbers.chosen(node, callee.__name__, given)
    if callee is divmod and len(given) == 2:
        parts = [numbers.worked_out(node, sign, *given) for sign in (ast.FloorDiv, ast.Mod)]
        return tuple_of(parts)
    if callee in (sum, sorted) and isinstance(first.value, tuple) and first.sources:
        members = [first._replace(value=each) for each in first.value]
        if callee is sum:
            return reduce(partial(numbers.worked_out, node, ast.Add), members, Seen(0))
        numbers.chosen(node, "min", members)
    if callee in (str, repr, format):
        return numbers.text(*given)
    if callee in (list, tuple, torch.Size) and isinstance(first.value, tuple | range | Fixed):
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
