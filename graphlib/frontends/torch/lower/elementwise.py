"""Lowerings of the functions that work on each element."""

from __future__ import annotations

import math
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    Term,
    elementwise,
    exact_if,
    lowers,
    minus,
    over,
    plus,
    require,
    scaled,
    step,
    times,
)
from modelviz.graphlib.frontends.torch.tensors import names
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes import dtypes

_SAME_NAME = names(
    "relu relu6 exp sigmoid tanh silu softsign mish log_sigmoid selu expm1 log log1p log2 log10 sqrt rsqrt sin cos "
    "tan asin acos atan sinh cosh asinh acosh atanh erf erfc sign abs real imag floor ceil round square logical_not "
    "reciprocal"
)
_UNARY: dict[str, type[Op]] = {
    **{name: OPS[name] for name in _SAME_NAME},
    **{f"arc{name}": OPS[f"a{name}"] for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("neg", "negative"), ops.Negate),
    **dict.fromkeys(("detach", "data"), ops.StopGrad),
    "absolute": ops.Abs,
    "angle": ops.Phase,
    "conj": ops.Conjugate,
    "erfinv": ops.ErfInv,
    "expit": ops.Sigmoid,
    "isnan": ops.IsNan,
    "isinf": ops.IsInfinity,
    "hardsigmoid": ops.HardSigmoid,
    "hardswish": ops.HardSilu,
}
_BINARY: dict[str, type[Op]] = {
    **{name: OPS[name] for name in names("pow atan2 remainder logical_and logical_or logical_xor")},
    **{name: OPS[name] for name in names("multiply not_equal greater greater_equal less less_equal")},
    **dict.fromkeys(("floordiv", "floor_divide"), ops.Quotient),
    **dict.fromkeys(("lshift", "bitwise_left_shift"), ops.LeftShift),
    **dict.fromkeys(("rshift", "bitwise_right_shift"), ops.RightShift),
    "mul": ops.Multiply,
    "mod": ops.Remainder,
    "arctan2": ops.Atan2,
    "maximum": ops.Max,
    "minimum": ops.Min,
    "eq": ops.Equal,
    "ne": ops.NotEqual,
    "gt": ops.Greater,
    "ge": ops.GreaterEqual,
    "lt": ops.Less,
    "le": ops.LessEqual,
}


@lowers(_UNARY)
def unary(call: Invocation, x: Array) -> Result:
    return step(_UNARY[call.stem], x)


@lowers("invert bitwise_not")
def invert(call: Invocation, x: Array) -> Result:
    return step(ops.LogicalNot if x.dtype == "bool" else ops.BitwiseNot, x)


@lowers("gelu")
def gelu(call: Invocation, x: Array, approximate: str = "none") -> Result:
    return step(ops.Gelu, x, approximate=approximate == "tanh")


@lowers("elu celu")
def elu(call: Invocation, x: Array, alpha: float = 1.0) -> Result:
    return step(OPS[call.stem], x, alpha=float(alpha))


@lowers("leaky_relu")
def leaky_relu(call: Invocation, x: Array, negative_slope: float = 0.01) -> Result:
    return step(ops.LeakyRelu, x, alpha=float(negative_slope))


@lowers("rrelu")
def random_relu(
    call: Invocation, x: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Result:
    return exact_if(not training, step(ops.LeakyRelu, x, alpha=(lower + upper) / 2))


@lowers("softplus")
def softplus(call: Invocation, x: Array, beta: float = 1, threshold: float = 20) -> Result:
    """Past `threshold`, PyTorch gives `x` itself. From 20 on, the two are the same in f32."""
    curve = step(ops.Softplus, scaled(x, beta))
    return exact_if(threshold >= 20, curve if beta == 1 else over(curve, beta))


@lowers("threshold")
def threshold(call: Invocation, x: Array, threshold: float, value: float) -> Result:
    return step(ops.Select, step(ops.LessEqual, x, threshold), value, x)


@lowers("hardshrink softshrink tanhshrink")
def shrink(call: Invocation, x: Array, lambd: float = 0.5) -> Result:
    if call.stem == "hardshrink":
        return step(ops.Select, step(ops.LessEqual, step(ops.Abs, x), lambd), 0, x)
    return minus(
        x, step(ops.Tanh, x) if call.stem == "tanhshrink" else step(ops.Clip, x, min=-lambd, max=lambd)
    )


@lowers("clamp clip")
def clamp(call: Invocation, x: Array, min: Term | None = None, max: Term | None = None) -> Result:
    if isinstance(min, int | float | None) and isinstance(max, int | float | None):
        is_relu6 = (min, max) == (0, 6) and x.dtype in dtypes.FLOATS
        return step(ops.Relu6, x) if is_relu6 else step(ops.Clip, x, min=min, max=max)
    raised = x if min is None else step(ops.Max, x, min)
    return raised if max is None else step(ops.Min, raised, max)


@lowers("clamp_min")
def clamp_min(call: Invocation, x: Array, min: Term) -> Result:
    return clamp(call, x, min=min)


@lowers("clamp_max")
def clamp_max(call: Invocation, x: Array, max: Term) -> Result:
    return clamp(call, x, max=max)


@lowers("hardtanh")
def hard_tanh(call: Invocation, x: Array, min_val: float = -1.0, max_val: float = 1.0) -> Result:
    return clamp(call, x, min_val, max_val)


@lowers("nan_to_num")
def nan_to_num(
    call: Invocation, x: Array, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Result:
    return step(ops.NanToNum, x, nan=nan, posinf=posinf, neginf=neginf)


@lowers("isfinite")
def is_finite(call: Invocation, x: Array) -> Result:
    return step(ops.LogicalNot, step(ops.LogicalOr, step(ops.IsNan, x), step(ops.IsInfinity, x)))


def _truncated(x: Result) -> Step:
    return step(ops.Select, step(ops.Less, x, 0), step(ops.Ceil, x), step(ops.Floor, x))


@lowers("trunc fix frac")
def truncate(call: Invocation, x: Array) -> Result:
    return minus(x, _truncated(x)) if call.stem == "frac" else _truncated(x)


@lowers("exp2")
def power_of_two(call: Invocation, x: Array) -> Result:
    return step(ops.Pow, 2.0, x)


@lowers("deg2rad rad2deg")
def convert_angles(call: Invocation, x: Array) -> Result:
    return times(x, math.pi / 180 if call.stem == "deg2rad" else 180 / math.pi)


@lowers("logit")
def logit(call: Invocation, x: Array, eps: float | None = None) -> Result:
    share = x if eps is None else step(ops.Clip, x, min=eps, max=1 - eps)
    return exact_if(eps is None or eps <= 0.5, step(ops.Log, over(share, minus(1, share))))


def in_order(call: Invocation, x: Any, other: Any) -> tuple[Any, Any]:
    """The operands as they stand in the code. For `2 - x`, Python calls `x.__rsub__(2)`."""
    method = getattr(call.function, "__name__", "")
    return (other, x) if method in ("rsub", "__rtruediv__", f"__r{call.name}__") else (x, other)


@lowers(_BINARY)
def binary(call: Invocation, x: Term, other: Term) -> Result:
    return step(_BINARY[call.stem], *in_order(call, x, other))


def _are_bools(*terms: Term) -> bool:
    return all(each.dtype == "bool" if isinstance(each, Array) else type(each) is bool for each in terms)


@lowers("and or xor bitwise_and bitwise_or bitwise_xor")
def bitwise(call: Invocation, x: Term, other: Term) -> Result:
    family = "logical_" if _are_bools(x, other) else "bitwise_"
    return step(OPS[family + call.stem.removeprefix("bitwise_")], x, other)


@lowers("add sub subtract rsub")
def add(call: Invocation, x: Term, other: Term, *, alpha: float = 1) -> Result:
    first, second = in_order(call, x, other)
    if call.stem == "add" and alpha == 1 and _are_bools(x, other):
        return step(ops.LogicalOr, x, other)
    second = second * alpha if isinstance(second, int | float) and alpha != 1 else scaled(second, alpha)
    return step(ops.Add if call.stem == "add" else ops.Subtract, first, second)


@lowers("div divide true_divide")
def divide(call: Invocation, x: Term, other: Term, *, rounding_mode: str | None = None) -> Result:
    a, b = in_order(call, x, other)
    if rounding_mode is None:
        return over(a, b)
    if rounding_mode == "floor":
        return step(ops.Quotient, a, b)
    if call.outputs and call.outputs[0].dtype in dtypes.INEXACT:
        return _truncated(over(a, b))
    return step(ops.Quotient, minus(a, truncated_remainder(call, a, b)), b)


@lowers("fmod")
def truncated_remainder(call: Invocation, x: Term, other: Term) -> Result:
    sizes = (abs(each) if isinstance(each, int | float) else step(ops.Abs, each) for each in (x, other))
    return times(step(ops.Sign, x), step(ops.Remainder, *sizes))


@lowers("lerp")
def interpolate(call: Invocation, x: Array, end: Array, weight: Term) -> Result:
    return plus(x, times(weight, minus(end, x)))


@lowers("addcmul addcdiv")
def add_product(call: Invocation, x: Array, tensor1: Array, tensor2: Array, *, value: float = 1) -> Result:
    return plus(x, scaled((times if call.stem == "addcmul" else over)(tensor1, tensor2), value))


@lowers("hypot polar complex logaddexp logaddexp2 xlogy xlog1py lgamma digamma sinc i0 fmax fmin copysign")
def other_function(call: Invocation, *operands: Any) -> Result:
    result = elementwise(*operands)
    require(result.inputs)
    return result


@lowers("where")
def where(
    call: Invocation,
    *operands: Term,
    condition: Array | None = None,
    x: Term | None = None,
    other: Term | None = None,
) -> Result:
    given = [*operands, *(each for each in (condition, x, other) if each is not None)]
    require(len(given) == 3)
    if getattr(call.function, "__objclass__", None):  # x.where(condition, other)
        given[:2] = given[1::-1]
    return step(ops.Select, *given)


@lowers("masked_fill")
def masked_fill(call: Invocation, x: Array, mask: Array, value: Term) -> Result:
    return step(ops.Select, mask, value, x)


@lowers("bernoulli")
def bernoulli(call: Invocation, x: Array, p: Term | None = None) -> Result:
    noise = step(ops.RandomUniform, shape=x.shape, dtype="f32")
    return step(ops.AsType, step(ops.Less, noise, x if p is None else p), dtype=x.dtype)
