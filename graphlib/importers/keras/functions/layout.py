"""Functions that reshape, join, cut and index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from modelviz.graphlib import limits, ops, sizes
from modelviz.graphlib.check import LOST, Check
from modelviz.graphlib.diagnostics import counted
from modelviz.graphlib.importers.keras import kinds
from modelviz.graphlib.importers.keras.kinds import Count, DTypeName, Integer, Integers, Natural, Shape, Text
from modelviz.graphlib.importers.keras.layer import FUNCTIONS, Layer, Outputs, reads
from modelviz.graphlib.importers.keras.layers.structure import reshaped
from modelviz.graphlib.op import Family, spell_option
from modelviz.graphlib.rules import reshaping, shapes, windows
from modelviz.graphlib.rules.typing import result_dtype
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.sizes import UNKNOWN, Size
from modelviz.graphlib.tensor import ANY, Dim, Dims, Tensor


class _Layout(Layer):
    family: ClassVar[Family] = "shape"

    def describe(self) -> str:
        return ", ".join(f"{key}={spell_option(value)}" for key, value in self.options().items())


def _flat(c: Check, x: Tensor) -> Tensor:
    return x._replace(dims=(reshaping.merged(c, x.dims),))


@reads(FUNCTIONS, "Ravel", newshape=(-1,))
@reads(FUNCTIONS, "Reshape")
class Reshape(_Layout):
    newshape: Shape = ()

    def describe(self) -> str:
        return spell_option(self.newshape)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(reshaped(c, x, self.newshape, "newshape"), x.dtype)


@reads(FUNCTIONS, "ShapeOf")
class ShapeOf(_Layout):
    """`tf.shape`."""

    cuts_on_purpose = True

    dtype: DTypeName = "i32"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output([UNKNOWN if x.rank is None else x.rank], self.dtype, grad_to=())


@reads(FUNCTIONS, "Transpose")
class Transpose(_Layout):
    axes: Integers | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return ops.Transpose.made_of({"axes": self.axes}).infer(c, x)


@reads(FUNCTIONS, "Swapaxes")
class Swapaxes(_Layout):
    axis1: Integer
    axis2: Integer

    def rule(self, c: Check, x: Tensor) -> Tensor:
        i, j = c.axis(x, self.axis1, "axis1"), c.axis(x, self.axis2, "axis2")
        if i is None or j is None:
            return c.output(None, x.dtype)
        return c.output([x.dims[{i: j, j: i}.get(axis, axis)] for axis in range(len(x.dims))], x.dtype)


@reads(FUNCTIONS, "Moveaxis")
class Moveaxis(_Layout):
    source: Integers
    destination: Integers

    def rule(self, c: Check, x: Tensor) -> Tensor:
        old, new = c.axes(x, self.source, "source"), c.axes(x, self.destination, "destination")
        if (
            old is None
            or new is None
            or x.rank is None
            or not windows.has_length(c, new, len(old), "destination")
        ):
            return c.output(None, x.dtype)
        dims = [dim for axis, dim in enumerate(x.dims) if axis not in old]
        for place, axis in sorted(zip(new, old)):
            dims.insert(place, x.dims[axis])
        return c.output(dims, x.dtype)


@reads(FUNCTIONS, "ExpandDims")
class ExpandDims(_Layout):
    axis: Integers

    def rule(self, c: Check, x: Tensor) -> Tensor:
        places = [None if x.rank is None else c.axis(x, axis, extra=len(self.axis)) for axis in self.axis]
        dims = list(x.dims)
        for place in sorted(place or 0 for place in places):
            dims.insert(place, c.dim(1, "axis"))
        return c.output(None if None in places else dims, x.dtype)


@reads(FUNCTIONS, "Squeeze")
class Squeeze(_Layout):
    axis: Integers | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        if self.axis is not None:
            return ops.Squeeze.made_of({"axes": self.axis}).infer(c, x)
        c.warn(
            "squeeze-all", "squeeze with no axis also drops the batch when it is 1", "pass the axis to remove"
        )
        unsure = any(dim.size is UNKNOWN for dim in x.dims[1:]) or x.rank is None
        return c.output(None if unsure else [dim for dim in x.dims if dim.size != 1], x.dtype)


@reads(FUNCTIONS, "BroadcastTo")
class BroadcastTo(_Layout):
    shape: Shape

    def rule(self, c: Check, x: Tensor) -> Tensor:
        target = tuple(ANY if size is None or size < 0 else c.dim(size, "shape") for size in self.shape)
        return c.output(shapes.broadcast_to(c, x.dims, target, "the input"), x.dtype)


@reads(FUNCTIONS, "Tile")
class Tile(_Layout):
    repeats: kinds.Counts

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return ops.Tile.made_of({"repetitions": self.repeats}).infer(c, x)


@reads(FUNCTIONS, "Repeat")
class Repeat(_Layout):
    repeats: Integers
    axis: Integer | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        x = _flat(c, x) if self.axis is None else x
        axis = c.axis(x, self.axis or 0)
        dim = LOST if axis is None else x.dims[axis]
        size = dim.size * self.repeats[0] if len(self.repeats) == 1 else sum(self.repeats)
        return c.output(shapes.replaced(x, axis, c.resized(dim, size)), x.dtype)


@reads(FUNCTIONS, "Pad")
class Pad(_Layout):
    pad_width: kinds.Sides

    def rule(self, c: Check, x: Tensor) -> Tensor:
        if x.rank is None:
            return c.output(None, x.dtype)
        width = self.pad_width
        if isinstance(width, tuple) and list(map(type, width)) == [int, int]:
            width = (width,)
        width = width * x.rank if isinstance(width, tuple) and len(width) == 1 else width
        pairs = zip(x.dims, windows.pairs(c, width, x.rank, "pad_width"))
        return c.output([c.resized(dim, dim.size + low + high) for dim, (low, high) in pairs], x.dtype)


@reads(FUNCTIONS, "Concatenate")
class Concatenate(_Layout):
    axis: Integer | None = None

    def rule(self, c: Check, xs: Sequence[Tensor]) -> Tensor:
        parts = [_flat(c, x) for x in xs] if self.axis is None else xs
        return c.output(shapes.concatenate(c, parts, self.axis or 0), result_dtype(c, *xs))


@reads(FUNCTIONS, "Append")
class Append(Concatenate):
    spreads = True


@reads(FUNCTIONS, "Vstack", least=2, along=0)
@reads(FUNCTIONS, "Hstack", least=1, along=1)
class StackAlong(_Layout):
    least: ClassVar[int]
    along: ClassVar[int]

    def rule(self, c: Check, xs: Sequence[Tensor]) -> Tensor:
        parts = [
            x._replace(dims=(*[Dim(1)] * (self.least - len(x.dims)), *x.dims))
            for x in xs
            if x.rank is not None
        ]
        known = len(parts) == len(xs)
        dims = shapes.concatenate(c, parts, min(self.along, len(parts[0].dims) - 1)) if known else None
        return c.output(dims, result_dtype(c, *xs))


@reads(FUNCTIONS, "Stack")
class Stack(_Layout):
    axis: Integer = 0

    def rule(self, c: Check, xs: Sequence[Tensor]) -> Tensor:
        return ops.Stack.made_of({"axis": self.axis}).infer(c, *xs)


@reads(FUNCTIONS, "ArraySplit", even=False)
@reads(FUNCTIONS, "Vsplit", axis=0)
@reads(FUNCTIONS, "Dsplit", axis=2)
@reads(FUNCTIONS, "Split")
class Split(_Layout):
    even: ClassVar[bool] = True
    by_sizes: ClassVar[bool] = False
    """TensorFlow lists the parts' sizes, and Keras the places of the cuts."""

    indices_or_sections: kinds.OneOrMore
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
class Unstack(_Layout):
    num: Count | None = None
    axis: Integer = 0

    def rule(self, c: Check, x: Tensor) -> Outputs:
        axis = c.axis(x, self.axis)
        count = self.num or (UNKNOWN if axis is None else x.dims[axis].size)
        if axis is None or not isinstance(count, int) or not 0 < count <= limits.OUTPUTS:
            c.unchecked = None if c.shaken else "the number of its outputs is not known"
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

    key: kinds.Index = (None,)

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
class Take(_Layout):
    family = "index"
    core: ClassVar[type[ops.Take | ops.TakeAlongAxis]]

    axis: Integer | None = None

    def rule(self, c: Check, x: Tensor, indices: Tensor) -> Tensor:
        source = _flat(c, x) if self.axis is None else x
        whole = indices._replace(dtype="i32", value=None)  # some backends cast them
        return self.core.made_of({"axis": self.axis or 0}).infer(c, source, whole)._replace(grad_to=(0,))


@reads(FUNCTIONS, "TopK")
class TopK(_Layout):
    family = "index"

    k: Count = 1

    def rule(self, c: Check, x: Tensor) -> Outputs:
        return list(ops.TopK.made_of({"k": self.k}).infer(c, x))


@reads(FUNCTIONS, "OneHot")
class OneHot(_Layout):
    family = "index"

    num_classes: Natural
    axis: Integer = -1
    dtype: DTypeName = "f32"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        dims = shapes.inserted(c, x, x.dims, self.axis, c.dim(self.num_classes, "num_classes"))
        return c.output(dims, self.dtype, grad_to=())


@reads(FUNCTIONS, "Rearrange")
class Rearrange(_Layout):
    call = ("x", "pattern")
    keywords = "axes_lengths"

    pattern: Text
    axes_lengths: kinds.NamedSizes | None = None

    def describe(self) -> str:
        return self.pattern

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return ops.Rearrange.made_of({"pattern": self.pattern, "sizes": self.axes_lengths}).infer(c, x)
