"""What a framework's function asks of an argument, beyond what the op that it lowers to asks.

Our convolution takes any number of spatial axes, for one, and `conv2d` only two. Each op here gives its input back, as
it should have been. A model file can't name them.
"""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import report_other_dtype_than_weights
from modelviz.graphlib.rules.weights import check_declared
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor


class HasRank(Op):
    least: int
    most: int
    what: str = ""
    layout: str = ""
    help: str | None = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        c.rank(x, self.least, self.most, self.layout, self.what, self.help)
        return x


class IsImage(Op):
    spatial_axes: int

    def infer(self, c: Check, x: Tensor) -> Tensor:
        is_one = windows.image(c, x, None, self.spatial_axes)
        return x if is_one else x._replace(dims=(LOST,) * (2 + self.spatial_axes))


class HasShape(Op):
    what: str
    shape: Sequence[Size]
    sources: Sequence[tuple[int, int] | None]
    """For each size, which of `others` it comes from, and which axis of that."""
    why: str = ""
    help: str | None = None

    def infer(self, c: Check, x: Tensor, *others: Tensor) -> Tensor:
        wanted = []
        for size, source in zip(self.shape, self.sources):
            dim = others[source[0]].dims[source[1]] if source else Dim(size)
            wanted.append(dim if dim.size == size else c.derived(size, [dim]))
        shapes.require_shape(c, self.what, x, wanted, self.why, self.help)
        return x


class HasDtype(Op):
    what: str
    dtypes: Sequence[str]
    suggested: str

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if x.dtype and x.dtype not in self.dtypes:
            message = f"{self.what} must be {listed(self.dtypes, 'or')}, got {x}"
            c.error("dtype", message, dtype_of=x, wanted=[self.suggested])
        return x


class FitsWeights(Op):
    """It has the `dtype` of a layer's weights, and the `width` that the layer's `option` gives them."""

    dtype: str
    width: Size | None = None
    option: str = ""
    what: str = "the input"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        check_declared(c, x, x.split_last(1)[1][0], self.width, self.option)
        if x.dtype and x.dtype != self.dtype:
            report_other_dtype_than_weights(c, x, self.dtype, self.what)
        return x
