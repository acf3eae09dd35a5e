"""What a lowering says of a call that has no op of ours: its shape, and which axes pass through.

A model file can't name these. They let sizes and analyses see through such a call, whose lowering is then not exact.
"""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.ranges import Range, spanning
from modelviz.graphlib.ir.routes import UNFOLLOWED, Role, Route, Routes, Use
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
    """Some function of its inputs whose result has this `shape`."""

    shape: Sequence[Size]
    kept: Sequence[int | None]
    """For each axis of the result, the axis of `x` that it still is, entry for entry. None if it is a new one."""
    multiply_adds: Size = 0

    def infer(self, c: Check, x: Tensor, *others: Tensor) -> Tensor:
        c.multiply_adds = self.multiply_adds
        return c.output(self.shape, x.dtype)

    def routes(self, use: Use) -> Routes:
        places = {axis: at for at, axis in enumerate(self.kept)}
        new: dict[int, Role] = {at: "unknown" for at, axis in enumerate(self.kept) if axis is None}
        own = [Route(places[at]) if at in places else UNFOLLOWED for at in use.axes(None)]
        return Routes([own, *_unfollowed(use)], new)


class AlsoReads(Op):
    """`x`, as it would be if it also depended on `others`. So a convolution depends on a kernel that is computed."""

    saves = "nothing"
    is_view = True

    def infer(self, c: Check, x: Tensor, *others: Tensor) -> Tensor:
        return c.output(x.dims, x.dtype)

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept(), *_unfollowed(use)])


def _unfollowed(use: Use) -> list[list[Route]]:
    return [[UNFOLLOWED] * len(shape or ()) for shape in use.inputs[1:]]


class Triangular(Constant):
    """A square constant, such as a causal mask."""

    kind = "constant"

    entries: tuple[float, float, float] = (1, 1, 0)
    """Those below the diagonal, on it and above it."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return spanning(self.entries)
