"""Convolutions, pools, and the layers that pad, crop or enlarge."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, LAYERS, LayerCheck, by, notes, reads
from modelviz.graphlib.frontends.keras.rules.layers.core import activated, dropout
from modelviz.graphlib.frontends.keras.rules.option_types import (
    Anything,
    Count,
    Flag,
    NaturalPerAxis,
    Number,
    PerAxis,
    Sides,
)
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.rules import windows
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor

_SPATIAL = {1: "steps", 2: "height, width", 3: "depth, height, width"}
_WORDS = {"feature_group_size": "groups", "kernel_dilation": "dilation_rate"}


def image(c: LayerCheck, x: Tensor, count: int | None = None) -> Tensor:
    """`x` with `count` spatial axes. By default that is the 2 of Conv2D; a function takes any number."""
    count = count or c.layer.spatial
    if count is None:
        return x
    middle = _SPATIAL[count]
    layout = f"[batch, channels, {middle}]" if c.channels == "first" else f"[batch, {middle}, channels]"
    help = None
    if x.rank == count + 1:
        help = "add the axis of channels: a 1 in the Input's shape, or a Reshape before this layer"
    elif x.rank == count + 3:
        help = "to apply it to each time step, wrap it in TimeDistributed"
    return c.ranked(x, count + 2, layout, help)


def sliding(c: LayerCheck, **changes: object) -> dict[str, Any]:
    """The options that all of our convolutions take."""
    common = c.common
    window = {
        "strides": common.strides or 1,
        "padding": common.padding,
        "kernel_dilation": common.dilation_rate,
    }
    return {**window, "use_bias": common.use_bias, "channels": c.channels, **changes}


def _conv_words(layer: Any) -> str:
    width = getattr(layer, "filters", None) or (layer.depth_multiplier > 1 and f"× {layer.depth_multiplier}")
    stride = by(layer.strides or 1)
    strided = set(stride.split("×")) != {"1"} and f"stride {stride}"
    return notes(width, f"kernel {by(layer.kernel_size)}", strided, layer.activation)


@reads(LAYERS, "Conv?D=conv Convolution?D=conv", shows=_conv_words, words=_WORDS)
def conv(c: LayerCheck, x: Tensor, *, filters: Count, kernel_size: PerAxis, groups: Count = 1) -> Tensor:
    op = ops.Conv(filters, kernel_size, feature_group_size=groups, **sliding(c))
    return activated(c, c.compute(op, image(c, x)))


@reads(LAYERS, "Conv?DTranspose=conv_transpose", shows=_conv_words, words=_WORDS)
def conv_transpose(
    c: LayerCheck,
    x: Tensor,
    *,
    filters: Count,
    kernel_size: PerAxis,
    output_padding: NaturalPerAxis | None = None,
) -> Tensor:
    options = sliding(c)
    if output_padding is not None:  # then "same" takes half a kernel off each side
        along = windows.read(
            c, c.layer.spatial or 1, kernel_size, 1, 0, c.common.dilation_rate, "dilation_rate"
        )
        padding = [window.extent // 2 if c.common.padding == "same" else 0 for window in along]
        options.update(padding=padding, output_padding=output_padding)
    return activated(c, c.compute(ops.ConvTranspose(filters, kernel_size, **options), image(c, x)))


@reads(LAYERS, "DepthwiseConv?D=depthwise_conv", shows=_conv_words, words=_WORDS)
def depthwise_conv(c: LayerCheck, x: Tensor, *, kernel_size: PerAxis, depth_multiplier: Count = 1) -> Tensor:
    return activated(
        c, c.compute(ops.DepthwiseConv(depth_multiplier, kernel_size, **sliding(c)), image(c, x))
    )


@reads(LAYERS, "SeparableConv?D=conv", shows=_conv_words, words=_WORDS)
def separable_conv(
    c: LayerCheck, x: Tensor, *, filters: Count, kernel_size: PerAxis, depth_multiplier: Count = 1
) -> Tensor:
    with c.part("depthwise_"):
        x = c.compute(
            ops.DepthwiseConv(depth_multiplier, kernel_size, **sliding(c, use_bias=False)), image(c, x)
        )
    return activated(c, c.compute(ops.Conv(filters, use_bias=c.common.use_bias, channels=c.channels), x))


@reads(LAYERS, "LocallyConnected1D=conv LocallyConnected2D=conv", shows=_conv_words, lowers=False)
def locally_connected(c: LayerCheck, x: Tensor, *, filters: Count, kernel_size: PerAxis) -> Tensor:
    """Keras 2's convolution with other weights at each place, as its default implementation stores them."""
    y = conv(c, x, filters=filters, kernel_size=kernel_size)
    places = [dim.size for dim in (y.dims[2:] if c.channels == "first" else y.dims[1:-1])]
    shared, c.params = c.params, []
    for param in shared:
        c.param(param.name, *places, *param.shape)
    return y


def _pool_words(layer: Any) -> str:
    stride = layer.strides not in (None, layer.pool_size) and f"stride {by(layer.strides)}"
    return notes(f"pool {by(layer.pool_size)}", stride)


@reads(LAYERS, "MaxPooling?D=max_pool AveragePooling?D=avg_pool", shows=_pool_words)
@reads(FUNCTIONS, "MaxPool= AveragePool=avg_pool", shows=_pool_words)
def pool(c: LayerCheck, x: Tensor, *, pool_size: PerAxis) -> Tensor:
    op = c.ours(pool_size, strides=c.common.strides, padding=c.common.padding, channels=c.channels)
    return c.compute(op, image(c, x))


@reads(LAYERS, "GlobalMaxPooling?D=global_max_pool GlobalAveragePooling?D=global_avg_pool")
def global_pool(c: LayerCheck, x: Tensor, *, keepdims: Flag = False) -> Tensor:
    return c.compute(c.ours(keepdims, channels=c.channels), image(c, x))


def _adaptive_words(layer: Any) -> str:
    return by(layer.output_size)


@reads(LAYERS, "AdaptiveMaxPooling?D=adaptive_max_pool", shows=_adaptive_words)
@reads(LAYERS, "AdaptiveAveragePooling?D=adaptive_avg_pool", shows=_adaptive_words)
@reads(FUNCTIONS, "AdaptiveMaxPool= AdaptiveAveragePool=adaptive_avg_pool", shows=_adaptive_words)
def adaptive_pool(c: LayerCheck, x: Tensor, *, output_size: PerAxis) -> Tensor:
    return c.compute(c.ours(output_size, channels=c.channels), image(c, x))


@reads(LAYERS, "UpSampling?D=upsample", shows=lambda layer: by(layer.size), words={"scale": "size"})
def upsampling(c: LayerCheck, x: Tensor, *, size: PerAxis = 2, interpolation: Anything = "nearest") -> Tensor:
    c.lowers &= interpolation in ("nearest", "bilinear", "bicubic")
    return c.apply(ops.Upsample(size, interpolation, channels=c.channels), c.cast(image(c, x)))


@reads(LAYERS, "SpatialDropout?D=spatial_dropout", shows="rate={rate:g}")
def spatial_dropout(c: LayerCheck, x: Tensor, *, rate: Number) -> Tensor:
    return dropout(c, image(c, x), rate=rate, channels=c.channels)


@reads(LAYERS, "ZeroPadding?D=pad", shows=lambda layer: spell_option(layer.padding))
def zero_padding(c: LayerCheck, x: Tensor, *, padding: Sides) -> Tensor:
    return c.apply(ops.Pad(_sides(c, padding, "padding"), channels=c.channels), c.cast(image(c, x)))


@reads(LAYERS, "Cropping?D=pad", shows=lambda layer: spell_option(layer.cropping))
def crop(c: LayerCheck, x: Tensor, *, cropping: Sides) -> Tensor:
    c.advice["empty-output"] = "the cropping leaves nothing: crop less, or use a larger input"
    cuts = [(-low, -high) for low, high in _sides(c, cropping, "cropping")]
    return c.apply(ops.Pad(cuts, channels=c.channels), c.cast(image(c, x)))


def _sides(c: LayerCheck, amounts: Any, option: str) -> list[tuple[Size, Size]]:
    """The low and high amount for each axis. In one dimension, two numbers are one pair."""
    one_pair = c.layer.spatial == 1 and isinstance(amounts, tuple) and list(map(type, amounts)) == [int, int]
    return windows.pairs(c, (amounts,) if one_pair else amounts, c.layer.spatial or 1, option)
