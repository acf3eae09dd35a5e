"""Operators that keep or broadcast their inputs' shapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.constants import Element
from modelviz.graphlib.frontends.onnx.infer.context import Call, rule, shaped
from modelviz.graphlib.ir.op import fields_of
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import dtypes, signs
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Tensor


def _negative(a: Element) -> Element:
    return constants.multiply(a, -1)


def _not(a: Element) -> Element:
    return constants.subtract(1, a)


_UNARY: dict[str, Callable[[Element], Element]] = {
    "Neg": _negative,
    "Not": _not,
    "Abs": lambda a: constants.larger(a, _negative(a)),
    "Relu": lambda a: constants.larger(a, 0),
    "Floor": constants.floor,
    "Ceil": constants.ceil,
    "Sqrt": lambda a: constants.power(a, 0.5),
    "Reciprocal": lambda a: constants.divide(1, a),
}
_BINARY: dict[str, Callable[[Element, Element], Element]] = {
    "Add": constants.add,
    "Sum": constants.add,
    "Sub": constants.subtract,
    "Mul": constants.multiply,
    "Div": constants.divide,
    "Pow": constants.power,
    "Min": constants.smaller,
    "Max": constants.larger,
    "Equal": constants.equal,
    "Less": constants.less,
    "Greater": lambda a, b: constants.less(b, a),
    "LessOrEqual": lambda a, b: _not(constants.less(b, a)),
    "GreaterOrEqual": lambda a, b: _not(constants.less(a, b)),
    "And": constants.multiply,
    "Or": lambda a, b: _not(constants.multiply(_not(a), _not(b))),
    "Xor": lambda a, b: _not(constants.equal(a, b)),
}


_USUAL = {"HardSigmoid": {"beta": 0.5}, "HardSwish": {"alpha": 1 / 6, "beta": 0.5}}
"""ONNX's defaults, where our ops have others."""


def _on_each(c: Call, y: Tensor, work: Callable[..., Element] | None, *inputs: Tensor) -> Tensor:
    return c.following(y, np.frompyfunc(work, len(inputs), 1), *inputs) if work else y


@rule(
    "Abs= Acos= Acosh= Asin= Asinh= Atan= Atanh= BitwiseNot= Ceil= Cos= Cosh= Erf= Exp= Floor=", "arithmetic"
)
@rule("IsInf=is_infinity IsNaN=is_nan Log= Neg=negate Not=logical_not Round= Sign= Sin= Sinh=", "arithmetic")
@rule("Sqrt= Tan= Reciprocal=", "arithmetic")
@rule("Celu= Elu= Gelu= HardSigmoid= HardSwish=hard_silu LeakyRelu= Mish= Relu= Selu= Sigmoid=", "activation")
@rule("Softplus= Softsign= Swish=silu Tanh= Shrink ThresholdedRelu", "activation")
@rule("LRN MeanVarianceNormalization", "norm")
def unary(c: Call, x: Tensor) -> Tensor:
    ours: Any = c.ours or ops.Linear
    options: dict[str, Any] = {
        name: c.get(name, "") == "tanh" if name == "approximate" else c.get(name, 0.0)
        for name in c.attributes
        if name in fields_of(ours)
    }
    c.exact = c.attributes.keys() == options.keys()
    y = c.given_by(shaped(x.dims), ours(**_USUAL.get(c.op.kind, {}) | options), x)
    return _on_each(c, y, _UNARY.get(c.op.kind), x)


@rule("Identity=linear", "shape")
def identity(c: Call, x: Tensor) -> Tensor:
    return x


@rule("Dropout=", "other")
def dropout(c: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> Tensor:
    """From opset 12 on it does nothing, unless it is told that the model trains."""
    rate = constants.scalar(ratio) if ratio else c.get("ratio", 0.5)
    c.exact = training is None or constants.scalar(training) == 0
    return c.apply(c.ours(rate), x) if training or c.op.opset < 12 else x


@rule("Clip=", "activation")
def clip(c: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    least, most = (end and constants.scalar(end) for end in (c.either("min", low), c.either("max", high)))
    c.lowers = all(isinstance(end, int | float | None) for end in (least, most))
    op = (
        ops.Relu6()
        if (least, most) == (0, 6)
        else ops.Linear()
        if least is most is None
        else c.ours(least, most)
    )
    y = c.given_by(shaped(x.dims, x.value), op, x)
    for end, limit in (least, constants.larger), (most, constants.smaller):
        y = y if end is None else _on_each(c, y, partial(limit, end), y)
    return y


@rule("Softmax= LogSoftmax= Hardmax", "activation")
def softmax(c: Call, x: Tensor) -> Tensor:
    """Before opset 13 it works on all the axes from `axis` on."""
    is_old = c.op.opset < 13
    axis = c.get("axis", 1 if is_old else -1)
    position = c.axis(x, axis)
    several = is_old and position is not None and position < len(x.dims) - 1
    c.lowers = x.rank is not None or not is_old
    op = (c.ours or ops.Softmax)(tuple(range(len(x.dims))[axis:]) if several else axis)
    return c.given_by(shaped(x.dims), op, x)


@rule("LpNormalization=normalize", "norm")
def normalize(c: Call, x: Tensor) -> Tensor:
    return c.apply(ops.Normalize(c.get("axis", -1), order=c.get("p", 2)), x)


@rule("CumSum=cumulative_sum CumProd=cumulative_product", "reduction")
def cumulative(c: Call, x: Tensor, axis: Tensor) -> Tensor:
    c.lowers, along = not c.get("exclusive", 0), constants.integers(axis)
    return c.apply(c.ours(along[0], bool(c.get("reverse", 0))), x) if along else shaped(x.dims)


@rule("Trilu=triu", "index")
def triangle(c: Call, x: Tensor, k: Tensor | None = None) -> Tensor:
    return c.apply((ops.Triu if c.get("upper", 1) else ops.Tril)(constants.size_in(k) if k else 0), x)


@rule("Cast=as_type CastLike=as_type", "shape")
def cast(c: Call, x: Tensor, like: Tensor | None = None) -> Tensor:
    dtype = like.dtype if like else c.dtype("to") if c.op.opset >= 6 else None
    return c.given_by(shaped(x.dims, x.value, dtype), c.ours(dtype or UNKNOWN), x)


@rule("Add= Sum=add Sub=subtract Mul=multiply Div=divide Pow= Min= Max= Mod Mean BitShift", "arithmetic")
@rule("BitwiseAnd= BitwiseOr= BitwiseXor= And=logical_and Or=logical_or Xor=logical_xor", "arithmetic")
@rule("Equal= Less= Greater= LessOrEqual=less_equal GreaterOrEqual=greater_equal StringConcat", "arithmetic")
def combine(c: Call, first: Tensor, *others: Tensor | None) -> Tensor:
    if c.op.opset < 7 and c.get("broadcast", 0):  # before NumPy's rule, the second stretched to the first
        return shaped(first.dims)
    ours, work = c.ours or ops.Add, _BINARY.get(c.op.kind)
    if first.dtype in dtypes.INTEGERS and c.op.kind in ("Div", "Mod"):
        ours, work = ops.Quotient, constants.divide_integers if c.op.kind == "Div" else _remainder(c)
    if (
        c.node.plumbing or c.op.weights or any(x and x.value for x in c.given)
    ):  # an exporter may fold an Unsqueeze
        c.node = c.node._replace(allow=frozenset({"silent-broadcast"}))
    c.advice["silent-broadcast"] = "squeeze the axis of 1; if every pair is meant, unsqueeze the other input"

    def combined(a: Tensor, b: Tensor) -> Tensor:
        y = c.apply(ours(), a, b)
        return _on_each(c, _towards_zero(c, y, a, b) if ours is ops.Quotient else y, work, a, b)

    return reduce(combined, filter(None, others), first)


def _towards_zero(c: Call, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`y`, which is `a // b`, rounded as ONNX does. Where the signs differ, it divides the magnitudes."""
    known = [constants.elements(x) for x in (a, b)]
    if a.dtype in dtypes.UNSIGNED or all(
        each and all(isinstance(n, Size) and signs.never_negative(n) for n in each) for each in known
    ):
        return y
    magnitude = c.given_by(y, ops.Quotient(), *(c.given_by(x, ops.Abs(), x) for x in (a, b)))
    return c.given_by(y, ops.Multiply(), magnitude, *(c.given_by(x, ops.Sign(), x) for x in (a, b)))


def _remainder(c: Call) -> Callable[[Element, Element], Element]:
    def floored(a: Element, b: Element) -> Element:
        divisor = constants.floor(b)
        return constants.floor(a) // divisor if divisor != 0 else UNKNOWN

    quotient = constants.divide_integers if c.get("fmod", 0) else floored
    return lambda a, b: constants.subtract(a, constants.multiply(b, quotient(a, b)))


@rule("Where=select", "arithmetic")
def where(c: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _on_each(c, c.apply(ops.Select(), condition, a, b), constants.choose, condition, a, b)


@rule("PRelu=prelu", "activation")
def prelu(c: Call, x: Tensor, slope: Tensor) -> Tensor:
    y = shaped(x.dims if c.op.opset < 7 else shapes.broadcast(c, x.dims, slope.dims))
    on_channels = len(slope.dims) == len(x.dims) - 1 > 0 and slope.dims[0].size == slope.elements
    c.lowers = c.owns(slope) and y.shape == x.shape and (on_channels or slope.elements == 1)
    return c.given_by(y, ops.Prelu(slope.elements), x)


@rule("QuantizeLinear DequantizeLinear", "shape")
def quantize(c: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if scale.rank == 1 and c.exceeds(scale.elements, 1) and not c.get("block_size", 0):
        axis = c.axis(x, c.get("axis", 1)) if x.rank != 1 else 0
        if axis is not None:
            c.expect(scale, "the scale", x.dims[axis], why=f"for axis {axis} of {x}")
    if c.op.kind == "DequantizeLinear":
        return shaped(x.dims, dtype=c.dtype("output_dtype", scale.dtype))
    return shaped(x.dims, dtype=zero.dtype if zero else c.dtype("output_dtype", "u8"))


@rule("DynamicQuantizeLinear", "shape")
def quantize_dynamically(c: Call, x: Tensor) -> list[Tensor]:
    return [shaped(x.dims), shaped(()), shaped(())]
