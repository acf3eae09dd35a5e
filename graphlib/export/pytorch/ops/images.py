"""Translations of convolutions and pools, and of the ops that resize or pad an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from modelviz.graphlib.export.pytorch.ops.functions import activated
from modelviz.graphlib.export.pytorch.ops.site import (
    MODULE,
    Code,
    Expression,
    Site,
    call,
    per_axis,
    short,
    translates,
)
from modelviz.graphlib.shapes.sizes import Size

_Pairs = list[tuple[Size, Size]]


def _pairs(padding: Any, count: int) -> _Pairs:
    items = per_axis(0 if padding == "valid" else padding, count)
    return [item if isinstance(item, tuple) else (item, item) for item in items]


def _sides(pairs: _Pairs) -> list[Size]:
    """Amounts of padding in PyTorch's order."""
    return [side for pair in reversed(pairs) for side in pair]


def _pad(code: str, pairs: _Pairs, value: object = 0.0) -> str:
    return call("F.pad", code, _sides(pairs), value=(value, 0.0))


def _extents(kernel: Sequence[Size], dilation: Sequence[Size]) -> list[Size]:
    return [(size - 1) * spacing + 1 for size, spacing in zip(kernel, dilation)]


def _padded(
    site: Site, code: str, extents: Sequence[Size], strides: Sequence[Size], fill: float = 0.0
) -> tuple[str, object]:
    """The input, padded by hand if the layer's own `padding` can't say it; and what is left for that option."""
    padding = site.op.padding
    if padding == "same" and set(strides) != {1}:
        return call("pad_same", code, extents, strides, value=(fill, 0.0)), 0
    if padding == "same":
        pairs = [((extent - 1) // 2, extent // 2) for extent in extents]
    elif padding == "causal":
        pairs = [(extent - 1, 0) for extent in extents]
    else:
        pairs = _pairs(padding, len(extents))
    if all(low == high and not str(low).startswith("-") for low, high in pairs):
        return code, short([low for low, _ in pairs])
    return _pad(code, pairs, fill), 0


def _convolve(site: Site, x: Expression, filters: Size, groups: Size) -> str:
    op, count = site.op, site.spatial_axes(x)
    if set(per_axis(op.input_dilation, count)) != {1}:
        site.refuse("PyTorch's convolutions have no input_dilation")
    kernel, strides, dilation = (
        per_axis(each, count) for each in (op.kernel_size, op.strides, op.kernel_dilation)
    )
    code, padding = _padded(site, site.image(x), _extents(kernel, dilation), strides)
    if op.padding == "same" and set(strides) == {1}:
        code, padding = site.image(x), "same"
    site.module(
        f"nn.Conv{count}d",
        _width(site, x),
        filters,
        kernel_size=(short(kernel), None),
        stride=(short(strides), 1),
        padding=(padding, 0),
        dilation=(short(dilation), 1),
        groups=(groups, 1),
        bias=(op.use_bias, True),
    )
    return activated(site, op.activation, f"{MODULE}({code})", 1 if site.is_moved else -1)


def _width(site: Site, x: Expression) -> Size:
    return site.channels(x) if site.op.in_channels is None else site.op.in_channels


@translates("conv")
def conv(site: Site, x: Expression) -> str:
    return _convolve(site, x, site.op.filters, site.op.feature_group_size)


@translates("depthwise_conv")
def depthwise_conv(site: Site, x: Expression) -> str:
    return _convolve(site, x, _width(site, x) * site.op.channel_multiplier, _width(site, x))


@translates("conv_transpose")
def conv_transpose(site: Site, x: Expression) -> str:
    op, count = site.op, site.spatial_axes(x)
    kernel, strides, dilation, extra = (
        per_axis(each, count) for each in (op.kernel_size, op.strides, op.kernel_dilation, op.output_padding)
    )
    crops: _Pairs = []  # what comes off each end of the full result
    for axis, (extent, stride) in enumerate(zip(_extents(kernel, dilation), strides)):
        given = per_axis(op.padding, count)[axis]
        if given in ("same", "causal"):
            spare = site.fixed(extent - stride) + site.fixed(extra[axis])
            low = max(spare, 0) // 2 if given == "same" else 0
            crops.append((low, spare - low))
        elif given == "valid" and site.policy.transposed_fills_stride and extra[axis] == 0:
            crops.append((0, min(site.fixed(extent - stride), 0)))
        elif isinstance(given, tuple) and site.policy.transposed_fills_stride:
            crops.append((extent - 1 - given[0], extent - 1 - given[1]))
        else:
            crops += _pairs((0 if given == "valid" else given,), 1)
    is_even = all(low == high and not str(low).startswith("-") for low, high in crops)
    site.module(
        f"nn.ConvTranspose{count}d",
        _width(site, x),
        op.filters,
        kernel_size=(short(kernel), None),
        stride=(short(strides), 1),
        padding=(short([low for low, _ in crops]) if is_even else 0, 0),
        output_padding=(short(extra), 0),
        dilation=(short(dilation), 1),
        groups=(op.feature_group_size, 1),
        bias=(op.use_bias, True),
    )
    code = f"{MODULE}({site.image(x)})"
    if not is_even:
        added = [(-low, -high) for low, high in crops]
        may_grow = any(not isinstance(side, int) or side > 0 for side in _sides(added))
        code = call("pad_with_bias", code, _sides(added), f"{MODULE}.bias") if may_grow else _pad(code, added)
    return activated(site, op.activation, code, 1 if site.is_moved else -1)


@translates("max_pool avg_pool lp_pool")
def pool(site: Site, x: Expression) -> str:
    op, count = site.op, site.spatial_axes(x)
    if op.kind != "max_pool" and set(per_axis(op.dilations, count)) != {1}:
        site.refuse("in PyTorch, only a max pool has dilations")
    x = site.as_float(x)
    if op.kind == "avg_pool" and op.padding != "valid" and not _counts_padding(site):
        ones = f"torch.ones_like({site.image(x)})"
        return f"{_pooled(site, site.image(x), count)} / {_pooled(site, ones, count)}"
    return _pooled(site, site.image(x), count)


def _pooled(site: Site, image: str, count: int) -> str:
    op, fill = site.op, -math.inf if site.op.kind == "max_pool" else 0.0
    kernel, dilation = per_axis(op.kernel_size, count), per_axis(op.dilations, count)
    strides = kernel if op.strides is None else per_axis(op.strides, count)
    code, padding = _padded(site, image, _extents(kernel, dilation), strides, fill)
    if padding != 0 and not _pool_takes(site, per_axis(padding, count), kernel):
        code, padding = _pad(code, _pairs(padding, count), fill), 0
    is_sized = op.padding in ("same", "causal")
    if code != image and not is_sized and op.ceil_mode:
        site.refuse("PyTorch can't combine ceil_mode with this padding")
    return call(
        f"F.{op.kind}{count}d",
        code,
        *([op.norm] if op.kind == "lp_pool" else []),
        short(kernel),
        stride=(short(strides), short(kernel)),
        padding=(padding, 0),
        dilation=(short(dilation), 1),
        ceil_mode=(False if is_sized else op.ceil_mode, False),
    )


def _pool_takes(site: Site, padding: Sequence[Size], kernel: Sequence[Size]) -> bool:
    """PyTorch pads by at most half a kernel. `lp_pool` doesn't pad, and `avg_pool3d` refuses a small input first."""
    op, value = site.op, site.symbols.value
    if op.padding != "same" and not site.policy.pool_padding_within_half:
        site.symbols.pin((padding, kernel))  # at other values, the answer might be another
    if op.kind == "lp_pool" or (op.kind == "avg_pool" and len(kernel) == 3 and not op.ceil_mode):
        return False
    return all(2 * value(amount) <= value(size) for amount, size in zip(padding, kernel))


def _counts_padding(site: Site) -> bool:
    if site.op.count_padding is None:
        return site.op.padding != "same" or site.policy.same_padding_counts
    if not isinstance(site.op.count_padding, bool):
        site.symbols.pin(site.op.count_padding)
    return bool(site.op.count_padding)


@translates("adaptive_max_pool adaptive_avg_pool")
def adaptive_pool(site: Site, x: Expression) -> str:
    if site.op.output_size is None:
        return site.elementwise(x)[0]
    x = site.as_float(x)
    return call(f"F.{site.op.kind}{site.spatial_axes(x)}d", site.image(x), site.op.output_size)


@translates("global_avg_pool global_max_pool global_lp_pool")
def global_pool(site: Site, x: Expression) -> str:
    is_moved = x.is_moved and not site.is_first
    first = 2 if site.is_first or is_moved else 1
    code, axes = x.code if is_moved else str(x), short(range(first, first + x.rank - 2))
    site.is_moved = is_moved and bool(site.op.keep_axes)
    options = {"dim": (axes, None), "keepdim": (bool(site.op.keep_axes), False)}
    if site.op.kind == "global_lp_pool":
        return call("torch.linalg.vector_norm", code, site.op.norm, **options)
    return call(f"({code}).{'mean' if site.op.kind == 'global_avg_pool' else 'amax'}", **options)


@translates("upsample resize")
def interpolate(site: Site, x: Expression, like: Expression | None = None) -> str:
    op, count = site.op, site.spatial_axes(x)
    method = ("linear", "bilinear", "trilinear")[count - 1] if op.method.endswith("linear") else op.method
    if method.startswith("lanczos") or (method == "bicubic" and count != 2):
        site.refuse(f"PyTorch has no {method} for this input")
    x = site.as_float(x)
    antialias = method != "nearest" and getattr(op, "antialias", False)
    if method == "bicubic" and not (antialias or site.policy.resizes_as_pytorch):
        site.refuse(f"PyTorch's bicubic kernel is not that of {site.policy.name}, except with antialias")
    if method == "nearest" and op.kind == "resize" and not site.policy.resizes_as_pytorch:
        method = "nearest-exact"
    options = {
        "mode": (method, "nearest"),
        "align_corners": (op.align_corners, False),
        "antialias": (antialias, False),
    }
    if op.method == "nearest" and op.align_corners:
        site.refuse("PyTorch has no align_corners for nearest")
    if op.kind == "upsample":
        return call("F.interpolate", site.image(x), scale_factor=(op.scale, None), **options)
    size = op.size if like is None else Code(f"{like}.shape[{'2:' if site.is_first else '1:-1'}]")
    return call("F.interpolate", site.image(x), size=(size, None), **options)


@translates("pad")
def pad(site: Site, x: Expression) -> str:
    pairs = _pairs(site.op.padding_config, x.rank - 2)
    if site.op.mode == "constant":
        return _pad(site.image(x), pairs, site.op.value)
    site.spatial_axes(x)
    mode = {"edge": "replicate", "wrap": "circular"}.get(site.op.mode, site.op.mode)
    return call("F.pad", site.image(x), _sides(pairs), mode=(mode, None))


@translates("pixel_shuffle pixel_unshuffle")
def pixels(site: Site, x: Expression) -> str:
    if site.is_first or x.rank == 4:
        return call(f"F.{site.op.kind}", site.image(x), site.op.scale)
    return call(f"F.{site.op.kind}", f"{x}.movedim(-1, -3)", site.op.scale) + ".movedim(-3, -1)"
