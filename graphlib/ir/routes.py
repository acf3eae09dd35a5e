"""Where an op sends each axis of its inputs, and which positions along it an element of the result reads.

An op says this in `Op.routes`, for one `Use`. It is an upper bound: the result may depend on less, never on more.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import prod
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib.ir.lowering import NoRule
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import evaluate

Shape: TypeAlias = tuple[int, ...]
"""An unknown size is 0."""

How: TypeAlias = Literal[
    "kept", "stretched", "moved", "window", "across", "picked", "regrouped", "ignored", "unknown"
]
"""What position `i` of the result reads of an axis:

- `kept`: position `i`.
- `stretched`: its only position, as in broadcasting.
- `moved`: one other position, or none, as in a slice, a flip, padding or a join.
- `window`: several positions, as in a convolution or a running sum.
- `across`: every position, as in a sum or a softmax.
- `picked`: one position, which the values of an index choose.
- `regrouped`: see `Routes.regrouping`.
- `ignored`: nothing, since only the input's shape is used.
- `unknown`: perhaps any position. Unlike `across`, it doesn't say that positions are mixed.
"""

Role: TypeAlias = Literal["plain", "features", "table", "positions", "unknown"]
"""What a new axis holds. `features` are made by a layer's weights, or by a sum that keeps its axis. `table` is an axis
of a weight or a constant, and `positions` is a count. Nothing is known of how an `unknown` axis is laid out."""


class Route(NamedTuple):
    """What becomes of one axis of one input.

    A softmax's axis has `Route(axis, "across")`, and a sum's has `Route(None, "across")`.
    """

    to: int | None
    """The axis of the result that it becomes. None if it is gone."""
    how: How = "kept"
    start: int = 0
    step: int = 1
    length: int = 1
    spacing: int = 1
    divisor: int = 1
    wraps: bool = False

    def reads(self, position: int, size: int) -> Sequence[int]:
        """The positions, of the axis's `size`, that `position` of the result may read. Give 0 where `to` is None.

        >>> Route(0, "window", start=-1, step=2, length=3).reads(2, 5)  # kernel 3, stride 2 and padding 1
        [3, 4]
        """
        if self.how in ("stretched", "across", "picked", "regrouped", "unknown"):
            return range(size)
        if self.how == "ignored":
            return ()
        taps = (self.start + position * self.step + tap * self.spacing for tap in range(self.length))
        places = (tap // self.divisor for tap in taps if tap % self.divisor == 0)
        return [at % size for at in places] if self.wraps else [at for at in places if 0 <= at < size]


ACROSS = Route(None, "across")
PICKED = Route(None, "picked")
UNFOLLOWED = Route(None, "unknown")
_route = cache(Route)
"""For the few routes that nearly every step has."""


def running(to: int, size: int, backwards: bool = False) -> Route:
    """Each position reads itself and all before it; or, `backwards`, all after it."""
    return Route(to, "window", start=0 if backwards else 1 - size, length=size)


class Regrouping(NamedTuple):
    """The first input is reshaped to `shape`, its axes are put in `order`, and that is reshaped to the result."""

    shape: Shape
    order: tuple[int, ...]


class Routes(NamedTuple):
    inputs: Sequence[Sequence[Route]]
    """For each input, a route for each of its axes. A number, or an input that is left out, has none."""
    made: Mapping[int, Role] = MappingProxyType({})
    """The new axes of the result. One that is not listed, and that no route goes to, is `plain`."""
    regrouping: Regrouping | None = None


class Use(NamedTuple):
    """One output of one use of an op, with a number for each size."""

    inputs: Sequence[Shape | None]
    """A number has the shape `()`. None is an input that is left out."""
    shape: Shape
    output: int = 0
    channels: str = "first"
    """Where the model has its channels."""
    training: bool = False
    axis_names: Sequence[str | None] = ()
    """Those of the first input, for options that give an axis by name."""
    numbers: Mapping[str, int] = MappingProxyType({})
    """What each size name stands for, for options that hold formulas."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def input(self, slot: int = 0, least_rank: int = 0) -> Shape:
        shape = self.inputs[slot] if slot < len(self.inputs) else None
        if shape is None or len(shape) < least_rank:
            raise NoRule
        return shape

    def is_given(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not None

    def axis(self, axis: object, rank: int | None = None) -> int:
        """Where an option points among `rank` axes, by default those of the first input."""
        rank = len(self.input()) if rank is None else rank
        if isinstance(axis, str) and axis in self.axis_names:
            return self.axis_names.index(axis)
        if isinstance(axis, int) and -rank <= axis < rank:
            return axis % rank
        raise NoRule

    def axes(self, axes: object) -> list[int]:
        """The same for an option that is one axis, several, or None for all. A scalar has none."""
        if axes is None or not self.input():
            return list(range(len(self.input())))
        return [self.axis(each) for each in (axes if isinstance(axes, list | tuple | range) else [axes])]

    def channel_axis(self, channels: str | None) -> int:
        return self.axis(1 if (channels or self.channels) == "first" else -1)

    def spatial_axes(self, channels: str | None) -> list[int]:
        rank = len(self.input())
        channel = self.channel_axis(channels) if rank > 1 else None
        return [at for at in range(1, rank) if at != channel]

    def number(self, option: object) -> int:
        if isinstance(option, int):
            return option
        size = evaluate(option) if isinstance(option, str) else option
        number = sizes.value_at(size, self.numbers) if isinstance(size, int | sizes.Expr) else None
        if number is None:
            raise NoRule
        return number

    def per_axis(self, option: object, count: int) -> list[int]:
        """An option that is one size, or one for each of `count` axes."""
        if isinstance(option, int):
            return [option] * count
        if not isinstance(option, (list, tuple)):
            return [self.number(option)] * count if count else []
        if len(option) != count:
            raise NoRule
        return list(map(self.number, option))

    def shrinkage(self) -> int:
        """How many elements of the first input there are for each of the result. 0 if that is unknown."""
        return prod(self.input()) // prod(self.shape) if all(self.shape) else 0

    def kept(self, changed: Mapping[int, Route] = MappingProxyType({}), slot: int = 0) -> list[Route]:
        """Routes for an input whose axes stay in their places, but for those that are `changed`."""
        axes = range(len(self.input(slot)))
        return list(map(changed.get, axes, map(_route, axes)))

    def mixing(self, axes: Iterable[int]) -> list[Route]:
        """Routes for a first input that keeps its shape, and is read across `axes`."""
        return self.kept({at: Route(at, "across") for at in axes})

    def meeting(self, size: int, to: int) -> Route:
        """The route of an axis of `size` that is broadcast to axis `to` of the result."""
        if not 0 <= to < len(self.shape):
            raise NoRule
        return _route(to, "stretched" if size == 1 != self.shape[to] else "kept")

    def lined_up(self, shape: Shape, end: int | None = None) -> list[Route]:
        """Routes for axes that broadcast to those of the result before `end`."""
        first = (self.rank if end is None else end) - len(shape)
        return [self.meeting(size, to) for to, size in enumerate(shape, first)]

    def broadcast(self) -> Routes:
        return Routes([self.lined_up(shape or ()) for shape in self.inputs])

    def reduced(self, axes: Sequence[int], keeps_axes: bool) -> Routes:
        """Routes for inputs that broadcast together, and are then reduced over `axes`."""
        rank = max(len(shape or ()) for shape in self.inputs)
        left = [at for at in range(rank) if keeps_axes or at not in axes]
        routes = [
            [
                ACROSS if at in axes else self.meeting(size, left.index(at))
                for at, size in enumerate(shape or (), rank - len(shape or ()))
            ]
            for shape in self.inputs
        ]
        return Routes(routes, dict.fromkeys(axes if keeps_axes else (), "features"))

    def regrouped(self, regrouping: Regrouping | None = None) -> Routes:
        """Routes for a reshape, or for one with a transpose inside it."""
        x = self.input()
        return Routes(
            [[Route(None, "regrouped")] * len(x)], {}, regrouping or Regrouping(x, (*range(len(x)),))
        )


def unchanged_by_reshape(regrouping: Regrouping, result: Shape) -> list[tuple[int, int]]:
    """Each axis of `regrouping.shape` that is neither cut nor merged, with its place in `result`.

    >>> unchanged_by_reshape(Regrouping((4, 4, 4), (0, 1, 2)), (16, 4))
    [(2, 1)]
    """
    old = [regrouping.shape[at] for at in regrouping.order]
    starts: dict[tuple[int, int], list[int]] = {}
    for at, size in enumerate(old):
        starts.setdefault((prod(old[:at]), size), []).append(regrouping.order[at])
    places = ((starts.get((prod(result[:at]), size)), at) for at, size in enumerate(result))
    return [(axes.pop(0), at) for axes, at in places if axes and all(result[: at + 1])]
