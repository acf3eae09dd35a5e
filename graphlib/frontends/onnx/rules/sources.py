"""Operators that make tensors from attributes and sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.shapes import signs
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor, tensor

_LITERALS = {"int": "i64", "float": "f32", "string": "string"}


def dims_in(c: Call, shape: Tensor) -> list[Dim] | None:
    """The axes that a list of sizes asks for."""
    if shape.rank and not c.rank(shape, 1, 1, what="the shape"):
        return None
    listed = constants.whole_numbers(shape)
    return None if listed is None else [c.derived(size, ()) for size in listed]


@rule("Constant", "input")
def constant(c: Call) -> Tensor:
    if len(c.attributes) != 1:
        raise Refused("bad-option", f"a Constant needs exactly one value, got {len(c.attributes)}")
    return constant_in(c.attributes)


def constant_in(attributes: Mapping[str, Any]) -> Tensor:
    name, value = next(iter(attributes.items()), ("", NOTHING))
    if isinstance(value, Tensor):
        return value
    dtype = _LITERALS.get(name.removeprefix("value_").removesuffix("s"))
    values = value if isinstance(value, tuple) else (value,)
    followed = len(values) <= constants.MOST and all(isinstance(each, int | float) for each in values)
    return tensor(dtype, [len(values)] if values is value else [], values if followed else None)


@rule("ConstantOfShape=constant", "input")
def constant_of_shape(c: Call, shape: Tensor) -> Tensor:
    fill, dims = c.get("value", tensor("f32", ())), dims_in(c, shape)
    small = constants.small_shape(dim.size for dim in dims) if dims is not None else None
    value = None if small is None or fill.value is None else [constants.scalar(fill)] * math.prod(small)
    y, number = shaped(dims, value, fill.dtype), constants.scalar(fill) if "value" in c.attributes else 0.0
    if dims is None or fill.dtype is None or not isinstance(number, int | float):
        return y
    return c.given_by(y, ops.Constant([dim.size for dim in dims], fill.dtype, number))


@rule("Shape", "shape")
def shape_of(c: Call, x: Tensor) -> Tensor:
    if x.rank is None:
        return shaped([ANY])
    dims = x.dims[c.get("start", 0) : c.get("end", x.rank)]
    return shaped([Dim(len(dims))], [UNKNOWN if dim.doubtful else dim.size for dim in dims])


@rule("Size", "shape")
def size_of(c: Call, x: Tensor) -> Tensor:
    return shaped((), [UNKNOWN if any(dim.doubtful for dim in x.dims) else x.elements])


@rule("Range=iota", "input")
def arange(c: Call, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, stop, step = map(constants.scalar, (start, limit, delta))
    if step == 0:
        c.error("bad-option", "the step of a Range can't be 0")
        return shaped([LOST])
    span = constants.subtract(stop, first)
    if isinstance(span, int) and isinstance(step, int):
        count = max(-(-span // step), 0)
        if isinstance(first, int) and count < 2**31:
            return shaped([count], range(first, first + span, step))
        return shaped([count])
    length = signs.clipped(constants.ceil(constants.divide(span, step)))
    y = c.given_by(shaped([length]), ops.Iota([length], start.dtype))
    y = y if step == 1 else c.given_by(y, ops.Multiply(), y, delta)
    return y if first == 0 else c.given_by(y, ops.Add(), y, start)


@rule("RandomNormal RandomUniform", "input")
def random(c: Call) -> Tensor:
    return shaped(c.numbers("shape"), dtype=c.dtype("dtype", "f32"))


@rule("RandomNormalLike RandomUniformLike Bernoulli EyeLike", "input")
def like(c: Call, x: Tensor) -> Tensor:
    if c.op.kind == "EyeLike" and x.rank is not None and not c.rank(x, 2, 2):
        return NOTHING
    return shaped(x.dims, dtype=c.dtype("dtype", x.dtype))
