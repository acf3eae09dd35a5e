"""Reductions and running totals."""

from __future__ import annotations

from typing import Annotated, ClassVar

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Axes, Axis, Natural
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.windows import Window
from modelviz.graphlib.shapes.tensor import Tensor


class _Reduction(Op):
    family = "reduction"
    dtype_rule = "float"
    has_gradient: ClassVar[bool] = True

    axes: Annotated[Axes | None, "The axes to reduce; by default all."] = None
    keep_axes: Annotated[bool, "Whether they stay, with size 1."] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        dims = shapes.reduce(c, x, self.axes, self.keep_axes)
        return c.output(dims, result_dtype(c, x), None if self.has_gradient else ())


class Sum(_Reduction):
    """The sum. Small integers widen.

    >>> preview(Sum([1]), "u8[batch, 8]")
    u32[batch]
    """

    dtype_rule = "accumulate"


class Product(_Reduction):
    """The product. Small integers widen."""

    dtype_rule = "accumulate"


class Mean(_Reduction):
    """The mean."""


class Logsumexp(_Reduction):
    """`log(sum(exp(x)))`."""

    dtype_rule = "real-float"


class Variance(_Reduction):
    """The variance."""

    ddof: Annotated[int, "Taken off the count that it divides by."] = 0


class StandardDeviation(_Reduction):
    """The standard deviation."""

    ddof: Annotated[int, "Taken off the count that it divides by."] = 0


class ReduceMax(_Reduction):
    """The largest entry."""

    dtype_rule = "real-number"


class ReduceMin(_Reduction):
    """The smallest entry."""

    dtype_rule = "real-number"


class All(_Reduction):
    """Whether no entry is zero."""

    dtype_rule = "truth"
    has_gradient = False


class Any(_Reduction):
    """Whether some entry is not zero."""

    dtype_rule = "truth"
    has_gradient = False


class _Typical(Op):
    family = "reduction"
    dtype_rule = "real-number"

    axis: Annotated[Axis | None, "The axis to reduce; by default the whole tensor."] = None
    keep_axis: Annotated[bool, "Whether it stays, with size 1."] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        dims = shapes.reduce(c, x, None if self.axis is None else [self.axis], self.keep_axis, "axis")
        return c.output(dims, result_dtype(c, x))


class Median(_Typical):
    """The middle entry."""


class Mode(_Typical):
    """The commonest entry."""


class _Cumulative(Op):
    family = "reduction"
    dtype_rule = "number"

    axis: Annotated[Axis, "The axis to run along."] = 0
    reverse: Annotated[bool, "Whether to start from the end."] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        shapes.reduce(c, x, [self.axis], True, "axis")
        return c.output(x.dims, result_dtype(c, x))


class CumulativeSum(_Cumulative):
    """The running sum."""


class CumulativeProduct(_Cumulative):
    """The running product."""


class CumulativeMin(_Cumulative):
    """The smallest entry so far."""

    dtype_rule = "real-number"


class CumulativeMax(_Cumulative):
    """The largest entry so far."""

    dtype_rule = "real-number"


class Diff(Op):
    """The differences between neighbours."""

    family = "reduction"
    dtype_rule = "number"

    axis: Annotated[Axis, "The axis to run along."] = -1
    order: Annotated[Natural, "How many times to take the differences."] = 1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        axis = c.axis(x, self.axis)
        dim = LOST if axis is None else windows.slide(c, x.dims[axis], Window(c.size(self.order) + 1), axis)
        return c.output(shapes.replaced(x, axis, dim), result_dtype(c, x))
