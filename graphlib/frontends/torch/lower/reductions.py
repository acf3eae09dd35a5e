"""Lowerings of reductions, running totals, sorts and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Dims,
    Result,
    as_dtype,
    exact_if,
    inexact,
    listed,
    lowers,
    minus,
    over,
    plus,
    require,
    shaped,
    step,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import Size

_REDUCTIONS: dict[str, type[Op]] = {
    **{name: OPS[name] for name in ("sum", "mean", "logsumexp", "all", "any")},
    "prod": ops.Product,
    "amax": ops.ReduceMax,
    "amin": ops.ReduceMin,
}


def reduce(
    kind: type[Op], x: Result, dim: Dims | None = None, keepdim: bool = False, **options: object
) -> Step:
    return step(kind, x, axes=None if dim is None else listed(dim) or None, keep_axes=keepdim, **options)


@lowers(_REDUCTIONS)
def reduction(
    call: Invocation, x: Array, dim: Dims | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Result:
    require(dim is None or listed(dim) or call.name not in ("all", "any"))  # these two then reduce nothing
    return reduce(_REDUCTIONS[call.stem], as_dtype(x, call, dtype), dim, keepdim)


@lowers("var std var_mean std_mean")
def spread(
    call: Invocation,
    x: Array,
    dim: Dims | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> list[Result]:
    if isinstance(dim, bool):  # var(x, False)
        return spread(call, x, None, dim)
    kind = ops.Variance if call.name.startswith("var") else ops.StandardDeviation
    ddof = int(unbiased) if correction is None else correction
    result = exact_if(ddof == int(ddof), reduce(kind, x, dim, keepdim, ddof=int(ddof)))
    return [result, reduce(ops.Mean, x, dim, keepdim)] if call.name.endswith("mean") else [result]


@lowers("norm vector_norm")
def length(
    call: Invocation,
    x: Array,
    p: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Result:
    count = x.rank if dim is None else len(listed(dim))
    is_of_a_matrix = getattr(call.function, "__name__", "") == "linalg_norm" and count == 2
    order = 2.0 if p is None or isinstance(p, str) else float(p)
    norm = reduce(ops.VectorNorm, as_dtype(x, call, dtype), dim, keepdim, order=order)
    return exact_if(p in (None, "fro") or not (is_of_a_matrix or p == "nuc"), norm)


@lowers("normalize")
def normalize(call: Invocation, x: Array, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Result:
    if isinstance(dim, int):
        return step(ops.Normalize, x, axis=dim, order=float(p), epsilon=eps)
    return over(x, step(ops.Clip, reduce(ops.VectorNorm, x, dim, True, order=float(p)), min=eps))


@lowers("cosine_similarity")
def cosine_similarity(call: Invocation, x: Array, other: Array, dim: int = 1, eps: float = 1e-8) -> Result:
    return step(ops.CosineSimilarity, x, other, axis=dim, epsilon=eps)


@lowers("pairwise_distance")
def distance(
    call: Invocation, x: Array, other: Array, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Result:
    return reduce(ops.VectorNorm, plus(minus(x, other), eps), -1, keepdim, order=float(p))


@lowers("cdist")
def distances(call: Invocation, x: Array, other: Array, p: float = 2.0, compute_mode: Any = None) -> Result:
    gaps = minus(step(ops.NewAxis, x, axis=-2), step(ops.NewAxis, other, axis=-3))
    return reduce(ops.VectorNorm, gaps, -1, order=float(p))


@lowers("pdist")
def distances_within(call: Invocation, x: Array) -> Result:
    require(x.rank == 2)
    return shaped(x, [x.shape[0] * (x.shape[0] - 1) // 2], ())


@lowers("argmax argmin")
def place_of_extreme(call: Invocation, x: Array, dim: int | None = None, keepdim: bool = False) -> Result:
    return step(ops.Argmax if call.name.endswith("max") else ops.Argmin, x, axis=dim, keep_axis=keepdim)


@lowers("max min")
def extreme(
    call: Invocation,
    x: Array,
    dim: int | Array | None = None,
    keepdim: bool = False,
    *,
    other: Array | None = None,
) -> Result | list[Result]:
    dim = other or dim
    if isinstance(dim, Array):
        return step(OPS[call.name], x, dim)
    value = reduce(OPS[f"reduce_{call.name}"], x, dim, keepdim)
    return value if dim is None else [value, place_of_extreme(call, x, dim, keepdim)]


@lowers("aminmax")
def both_extremes(call: Invocation, x: Array, *, dim: int | None = None, keepdim: bool = False) -> list[Step]:
    return [reduce(kind, x, dim, keepdim) for kind in (ops.ReduceMin, ops.ReduceMax)]


@lowers("median")
def median(call: Invocation, x: Array, dim: int | None = None, keepdim: bool = False) -> list[Step]:
    place = inexact(step(ops.Argmax, x, axis=dim, keep_axis=keepdim))
    return [step(ops.Median, x, axis=dim, keep_axis=keepdim), *([] if dim is None else [place])]


@lowers("cumsum cumprod")
def running(call: Invocation, x: Array, dim: int, *, dtype: Any = None) -> Result:
    kind = ops.CumulativeSum if call.stem == "cumsum" else ops.CumulativeProduct
    return step(kind, as_dtype(x, call, dtype), axis=dim)


@lowers("cummax cummin logcumsumexp")
def running_extreme(call: Invocation, x: Array, dim: int) -> list[Step]:
    best = step(ops.CumulativeMin if call.name == "cummin" else ops.CumulativeMax, x, axis=dim)
    return (
        [inexact(best)]
        if call.name == "logcumsumexp"
        else [best, inexact(step(ops.AsType, best, dtype="i64"))]
    )


@lowers("diff")
def differences(
    call: Invocation,
    x: Array,
    n: int = 1,
    dim: int = -1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Result:
    whole = step(ops.Concatenate, *filter(None, (prepend, x, append)), axis=dim) if prepend or append else x
    return step(ops.Diff, whole, axis=dim, order=n) if n else x


@lowers("topk")
def top_k(
    call: Invocation, x: Array, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Result]:
    """Without `sorted` any order will do, and so will ours."""
    best = step(ops.TopK, x if largest else step(ops.Negate, x), k=k, axis=dim)
    results = [best if largest else step(ops.Negate, best), best._replace(output=1)]
    return [exact_if(largest or x.dtype not in dtypes.UNSIGNED, each) for each in results]


@lowers("sort argsort")
def sort(
    call: Invocation, x: Array, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> list[Step]:
    options = {"axis": dim, "direction": "desc" if descending else "asc", "stable": stable}
    order = step(ops.Argsort, x, **options)
    return [order] if call.name == "argsort" else [step(ops.Sort, x, **options), order]


@lowers("softmax log_softmax softmin")
def softmax(call: Invocation, x: Array, dim: int | None = None, dtype: Any = None) -> Result:
    if dim is None:  # PyTorch's guess, which it keeps for old code
        dim = 0 if x.rank in (0, 1, 3) else 1
    scores = as_dtype(x, call, dtype)
    if call.name == "softmin":
        return step(ops.Softmax, step(ops.Negate, scores), axis=dim)
    return step(OPS[call.name], scores, axis=dim)


@lowers("gumbel_softmax")
def gumbel_softmax(call: Invocation, x: Array, *, dim: int = -1) -> Result:
    noise = inexact(step(ops.RandomNormal, shape=x.shape, dtype=x.dtype))
    return step(ops.Softmax, plus(x, noise), axis=dim)


@lowers("fft ifft rfft irfft")
def fourier(
    call: Invocation, x: Array, n: Size | None = None, dim: int = -1, norm: str = "backward"
) -> Result:
    return exact_if(norm == "backward", step(OPS[call.name], x, length=None if n == -1 else n, axis=dim))


@lowers("fft2 ifft2 rfft2 irfft2")
def fourier_of_images(
    call: Invocation,
    x: Array,
    s: Sequence[Size] = (-1, -1),
    dim: Sequence[int] = (-2, -1),
    norm: str = "backward",
) -> Result:
    """Only the last axis is the real one. It is the first to be transformed, and the last to come back."""
    require(len(s) == len(dim) == 2)
    is_inverse = call.name.startswith("i")
    passes = list(zip((ops.Ifft if is_inverse else ops.Fft, OPS[call.name[:-1]]), s, dim))
    result: Result = x
    for kind, length, axis in passes if is_inverse else passes[::-1]:
        result = step(kind, result, length=None if length == -1 else length, axis=axis)
    return exact_if(norm == "backward", result)


@lowers("stft")
def short_time_fourier(
    call: Invocation,
    x: Array,
    n_fft: int,
    *,
    hop_length: int | None = None,
    center: bool = True,
    onesided: bool = True,
    return_complex: bool = False,
) -> Result:
    hop = hop_length or n_fft // 4
    require(return_complex and onesided and hop > 0 and x.rank and x.dtype in dtypes.FLOATS)
    frames = (x.shape[-1] + 2 * (n_fft // 2) * center - n_fft) // hop + 1
    return shaped(x, [*x.shape[:-1], n_fft // 2 + 1, frames], range(x.rank - 1))
