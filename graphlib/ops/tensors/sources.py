"""Ops that make a tensor, and need no input for it."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

from modelviz.graphlib.base import limits
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.calls import Standalone
from modelviz.graphlib.ir.op import Family, Op
from modelviz.graphlib.ir.options.option_types import Anything, Counts, DTypeName
from modelviz.graphlib.ir.ranges import ANY_VALUE, Range, spanning
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor


class _Source(Op, Standalone):
    family: ClassVar[Family] = "input"
    saves = "nothing"

    def describe(self) -> str:
        return ""


class Param(_Source):
    """A trainable tensor, such as a class token or a position table.

    >>> preview(Param([1, 197, 768]))
    f32[1, 197, 768]
    """

    family = "weights"

    shape: Annotated[Counts, "Its shape."]
    dtype: Annotated[DTypeName | None, "Its dtype; by default `param_dtype`."] = None

    def infer(self, c: Check) -> Tensor:
        dims = [c.dim(size, "shape") for size in self.shape]
        c.param("value", *(dim.size for dim in dims), dtype=self.dtype)
        return c.output(dims, self.dtype or c.param_dtype)

    def routes(self, use: Use) -> Routes:
        return Routes([], dict.fromkeys(range(use.rank), "table"))


class Constant(_Source):
    """A fixed tensor, given by its shape or by its value.

    >>> preview(Constant(value=[[0, 2, 1]], dtype="i32"))
    i32[1, 3]
    """

    shape: Annotated[Counts | None, "Its shape; by default that of `value`."] = None
    dtype: Annotated[DTypeName, "Its dtype."] = "f32"
    value: Annotated[Anything, "A number, or nested lists of them. Known indices are checked."] = None

    def infer(self, c: Check) -> Tensor:
        if self.value is None:
            return c.output([c.dim(size, "shape") for size in self.shape or ()], self.dtype)
        import numpy

        try:
            array = numpy.asarray(self.value, dtype=float)
        except (TypeError, ValueError):
            c.error(
                "bad-option", "value must be a number, or lists of numbers of equal length", option="value"
            )
            return c.output(None, self.dtype)
        dims: Dims = tuple(map(Dim, array.shape))
        if self.shape is not None:
            dims = shapes.broadcast_to(c, dims, tuple(c.dim(size, "shape") for size in self.shape), "value")
        known = self.dtype in dtypes.INTEGERS and self.shape is None and numpy.isfinite(array).all()
        return c.output(dims, self.dtype, value=tuple(map(int, array.flat)) if known else None)

    def routes(self, use: Use) -> Routes:
        return Routes([], dict.fromkeys(range(use.rank), "table" if self.value is None else "plain"))

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return ANY_VALUE if self.value is None else spanning(_numbers_in(self.value))


def _numbers_in(value: object) -> list[float]:
    if isinstance(value, list | tuple):
        return [number for each in value for number in _numbers_in(each)]
    return [value if isinstance(value, int | float) else math.nan]


class Iota(_Source):
    """0, 1, 2 and so on, such as the positions of a sequence.

    >>> preview(Iota([1, 16], axis=1))
    i32[1, 16]
    """

    shape: Annotated[Counts, "Its shape."]
    dtype: Annotated[DTypeName | None, "Its dtype; by default that of the framework's indices."] = None
    axis: Annotated[int | None, "The axis to count along; by default it counts every element."] = None

    def infer(self, c: Check) -> Tensor:
        result = c.output([c.dim(size, "shape") for size in self.shape], self.dtype or c.policy.index_dtype)
        axis = None if self.axis is None else c.axis(result, self.axis)
        count = result.elements
        counts_all = self.axis is None or (axis is not None and result.dims[axis].size == count)
        known = (
            counts_all and isinstance(count, int) and count <= limits.SIZE and result.dtype in dtypes.INTEGERS
        )
        return result._replace(value=range(count)) if known and isinstance(count, int) else result

    def routes(self, use: Use) -> Routes:
        counted = range(use.rank) if self.axis is None else [use.axis(self.axis, use.rank)]
        return Routes([], dict.fromkeys(counted, "positions"))

    def value_range(self, use: Use, *inputs: Range) -> Range:
        count = math.prod(use.shape) if self.axis is None else use.shape[use.axis(self.axis, use.rank)]
        return Range(0, count - 1 if count else math.inf)


class _Random(_Source):
    random = "always"

    shape: Annotated[Counts | None, "Its shape; by default that of the input `like`."] = None
    dtype: Annotated[DTypeName | None, "Its dtype; by default that of `like`, or else `param_dtype`."] = None

    def stands_alone(self) -> bool:
        return self.shape is not None

    def infer(self, c: Check, like: Tensor | None = None) -> Tensor:
        dims = like.dims if like else None
        if self.shape is not None:
            dims = tuple(c.dim(size, "shape") for size in self.shape)
        elif like is None:
            c.error("missing-option", f"{self.kind} needs a shape, or an input whose shape to take")
        dtype = self.dtype or (like.dtype if like else c.param_dtype)
        if dtype and dtype not in dtypes.INEXACT:
            message = f"{self.kind} draws floats, but its dtype would be {dtype}"
            c.error("dtype", message, f"set {c.syntax.option('dtype', c.param_dtype)}", option="dtype")
            dtype = c.param_dtype
        return c.output(dims, dtype, grad_to=())

    def routes(self, use: Use) -> Routes:
        return Routes([[Route(None, "ignored")] * len(shape or ()) for shape in use.inputs])


class RandomNormal(_Random):
    """Noise from a normal distribution, drawn afresh at each call. No gradient flows to `like`.

    >>> preview(RandomNormal(), "f32[batch, 20]")
    f32[batch, 20]
    """

    _: KW_ONLY
    mean: Annotated[float, "The mean."] = 0.0
    std: Annotated[float, "The standard deviation."] = 1.0


class RandomUniform(_Random):
    """Noise from a uniform distribution, drawn afresh at each call. No gradient flows to `like`.

    >>> preview(RandomUniform(), "f32[batch, 20]")
    f32[batch, 20]
    """

    _: KW_ONLY
    min: Annotated[float, "The lower bound."] = 0.0
    max: Annotated[float, "The upper bound, which is never drawn."] = 1.0

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Range(self.min, self.max)
