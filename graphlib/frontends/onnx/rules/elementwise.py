"""Operators that keep or broadcast their inputs' shapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.constants import Element
from modelviz.graphlib.frontends.onnx.infer.context import Call, rule, shaped
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Dims, Tensor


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


@rule("Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor IsInf IsNaN", "arithmetic")
@rule("Log Neg Not Reciprocal Round Sign Sin Sinh Sqrt Tan", "arithmetic")
@rule("Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Shrink Sigmoid Softplus", "activation")
@rule("Softsign Swish Tanh ThresholdedRelu", "activation")
@rule("LRN MeanVarianceNormalization", "norm")
def unary(n: Call, x: Tensor) -> Tensor:
    return shaped(x.dims, constants.mapped(_UNARY[n.op_type], x) if n.op_type in _UNARY else None)


@rule("Identity", "shape")
def identity(n: Call, x: Tensor) -> Tensor:
    return x


@rule("Dropout", "other")
def dropout(n: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> Tensor:
    return shaped(x.dims)


@rule("Clip", "activation")
def clip(n: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    value = None if n.attributes else constants.elements(x)
    for bound, limit in (low, constants.larger), (high, constants.smaller):
        if value is not None and bound is not None:
            value = [limit(each, constants.scalar(bound)) for each in value]
    return shaped(x.dims, value)


@rule("Softmax LogSoftmax Hardmax", "activation")
@rule("LpNormalization", "norm")
def along_an_axis(n: Call, x: Tensor) -> Tensor:
    if "axis" in n.attributes:
        n.c.axis(x, n.get("axis", -1))
    return shaped(x.dims)


@rule("CumSum CumProd", "reduction")
def cumulative(n: Call, x: Tensor, axis: Tensor) -> Tensor:
    n.c.axes(x, constants.integers(axis) or ())
    return shaped(x.dims)


@rule("Trilu", "index")
def triangle(n: Call, x: Tensor, k: Tensor | None = None) -> Tensor:
    n.c.rank(x, 2)
    return shaped(x.dims)


@rule("Cast", "shape")
def cast(n: Call, x: Tensor) -> Tensor:
    return shaped(x.dims, x.value, n.dtype("to") if n.opset >= 6 else None)


@rule("CastLike", "shape")
def cast_like(n: Call, x: Tensor, like: Tensor) -> Tensor:
    return shaped(x.dims, x.value)


def broadcast(n: Call, *inputs: Tensor) -> Dims:
    if n.opset < 7 and n.get("broadcast", 0):  # before NumPy's rule, the second input stretched to the first
        return inputs[0].dims
    return shapes.broadcast(n.c, *(x.dims for x in inputs))


@rule("Add Sub Mul Div Pow Mod Min Max Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor", "arithmetic")
@rule("And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual StringConcat", "arithmetic")
def combine(n: Call, first: Tensor, *others: Tensor | None) -> Tensor:
    inputs = [first, *filter(None, others)]
    dims = broadcast(n, *inputs)
    work = _BINARY.get(n.op_type)
    if first.dtype in dtypes.INTEGERS and n.op_type in ("Div", "Mod"):
        work = constants.divide_integers if n.op_type == "Div" else _remainder(n)
    if work is None or first.value is None or not can_follow(n, dims) or len(inputs) > 16:
        return shaped(dims)
    return shaped(dims, constants.mapped(lambda *each: reduce(work, each), *inputs))


def can_follow(n: Call, dims: Dims) -> bool:
    """Whether the inputs' elements can be broadcast to `dims`."""
    return (
        not n.c.size_guessed and n.opset >= 7 and constants.small_shape(dim.size for dim in dims) is not None
    )


def _remainder(n: Call) -> Callable[[Element, Element], Element]:
    def floored(a: Element, b: Element) -> Element:
        divisor = constants.floor(b)
        return constants.floor(a) // divisor if divisor != 0 else UNKNOWN

    quotient = constants.divide_integers if n.get("fmod", 0) else floored
    return lambda a, b: constants.subtract(a, constants.multiply(b, quotient(a, b)))


@rule("Where", "arithmetic")
def where(n: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    dims = broadcast(n, condition, a, b)
    return shaped(dims, constants.mapped(constants.choose, condition, a, b) if can_follow(n, dims) else None)


@rule("PRelu", "activation")
def prelu(n: Call, x: Tensor, slope: Tensor) -> Tensor:
    return shaped(x.dims if n.opset < 7 else shapes.broadcast(n.c, x.dims, slope.dims))


@rule("QuantizeLinear DequantizeLinear", "shape")
@rule("QuantizeLinear DequantizeLinear", "shape", "com.microsoft")
def quantize(n: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if scale.rank == 1 and n.c.exceeds(scale.elements, 1) and not n.get("block_size", 0):
        axis = n.c.axis(x, n.get("axis", 1)) if x.rank != 1 else 0
        if axis is not None:
            n.expect(scale, "the scale", x.dims[axis], why=f"for axis {axis} of {x}")
    if n.op_type == "DequantizeLinear":
        return shaped(x.dims, dtype=n.dtype("output_dtype", scale.dtype))
    return shaped(x.dims, dtype=zero.dtype if zero else n.dtype("output_dtype", "u8"))


@rule("DynamicQuantizeLinear", "shape")
def quantize_dynamically(n: Call, x: Tensor) -> list[Tensor]:
    return [shaped(x.dims), shaped(()), shaped(())]
