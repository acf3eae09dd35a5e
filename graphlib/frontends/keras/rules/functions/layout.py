"""Functions that reshape, repeat and join."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, Layer, reads
from modelviz.graphlib.frontends.keras.rules.layers.reshaping import reshaped
from modelviz.graphlib.frontends.keras.rules.option_types import DTypeName, Integer, Integers, Shape, Text
from modelviz.graphlib.ir.op import Family, spell_option
from modelviz.graphlib.rules import reshaping, shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor


class Layout(Layer):
    family: ClassVar[Family] = "shape"

    def describe(self) -> str:
        return ", ".join(f"{key}={spell_option(value)}" for key, value in self.options().items())


def flattened(c: Check, x: Tensor) -> Tensor:
    return x._replace(dims=(reshaping.merged(c, x.dims),))


@reads(FUNCTIONS, "Ravel", newshape=(-1,))
@reads(FUNCTIONS, "Reshape")
class Reshape(Layout):
    newshape: Shape = ()

    def describe(self) -> str:
        return spell_option(self.newshape)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(reshaped(c, x, self.newshape, "newshape"), x.dtype)


@reads(FUNCTIONS, "ShapeOf")
class ShapeOf(Layout):
    """`tf.shape`."""

    cuts_on_purpose = True

    dtype: DTypeName = "i32"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output([UNKNOWN if x.rank is None else x.rank], self.dtype, grad_to=())


@reads(FUNCTIONS, "Transpose")
class Transpose(Layout):
    axes: Integers | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return ops.Transpose.made_of({"axes": self.axes}).infer(c, x)


@reads(FUNCTIONS, "Swapaxes")
class Swapaxes(Layout):
    axis1: Integer
    axis2: Integer

    def rule(self, c: Check, x: Tensor) -> Tensor:
        i, j = c.axis(x, self.axis1, "axis1"), c.axis(x, self.axis2, "axis2")
        if i is None or j is None:
            return c.output(None, x.dtype)
        return c.output([x.dims[{i: j, j: i}.get(axis, axis)] for axis in range(len(x.dims))], x.dtype)


@reads(FUNCTIONS, "Moveaxis")
class Moveaxis(Layout):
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
class ExpandDims(Layout):
    axis: Integers

    def rule(self, c: Check, x: Tensor) -> Tensor:
        places = [None if x.rank is None else c.axis(x, axis, extra=len(self.axis)) for axis in self.axis]
        dims = list(x.dims)
        for place in sorted(place or 0 for place in places):
            dims.insert(place, c.dim(1, "axis"))
        return c.output(None if None in places else dims, x.dtype)


@reads(FUNCTIONS, "Squeeze")
class Squeeze(Layout):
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
class BroadcastTo(Layout):
    shape: Shape

    def rule(self, c: Check, x: Tensor) -> Tensor:
        target = tuple(ANY if size is None or size < 0 else c.dim(size, "shape") for size in self.shape)
        return c.output(shapes.broadcast_to(c, x.dims, target, "the input"), x.dtype)


@reads(FUNCTIONS, "Tile")
class Tile(Layout):
    repeats: option_types.Counts

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return ops.Tile.made_of({"repetitions": self.repeats}).infer(c, x)


@reads(FUNCTIONS, "Repeat")
class Repeat(Layout):
    repeats: Integers
    axis: Integer | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        x = flattened(c, x) if self.axis is None else x
        axis = c.axis(x, self.axis or 0)
        dim = LOST if axis is None else x.dims[axis]
        size = dim.size * self.repeats[0] if len(self.repeats) == 1 else sum(self.repeats)
        return c.output(shapes.replaced(x, axis, c.resized(dim, size)), x.dtype)


@reads(FUNCTIONS, "Pad")
class Pad(Layout):
    pad_width: option_types.Sides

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
class Concatenate(Layout):
    axis: Integer | None = None

    def rule(self, c: Check, xs: Sequence[Tensor]) -> Tensor:
        parts = [flattened(c, x) for x in xs] if self.axis is None else xs
        return c.output(shapes.concatenate(c, parts, self.axis or 0), result_dtype(c, *xs))


@reads(FUNCTIONS, "Append")
class Append(Concatenate):
    spreads = True


@reads(FUNCTIONS, "Vstack", least=2, along=0)
@reads(FUNCTIONS, "Hstack", least=1, along=1)
class StackAlong(Layout):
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
class Stack(Layout):
    axis: Integer = 0

    def rule(self, c: Check, xs: Sequence[Tensor]) -> Tensor:
        return ops.Stack.made_of({"axis": self.axis}).infer(c, *xs)


@reads(FUNCTIONS, "Rearrange")
class Rearrange(Layout):
    call = ("x", "pattern")
    keywords = "axes_lengths"

    pattern: Text
    axes_lengths: option_types.NamedSizes | None = None

    def describe(self) -> str:
        return self.pattern

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return ops.Rearrange.made_of({"pattern": self.pattern, "sizes": self.axes_lengths}).infer(c, x)
