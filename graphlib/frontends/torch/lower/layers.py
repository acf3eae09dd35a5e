"""Lowerings of the functions behind the layers of `torch.nn`."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import Array, Result, listed, lowers, shaped, step
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import exact_fraction
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.rules.windows import Window
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size


def _in_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(count) for pattern in patterns for count in (1, 2, 3)]


def _spatial_axes(call: Invocation) -> int:
    return int(next(letter for letter in call.name if letter.isdigit()))


def _on_a_batch(kind: type[Op], x: Array, count: int, **options: object) -> Step:
    """PyTorch also takes one image alone, where our ops want a batch."""
    if x.rank != count + 1:
        return step(kind, x, **options)
    return step(ops.Squeeze, step(kind, step(ops.NewAxis, x, axis=0), **options), axes=(0,))


def _short(option: list[Any]) -> Any:
    return option[0] if len(set(option)) == 1 else tuple(option)


@lowers("linear")
def linear(call: Invocation) -> Result:
    x, weight, bias = call.get(0, "input"), call.get(1, "weight"), call.get(2, "bias")
    if weight.is_own and weight.rank == 2:
        return step(ops.Dense, x, units=weight.shape[0], in_features=weight.shape[1], use_bias=bool(bias))
    product = step(ops.Matmul, x, step(ops.Transpose, weight))
    return step(ops.Add, product, bias) if bias else product


@lowers("addmm baddbmm")
def add_product(call: Invocation) -> Result:
    bias, a, b = call.args
    if b.is_own and bias.is_own and b.rank == 2:
        return step(ops.Dense, a, units=b.shape[1], in_features=b.shape[0])
    return step(ops.Add, step(ops.Matmul, a, b), bias)


@lowers("bilinear")
def bilinear(call: Invocation) -> Result:
    a, b, weight = call.args[:3]
    return step(ops.Bilinear, a, b, units=weight.shape[0], use_bias=bool(call.get(3, "bias")))


@lowers("embedding")
def embedding(call: Invocation) -> Result:
    ids, table = call.get(0, "input"), call.get(1, "weight")
    if not table.is_own:
        return step(ops.Take, table, ids)
    return step(ops.Embedding, ids, vocab_size=table.shape[0], embedding_size=table.shape[1])


@lowers(_in_each_rank("conv{}d", "conv_transpose{}d"))
def conv(call: Invocation) -> Result:
    x, weight, count = call.get(0, "input"), call.get(1, "weight"), _spatial_axes(call)
    groups, padding = call.get(6, "groups", default=1), call.get(4, "padding")
    if not isinstance(padding, str):
        padding = _short(call.per_axis(4, "padding", count, 0)) or "valid"
    options = {
        "kernel_size": _short(list(weight.shape[2:])),
        "strides": _short(call.per_axis(3, "stride", count, 1)),
        "padding": padding,
        "feature_group_size": groups,
        "use_bias": bool(call.get(2, "bias")),
    }
    outer, inner = weight.shape[0], weight.shape[1] * groups
    if "transpose" not in call.name:
        options["kernel_dilation"] = _short(call.per_axis(5, "dilation", count, 1))
        return _on_a_batch(ops.Conv, x, count, filters=outer, in_channels=inner, **options)
    options["kernel_dilation"] = _short(call.per_axis(7, "dilation", count, 1))
    options["output_padding"] = _short(call.per_axis(5, "output_padding", count, 0))
    return _on_a_batch(ops.ConvTranspose, x, count, filters=inner, in_channels=outer, **options)


def _with_indices(call: Invocation, pooled: Step) -> Result | list[Step]:
    return [pooled, step(ops.AsType, pooled, dtype="i64")] if call.name.endswith("indices") else pooled


@lowers(_in_each_rank("max_pool{}d", "max_pool{}d_with_indices", "avg_pool{}d"))
def pool(call: Invocation) -> Result | list[Step]:
    count, is_max = _spatial_axes(call), call.name.startswith("max")
    kernel = call.per_axis(1, "kernel_size", count, 1)
    pooled = _on_a_batch(
        ops.MaxPool if is_max else ops.AvgPool,
        call.get(0, "input"),
        count,
        kernel_size=_short(kernel),
        strides=_short(call.per_axis(2, "stride", count, kernel)),
        padding=_short(call.per_axis(3, "padding", count, 0)) or "valid",
        dilations=_short(call.per_axis(4, "dilation", count, 1)) if is_max else 1,
        ceil_mode=bool(call.get(5 if is_max else 4, "ceil_mode")),
    )
    return _with_indices(call, pooled)


@lowers(_in_each_rank("adaptive_avg_pool{}d", "adaptive_max_pool{}d", "adaptive_max_pool{}d_with_indices"))
def adaptive_pool(call: Invocation) -> Result | list[Step]:
    x, count = call.get(0, "input"), _spatial_axes(call)
    wanted = zip(call.per_axis(1, "output_size", count, None), x.shape[-count:])
    size = _short([old if new is None else new for new, old in wanted])
    kind = ops.AdaptiveMaxPool if "max" in call.name else ops.AdaptiveAvgPool
    return _with_indices(call, _on_a_batch(kind, x, count, output_size=size))


@lowers("interpolate")
def interpolate(call: Invocation) -> Result:
    x, mode = call.get(0, "input"), call.get(3, "mode", default="nearest")
    count, method = x.rank - 2, "nearest" if mode in ("nearest-exact", "area") else mode
    if call.get(1, "size") is not None:
        new = call.per_axis(1, "size", count, None)
    else:
        given = call.per_axis(2, "scale_factor", count, None)
        factors = [exact_fraction(each) if isinstance(each, int | float) else None for each in given]
        if all(factor and factor.denominator == 1 for factor in factors):
            return step(ops.Upsample, x, scale=_short([int(each or 0) for each in factors]), method=method)
        new = [_scaled(size, factor) for size, factor in zip(x.shape[2:], factors)]
    if count == 2:
        return step(ops.Resize, x, size=tuple(new), method=method)
    return shaped(x, [*x.shape[:2], *new])


def _scaled(size: Size, factor: Fraction | None) -> Size:
    return UNKNOWN if factor is None else size * factor.numerator // factor.denominator


@lowers("pad constant_pad_nd")
def pad(call: Invocation) -> Result:
    x, amounts = call.get(0, "input"), call.get(1, "pad")
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]
    pairs = [(0, 0)] * (x.rank - len(pairs)) + pairs
    fill = call.get(3 if call.name == "pad" else 2, "value")
    options = {"value": float(fill)} if fill and isinstance(fill, int | float) else {}
    if x.rank > 2 and pairs[:2] == [(0, 0)] * 2:
        return step(ops.Pad, x, padding_config=tuple(pairs[2:]), **options)
    if x.rank > 2 and pairs[0] == pairs[-1] == (0, 0):
        return step(ops.Pad, x, padding_config=tuple(pairs[1:-1]), channels="last", **options)
    return shaped(x, [size + low + high for size, (low, high) in zip(x.shape, pairs)])


@lowers("pixel_shuffle pixel_unshuffle")
def pixels(call: Invocation) -> Result:
    kind = ops.PixelShuffle if call.name == "pixel_shuffle" else ops.PixelUnshuffle
    return step(kind, call.get(0, "input"), scale=call.get(1, "upscale_factor", "downscale_factor"))


@lowers("unfold")
def unfold(call: Invocation) -> Result:
    x = call.get(0, "input")
    if getattr(call.function, "__module__", None) != "torch.nn.functional":  # the method of a tensor
        axis, size, stride = call.get(1, "dimension"), call.get(2, "size"), call.get(3, "step")
        if not x.rank:
            return shaped(x, [size])
        shape = list(x.shape)
        shape[axis] = (shape[axis] - size) // stride + 1
        return shaped(x, [*shape, size])
    names = "kernel_size", "dilation", "padding", "stride"
    kernel, *options = (
        call.per_axis(at, name, 2, int(name != "padding")) for at, name in enumerate(names, 1)
    )
    places = (
        (length + 2 * padding - Window(size, dilation=dilation).extent) // stride + 1
        for length, size, dilation, padding, stride in zip(x.shape[-2:], kernel, *options)
    )
    return shaped(x, [*x.shape[:-3], x.shape[-3] * sizes.product(kernel), sizes.product(places)])


@lowers("fold")
def fold(call: Invocation) -> Result:
    x, kernel = call.get(0, "input"), call.per_axis(2, "kernel_size", 2, 1)
    channels = x.shape[-2] // sizes.product(kernel)
    return shaped(x, [*x.shape[:-2], channels, *call.per_axis(1, "output_size", 2, 1)])


@lowers("grid_sample")
def grid_sample(call: Invocation) -> Result:
    x, grid = call.get(0, "input"), call.get(1, "grid")
    return shaped(x, [*x.shape[:2], *grid.shape[1:-1]], [0, 1, *[None] * (x.rank - 2)])


def _norm(kind: type[Op], x: Array, weight: Array | None, bias: Array | None, **options: object) -> Step:
    if weight is None or weight.is_own:
        return step(kind, x, affine=bool(weight), use_bias=bool(bias) or kind is ops.RmsNorm, **options)
    normed = step(kind, x, affine=False, **options)
    if kind not in (ops.LayerNorm, ops.RmsNorm):
        lined_up = (-1, *[1] * (x.rank - 2))
        weight, bias = (each and step(ops.Reshape, each, shape=lined_up) for each in (weight, bias))  # type: ignore[assignment]
    scaled = step(ops.Multiply, normed, weight)
    return step(ops.Add, scaled, bias) if bias else scaled


def _epsilon(call: Invocation) -> dict[str, float]:
    epsilon = call.kwargs.get("eps")
    return {"epsilon": epsilon} if isinstance(epsilon, float) else {}


@lowers("batch_norm instance_norm")
def channel_norm(call: Invocation) -> Result:
    kind = ops.BatchNorm if call.name == "batch_norm" else ops.InstanceNorm
    return _norm(kind, call.get(0, "input"), call.get(3, "weight"), call.get(4, "bias"), **_epsilon(call))


@lowers("group_norm")
def group_norm(call: Invocation) -> Result:
    x, groups = call.get(0, "input"), call.get(1, "num_groups")
    return _norm(
        ops.GroupNorm, x, call.get(2, "weight"), call.get(3, "bias"), num_groups=groups, **_epsilon(call)
    )


@lowers("layer_norm rms_norm")
def layer_norm(call: Invocation) -> Result:
    kind, bias = (ops.LayerNorm, call.get(3, "bias")) if call.name == "layer_norm" else (ops.RmsNorm, None)
    shape = tuple(listed(call.get(1, "normalized_shape")))
    options = {"in_channels": shape[0]} if len(shape) == 1 else {"normalized_shape": shape}
    return _norm(kind, call.get(0, "input"), call.get(2, "weight"), bias, **options, **_epsilon(call))


@lowers("normalize")
def normalize(call: Invocation) -> Result:
    order, axis = call.get(1, "p", default=2.0), call.get(2, "dim", default=1)
    return step(ops.Normalize, call.get(0, "input"), axis=axis, order=float(order))


DROPOUTS: dict[str, type[Op]] = {
    "dropout": ops.Dropout,
    "alpha_dropout": ops.AlphaDropout,
    "feature_alpha_dropout": ops.FeatureAlphaDropout,
    **dict.fromkeys(_in_each_rank("dropout{}d"), ops.SpatialDropout),
}


@lowers(DROPOUTS)
def dropout(call: Invocation) -> Result:
    x, rate = call.get(0, "input"), call.get(1, "p", default=0.5)
    return step(DROPOUTS[call.stem], x, rate=float(rate)) if rate else x


@lowers("prelu")
def prelu(call: Invocation) -> Result:
    return step(ops.Prelu, call.get(0, "input"), num_parameters=sizes.product(call.get(1, "weight").shape))


@lowers("glu")
def glu(call: Invocation) -> Result:
    return step(ops.Glu, call.get(0, "input"), axis=call.get(1, "dim", default=-1))


@lowers("softmax log_softmax")
def softmax(call: Invocation) -> Result:
    x, axis = call.get(0, "input"), call.get(1, "dim", "axis")
    if axis is None:  # PyTorch's guess, which it keeps for old code
        axis = 0 if x.rank in (0, 1, 3) else 1
    return step(ops.Softmax if call.name == "softmax" else ops.LogSoftmax, x, axis=axis)


_LOSSES: dict[str, type[Op]] = {
    "cross_entropy": ops.CrossEntropy,
    "nll_loss": ops.NllLoss,
    "mse_loss": ops.MeanSquaredError,
    "l1_loss": ops.L1Loss,
    "smooth_l1_loss": ops.L1Loss,
    "huber_loss": ops.L1Loss,
    "kl_div": ops.KlDivergence,
    "binary_cross_entropy": ops.BinaryCrossEntropy,
    "binary_cross_entropy_with_logits": ops.BinaryCrossEntropy,
}


@lowers(_LOSSES)
def loss(call: Invocation) -> Result:
    options: dict[str, object] = {"reduction": call.kwargs.get("reduction", "mean")}
    if call.name.endswith("logits"):
        options["from_logits"] = True
    if call.kwargs.get("log_target"):
        options["log_target"] = True
    return step(_LOSSES[call.name], call.get(0, "input"), call.get(1, "target"), **options)
