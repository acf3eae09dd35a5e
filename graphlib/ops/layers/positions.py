"""Tells a sequence's elements where they stand."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.options.option_types import Axis, Count
from modelviz.graphlib.ops.families import Pointwise
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Tensor


class PositionalEncoding(Pointwise):
    """Add a vector for each position: the Transformer's sines and cosines, or a row of a learned table.

    >>> preview(PositionalEncoding(), "f32[batch, seq, 512]")
    f32[batch, seq, 512]
    """

    family = "attention"
    dtype_rule = "float"
    linear_in = "all"
    saves = "nothing"

    max_length: Annotated[Count | None, "The longest sequence that it takes; by default any."] = None
    _: KW_ONLY
    learned: Annotated[
        bool, "Whether the vectors train. The table has `max_length` rows, or the input's."
    ] = False
    axis: Annotated[Axis, "The axis of the positions. The features are the last."] = -2
    base: Annotated[float, "The longest wavelength of the sines, over 2π."] = 10000.0

    def describe(self) -> str:
        return "learned" if self.learned else "sinusoidal"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        known = c.rank(x, 2, layout="[..., positions, features]") or x.rank is None
        axis = c.axis(x, self.axis) if known else None
        if axis == len(x.dims) - 1:
            c.error("axis", f"axis {self.axis} of {x} holds the features, not the positions", option="axis")
        length = LOST if axis is None else x.dims[axis]
        rows = length.size if self.max_length is None else c.size(self.max_length)
        if c.exceeds(length.size, rows):
            message = f"{x} has {length.size} positions, but max_length is {rows}"
            fixes = [c.fix(max_length=length.size)]
            c.error("index-range", message, dims=(length,), option="max_length", fixes=fixes)
        if self.learned:
            c.param("kernel", rows, x.dims[-1].size if known else UNKNOWN)
        return c.output(x.dims, result_dtype(c, x, weights=self.learned))
