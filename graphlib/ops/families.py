"""Traits that ops of several families share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from modelviz.graphlib.ir.lowering import NoRule
from modelviz.graphlib.ir.op import Linearity, Op, Saves
from modelviz.graphlib.ir.ranges import Curve, Range, hull
from modelviz.graphlib.ir.routes import Route, Routes, Use


class Pointwise(Op):
    """Each element of the result comes from the elements at its place, in inputs that broadcast."""

    curve: ClassVar[Curve | None] = None
    """The function itself, for an op of one input whose options don't change it."""

    def routes(self, use: Use) -> Routes:
        return use.broadcast()

    def value_range(self, use: Use, *inputs: Range) -> Range:
        if self.curve is None:
            return self.bounds
        x = inputs[0].clipped(*self.hazard.domain) if self.hazard else inputs[0]
        return self.curve.over(x)


class Copying(Op):
    """Each element of the result is an element of an input."""

    linear_in: ClassVar[Linearity] = "all"
    saves: ClassVar[Saves] = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return hull(inputs)


def window_routes(
    use: Use, axes: Sequence[int], size: object, strides: object, padding: object, dilation: object
) -> dict[int, Route]:
    """The routes of the `axes` that a window slides along, from a convolution's or a pool's options."""
    x = use.input()
    if len(x) != use.rank:
        raise NoRule
    columns = [use.per_axis(option, len(axes)) for option in (size, strides, dilation)]
    lows = [] if padding in ("same", "causal") or not axes else low_paddings(use, padding, len(axes))
    routes = {}
    for place, (axis, length, step, spacing) in enumerate(zip(axes, *columns)):
        extent = (length - 1) * spacing + 1
        if padding == "same":
            low = max((use.shape[axis] - 1) * step + extent - x[axis], 0) // 2
        else:
            low = extent - 1 if padding == "causal" else lows[place]
        if (low, step, length) != (0, 1, 1) or x[axis] != use.shape[axis]:
            routes[axis] = Route(axis, "window" if length > 1 else "moved", -low, step, length, spacing)
    return routes


def low_paddings(use: Use, padding: object, count: int) -> list[int]:
    """What a padding that is given in numbers puts before each of `count` axes."""
    if isinstance(padding, list | tuple):
        padding = [each[0] if isinstance(each, list | tuple) else each for each in padding]
    return use.per_axis(0 if padding == "valid" else padding, count)
