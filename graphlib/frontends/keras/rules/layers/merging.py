"""Layers that merge a list of tensors into one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, reads
from modelviz.graphlib.frontends.keras.rules.option_types import Integer, Integers
from modelviz.graphlib.ir.op import Family, spell_option
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor


class _Merge(Layer):
    family: ClassVar[Family] = "arithmetic"

    def merged_dtype(self, c: Check, inputs: Sequence[Tensor]) -> DType:
        return c.policy.promote([x._replace(dtype=self.cast(x)) for x in inputs])

    def has_two(self, c: Check, inputs: Sequence[Tensor]) -> bool:
        if len(inputs) != 2:
            c.error("input-count", f"{self.kind} takes a list of 2 tensors, got {len(inputs)}")
        return len(inputs) == 2


@reads(LAYERS, "Add CustomScaleLayer", glyph="+")
@reads(LAYERS, "Subtract", glyph="−")
@reads(LAYERS, "Multiply", glyph="×")
@reads(LAYERS, "Average Maximum Minimum")
class Elementwise(_Merge):
    """The batch axes meet each other, and the rest broadcast, whatever the ranks."""

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> Tensor:
        if self.kind == "Subtract":
            self.has_two(c, inputs)
        dtype = self.computed(c, *inputs) if self.kind == "Average" else self.merged_dtype(c, inputs)
        shaped = [x for x in inputs if x.rank != 0]
        if not shaped or any(x.rank is None for x in shaped):
            return c.output(None if shaped else (), dtype)
        rank = max(len(x.dims) for x in shaped)
        first, *others = ((x.dims[0], *[Dim(1)] * (rank - len(x.dims)), *x.dims[1:]) for x in shaped)
        dims = list(first)
        for x, other in zip(shaped[1:], others):
            for axis, (a, b) in enumerate(zip(dims, other)):
                message = f"can't merge {shaped[0]} with {x}: axis {axis} is {a.size} against {b.size}"
                if 1 in (a.size, b.size):
                    dims[axis] = shapes.broadcast_axis(c, a, b, message)
                else:
                    dims[axis] = c.same(a, b, message, _how_to_match(c, axis, rank), code="broadcast")
        return c.output(None if c.size_guessed and any(x.rank != rank for x in shaped) else dims, dtype)


def _how_to_match(c: Check, axis: int, rank: int) -> str:
    if axis == (1 if c.channels_first(None) else rank - 1):
        return (
            "give both branches the same filters or units, or project one with a Dense or a 1×1 convolution"
        )
    return 'give both branches the same strides and padding="same", or crop or pad one of them'


@reads(LAYERS, "Concatenate")
class Concatenate(_Merge):
    family = "shape"

    axis: Integer = -1

    def describe(self) -> str:
        return "" if self.axis == -1 else f"axis={self.axis}"

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> Tensor:
        return c.output(shapes.concatenate(c, inputs, self.axis), self.merged_dtype(c, inputs))


@reads(LAYERS, "Dot")
class Dot(_Merge):
    axes: Integers

    def describe(self) -> str:
        return f"axes={spell_option(self.axes[0] if len(self.axes) == 1 else self.axes)}"

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> Tensor:
        dims = self._shape(c, *inputs) if self.has_two(c, inputs) else None
        return c.output(dims, self.merged_dtype(c, inputs))

    def _shape(self, c: Check, a: Tensor, b: Tensor) -> Dims | None:
        if len(self.axes) not in (1, 2):
            c.error("option-length", f"axes must be one axis or two, got {spell_option(self.axes)}")
        if c.size_guessed or not (c.rank(a, 2) and c.rank(b, 2)):
            return None
        i, j = c.axis(a, self.axes[0], "axes"), c.axis(b, self.axes[-1], "axes")
        if 0 in (i, j):
            c.error("axis", "axes can't name the batch axis")
        if not i or not j:
            return None
        message = f"axis {i} of {a} must equal axis {j} of {b}"
        inner = c.fits(a.dims[i], b.dims[j], message, "choose axes of equal size")
        free = (*a.dims[1:i], *a.dims[i + 1 :], *b.dims[1:j], *b.dims[j + 1 :])
        c.multiply_adds = sizes.product(dim.size for dim in (a.dims[0], inner, *free))
        return (a.dims[0], *(LOST if c.size_guessed else dim for dim in free), *[Dim(1)] * (not free))
