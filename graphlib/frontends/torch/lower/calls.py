"""Lowers one call, or all the calls that make up a node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from numbers import Integral, Real
from typing import Any

from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.lowered import infer_lowering
from modelviz.graphlib.frontends.torch.dialect import DIALECT
from modelviz.graphlib.frontends.torch.lower import (
    elementwise,
    images,
    indexing,
    layers,
    layout,
    losses,
    products,
    reductions,
    sequences,
    sources,
)
from modelviz.graphlib.frontends.torch.lower.table import (
    LOWERINGS,
    MULTIPLYING,
    Array,
    TrialFloat,
    apply_rule,
    listed,
)
from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.data import Call, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import Measured
from modelviz.graphlib.ir.lowering import Given, Lowering, NoRule, Operand, Step
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ops.unnamed import AlsoReads, Shaped
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import INTEGERS
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.tensor import Tensor, tensor

# Importing these fills the table.
__all__ = [
    "elementwise", "images", "indexing", "layers", "layout", "losses", "products", "reductions", "sequences", "sources",
]  # fmt: skip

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
    return int(item) if isinstance(item, Integral) else float(item) if isinstance(item, Real) else item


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
        return [each.given if isinstance(each, Array) else each for each in apply_rule(rule, call)] or None
    except NoRule:
        return None


def templates_of(call: Invocation, items: Sequence[Any]) -> list[Tensor]:
    """One for each of the call's tensors, with the sizes that it has among `items`, the leaves of the arguments."""
    shapes = {x.value: x.shape for x in items if isinstance(x, Array)}
    return [tensor(value.dtype, shapes.get(value) or value.shape) for value in call.values]


def multiplies(call: Invocation) -> bool:
    return LOWERINGS.get(call.stem) in MULTIPLYING and not call.has_failed


def multiply_adds(call: Invocation) -> Size:
    """What our ops count for `call`, which comes from `with_sizes`."""
    lowering = lower_call(call)
    if lowering is None:
        return UNKNOWN
    items = leaves((call.args, call.kwargs))
    given = [size for item in items for size in (item.shape if isinstance(item, Array) else [item])]
    symbols = {
        name: sizes.symbol(name) for size in given if isinstance(size, Expr) for name in sizes.names_in(size)
    }
    c = Check(
        Run(Model("", dialect=DIALECT), symbols), Node("", Op(), has_error=True), templates_of(call, items)
    )
    c.size_guessed = False
    infer_lowering(c, lowering)
    return c.multiply_adds


def lower_node(
    node: Call,
    prepared: Callable[[Invocation], Invocation | None],
    shape_of: Callable[[Value], Sequence[Size]],
    stored: Callable[[Value, Sequence[Size]], Step],
) -> Lowering | None:
    """What gives each output of `node`, in terms of its inputs. None if one of them can't be said."""
    sources = _Sources(node, shape_of, stored)
    for call in node.invocations:
        try:
            sources.made.update(zip(call.outputs, _lower_within(call, prepared, sources.of)))
        except NoRule:
            sources.unsaid.update(dict.fromkeys(call.outputs, call))
    try:
        return list(map(sources.of, node.outputs))
    except NoRule:
        return None


class _Sources:
    """What gives each value within a node."""

    def __init__(
        self,
        node: Call,
        shape_of: Callable[[Value], Sequence[Size]],
        stored: Callable[[Value, Sequence[Size]], Step],
    ) -> None:
        self._node, self._shape_of, self._stored = node, shape_of, stored
        self.made: dict[Value, Step | Given] = {value: Given(slot) for slot, value in enumerate(node.inputs)}
        self.unsaid: dict[Value, Invocation] = {}
        """The results of calls that have no lowering, such as the kernel that `weight_norm` computes in a layer."""

    def of(self, value: Value) -> Step | Given:
        if value.same_as and value not in self.made:
            return self.of(value.same_as)
        if value not in self.made:
            self.made[value] = self._step_for(value)
        return self.made[value]

    def _step_for(self, value: Value) -> Step:
        node, unsaid = self._node, self.unsaid
        if value in unsaid and unsaid[value].values and value not in node.outputs:
            inputs = tuple(map(self.of, unsaid[value].values))
            return Step(Shaped(tuple(self._shape_of(value)), (None,) * value.rank), inputs, exact=False)
        if value.source is None or (value.source is node and value.weight is not None):
            return self._stored(value, self._shape_of(value))
        before = next((each for each in node.inputs if each.axes is value.axes), None)
        if before is None or value in unsaid or value is node.outputs[0]:
            raise NoRule
        # It was written through a view.
        return Step(AlsoReads(), (self.made[before], self.of(node.outputs[0])), exact=False)


def _lower_within(
    call: Invocation,
    prepared: Callable[[Invocation], Invocation | None],
    source_of: Callable[[Value], Step | Given],
) -> Lowering:
    """The lowering of one of a node's calls, in terms of the node's inputs."""
    ready = None if call.has_failed else prepared(call)
    lowering = ready and lower_call(ready)
    if not (ready and lowering) or len(lowering) != len(call.outputs):
        raise NoRule
    if call.stem in ("view", "reshape") and isinstance(first := lowering[0], Step):
        lowering = [first._replace(sizes_read_from=_sizes_read_from(call))]
    if any(item is UNKNOWN or type(item) is TrialFloat for item in leaves((ready.args, ready.kwargs))):
        lowering = [each._replace(exact=False) if isinstance(each, Step) else each for each in lowering]
    done: dict[Op, tuple[Operand, ...]] = {}
    return [_bound(each, call, source_of, done) for each in lowering]


def _bound(
    operand: Any, call: Invocation, source_of: Callable[[Value], Any], done: dict[Op, tuple[Operand, ...]]
) -> Any:
    """`operand`, with what gives each of the call's tensors in place of its `Given`."""
    if isinstance(operand, Given):
        return source_of(call.values[operand.slot])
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

    return tuple(map(sources, listed(call.args[1:] or call.get(1, "shape", "size"))))
