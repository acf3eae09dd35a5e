"""What the helpers of `functools`, `itertools`, `operator` and the like do with a size."""

from __future__ import annotations

import ast
import copy
import operator
from collections import OrderedDict
from functools import cache, lru_cache, partial, reduce
from itertools import accumulate, chain, combinations, repeat
from types import BuiltinFunctionType, FunctionType
from typing import Any

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.reading.parts import item_of, items_of
from modelviz.graphlib.frontends.torch.trace.reading.plain_numbers import ARITHMETIC, COMPARISONS, Numbers
from modelviz.graphlib.frontends.torch.trace.reading.seen import (
    ITEMS,
    UNREAD,
    Apply,
    Function,
    Named,
    Partial,
    Seen,
    holding,
    lengths_of,
    made_of,
    member_of,
    members_of,
    sources_of,
    tuple_of,
)

_MODULES = names("functools itertools operator heapq bisect statistics collections copy")
_SIGNS = {function: sign for sign, function in ARITHMETIC.items()} | {operator.pow: ast.Pow}
_FLATTEN = vars(chain)["from_iterable"]
_MOST_COMPARED = 16


def is_a_helper(callee: Any) -> bool:
    if isinstance(callee, type | BuiltinFunctionType | FunctionType):
        return home_of(callee).lstrip("_") in _MODULES or callee is filter
    return callee is _FLATTEN


def helper_called(
    numbers: Numbers, node: ast.Call, callee: Any, given: list[Seen], named: Named, apply: Apply
) -> Seen:
    if callee is OrderedDict and not given:
        return apply(dict, given, named)
    if not given:
        return Seen()
    first, *rest = given
    if callee in (cache, lru_cache) and callable(first.value):
        return first
    if callee is partial:
        return Seen(Partial(first.value, rest, named))
    if callee is operator.itemgetter and not rest:
        return Seen(Partial(operator.getitem, [], {"key": first}))
    if callee is operator.getitem:
        return item_of(numbers, node, first, next(iter([*rest, *named.values()]), Seen()))
    if callee in _SIGNS and len(given) == 2:
        return numbers.worked_out(node, _SIGNS[callee], *given)
    if callee.__name__ in COMPARISONS.values() and len(given) == 2:
        numbers.compare(node, callee.__name__, *given)
        return Seen()
    if callee in (operator.index, copy.copy, copy.deepcopy):
        return first.escaped() if first.is_number else first
    if callee is reduce and rest:
        return _totals(first.value, rest[0], rest[1:], apply)[-1]
    if callee is accumulate:
        function = next(iter(rest), named.get("func", Seen(operator.add))).value
        totals = _totals(function, first, [named["initial"]] if "initial" in named else [], apply)
        if first.value is ITEMS:
            return first
        return tuple_of(totals) if members_of(first) else holding(UNREAD, totals)
    if callee is repeat and rest:
        return numbers.range_of(node, rest)
    lists = members_of(first) if callee is _FLATTEN else given if callee is chain else []
    if lists and all(map(members_of, lists)):
        return tuple_of([member for each in lists for member in members_of(each)])
    return _whatever_it_does(numbers, node, [*given, *named.values()], apply)


def _totals(function: Any, items: Seen, start: list[Seen], apply: Apply) -> list[Seen]:
    members = members_of(items) or [member_of(items)] * 2
    return list(accumulate([*start, *members], lambda a, b: apply(function, [a, b], {})))


def _whatever_it_does(numbers: Numbers, node: ast.Call, given: list[Seen], apply: Apply) -> Seen:
    """It may call a function on any member, and compare any number or length with any other."""
    functions = [each for each in given if callable(each.value) or isinstance(each.value, Function)]
    data = [
        each.escaped() if each.is_number else each for each in given if not any(each is f for f in functions)
    ]
    counts = [items_of(numbers, node, each) for each in data]
    data = [count if count.sources else each for count, each in zip(counts, data)]
    if not sources_of(data):
        return Seen()
    members = [member for each in data for member in members_of(each) or [member_of(each)]]
    results = [apply(function.value, [member], {}) for function in functions for member in members]
    sizes = [each for each in (*counts, *filter(lambda each: each.is_number, data)) if each.sources]
    lengths = [Seen(length) for each in data for length in lengths_of(each.value)[:1] if sizes]
    held = [
        each._replace(value=leaf)
        for each in data
        for leaf in leaves(each.value)[:_MOST_COMPARED]
        if isinstance(leaf, int | float) or leaf is ITEMS or (leaf is UNREAD and each.sources)
    ]
    for a, b in chain(combinations(held, 2), ((size, length) for size in sizes for length in lengths)):
        numbers.compare(node, "lt", a, b)
    return made_of(ITEMS if sources_of(counts) else UNREAD, *data, *results)
