"""Lowerings of embeddings, norms, dropout and the activations that have weights or gates."""

from __future__ import annotations

import torch

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.reductions import reduce
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    Sizes,
    exact_if,
    in_each_rank,
    inexact,
    is_functional,
    is_in_eval_mode,
    listed,
    lowers,
    minus,
    on_a_batch,
    over,
    plus,
    require,
    shaped,
    spatial_axes,
    step,
    times,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size


@lowers("embedding")
def embedding(
    call: Invocation,
    x: Array,
    weight: Array,
    *,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
) -> Result:
    """`padding_idx` only says which row starts at zero and doesn't train."""
    require(is_functional(call) and weight.rank == 2)
    rows, width = weight.shape
    vectors = (
        step(ops.Embedding, x, vocab_size=rows, embedding_size=width)
        if weight.is_own
        else step(ops.Take, weight, x)
    )
    return vectors if max_norm is None else inexact(step(ops.Normalize, vectors))


_BAGS: dict[str, type[Op]] = {"sum": ops.Sum, "mean": ops.Mean, "max": ops.ReduceMax}


@lowers("embedding_bag")
def embedding_bag(
    call: Invocation,
    x: Array,
    weight: Array,
    *,
    offsets: Array | None = None,
    mode: str = "mean",
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    norm_type: float = 2,
) -> Result:
    vectors = embedding(call, x, weight)
    if per_sample_weights:
        vectors = times(vectors, step(ops.NewAxis, per_sample_weights, axis=-1))
    if offsets is None:
        require(x.rank == 2 and mode in _BAGS)
        return reduce(_BAGS[mode], vectors, 1)
    require(offsets.rank == 1)
    return shaped(vectors, [offsets.shape[0] - include_last_offset, weight.shape[1]], [None, 1], offsets)


def _on_the_channels(x: Array, weight: Array) -> Step:
    return step(ops.Reshape, weight, shape=(-1, *[1] * (x.rank - 2)))


def _affine(normed: Result, weight: Result | None, bias: Result | None) -> Result:
    scaled = times(normed, weight) if weight else normed
    return plus(scaled, bias) if bias else scaled


def _norm(kind: type[Op], x: Array, weight: Array | None, bias: Array | None, **options: object) -> Result:
    if weight and weight.is_own and (bias is None or bias.is_own):
        return step(kind, x, affine=True, use_bias=bool(bias) or kind is ops.RmsNorm, **options)
    normed = step(kind, x, affine=False, **options)
    if kind in (ops.LayerNorm, ops.RmsNorm):
        return _affine(normed, weight, bias)
    return _affine(normed, *(each and _on_the_channels(x, each) for each in (weight, bias)))


def _channels_of(*arrays: Array | None) -> Size | None:
    return next((sizes.product(each.shape) for each in arrays if each), None)


@lowers("batch_norm")
def batch_norm(
    call: Invocation,
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    training: int = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Result:
    require(is_functional(call) and x.rank > 1)
    if running_mean is None and not call.has_failed:  # then it uses the batch's statistics in eval mode too
        others = [0, *range(2, x.rank)]
        deviation = step(ops.Sqrt, plus(reduce(ops.Variance, x, others, True), eps))
        normed = over(minus(x, reduce(ops.Mean, x, others, True)), deviation)
        return _affine(normed, *(each and _on_the_channels(x, each) for each in (weight, bias)))
    options = {"in_channels": _channels_of(running_mean, weight), "momentum": momentum, "epsilon": eps}
    normed_by_state = _norm(ops.BatchNorm, x, weight, bias, **options)
    computed = [each for each in (running_mean, running_var) if each and each.value.source]
    is_exact = not computed and not (training and is_in_eval_mode(call))
    return normed_by_state if is_exact else inexact(normed_by_state, *computed)


@lowers("instance_norm")
def instance_norm(
    call: Invocation,
    x: Array,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Result:
    require(is_functional(call))
    return _norm(ops.InstanceNorm, x, weight, bias, in_channels=_channels_of(weight), epsilon=eps)


@lowers("group_norm")
def group_norm(
    call: Invocation,
    x: Array,
    num_groups: Size,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Result:
    return _norm(
        ops.GroupNorm, x, weight, bias, num_groups=num_groups, in_channels=_channels_of(weight), epsilon=eps
    )


def _last_axes(normalized_shape: Sizes) -> dict[str, object]:
    shape = listed(normalized_shape)
    require(shape)
    return {"in_channels": shape[0]} if len(shape) == 1 else {"normalized_shape": shape}


@lowers("layer_norm")
def layer_norm(
    call: Invocation,
    x: Array,
    normalized_shape: Sizes,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Result:
    return _norm(ops.LayerNorm, x, weight, bias, epsilon=eps, **_last_axes(normalized_shape))


@lowers("rms_norm")
def rms_norm(
    call: Invocation, x: Array, normalized_shape: Sizes, weight: Array | None = None, eps: float | None = None
) -> Result:
    epsilon = torch.finfo(torch.float64 if x.dtype == "f64" else torch.float32).eps if eps is None else eps
    return _norm(ops.RmsNorm, x, weight, None, epsilon=epsilon, **_last_axes(normalized_shape))


DROPOUTS: dict[str, type[Op]] = {
    "dropout": ops.Dropout,
    "alpha_dropout": ops.AlphaDropout,
    "feature_alpha_dropout": ops.FeatureAlphaDropout,
    **dict.fromkeys(in_each_rank("dropout{}d"), ops.SpatialDropout),
}


@lowers(DROPOUTS)
def dropout(
    call: Invocation, x: Array, p: float = 0.5, training: int = True, *, train: bool = True
) -> Result:
    """Our ops follow the model's mode. A call that is told another mode is never on, or always."""
    kind, is_on, is_eval = DROPOUTS[call.stem], training and train, is_in_eval_mode(call)
    if not p or not (is_on or is_eval):
        return x
    is_one_image = (
        kind is ops.SpatialDropout and x.rank == spatial_axes(call) + 1 and call.stem != "dropout2d"
    )
    dropped = on_a_batch(kind, x, x.rank - 1, rate=float(p)) if is_one_image else step(kind, x, rate=float(p))
    return exact_if(not (is_on and is_eval), dropped)


def drops(call: Invocation) -> bool:
    """Whether the call zeroes elements at random, as it was made."""
    if call.name == "scaled_dot_product_attention":
        return bool(call.get(4, "dropout_p"))
    return call.stem in DROPOUTS and bool(
        call.get(1, "p", default=0.5) and call.get(2, "training", "train", default=True)
    )


@lowers("prelu")
def prelu(call: Invocation, x: Array, weight: Array) -> Result:
    count = sizes.product(weight.shape)
    if weight.is_own:
        return step(ops.Prelu, x, num_parameters=count)
    slopes = step(ops.Reshape, weight, shape=()) if count == 1 else _on_the_channels(x, weight)
    return step(ops.Select, step(ops.Greater, x, 0), x, times(x, slopes))


@lowers("glu")
def glu(call: Invocation, x: Array, dim: int = -1) -> Result:
    return step(ops.Glu, x, axis=dim)
