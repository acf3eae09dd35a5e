"""The table of lowerings, and what a lowering is written with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from modelviz.graphlib.frontends.torch.trace.data import Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Given, Operand, Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ops.tensors.layout import Flatten, NewAxis, Tile
from modelviz.graphlib.ops.tensors.sources import Constant
from modelviz.graphlib.ops.unnamed import Shaped
from modelviz.graphlib.shapes.sizes import Expr, Size


class Array:
    """A tensor among a call's arguments, with sizes that may be formulas."""

    __slots__ = ("given", "value", "shape", "rank", "dtype", "is_own")

    def __init__(self, call: Invocation, value: Value, shape: Sequence[Size]) -> None:
        self.given = Given(call.values.index(value))
        self.value = value
        self.shape = tuple(shape)
        self.rank = len(shape)
        self.dtype = value.dtype
        self.is_own = value.weight is not None and value.source is None
        """It is a weight of the layer that makes the call, so our op holds it too, and takes no input for it."""


Result: TypeAlias = Step | Array
Rule: TypeAlias = Callable[[Invocation], Result | list[Result] | list[Step] | None]
"""Takes a call with an `Array` for each tensor. Gives its outputs, or None if our ops can't say this call."""

_R = TypeVar("_R", bound=Rule)

LOWERINGS: dict[str, Rule] = {}
"""By the name of the function. The form that works in place shares it."""


def lowers(names: str | Iterable[str]) -> Callable[[_R], _R]:
    def register(rule: _R) -> _R:
        LOWERINGS.update(dict.fromkeys(names.split() if isinstance(names, str) else names, rule))
        return rule

    return register


def step(kind: type[Op], *inputs: Any, **options: object) -> Step:
    return Step(kind.made_of(options), tuple(map(_operand, inputs)))


def _operand(item: Any) -> Operand:
    if isinstance(item, Array):
        return item.given
    if isinstance(item, Step | int | float | None):
        return item
    if isinstance(item, Expr):
        return step(Constant, dtype="i64")
    return float(item)


def shaped(x: Array, shape: Sequence[Size], kept: Sequence[int | None] | None = None) -> Step:
    """A call that we have no op for. By default, an axis is kept if it has the same place and size as in `x`."""
    if kept is None:
        kept = [at if x.shape[at : at + 1] == (size,) else None for at, size in enumerate(shape)]
    return step(Shaped, x, shape=tuple(shape), kept=tuple(kept))


def repeated(x: Array, times: Size, axis: int) -> Result:
    """Each entry along `axis`, so many times in a row."""
    axis %= x.rank
    if times == 1:
        return x
    counts = (times, *[1] * (x.rank - axis - 1))
    return step(
        Flatten, step(Tile, step(NewAxis, x, axis=axis + 1), repetitions=counts), axes=(axis, axis + 1)
    )


def with_size(shape: Sequence[Size], axis: int, size: Size) -> list[Size]:
    changed = list(shape)
    changed[axis] = size
    return changed


def listed(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list | tuple) else [option]


def sizes_from(call: Invocation, position: int, *keywords: str) -> list[Any]:
    """A shape that may be one argument or several, as in `view((2, 3))` and `view(2, 3)`."""
    given = call.args[position:]
    return list(given) if len(given) > 1 else listed(call.get(position, *keywords))
