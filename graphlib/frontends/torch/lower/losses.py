"""Lowerings of the losses of `torch.nn.functional`. One that has no op is written out, as PyTorch's docs define it."""

from __future__ import annotations

import math

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.products import linear
from modelviz.graphlib.frontends.torch.lower.reductions import distance, reduce
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    exact_if,
    lowers,
    minus,
    over,
    plus,
    require,
    scaled,
    shaped,
    step,
    times,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step


def _reduced(terms: Result, reduction: str) -> Result:
    return terms if reduction == "none" else reduce(ops.Sum if reduction == "sum" else ops.Mean, terms)


def _hinge(x: Result) -> Step:
    return step(ops.Clip, x, min=0)


@lowers("cross_entropy nll_loss")
def over_classes(
    call: Invocation,
    x: Array,
    target: Array,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Result:
    options = {"ignore_index": ignore_index, "reduction": reduction}
    if call.name == "nll_loss":
        return step(ops.NllLoss, x, target, **options)
    return step(ops.CrossEntropy, x, target, label_smoothing=label_smoothing, **options)


@lowers("linear_cross_entropy", multiplies=True)
def scores_and_cross_entropy(
    call: Invocation,
    x: Array,
    linear_weight: Array,
    target: Array,
    *,
    linear_bias: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Result:
    require(linear_weight.rank == 2)
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "reduction": reduction}
    return step(ops.CrossEntropy, linear(call, x, linear_weight, linear_bias), target, **options)


@lowers("mse_loss l1_loss")
def difference(call: Invocation, x: Array, target: Array, *, reduction: str = "mean") -> Result:
    return step(
        ops.L1Loss if call.name == "l1_loss" else ops.MeanSquaredError, x, target, reduction=reduction
    )


@lowers("huber_loss")
def huber(
    call: Invocation, x: Array, target: Array, *, delta: float = 1.0, reduction: str = "mean"
) -> Result:
    return step(ops.HuberLoss, x, target, delta=delta, reduction=reduction)


@lowers("smooth_l1_loss")
def smooth_l1(
    call: Invocation, x: Array, target: Array, *, beta: float = 1.0, reduction: str = "mean"
) -> Result:
    if beta == 0:
        return step(ops.L1Loss, x, target, reduction=reduction)
    return scaled(huber(call, x, target, delta=beta, reduction=reduction), 1 / beta)


@lowers("kl_div")
def kl_divergence(
    call: Invocation, x: Array, target: Array, *, log_target: bool = False, reduction: str = "mean"
) -> Result:
    return step(ops.KlDivergence, x, target, log_target=log_target, reduction=reduction)


@lowers("binary_cross_entropy binary_cross_entropy_with_logits")
def binary_cross_entropy(
    call: Invocation, x: Array, target: Array, *, weight: Array | None = None, reduction: str = "mean"
) -> Result:
    from_logits = call.name.endswith("logits")
    loss = step(
        ops.BinaryCrossEntropy, x, target, from_logits=from_logits, reduction="none" if weight else reduction
    )
    return _reduced(times(loss, weight), reduction) if weight else loss


@lowers("poisson_nll_loss")
def poisson(
    call: Invocation,
    x: Array,
    target: Array,
    *,
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Result:
    rate, log_rate = (step(ops.Exp, x), x) if log_input else (x, step(ops.Log, plus(x, eps)))
    return exact_if(not full, _reduced(minus(rate, times(target, log_rate)), reduction))


@lowers("gaussian_nll_loss")
def gaussian(
    call: Invocation,
    x: Array,
    target: Array,
    var: Array | float,
    *,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Result:
    lacks_an_axis = isinstance(var, Array) and var.shape == x.shape[:-1] != x.shape
    variance = step(ops.Clip, step(ops.NewAxis, var, axis=-1) if lacks_an_axis else var, min=eps)
    terms = times(plus(step(ops.Log, variance), over(step(ops.Square, minus(x, target)), variance)), 0.5)
    return _reduced(plus(terms, math.log(2 * math.pi) / 2) if full else terms, reduction)


@lowers("soft_margin_loss")
def soft_margin(call: Invocation, x: Array, target: Array, *, reduction: str = "mean") -> Result:
    return _reduced(step(ops.Softplus, step(ops.Negate, times(x, target))), reduction)


@lowers("multilabel_soft_margin_loss")
def soft_margins(
    call: Invocation, x: Array, target: Array, *, weight: Array | None = None, reduction: str = "mean"
) -> Result:
    labels = target if target.dtype == x.dtype else step(ops.AsType, target, dtype=x.dtype)
    terms = step(ops.BinaryCrossEntropy, x, labels, from_logits=True, reduction="none")
    return _reduced(reduce(ops.Mean, times(terms, weight) if weight else terms, -1), reduction)


@lowers("hinge_embedding_loss")
def hinge_embedding(
    call: Invocation, x: Array, target: Array, *, margin: float = 1.0, reduction: str = "mean"
) -> Result:
    apart = step(ops.Select, step(ops.NotEqual, target, 1), _hinge(minus(margin, x)), 0)
    return _reduced(plus(apart, step(ops.Select, step(ops.NotEqual, target, -1), x, 0)), reduction)


@lowers("cosine_embedding_loss")
def cosine_embedding(
    call: Invocation, x: Array, other: Array, target: Array, *, margin: float = 0, reduction: str = "mean"
) -> Result:
    cosine = step(ops.CosineSimilarity, x, other)
    apart = step(ops.Select, step(ops.Equal, target, -1), _hinge(minus(cosine, margin)), 0)
    return _reduced(step(ops.Select, step(ops.Equal, target, 1), minus(1, cosine), apart), reduction)


@lowers("margin_ranking_loss")
def margin_ranking(
    call: Invocation, x: Array, other: Array, target: Array, *, margin: float = 0, reduction: str = "mean"
) -> Result:
    return _reduced(_hinge(minus(margin, times(target, minus(x, other)))), reduction)


@lowers("triplet_margin_loss triplet_margin_with_distance_loss")
def triplet(
    call: Invocation,
    x: Array,
    positive: Array,
    negative: Array,
    *,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    distance_function: None = None,
    reduction: str = "mean",
) -> Result:
    near, far = distance(call, x, positive, p, eps), distance(call, x, negative, p, eps)
    if swap:
        far = step(ops.Min, far, distance(call, positive, negative, p, eps))
    return _reduced(_hinge(minus(plus(near, margin), far)), reduction)


@lowers("multi_margin_loss multilabel_margin_loss")
def margins(call: Invocation, x: Array, target: Array, *, reduction: str = "mean") -> Result:
    require(x.rank == 2 or reduction != "none")
    return _reduced(shaped(x, x.shape[:-1], range(x.rank - 1), target), reduction)


@lowers("ctc_loss")
def ctc(call: Invocation, x: Array, targets: Array, *, reduction: str = "mean") -> Result:
    """`x` is [time, batch, classes], or one sequence alone."""
    return _reduced(shaped(x, x.shape[1:-1], [1], targets), reduction)
