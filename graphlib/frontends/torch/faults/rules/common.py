"""What the rules share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from modelviz.graphlib.frontends.torch.tensors import torch_dtype
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.shapes import dtypes

_CASTS = {"f32": "float", "f64": "double", "f16": "half", "bf16": "bfloat16", "i64": "long", "bool": "bool"}


def cast_to(dtype: str | None) -> str:
    return f".{_CASTS[dtype]}()" if dtype in _CASTS else f".to({torch_dtype(dtype)})"


def doubted(axes: Iterable[Axis]) -> list[Axis]:
    return [Axis(axis.size, doubtful=True) for axis in axes]


def merged(axes: Sequence[Axis]) -> Axis:
    """The axis that flattening `axes` gives."""
    if len(axes) == 1:
        return axes[0]
    size = 1
    for axis in axes:
        size *= axis.size
    return Axis(size, parents=axes)


def other_dtype(x: Value, weight: Value | None, stand_in: Sequence[Axis], what: str = "") -> Finding | None:
    """The fault of an input whose dtype is not that of the layer's weights."""
    if weight is None or x.dtype == weight.dtype:
        return None
    if torch.is_autocast_enabled("cpu") and {x.dtype, weight.dtype} <= {"f32", *dtypes.HALVES}:
        return None
    message = f"the weights are {weight.dtype}, but {what or 'the input'} is {x}"
    help = f"convert {what or 'the input'} with {cast_to(weight.dtype)}"
    return Finding("dtype-mismatch", message, help, dtype_of=x, stand_in=stand_in)
