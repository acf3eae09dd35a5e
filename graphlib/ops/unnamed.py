"""What a lowering says of a call that has no op of ours: its shape, and which axes pass through.

A model file can't name these. They let sizes and analyses see through such a call.
"""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.ranges import (
    Range,
    spanning,
)
from modelviz.graphlib.ir.routes import ACROSS, Role, Route, Routes, Use
from modelviz.graphlib.ops.families import Pointwise
from modelviz.graphlib.ops.tensors.sources import Constant
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor


class Elementwise(Pointwise):
    """Some function of the elements at one place, in inputs that broadcast."""

    def infer(self, c: Check, *inputs: Tensor) -> Tensor:
        return c.output(shapes.broadcast(c, *(x.dims for x in inputs)), inputs[0].dtype)


class Shaped(Op):
    """Some function of `x` whose result has this `shape`."""

    shape: Sequence[Size]
    kept: Sequence[int | None]
    """For each axis of the result, the axis of `x` that it still is, entry for entry. None if it is a new one."""

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(self.shape, x.dtype)

    def routes(self, use: Use) -> Routes:
        places = {axis: at for at, axis in enumerate(self.kept)}
        new: dict[int, Role] = {at: "unknown" for at, axis in enumerate(self.kept) if axis is None}
        return Routes([[Route(places[at]) if at in places else ACROSS for at in use.axes(None)]], new)


class Triangular(Constant):
    """A square constant, such as a causal mask."""

    kind = "constant"

    entries: tuple[float, float, float] = (1, 1, 0)
    """Those below the diagonal, on it and above it."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return spanning(self.entries)
