"""Functions that cut a tensor up, or pick from it."""

from __future__ import annotations

from typing import Any, ClassVar

from modelviz.graphlib import ops
from modelviz.graphlib.base import limits
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, Layer, Outputs, reads
from modelviz.graphlib.frontends.keras.rules.functions.layout import Layout, flattened
from modelviz.graphlib.frontends.keras.rules.option_types import Count, DTypeName, Integer, Natural, Shape
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor


@reads(FUNCTIONS, "ArraySplit", even=False)
@reads(FUNCTIONS, "Vsplit", axis=0)
@reads(FUNCTIONS, "Dsplit", axis=2)
@reads(FUNCTIONS, "Split")
class Split(Layout):
    even: ClassVar[bool] = True
    by_sizes: ClassVar[bool] = False
    """TensorFlow lists the parts' sizes, and Keras the places of the cuts."""

    indices_or_sections: option_types.OneOrMore
    axis: Integer = 0

    def describe(self) -> str:
        return f"{spell_option(self.indices_or_sections)}, axis={self.axis}"

    def rule(self, c: Check, x: Tensor) -> Outputs:
        axis = c.axis(x, self.axis)
        whole = LOST if axis is None else x.dims[axis]
        parts = [c.resized(whole, size) for size in self._sizes(c, whole)]
        return [c.output(shapes.replaced(x, axis, part), x.dtype) for part in parts] or c.output(None, None)

    def _sizes(self, c: Check, whole: Dim) -> list[Size]:
        cuts = self.indices_or_sections
        if not isinstance(cuts, int):
            if self.by_sizes:
                return [whole.size - sum(cuts) - 1 if size == -1 else size for size in cuts]
            return [_length(whole.size, slice(*ends)) for ends in zip((None, *cuts), (*cuts, None))]
        if not 0 < cuts <= limits.OUTPUTS:
            c.error("bad-option", f"a split must give from 1 to {limits.OUTPUTS:,} parts, got {cuts}")
            return []
        if not self.even:
            return [(whole.size + cuts - 1 - part) // cuts for part in range(cuts)]
        even = require_divisor(c, "the number of parts", cuts, whole, f"entries of axis {self.axis}")
        return [whole.size // cuts if even else UNKNOWN] * cuts


@reads(FUNCTIONS, "Unstack")
class Unstack(Layout):
    num: Count | None = None
    axis: Integer = 0

    def rule(self, c: Check, x: Tensor) -> Outputs:
        axis = c.axis(x, self.axis)
        count = self.num or (UNKNOWN if axis is None else x.dims[axis].size)
        if axis is None or not isinstance(count, int) or not 0 < count <= limits.OUTPUTS:
            c.unchecked = None if c.size_guessed else "the number of its outputs is not known"
            return c.output(None, None)
        return [c.output((*x.dims[:axis], *x.dims[axis + 1 :]), x.dtype)] * count


def _length(size: Size, cut: slice) -> Size:
    """The length of `cut` on an axis. One that varies is taken to be long enough."""
    if isinstance(size, int):
        return len(range(size)[cut])
    step = cut.step or 1
    ends = (0, size) if step > 0 else (size - 1, -1)
    start, stop = (
        default if end is None else size + end if end < 0 else end
        for end, default in zip((cut.start, cut.stop), ends)
    )
    span = stop - start if step > 0 else start - stop
    if isinstance(span, int):  # a shorter axis gives less
        return sizes.ceil_divide(max(span, 0) if span <= 1 else sizes.minimum(span, size), abs(step))
    return sizes.ceil_divide(span, abs(step)) if sizes.never_negative(span + limits.SIZE) else UNKNOWN


def _spell_index(item: Any) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else str(item)
    ends = (item.start, item.stop, item.step)[: 2 if item.step is None else 3]
    return ":".join("" if end is None else str(end) for end in ends)


@reads(FUNCTIONS, "GetItem")
class GetItem(Layer):
    family = "index"
    call = ("x", "key")

    key: option_types.Index = (None,)

    def describe(self) -> str:
        return f"[{', '.join(map(_spell_index, self.key))}]"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(None if x.rank is None else self._shape(c, x), x.dtype)

    def _shape(self, c: Check, x: Tensor) -> Dims | None:
        used = sum(item is not None and item is not ... for item in self.key)
        if used > len(x.dims) or self.key.count(...) > 1:
            message = f"{self.describe()} indexes {counted(used, 'axis', 'axes')}, but {x} has {len(x.dims)}"
            c.error("rank", message if used > len(x.dims) else "an index may hold only one ...", rank_of=x)
            return None
        rest, dims = list(x.dims), []
        for item in self.key:
            if item is None:
                dims.append(c.dim(1, "axis"))
            elif item is ...:
                dims += [rest.pop(0) for _ in range(len(x.dims) - used)]
            elif isinstance(item, slice):
                dim = rest.pop(0)
                dims.append(c.resized(dim, _length(dim.size, item)))
            elif c.exceeds(item + 1 if item >= 0 else -item, (dim := rest.pop(0)).size):
                axis = len(x.dims) - len(rest) - 1
                c.error("index-range", f"index {item} is outside axis {axis} of {x}", dims=(dim,))
        return (*dims, *rest)


@reads(FUNCTIONS, "Slice")
class Slice(Layer):
    family = "index"

    shape: Shape

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(
            [ANY if size is None or size < 0 else c.dim(size, "shape") for size in self.shape], x.dtype
        )


@reads(FUNCTIONS, "TakeAlongAxis", core=ops.TakeAlongAxis)
@reads(FUNCTIONS, "Take", core=ops.Take)
class Take(Layout):
    family = "index"
    core: ClassVar[type[ops.Take | ops.TakeAlongAxis]]

    axis: Integer | None = None

    def rule(self, c: Check, x: Tensor, indices: Tensor) -> Tensor:
        source = flattened(c, x) if self.axis is None else x
        whole = indices._replace(dtype="i32", value=None)  # some backends cast them
        return self.core.made_of({"axis": self.axis or 0}).infer(c, source, whole)._replace(grad_to=(0,))


@reads(FUNCTIONS, "TopK")
class TopK(Layout):
    family = "index"

    k: Count = 1

    def rule(self, c: Check, x: Tensor) -> Outputs:
        return list(ops.TopK.made_of({"k": self.k}).infer(c, x))


@reads(FUNCTIONS, "OneHot")
class OneHot(Layout):
    family = "index"

    num_classes: Natural
    axis: Integer = -1
    dtype: DTypeName = "f32"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        dims = shapes.inserted(c, x, x.dims, self.axis, c.dim(self.num_classes, "num_classes"))
        return c.output(dims, self.dtype, grad_to=())
