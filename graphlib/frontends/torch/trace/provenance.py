"""Links each axis of a call's results to the axes that it is, or was worked out from.

That gives a size its origin, and lets a guess at one size spare the others. The answer comes from the call's lowering:
from each op's rule, which hands on the sizes that it doesn't change, and from its routes.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from modelviz.graphlib.engine.lowered import infer_as
from modelviz.graphlib.frontends.torch.call_check import OWN, CallCheck, Position
from modelviz.graphlib.frontends.torch.lower.calls import arguments_of, lower_call, with_sizes
from modelviz.graphlib.frontends.torch.lower.table import Array
from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.data import Axis, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import Measured
from modelviz.graphlib.ir.lowering import Given, Lowering, Operand, Step, steps_of
from modelviz.graphlib.ir.op import Op, routes_of
from modelviz.graphlib.ir.routes import Use, unchanged_by_reshape
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor

_MOST_PARENTS = 16
_WEIGHTS = "weights"
"""The `option` of an axis that a layer's weights make."""


class Link(NamedTuple):
    """Where one axis of a result comes from."""

    same: Position | None = None
    parents: Sequence[Position] = ()
    is_weight: bool = False
    is_guess: bool = False


Links = Sequence[Sequence[Link] | None]
"""For each axis of each result. None if even the rank hangs on a guess."""


class Provenance:
    def __init__(self) -> None:
        self._links: dict[Hashable, Links] = {}

    def link(self, call: Invocation, has_guesses: bool, by_data: Collection[Position] | None) -> None:
        """Each result of `call` has new axes so far. `by_data` are those that its elements decide, if any do."""
        if not any(value.axes for value in call.outputs):
            return
        items = leaves((call.args, call.kwargs))
        key = _key(call, items, has_guesses)
        if (links := self._links.get(key)) is None:
            links = self._links[key] = _links_of(call, by_data)
        numbers = _suspect_numbers(items) if has_guesses else []
        for value, each in zip(call.outputs, links):
            value.rank_guessed |= each is None
            each = each or [Link(is_guess=True)] * value.rank
            value.axes = tuple([_linked(call, axis, link, numbers) for axis, link in zip(value.axes, each)])


def _key(call: Invocation, items: Sequence[Any], has_guesses: bool) -> Hashable:
    """Calls with one key have the same links. Except in a reshape, it only matters which sizes are equal."""
    labels = {0: 0, 1: 1}
    is_a_reshape = call.name in ("view", "reshape")

    def label(size: int) -> int:
        return size if is_a_reshape else labels.setdefault(size, len(labels))

    key: list[Hashable] = [call.function, call.name, _nesting(call.args[1:2]), len(call.args), *call.kwargs]
    for item in (*items, *call.outputs):
        if isinstance(item, Value):
            key += [
                tuple([label(axis.size) for axis in item.axes]),
                item.dtype,
                item.weight is None,
                not item.source,
            ]
            if item.known is not None and not item.axes:
                key.append(item.known.item())
        elif isinstance(item, Measured):
            key.append((label(int.__int__(item)),))
        else:
            key.append(item if isinstance(item, int | float | str) else type(item).__name__)
        if has_guesses and isinstance(item, Value | Measured):
            key.append(tuple([axis.doubtful for axis in item.axes]))
    return tuple(key)


def _nesting(tree: Any) -> Hashable:
    """Tells `x[1:2]` from `x[1, 2, None]`."""
    return (type(tree), *map(_nesting, tree)) if isinstance(tree, list | tuple) else isinstance(tree, slice)


def _suspect_numbers(items: Sequence[Any]) -> list[Axis]:
    """The guessed or disputed axes that Python worked out the call's numbers from."""
    axes = dict.fromkeys(axis for n in items if isinstance(n, Measured) for axis in n.axes)
    return [axis for axis in axes if axis.doubtful or any(each.disputes for each in axis.ancestry())]


def _linked(call: Invocation, new: Axis, link: Link, numbers: Sequence[Axis]) -> Axis:
    if link.same:
        same = call.values[link.same[0]].axes[link.same[1]]
        same.origin = same.origin or new.origin
        return same
    if link.is_weight:
        new.is_weight = True
    else:
        new.parents = [*[call.values[slot].axes[at] for slot, at in link.parents], *numbers]
        new.doubtful = link.is_guess
    return new


def _links_of(call: Invocation, by_data: Collection[Position] | None) -> Links:
    shapes = [[UNKNOWN if axis.doubtful else axis.size for axis in value.axes] for value in call.values]
    given = zip(leaves((call.args, call.kwargs)), arguments_of(call))
    items = [_ready(call, raw, item, shapes) for raw, item in given]
    has_guesses = by_data is not None or any(item is UNKNOWN for item in (*items, *leaves(shapes)))
    ready = with_sizes(call, items)
    lowering = lower_call(ready)
    c = CallCheck(ready, shapes)
    results = _results(c, lowering) if lowering and len(lowering) == len(call.outputs) else None
    links: list[Sequence[Link] | None] = []
    for index, value in enumerate(call.outputs):
        guessed = None if by_data is None else [at for output, at in by_data if output == index]
        dims = results[index].dims if results and results[index].rank == value.rank else None
        if call.stem == "squeeze" and _drops_a_guess(call.values[0], value):
            links.append(None)
        elif dims is None:
            links.append(_from_every_axis(call, value.rank, has_guesses, guessed if by_data else None))
        else:
            links.append([_link(c, dim, value, at, has_guesses) for at, dim in enumerate(dims)])
    return links


def _ready(call: Invocation, raw: Any, item: Any, shapes: Sequence[Sequence[Size]]) -> Any:
    if isinstance(item, Value):
        return Array(call, item, shapes[call.values.index(item)])
    return UNKNOWN if isinstance(raw, Measured) and any(axis.doubtful for axis in raw.axes) else item


def _drops_a_guess(x: Value, result: Value) -> bool:
    """A size that was guessed as 1 may not be 1."""
    return result.rank < x.rank and sum(a.size == 1 and a.doubtful for a in x.axes) > result.shape.count(1)


def _link(c: CallCheck, dim: Dim, result: Value, at: int, has_guesses: bool) -> Link:
    size, values = result.shape[at], c.call.values
    position, is_guess = c.position_of(dim), has_guesses and dim.size is UNKNOWN
    if position and values[position[0]].shape[position[1]] == size:
        return Link(position)
    if dim.origin == OWN and dim.option == _WEIGHTS:
        return Link(is_weight=True)
    if dim.origin == OWN or not c.sources_of(dim):  # as in `zeros_like`, the lowering may have read a shape
        takes_a_shape = c.call.stem.endswith(("_like", "_as")) and values[-1].rank == result.rank
        if takes_a_shape and values[-1].shape[at] == size:
            return Link((len(values) - 1, at))
    return Link(None, c.sources_of(dim)[:_MOST_PARENTS], is_guess=is_guess)


def _results(c: CallCheck, lowering: Lowering) -> list[Tensor]:
    made: dict[int, Sequence[Tensor]] = {}

    def tensor(operand: Operand) -> Tensor | None:
        if isinstance(operand, Step):
            return made[id(operand.op)][operand.output]
        if isinstance(operand, Given):
            return c.inputs[operand.slot]
        return None if operand is None else c.policy.scalar(operand)

    for step in steps_of(lowering):
        inputs = list(map(tensor, step.inputs))
        outputs = infer_as(c, step.op, inputs)
        made[id(step.op)] = [_routed(c, step.op, inputs, y, index) for index, y in enumerate(outputs)]
    return [tensor(each) or Tensor() for each in lowering]


def _routed(c: CallCheck, op: Op, inputs: Sequence[Tensor | None], y: Tensor, output: int) -> Tensor:
    """A rule takes the sizes of a reshape, say, from its options. The routes tell which of those are old axes."""
    if y.rank is None or all(map(c.position_of, y.dims)) or any(x and x.rank is None for x in inputs):
        return y
    shapes = [x and _numbers(x) for x in inputs]
    routes = routes_of(op, Use(shapes, _numbers(y), output))
    if routes is None:
        return y
    dims = list(y.dims)
    kept = [
        (x.dims[at], route.to)
        for x, each in zip(inputs, routes.inputs)
        for at, route in enumerate(each)
        if x and route.how == "kept" and route.to is not None
    ]
    if (regrouping := routes.regrouping) and (x := inputs[0]) and regrouping.shape == shapes[0]:
        kept += [(x.dims[old], new) for old, new in unchanged_by_reshape(regrouping, _numbers(y))]
    for dim, to in kept:
        if not c.position_of(dims[to]) and dim.size == dims[to].size:
            dims[to] = dim
    for at, role in routes.made.items():
        if role == "features" and op.family in ("weights", "recurrent"):
            dims[at] = dims[at]._replace(origin=OWN, option=_WEIGHTS)
    return y._replace(dims=tuple(dims))


def _numbers(x: Tensor) -> tuple[int, ...]:
    return tuple(dim.size if isinstance(dim.size, int) else 0 for dim in x.dims)


def _from_every_axis(
    call: Invocation, rank: int, has_guesses: bool, by_data: Collection[int] | None
) -> list[Link]:
    """For a call with no lowering. Nothing tells which axis is which, so each may come from any."""
    parents = [(slot, at) for slot, x in enumerate(call.values) for at in range(x.rank)][:_MOST_PARENTS]
    has_doubts = any(axis.doubtful for x in call.values for axis in x.axes)
    return [
        Link(None, parents, is_guess=has_guesses if by_data is None else has_doubts or to in by_data)
        for to in range(rank)
    ]
