"""Translations of the ops that compute on tensors and have no weights."""

from __future__ import annotations

import string

from modelviz.graphlib.export.pytorch.ops.site import Code, Expression, Site, call, short, translates
from modelviz.graphlib.shapes import dtypes

_ON_EACH_ELEMENT = {
    **{
        kind: f"F.{kind}"
        for kind in ("relu", "relu6", "silu", "softsign", "gelu", "mish", "softplus", "selu")
    },
    **{kind: f"F.{kind}" for kind in ("elu", "celu", "leaky_relu")},
    **{
        kind: f"torch.{kind}"
        for kind in """exp sigmoid tanh expm1 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos atan sinh cosh
        asinh acosh atanh erf erfc square sign abs real floor ceil round logical_not bitwise_not reciprocal""".split()  # noqa: SIM905
    },
    "hard_tanh": "F.hardtanh",
    "log_sigmoid": "F.logsigmoid",
    "quick_gelu": "quick_gelu",
    "hard_sigmoid": "F.hardsigmoid",
    "hard_silu": "F.hardswish",
    "erf_inv": "torch.erfinv",
    "negate": "torch.neg",
    "conjugate": "torch.conj",
    "phase": "torch.angle",
    "imag": "torch.imag",
    "is_nan": "torch.isnan",
    "is_infinity": "torch.isinf",
    "linear": "",
}
_HARD = "hard_sigmoid", "hard_silu"
_PYTORCHS_HARD_SIGMOID = 1 / 6, 0.5


def activated(site: Site, name: str | None, x: str, axis: int = -1) -> str:
    if name in ("softmax", "log_softmax"):
        return f"({x}).{name}(dim={axis})"
    if name in _HARD and site.policy.hard_sigmoid != _PYTORCHS_HARD_SIGMOID:
        return call(name, x, *site.policy.hard_sigmoid)
    return f"{_ON_EACH_ELEMENT[name or 'linear']}({x})"


def activation_function(site: Site, name: str) -> Code:
    code = activated(site, name, "x")
    return Code(
        code.removesuffix("(x)") if code.endswith("(x)") and name != "linear" else f"lambda x: {code}"
    )


@translates(_ON_EACH_ELEMENT)
def on_each_element(site: Site, x: Expression) -> str:
    op, (code,) = site.op, site.elementwise(x)
    if op.kind in ("logical_not", "is_nan", "is_infinity"):
        site.dtype = "bool"
    if op.kind in ("elu", "celu", "leaky_relu"):
        return call(f"F.{op.kind}", code, *([] if op.alpha == op.defaults()["alpha"] else [op.alpha]))
    if op.kind == "selu" and op.options():
        return f"{op.gamma} * F.elu({code}, {op.alpha})"
    if op.kind in _HARD and op.options():
        return call(op.kind, code, *(0.2 if each is None else each for each in (op.alpha, op.beta)))
    if op.kind == "gelu" and op.approximate is not False:
        form = '"tanh"' if op.approximate is True else f'"tanh" if {op.approximate} else "none"'
        return f"F.gelu({code}, approximate={form})"
    if op.kind == "round" and site.policy.rounds_towards_zero and x.checked.dtype in dtypes.FLOATS:
        return f"round_half_away({code})"
    if op.kind == "imag" and x.checked.dtype not in dtypes.COMPLEX:
        return f"torch.zeros_like({code})"
    return f"-{code}" if op.kind == "negate" else activated(site, op.kind, code)


@translates("activation")
def activation(site: Site, x: Expression) -> str:
    name = site.op.activation
    return activated(site, name, site.elementwise(x)[0] if name in _ON_EACH_ELEMENT else str(x))


@translates("cbrt")
def cube_root(site: Site, x: Expression) -> str:
    x = x.as_dtype(site.dtype)
    return f"{x}.sign() * {x}.abs() ** (1 / 3)"


@translates("mask")
def mask(site: Site, x: Expression) -> str:
    site.dtype = "bool"
    return f"{x} == {site.op.eos_token}"


@translates("clip")
def clip(site: Site, x: Expression) -> str:
    return call(f"({site.elementwise(x)[0]}).clamp", min=(site.op.min, None), max=(site.op.max, None))


@translates("nan_to_num")
def nan_to_num(site: Site, x: Expression) -> str:
    op, (code,) = site.op, site.elementwise(x)
    return call(f"({code}).nan_to_num", nan=(op.nan, 0), posinf=(op.posinf, None), neginf=(op.neginf, None))


@translates("as_type")
def as_type(site: Site, x: Expression) -> str:
    return site.elementwise(x.as_dtype(site.op.dtype))[0]


@translates("stop_grad")
def stop_grad(site: Site, x: Expression) -> str:
    return f"({site.elementwise(x)[0]}).detach()"


@translates("optional rename")
def unchanged(site: Site, x: Expression) -> str:
    return site.elementwise(x)[0]


@translates("or_else")
def or_else(site: Site, x: Expression, default: Expression) -> str:
    return f"{default} if {x} is None else {x}" if x.checked.optional else str(x)


@translates("container")
def container(site: Site, *inputs: Expression) -> str:
    return f"({', '.join(map(str, inputs))})"


@translates("softmax log_softmax")
def softmax(site: Site, x: Expression) -> str:
    axes = site.axes(x, site.op.axis if isinstance(site.op.axis, tuple) else [site.op.axis])
    if len(axes) == 1:
        return activated(site, site.op.kind, str(x), axes[0])
    logs = f"({x} - {x}.logsumexp(dim={axes}, keepdim=True))"
    return f"{logs}.exp()" if site.op.kind == "softmax" else logs


@translates("log_sumexp")
def log_sumexp(site: Site, x: Expression) -> str:
    return f"{x}.logsumexp(dim={site.axis(x, site.op.axis)}, keepdim=True)"


@translates("glu")
def glu(site: Site, x: Expression) -> str:
    axis = site.axis(x, site.op.axis)
    if site.op.activation == "sigmoid":
        return f"F.glu({x}, dim={axis})"
    return call("gated", x, activation_function(site, site.op.activation), dim=(axis, -1))


@translates("normalize")
def normalize(site: Site, x: Expression) -> str:
    op = site.op
    return call("F.normalize", x, p=(op.order, 2), dim=(site.axis(x, op.axis), None), eps=(op.epsilon, 1e-12))


OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "pow": "**",
    "quotient": "//",
    "remainder": "%",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
    "equal": "==",
    "not_equal": "!=",
    "greater": ">",
    "less": "<",
    "greater_equal": ">=",
    "less_equal": "<=",
}


@translates(OPERATORS)
def operator(site: Site, *inputs: Expression) -> str:
    sign = OPERATORS[site.op.kind]
    if sign in ("==", "!=", ">", "<", ">=", "<="):
        site.dtype = "bool"
    if sign in ("//", "%") and site.policy.rounds_towards_zero:
        a, b = site.elementwise(*inputs)
        a = f"torch.tensor({a})" if inputs[0].is_number else a
        return f'torch.div({a}, {b}, rounding_mode="trunc")' if sign == "//" else f"torch.fmod({a}, {b})"
    if sign == "+" and any(x.among for x in inputs):
        site.dtype = "i64" if site.dtype == "bool" else site.dtype
        return f"sum({site.listed(inputs)})"
    return f" {sign} ".join(f"({code})" for code in site.elementwise(*inputs))


@translates("max min atan2 logical_and logical_or logical_xor")
def of_two(site: Site, a: Expression, b: Expression) -> str:
    if site.op.kind.startswith("logical"):
        site.dtype = "bool"
    name = {"max": "maximum", "min": "minimum"}.get(site.op.kind, site.op.kind)
    return call(f"torch.{name}", *site.elementwise(a, b))


@translates("select cond")
def select(site: Site, predicate: Expression, on_true: Expression, on_false: Expression) -> str:
    if on_true.checked.weak and on_false.checked.weak and site.dtype in dtypes.INTEGERS:
        site.dtype = "i64"
    return call("torch.where", *site.elementwise(predicate.as_dtype("bool"), on_true, on_false))


@translates("matmul")
def matmul(site: Site, a: Expression, b: Expression) -> str:
    return f"{a} @ {b}"


@translates("outer")
def outer(site: Site, *pair: Expression) -> str:
    return call("torch.outer", *(x if x.rank == 1 else f"{x}.flatten()" for x in pair))


@translates("einsum")
def einsum(site: Site, *inputs: Expression) -> str:
    return call("torch.einsum", repr("".join(site.op.equation.split())), *inputs)


@translates("dot")
def dot(site: Site, a: Expression, b: Expression) -> str:
    op = site.op
    first, second = op.contract_axes1 or (), op.contract_axes2 or ()
    if op.contract_axes1 is None and op.contract_axes2 is None and a.rank and b.rank:
        if b.rank <= 2 and not op.batch_axes1:
            return f"{a} @ {b}"
        first, second = (-1,), (max(b.rank - 2, 0),)
    left, right = [*string.ascii_letters[: a.rank]], [*string.ascii_letters[a.rank : a.rank + b.rank]]
    for i, j in zip(site.axes(a, (*op.batch_axes1, *first)), site.axes(b, (*op.batch_axes2, *second))):
        right[j] = left[i]
    kept = [*left[: len(op.batch_axes1)], *(each for each in left + right if (left + right).count(each) == 1)]
    return call("torch.einsum", repr(f"{''.join(left)},{''.join(right)}->{''.join(kept)}"), a, b)


@translates("cosine_similarity")
def cosine_similarity(site: Site, a: Expression, b: Expression) -> str:
    named = next((x for x in (a, b) if any(dim.name == site.op.axis for dim in x.checked.dims)), None)
    axis = site.axis(named, site.op.axis) - named.rank if named else site.op.axis
    return call("F.cosine_similarity", a, b, dim=(axis, None), eps=(site.op.epsilon, 1e-8))


_REDUCTIONS = {
    **{kind: kind for kind in ("sum", "mean", "logsumexp", "all", "any")},
    "product": "prod",
    "variance": "var",
    "standard_deviation": "std",
    "reduce_max": "amax",
    "reduce_min": "amin",
}


@translates(_REDUCTIONS)
def reduction(site: Site, x: Expression) -> str:
    op, name = site.op, _REDUCTIONS[site.op.kind]
    if op.axes == ():
        site.refuse("to PyTorch, an empty list of axes means all of them")
    if name in ("all", "any"):
        x, site.dtype = x.as_dtype("bool"), "bool"
    elif name in ("sum", "prod") and x.checked.dtype not in dtypes.INEXACT:
        site.dtype = "i64"
    options = {"correction": (getattr(op, "ddof", 1), 1)}
    if op.axes is None and not op.keep_axes and name != "logsumexp":
        return call(f"{x}.{name}", **options)
    axes = tuple(range(x.rank)) if op.axes is None else site.axes(x, op.axes)
    options["keepdim"] = op.keep_axes, False
    if name != "prod":
        return call(f"{x}.{name}", dim=(short(axes), None), **options)
    last_first = sorted((axis % max(x.rank, 1) for axis in axes), reverse=True)
    return str(x) + "".join(call(".prod", dim=(axis, None), **options) for axis in last_first)


@translates("vector_norm")
def vector_norm(site: Site, x: Expression) -> str:
    op = site.op
    axes = None if op.axes is None else short(site.axes(x, op.axes))
    return call(
        "torch.linalg.vector_norm", x, ord=(op.order, 2), dim=(axes, None), keepdim=(op.keep_axes, False)
    )


def _ordered(x: Expression) -> Expression:
    """PyTorch doesn't rank bools."""
    return x.as_dtype("u8") if x.checked.dtype == "bool" else x


@translates("argmax argmin median mode")
def one_of_an_axis(site: Site, x: Expression) -> str:
    op, values = site.op, ".values" * (site.op.kind in ("median", "mode"))
    if getattr(op, "tie_break", "low") == "high":
        site.refuse("in PyTorch the first of equal entries always wins")
    if op.kind == "median" and site.policy.median_averages:
        return _middle(site, x)
    x = _ordered(x)
    site.dtype = x.checked.dtype if values else "i64"
    if op.axis is not None:
        return (
            call(f"{x}.{op.kind}", dim=(site.axis(x, op.axis), None), keepdim=(op.keep_axis, False)) + values
        )
    code = f"{x}.flatten().{op.kind}(dim=0){values}"
    return f"{code}.reshape({(1,) * x.rank})" if op.keep_axis else code


def _middle(site: Site, x: Expression) -> str:
    """The median as NumPy has it. Of two middle entries, PyTorch's own takes the lower."""
    axis = None if site.op.axis is None else site.axis(x, site.op.axis)
    site.dtype = "f32" if x.checked.dtype in ("f16", "bf16", "f32") else "f64"
    return call(
        f"{x.as_dtype(site.dtype)}.quantile", 0.5, dim=(axis, None), keepdim=(site.op.keep_axis, False)
    )


@translates("cumulative_sum cumulative_product cumulative_min cumulative_max")
def running(site: Site, x: Expression) -> str:
    name, axis = site.op.kind.removeprefix("cumulative_")[:4], site.axis(x, site.op.axis)
    if name in ("sum", "prod") and x.checked.dtype not in dtypes.INEXACT:
        site.dtype = "i64"
    flip = f".flip({axis})" if site.op.reverse else ""
    return f"{x}{flip}.cum{name}(dim={axis}){'.values' * (name in ('min', 'max'))}{flip}"


@translates("diff")
def diff(site: Site, x: Expression) -> str:
    return call(f"{x}.diff", n=(site.op.order, 1), dim=(site.axis(x, site.op.axis), -1))


@translates("top_k")
def top_k(site: Site, x: Expression) -> str:
    values, x = "{}.bool()" if x.checked.dtype == "bool" else "{}", _ordered(x)
    site.unpacking = "{0}, {1}", values, "{}" if site.policy.index_dtype == "i64" else "{}.int()"
    return call(f"{x}.topk", site.op.k, dim=(site.axis(x, site.op.axis), -1))


@translates("sort argsort")
def sort(site: Site, x: Expression) -> str:
    op = site.op
    site.dtype = x.checked.dtype if op.kind == "sort" else "i64"
    options = {"descending": (op.direction == "desc", False), "stable": (op.stable, False)}
    code = call(f"{x}.{op.kind}", dim=(site.axis(x, op.axis), None), **options)
    return f"{code}.values" if op.kind == "sort" else code


@translates("fft ifft rfft irfft")
def fourier(site: Site, x: Expression) -> str:
    axis, length = site.axis(x, site.op.axis), site.op.length
    if length == "power_of_two":
        size = f"{x}.shape[{axis}]" if site.op.kind != "irfft" else f"2 * ({x}.shape[{axis}] - 1)"
        length = Code(f"1 << ({size} - 1).bit_length()")
    return call(f"torch.fft.{site.op.kind}", x, n=(length, None), dim=(axis, -1))


@translates("fft2 ifft2")
def fourier2(site: Site, x: Expression) -> str:
    axes = site.axes(x, site.op.axes)
    lengths = site.op.lengths and tuple(
        Code(f"1 << ({x}.shape[{axis}] - 1).bit_length()") if length == "power_of_two" else length
        for axis, length in zip(axes, site.op.lengths)
    )
    return call(f"torch.fft.{site.op.kind}", x, s=(lengths, None), dim=(axes, (-2, -1)))


def _loss(site: Site, name: str, prediction: object, target: object, **options: object) -> str:
    reduction = site.op.reduction
    if reduction == "batchmean" and name != "kl_div":
        return (
            f"{call(f'F.{name}', prediction, target, reduction=('sum', None), **options)} / len({prediction})"
        )
    return call(f"F.{name}", prediction, target, reduction=(reduction, "mean"), **options)


@translates("cross_entropy nll_loss")
def over_classes(site: Site, prediction: Expression, target: Expression) -> str:
    rank = prediction.rank
    axis = site.axis(
        prediction, (min(1, rank - 1) if site.is_first else -1) if site.op.axis is None else site.op.axis
    )
    moved = "" if axis % rank == min(1, rank - 1) else f".movedim({axis}, 1)"
    wanted = f"{target.as_dtype(site.dtype)}{moved}" if target.rank == rank else target.as_dtype("i64")
    options = {
        "ignore_index": (site.op.ignore_index, -100),
        "label_smoothing": (getattr(site.op, "label_smoothing", 0), 0),
    }
    return _loss(site, site.op.kind, f"{prediction}{moved}", wanted, **options)


@translates("mean_squared_error l1_loss huber_loss kl_divergence binary_cross_entropy")
def over_elements(site: Site, prediction: Expression, target: Expression) -> str:
    op = site.op
    name = {"mean_squared_error": "mse_loss", "kl_divergence": "kl_div"}.get(op.kind, op.kind)
    name += "_with_logits" if getattr(op, "from_logits", False) else ""
    options = {"log_target": (getattr(op, "log_target", False), False), "delta": (getattr(op, "delta", 1), 1)}
    return _loss(site, name, prediction, target, **options)
