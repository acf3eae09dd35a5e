"""Lowerings of the calls that make a tensor from sizes and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.layout import convert
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    Sizes,
    Term,
    exact_if,
    inexact,
    listed,
    lowers,
    plus,
    require,
    scaled,
    step,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.shapes import dtypes, signs, sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import Expr, Size

_FILLS = {"zeros": 0, "ones": 1, "empty": None, "rand": None, "randn": None}


def _dtype_of(call: Invocation) -> DType:
    """However the dtype was asked for, the run has told us which it is."""
    return call.outputs[0].dtype if call.outputs else "f32"


def filled(shape: Sequence[Size], dtype: DType, value: Term | None) -> Step:
    if isinstance(value, Array | Expr):
        return step(ops.Broadcast, step(ops.AsType, value, dtype=dtype), shape=tuple(shape))
    if value is not None and dtype == "bool":
        value = bool(value)
    return step(ops.Constant, shape=tuple(shape), dtype=dtype, value=value)


@lowers(_FILLS)
def from_sizes(call: Invocation, size: Sizes, *more: Size, dtype: Any = None) -> Result:
    fill = call.stem.removeprefix("new_").removesuffix("_like")
    if fill.startswith("rand"):
        kind = ops.RandomNormal if fill == "randn" else ops.RandomUniform
        return step(kind, shape=listed(size, more), dtype=_dtype_of(call))
    return filled(listed(size, more), _dtype_of(call), _FILLS[fill])


@lowers(f"new_{fill}" for fill in _FILLS)
def beside(call: Invocation, x: Array, size: Sizes, *more: Size, dtype: Any = None) -> Result:
    return from_sizes(call, size, *more)


@lowers(f"{fill}_like" for fill in _FILLS)
def like(call: Invocation, x: Array, *, dtype: Any = None) -> Result:
    return from_sizes(call, x.shape)


@lowers("full")
def full(call: Invocation, size: Sequence[Size], fill_value: Term, *, dtype: Any = None) -> Result:
    return filled(size, _dtype_of(call), fill_value)


@lowers("new_full")
def full_beside(
    call: Invocation, x: Array, size: Sequence[Size], fill_value: Term, *, dtype: Any = None
) -> Result:
    return full(call, size, fill_value)


@lowers("full_like fill zero")
def full_like(
    call: Invocation, x: Array, fill_value: Term = 0, *, value: Term | None = None, dtype: Any = None
) -> Result:
    return full(call, x.shape, fill_value if value is None else value)


@lowers("uniform")
def uniform(call: Invocation, x: Array, a: float = 0.0, b: float = 1.0) -> Result:
    return step(ops.RandomUniform, shape=x.shape, dtype=x.dtype, min=a, max=b)


@lowers("normal")
def normal(call: Invocation, x: Array, mean: float = 0.0, std: float = 1.0) -> Result:
    require(call.name == "normal_")
    return step(ops.RandomNormal, shape=x.shape, dtype=x.dtype, mean=mean, std=std)


@lowers("tensor as_tensor scalar_tensor")
def from_data(call: Invocation, x: Any, dtype: Any = None, device: Any = None) -> Result:
    if isinstance(x, Array):
        return convert(call, x)
    if isinstance(x, Expr | int | float):
        return filled((), _dtype_of(call), x)
    require(listed(x) and all(isinstance(each, int | float) for each in listed(x)) and not call.has_failed)
    return step(ops.Constant, dtype=_dtype_of(call), value=x)


def _counted(length: Size, dtype: DType, start: float | Expr, stride: float | Expr) -> Result:
    numbers = scaled(step(ops.Iota, shape=(length,), dtype=dtype), stride)
    return numbers if start == 0 else plus(numbers, start)


@lowers("arange")
def count(
    call: Invocation,
    *bounds: float | Expr,
    start: float | Expr = 0,
    end: float | Expr | None = None,
    step: float | Expr = 1,
    dtype: Any = None,
) -> Result:
    given = [*bounds, *([] if end is None else [end])]
    require(0 < len(given) <= 3)
    numbers = [start, *given, step] if len(given) == 1 else [*given, step][:3]
    first, stop, stride = (int(n) if isinstance(n, float) and n.is_integer() else n for n in numbers)
    require(stride != 0)
    if isinstance(first, Size) and isinstance(stop, Size) and isinstance(stride, Size):
        sign = -1 if isinstance(stride, int) and stride < 0 else 1
        length = sizes.ceil_divide(signs.clipped(sign * (stop - first)), sign * stride)
    else:
        require(call.outputs and not any(isinstance(number, Expr) for number in numbers))
        counted = _counted(call.outputs[0].shape[0], _dtype_of(call), first, stride)
        return exact_if(_dtype_of(call) in dtypes.FLOATS, counted)
    return _counted(length, _dtype_of(call), first, stride)


@lowers("linspace")
def spaced(
    call: Invocation, start: float | Expr, end: float | Expr, steps: Size, *, dtype: Any = None
) -> Result:
    if (
        isinstance(start, Expr)
        or isinstance(end, Expr)
        or isinstance(steps, Expr)
        or _dtype_of(call) not in dtypes.FLOATS
    ):
        return inexact(filled([steps], _dtype_of(call), None))
    return _counted(steps, _dtype_of(call), start, (end - start) / max(steps - 1, 1))


@lowers("eye")
def eye(call: Invocation, n: Size, m: Size | None = None, *, dtype: Any = None) -> Result:
    rows, columns = (step(ops.Iota, shape=(n, n if m is None else m), axis=axis) for axis in (0, 1))
    return step(ops.AsType, step(ops.Equal, rows, columns), dtype=_dtype_of(call))
