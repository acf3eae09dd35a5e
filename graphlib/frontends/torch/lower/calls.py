"""Lowers one call, or all the calls that make up a node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower import arithmetic, indexing, layers, layout, sequences
from modelviz.graphlib.frontends.torch.lower.table import LOWERINGS, Array, sizes_from, step
from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.data import Call, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import Measured
from modelviz.graphlib.ir.lowering import Given, Lowering, NoRule, Operand, Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ops.unnamed import Triangular
from modelviz.graphlib.shapes.dtypes import INTEGERS
from modelviz.graphlib.shapes.sizes import Size

__all__ = ["arithmetic", "indexing", "layers", "layout", "sequences"]  # importing them fills the table

_PLAIN = (Value, int, bool, float, str, type(None))
_TAKE_SIZES = names("pad getitem view reshape narrow expand")
"""They take a tensor of one element in place of a size."""


def with_sizes(call: Invocation, items: Sequence[Any]) -> Invocation:
    """`call` with `items` in place of its arguments, which are counted as `leaves` counts them."""
    args, kwargs = _rebuilt((call.args, call.kwargs), iter(items))
    return replace(call, args=args, kwargs=kwargs)


def arguments_of(call: Invocation) -> list[Any]:
    """The leaves of the arguments, with a plain `int` for whatever stands for a whole number."""
    items = [item if type(item) in _PLAIN else _plain(item) for item in leaves((call.args, call.kwargs))]
    if call.name in _TAKE_SIZES:
        for at in range(1, len(items)):
            item = items[at]
            if (
                isinstance(item, Value)
                and not item.axes
                and item.known is not None
                and item.dtype in INTEGERS
            ):
                items[at] = int(item.known)
    return items


def with_numbers(call: Invocation) -> Invocation:
    """`call`, ready to be lowered, with the sizes that it had in the run."""
    items = arguments_of(call)
    arrays = [Array(call, item, item.shape) if isinstance(item, Value) else item for item in items]
    return with_sizes(call, arrays)


def _plain(item: Any) -> Any:
    return int(item) if isinstance(item, Integral) else item


def _rebuilt(tree: Any, items: Iterator[Any]) -> Any:
    if isinstance(tree, list):
        return [_rebuilt(each, items) for each in tree]
    if isinstance(tree, tuple):
        return tuple([_rebuilt(each, items) for each in tree])
    if isinstance(tree, dict):
        return {key: _rebuilt(each, items) for key, each in tree.items()}
    if isinstance(tree, slice):
        return slice(next(items), next(items), next(items))
    return next(items)


def lower_call(call: Invocation) -> Lowering | None:
    """`call` comes from `with_sizes`. A `Given` in the result counts the call's tensors."""
    rule = LOWERINGS.get(call.stem)
    if rule is None or call.is_malformed:
        return None
    try:
        result = rule(call)
    except NoRule:
        return None
    if result is None:
        return None
    results = result if isinstance(result, list) else [result]
    return [each.given if isinstance(each, Array) else each for each in results]


def lower_node(
    node: Call,
    prepared: Callable[[Invocation], Invocation | None],
    shape_of: Callable[[Value], Sequence[Size]],
) -> Lowering | None:
    """What gives each output of `node`, in terms of its inputs. None if one of them can't be said."""
    made: dict[Value, Step | Given | None] = {value: Given(slot) for slot, value in enumerate(node.inputs)}

    def source_of(value: Value) -> Step | Given | None:
        if value in made:
            return made[value]
        if value.same_as:
            return source_of(value.same_as)
        if value.source not in (None, node) or (value.source and value.weight is None):
            return None
        options = {"shape": tuple(shape_of(value)), "dtype": value.dtype}
        if value.triangle:
            made[value] = step(Triangular, entries=value.triangle, **options)
        else:
            made[value] = step(ops.Constant if value.weight is None else ops.Param, **options)
        return made[value]

    for call in node.invocations:
        ready = None if call.has_failed else prepared(call)
        lowering = (ready and lower_call(ready)) or ()
        if len(lowering) != len(call.outputs):
            continue
        if call.stem in ("view", "reshape") and isinstance(first := lowering[0], Step):
            lowering = [first._replace(sizes_read_from=_sizes_read_from(call))]
        done: dict[Op, tuple[Operand, ...]] = {}
        try:
            made.update(zip(call.outputs, [_bound(each, call, source_of, done) for each in lowering]))
        except NoRule:
            continue
    results = [source_of(value) for value in node.outputs]
    return None if None in results else [each for each in results if each is not None]


def _bound(
    operand: Any, call: Invocation, source_of: Callable[[Value], Any], done: dict[Op, tuple[Operand, ...]]
) -> Any:
    """`operand`, with what gives each of the call's tensors in place of its `Given`."""
    if isinstance(operand, Given):
        if (source := source_of(call.values[operand.slot])) is None:
            raise NoRule
        return source
    if not isinstance(operand, Step):
        return operand
    if operand.op not in done:
        done[operand.op] = tuple([_bound(each, call, source_of, done) for each in operand.inputs])
    return operand._replace(inputs=done[operand.op])


def _sizes_read_from(call: Invocation) -> tuple[frozenset[int] | None, ...]:
    x = call.values[0]
    axes = x.axes

    def sources(size: Any) -> frozenset[int] | None:
        if not isinstance(size, Measured):
            return None
        is_sure = size.read_from is x  # elsewhere an axis is followed by its size, which two may share
        places = [
            axes.index(axis)
            for axis in size.axes
            if axis in axes and (is_sure or x.shape.count(axis.size) == 1)
        ]
        if not size.is_product:
            return frozenset()
        return frozenset(places) if places and prod(axes[at].size for at in places) == size else None

    return tuple(map(sources, sizes_from(call, 1, "shape", "size")))
