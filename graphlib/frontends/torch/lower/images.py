"""Lowerings of convolutions, pools, and the calls that resize, pad or cut up an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    Sizes,
    exact_if,
    expect,
    holding,
    in_each_rank,
    inexact,
    is_functional,
    lowers,
    on_a_batch,
    over,
    per_axis,
    plus,
    require,
    shaped,
    short,
    spatial_axes,
    step,
    times,
    with_size,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import exact_fraction
from modelviz.graphlib.ir.lowering import NoRule, Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ops.expected import IsImage
from modelviz.graphlib.rules.windows import Window
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size


def _along_each(call: Invocation, option: Sizes) -> Any:
    return short(per_axis(option, spatial_axes(call)))


def _on_images(call: Invocation, kind: type[Op], x: Array, **options: object) -> Step:
    if x.rank != spatial_axes(call) + 1:
        expect(call, IsImage, x, spatial_axes=spatial_axes(call))
    return on_a_batch(kind, x, spatial_axes(call), **options)


def _kernel(
    call: Invocation,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: Size,
) -> dict[str, object]:
    require(weight.rank == spatial_axes(call) + 2 and groups != 0)
    return {
        "kernel_size": short(weight.shape[2:]),
        "strides": _along_each(call, stride),
        "padding": padding if isinstance(padding, str) else _along_each(call, padding) or "valid",
        "kernel_dilation": _along_each(call, dilation),
        "feature_group_size": groups,
        "use_bias": bool(bias),
    }


@lowers(in_each_rank("conv{}d"), multiplies=True)
def conv(
    call: Invocation,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: Size = 1,
) -> Result:
    options = _kernel(call, weight, bias, stride, padding, dilation, groups)
    options.update(filters=weight.shape[0], in_channels=weight.shape[1] * groups)
    return holding(_on_images(call, ops.Conv, x, **options), weight, bias)


@lowers(in_each_rank("conv_transpose{}d"), multiplies=True)
def conv_transpose(
    call: Invocation,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: Size = 1,
    dilation: Sizes = 1,
) -> Result:
    options = _kernel(call, weight, bias, stride, padding, dilation, groups)
    options.update(
        filters=weight.shape[1] * groups,
        in_channels=weight.shape[0],
        output_padding=_along_each(call, output_padding),
    )
    return holding(_on_images(call, ops.ConvTranspose, x, **options), weight, bias)


@lowers("conv_tbc", multiplies=True)
def conv_over_time(call: Invocation, x: Array, weight: Array, bias: Array, pad: int = 0) -> Result:
    """`x` is [time, batch, channels]."""
    require(x.rank == weight.rank == 3)
    kernel_size, in_channels, filters = weight.shape
    options = {"kernel_size": kernel_size, "in_channels": in_channels, "filters": filters, "padding": pad}
    result = step(ops.Conv, step(ops.Transpose, x, axes=(1, 2, 0)), **options)
    return holding(step(ops.Transpose, result, axes=(2, 0, 1)), weight, bias)


def _window(
    call: Invocation, kernel_size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: int
) -> dict[str, object]:
    return {
        "kernel_size": _along_each(call, kernel_size),
        "strides": _along_each(call, stride or kernel_size),
        "padding": _along_each(call, padding) or "valid",
        "ceil_mode": bool(ceil_mode),
    }


def _with_indices(call: Invocation, pooled: Step) -> list[Step]:
    return [pooled, inexact(step(ops.AsType, pooled, dtype="i64"))][: 1 + call.name.endswith("indices")]


@lowers(in_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    call: Invocation,
    x: Array,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: int = False,
    return_indices: bool = False,
) -> list[Step]:
    options = _window(call, kernel_size, stride, padding, ceil_mode)
    return _with_indices(
        call, _on_images(call, ops.MaxPool, x, dilations=_along_each(call, dilation), **options)
    )


@lowers(in_each_rank("avg_pool{}d"))
def avg_pool(
    call: Invocation,
    x: Array,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: int = False,
    count_include_pad: bool = True,
) -> Result:
    options = _window(call, kernel_size, stride, padding, ceil_mode)
    if not count_include_pad and options["padding"] != "valid":
        options["count_padding"] = False
    return _on_images(call, ops.AvgPool, x, **options)


@lowers(in_each_rank("lp_pool{}d"))
def lp_pool(
    call: Invocation,
    x: Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes = (),
    ceil_mode: int = False,
) -> Result:
    options = _window(call, kernel_size, stride, 0, ceil_mode)
    return _on_images(call, ops.LpPool, x, norm=norm_type, **options)


@lowers(in_each_rank("adaptive_avg_pool{}d", "adaptive_max_pool{}d", "adaptive_max_pool{}d_with_indices"))
def adaptive_pool(
    call: Invocation, x: Array, output_size: Size | Sequence[Size | None], return_indices: bool = False
) -> list[Step]:
    count = spatial_axes(call)
    size = [old if new is None else new for new, old in zip(per_axis(output_size, count), x.shape[-count:])]
    kind = ops.AdaptiveMaxPool if "max" in call.name else ops.AdaptiveAvgPool
    return _with_indices(call, on_a_batch(kind, x, count, output_size=short(size)))


def _with_spatial(x: Array, spatial: Sequence[Size], *others: Array) -> Step:
    leading = x.shape[: -len(spatial)]
    return shaped(x, [*leading, *spatial], range(len(leading)), *others)


@lowers(in_each_rank("fractional_max_pool{}d", "fractional_max_pool{}d_with_indices"))
def fractional_pool(
    call: Invocation, x: Array, *, output_size: Sizes | None = None, output_ratio: float | Sequence[float] = 1
) -> list[Step]:
    count = spatial_axes(call)
    by_ratio = list(map(_scaled, x.shape[-count:], per_axis(output_ratio, count)))
    return _with_indices(
        call, _with_spatial(x, by_ratio if output_size is None else per_axis(output_size, count))
    )


@lowers(in_each_rank("max_unpool{}d"))
def max_unpool(
    call: Invocation,
    x: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    output_size: Sequence[Size] = (),
) -> Result:
    count = spatial_axes(call)
    options = (per_axis(each, count) for each in (kernel_size, stride or kernel_size, padding))
    usual = [(old - 1) * step + size - 2 * pad for old, size, step, pad in zip(x.shape[-count:], *options)]
    return _with_spatial(x, output_size[-count:] or usual, indices)


@lowers("interpolate")
def interpolate(
    call: Invocation,
    x: Array,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Result:
    count = x.rank - 2
    require(count > 0 and (size is None) != (scale_factor is None))
    options = {"method": "nearest" if mode == "nearest-exact" else mode, "align_corners": align_corners}
    if size is not None:
        new, follows_the_sizes = per_axis(size, count), True
    else:
        factors = per_axis(scale_factor, count)
        if all(factor % 1 == 0 for factor in factors) and mode != "area" and not antialias:
            return step(ops.Upsample, x, scale=short(list(map(int, factors))), **options)
        new = list(map(_scaled, x.shape[2:], factors))
        is_whole = all(
            _scaled(size, 1 / factor) == old for old, size, factor in zip(x.shape[2:], new, factors) if factor
        )
        follows_the_sizes = (
            is_whole or recompute_scale_factor or align_corners
        )  # or else it steps by the factor
    if mode == "area":
        return step(ops.AdaptiveAvgPool, x, output_size=short(new))
    if count > 2:
        return _with_spatial(x, new)
    options.update(antialias=antialias, method="bilinear" if mode == "linear" else options["method"])
    if count == 2:
        resized = step(ops.Resize, x, size=tuple(new), **options)
    else:
        resized = step(
            ops.Squeeze, step(ops.Resize, step(ops.NewAxis, x, axis=2), size=(1, *new), **options), axes=(2,)
        )
    return exact_if(follows_the_sizes and mode != "nearest-exact", resized)


def _scaled(size: Size, factor: float) -> Size:
    if isinstance(size, int):
        return int(size * factor)
    fraction = exact_fraction(factor)
    return UNKNOWN if fraction is None else size * fraction.numerator // fraction.denominator


_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@lowers("pad")
def pad(call: Invocation, x: Array, pad: Sequence[Size], mode: str = "constant", value: float = 0) -> Result:
    require(mode in _PAD_MODES and len(pad) % 2 == 0 and len(pad) <= 2 * x.rank)
    pairs = [(0, 0)] * (x.rank - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    options = {"mode": _PAD_MODES[mode], "value": float(value)}
    if x.rank > 2 and pairs[:2] != [(0, 0)] * 2 and pairs[0] == pairs[-1] == (0, 0):
        return step(ops.Pad, x, padding_config=tuple(pairs[1:-1]), channels="last", **options)
    untouched = next((at for at, pair in enumerate(pairs) if pair != (0, 0)), None)
    if untouched is None:
        return x
    added = max(2 - untouched, 0)  # our op pads neither a batch nor channels
    padded: Result = x
    for _ in range(added):
        padded = step(ops.NewAxis, padded, axis=0)
    padded = step(ops.Pad, padded, padding_config=tuple(pairs[2 - added :]), **options)
    return step(ops.Squeeze, padded, axes=tuple(range(added))) if added else padded


@lowers("constant_pad_nd")
def pad_with_a_constant(call: Invocation, x: Array, amounts: Sequence[Size], value: float = 0) -> Result:
    return pad(call, x, amounts, "constant", value)


@lowers("pixel_shuffle")
def pixel_shuffle(call: Invocation, x: Array, upscale_factor: Size) -> Result:
    return step(ops.PixelShuffle, x, scale=upscale_factor)


@lowers("pixel_unshuffle")
def pixel_unshuffle(call: Invocation, x: Array, downscale_factor: Size) -> Result:
    return step(ops.PixelUnshuffle, x, scale=downscale_factor)


@lowers("channel_shuffle native_channel_shuffle")
def channel_shuffle(call: Invocation, x: Array, groups: int) -> Result:
    require(groups > 0)
    return step(ops.Rearrange, x, pattern="b (g c) ... -> b (c g) ...", sizes={"g": groups})


@lowers("local_response_norm")
def local_response_norm(
    call: Invocation, x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Result:
    """Each channel is divided by a power of the mean square of its neighbours."""
    require(x.rank > 2)
    squares = step(ops.NewAxis, step(ops.Flatten, step(ops.Square, x), axes=tuple(range(2, x.rank))), axis=1)
    padding = (size // 2, (size - 1) // 2), (0, 0)
    means = step(ops.AvgPool, squares, kernel_size=(size, 1), strides=1, padding=padding)
    return over(x, step(ops.Pow, plus(times(step(ops.Reshape, means, shape=x.shape), alpha), k), beta))


@lowers("unfold")
def unfold(
    call: Invocation, x: Array, *given: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Result:
    """`F.unfold`, and the method of a tensor that has the same name."""
    if not is_functional(call):
        return _windows_along(x, call.get(1, "dimension"), call.get(2, "size"), call.get(3, "step"))
    require(x.rank in (3, 4) and len(given) == 1)
    kernel, *options = (per_axis(each, 2) for each in (*given, dilation, padding, stride))
    places = (
        (length + 2 * padding - Window(size, dilation=dilation).extent) // stride + 1
        for length, size, dilation, padding, stride in zip(x.shape[-2:], kernel, *options)
    )
    require(0 not in options[-1])
    return shaped(
        x, [*x.shape[:-3], x.shape[-3] * sizes.product(kernel), sizes.product(places)], range(x.rank - 3)
    )


def _windows_along(x: Array, dim: object, size: object, stride: object) -> Step:
    if not (isinstance(dim, int) and isinstance(size, Size) and isinstance(stride, Size) and stride != 0):
        raise NoRule
    axis = x.axis(dim)
    shape = [*with_size(x.shape, axis, (x.shape[axis] - size) // stride + 1), size]
    return shaped(x, shape, [None if at == axis else at for at in range(x.rank)])


@lowers("fold")
def fold(call: Invocation, x: Array, output_size: Sizes, kernel_size: Sizes) -> Result:
    taps = sizes.product(per_axis(kernel_size, 2))
    require(x.rank in (2, 3) and taps != 0)
    return shaped(x, [*x.shape[:-2], x.shape[-2] // taps, *per_axis(output_size, 2)], range(x.rank - 2))


@lowers("grid_sample")
def grid_sample(call: Invocation, x: Array, grid: Array) -> Result:
    require(x.rank == grid.rank > 2)
    return _with_spatial(x, grid.shape[1:-1], grid)


@lowers("affine_grid")
def affine_grid(call: Invocation, x: Array, size: Sequence[Size]) -> Result:
    require(x.rank == 3)
    return shaped(x, [x.shape[0], *size[2:], len(size) - 2], [0])
