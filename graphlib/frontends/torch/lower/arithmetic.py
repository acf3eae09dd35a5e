"""Lowerings of element-wise functions, reductions and products."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    listed,
    lowers,
    shaped,
    step,
    with_size,
)
from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ops.unnamed import Elementwise

_SAME_NAME = names(
    "relu relu6 exp sigmoid tanh silu softsign gelu mish softplus log_sigmoid selu expm1 log log1p log2 log10 sqrt "
    "rsqrt sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc sign abs real imag floor ceil round "
    "square logical_not bitwise_not"
)
_UNARY: dict[str, type[Op]] = {
    **{name: OPS[name] for name in _SAME_NAME},
    "neg": ops.Negate,
    "negative": ops.Negate,
    "erfinv": ops.ErfInv,
    "isnan": ops.IsNan,
    "isinf": ops.IsInfinity,
    "hardsigmoid": ops.HardSigmoid,
    "hardswish": ops.HardSilu,
    "detach": ops.StopGrad,
    "data": ops.StopGrad,
}
_BINARY: dict[str, type[Op]] = {
    **dict.fromkeys(("sub", "subtract", "rsub"), ops.Subtract),
    **dict.fromkeys(("mul", "multiply"), ops.Multiply),
    **dict.fromkeys(("div", "divide", "true_divide"), ops.Divide),
    **dict.fromkeys(("floordiv", "floor_divide"), ops.Quotient),
    **dict.fromkeys(("mod", "remainder"), ops.Remainder),
    **dict.fromkeys(("and", "logical_and"), ops.LogicalAnd),
    **dict.fromkeys(("or", "logical_or"), ops.LogicalOr),
    "add": ops.Add,
    "pow": ops.Pow,
    "atan2": ops.Atan2,
    "maximum": ops.Max,
    "minimum": ops.Min,
    "eq": ops.Equal,
    "ne": ops.NotEqual,
    "gt": ops.Greater,
    "ge": ops.GreaterEqual,
    "lt": ops.Less,
    "le": ops.LessEqual,
}
OTHER_ELEMENTWISE = names(
    "lerp addcmul addcdiv xor logical_xor bitwise_and bitwise_or bitwise_xor fmod hypot polar complex logaddexp "
    "xlogy reciprocal nan_to_num isfinite trunc frac logit exp2 threshold rrelu tanhshrink softshrink hardshrink "
    "clamp_min clamp_max angle conj lgamma digamma sinc"
)
_REDUCTIONS: dict[str, type[Op]] = {
    "sum": ops.Sum,
    "mean": ops.Mean,
    "prod": ops.Product,
    "amax": ops.ReduceMax,
    "amin": ops.ReduceMin,
    "logsumexp": ops.Logsumexp,
    "all": ops.All,
    "any": ops.Any,
    "var": ops.Variance,
    "std": ops.StandardDeviation,
}


@lowers(_UNARY)
def unary(call: Invocation) -> Result:
    return step(_UNARY[call.stem], call.get(0, "input"))


@lowers("invert")
def invert(call: Invocation) -> Result:
    return step(ops.LogicalNot if call.args[0].dtype == "bool" else ops.BitwiseNot, call.args[0])


@lowers("leaky_relu elu celu")
def sloped(call: Invocation) -> Result:
    alpha = call.get(1, "negative_slope", "alpha", default=0.01 if call.stem == "leaky_relu" else 1.0)
    return step(OPS[call.stem], call.get(0, "input"), alpha=float(alpha))


@lowers("clamp clip hardtanh")
def clamp(call: Invocation) -> Result:
    x, low, high = call.get(0, "input"), call.get(1, "min", "min_val"), call.get(2, "max", "max_val")
    if not all(isinstance(bound, int | float | None) for bound in (low, high)):
        return elementwise(call)
    return step(ops.Relu6, x) if (low, high) == (0, 6) else step(ops.Clip, x, min=low, max=high)


def _operands(call: Invocation) -> list[Any]:
    pair = [call.get(0, "input"), call.get(1, "other", "exponent", "mat2", "vec", "vec2")]
    is_reflected = call.name == "rsub" or getattr(call.function, "__name__", "").startswith("__r")
    return pair[::-1] if is_reflected else pair


@lowers(_BINARY)
def binary(call: Invocation) -> Result:
    if call.kwargs.get("alpha", 1) != 1 or call.kwargs.get("rounding_mode"):
        return elementwise(call)
    return step(_BINARY[call.stem], *_operands(call))


@lowers(OTHER_ELEMENTWISE)
def elementwise(call: Invocation) -> Result:
    return step(Elementwise, *(item for item in leaves((call.args, call.kwargs)) if isinstance(item, Array)))


@lowers("where")
def where(call: Invocation) -> Result | None:
    if len(call.args) + len(call.kwargs) != 3:
        return None
    first, second, other = call.get(0, "condition"), call.get(1, "input", "condition"), call.get(2, "other")
    if getattr(call.function, "__objclass__", None):  # x.where(condition, other)
        first, second = second, first
    return step(ops.Select, first, second, other)


@lowers("masked_fill")
def masked_fill(call: Invocation) -> Result:
    return step(ops.Select, call.get(1, "mask"), call.get(2, "value"), call.get(0, "input"))


def _reduce(kind: type[Op], x: Result, axes: Any, keep: Any) -> Step:
    return step(
        kind, x, axes=tuple(listed(axes)) if axes not in (None, (), []) else None, keep_axes=bool(keep)
    )


@lowers(_REDUCTIONS)
def reduction(call: Invocation) -> Result:
    axes = call.get(1, "dim", "axis")
    keep = call.get(3 if call.name in ("var", "std") else 2, "keepdim", "keepdims")
    return _reduce(_REDUCTIONS[call.name], call.get(0, "input"), None if type(axes) is bool else axes, keep)


@lowers("norm vector_norm")
def length(call: Invocation) -> Result:
    x, order = call.get(0, "input", "x"), call.get(1, "p", "ord")
    terms = step(ops.Square if order in (None, 2, "fro") else Elementwise, x)
    return step(ops.Sqrt, _reduce(ops.Sum, terms, call.get(2, "dim", "axis"), call.get(3, "keepdim")))


@lowers("max min argmax argmin")
def extreme(call: Invocation) -> Result | list[Step]:
    x, axis, keep = call.get(0, "input"), call.get(1, "dim", "axis", "other"), bool(call.get(2, "keepdim"))
    is_max = call.name.endswith("max")
    if isinstance(axis, Array):
        return step(ops.Max if is_max else ops.Min, x, axis)
    place = step(ops.Argmax if is_max else ops.Argmin, x, axis=axis, keep_axis=keep)
    if call.name.startswith("arg"):
        return place
    value = _reduce(ops.ReduceMax if is_max else ops.ReduceMin, x, axis, keep)
    return value if axis is None else [value, place]


@lowers("cumsum cumprod")
def running(call: Invocation) -> Result:
    kind = ops.CumulativeSum if call.stem == "cumsum" else ops.CumulativeProduct
    return step(kind, call.get(0, "input"), axis=call.get(1, "dim", "axis"))


@lowers("topk")
def top_k(call: Invocation) -> list[Step]:
    best = step(ops.TopK, call.get(0, "input"), k=call.get(1, "k"), axis=call.get(2, "dim", default=-1))
    return [best, best._replace(output=1)]


@lowers("sort argsort")
def sort(call: Invocation) -> Result | list[Step]:
    x, axis = call.get(0, "input"), call.get(1, "dim", default=-1)
    direction = "desc" if call.get(2, "descending") else "asc"
    order = step(ops.Argsort, x, axis=axis, direction=direction)
    return order if call.name == "argsort" else [step(ops.Sort, x, axis=axis, direction=direction), order]


@lowers("matmul mm bmm mv dot")
def product(call: Invocation) -> Result:
    return step(ops.Matmul, *_operands(call))


@lowers("outer")
def outer(call: Invocation) -> Result:
    return step(ops.Outer, *_operands(call))


@lowers("einsum")
def einsum(call: Invocation) -> Result | None:
    equation, *operands = leaves(call.args)
    return (
        step(ops.Einsum, *operands, equation=equation.replace(" ", "")) if isinstance(equation, str) else None
    )


@lowers("cosine_similarity")
def cosine_similarity(call: Invocation) -> Result:
    return step(
        ops.CosineSimilarity, call.get(0, "x1"), call.get(1, "x2"), axis=call.get(2, "dim", default=1)
    )


@lowers("cdist")
def distances(call: Invocation) -> Result:
    a, b = call.get(0, "x1"), call.get(1, "x2")
    return shaped(a, with_size(a.shape, -1, b.shape[-2]), [*range(a.rank - 2), None, None])


@lowers("fft ifft rfft irfft")
def fourier(call: Invocation) -> Result:
    x, length, axis = call.get(0, "input"), call.get(1, "n"), call.get(2, "dim", default=-1)
    return step(OPS[call.name], x, length=length, axis=axis)


@lowers("stft")
def short_time_fourier(call: Invocation) -> Result | None:
    x, size = call.get(0, "input"), call.get(1, "n_fft")
    if not call.kwargs.get("return_complex") or call.kwargs.get("onesided") is False:
        return None
    padding = size // 2 if call.get(5, "center", default=True) else 0
    frames = (x.shape[-1] + 2 * padding - size) // (call.get(2, "hop_length") or size // 4) + 1
    return shaped(x, [*x.shape[:-1], size // 2 + 1, frames])
