"""Translations of the ops that become modules of `torch.nn`, and of the pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from modelviz.graphlib.export.pytorch.ops.functions import activated, activation_function
from modelviz.graphlib.export.pytorch.ops.site import (
    MODULE,
    Code,
    Expression,
    Site,
    call,
    per_axis,
    permuted,
    short,
    translates,
)
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

_Pairs = list[tuple[Size, Size]]


@translates("dense")
def dense(site: Site, x: Expression) -> str:
    op = site.op
    width = x.shape[-1] if op.in_features is None else op.in_features
    return activated(
        site, op.activation, f"{site.module('nn.Linear', width, op.units, bias=(op.use_bias, True))}({x})"
    )


@translates("bilinear")
def bilinear(site: Site, a: Expression, b: Expression) -> str:
    site.module("nn.Bilinear", a.shape[-1], b.shape[-1], site.op.units, bias=(site.op.use_bias, True))
    return activated(site, site.op.activation, f"{MODULE}({a}, {b})")


@translates("bias")
def bias(site: Site, x: Expression) -> str:
    return f"{x} + {site.module('nn.Parameter', call('torch.zeros', x.shape[-1]))}"


@translates("embedding")
def embedding(site: Site, x: Expression) -> str:
    return f"{site.module('nn.Embedding', site.op.vocab_size, site.op.embedding_size)}({x.as_dtype('i64')})"


@translates("prelu")
def prelu(site: Site, x: Expression) -> str:
    slopes = site.op.num_parameters
    site.module("nn.PReLU", num_parameters=(slopes, 1))
    return f"{MODULE}({site.elementwise(x)[0] if slopes == 1 else site.image(x)})"


def _spatial(site: Site, x: Expression) -> int:
    if x.rank > 5:
        site.refuse("PyTorch's takes at most three spatial axes")
    return x.rank - 2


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
    op, count = site.op, _spatial(site, x)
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
    op, count = site.op, _spatial(site, x)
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
    op, count, is_max = site.op, _spatial(site, x), site.op.kind == "max_pool"
    kernel, dilation = per_axis(op.kernel_size, count), per_axis(op.dilations, count)
    strides = kernel if op.strides is None else per_axis(op.strides, count)
    if not is_max and set(dilation) != {1}:
        site.refuse("in PyTorch, only a max pool has dilations")
    if x.checked.dtype not in dtypes.FLOATS:
        x, site.dtype = x.as_dtype("f32"), "f32"
    fill = -math.inf if is_max else 0.0

    def pooled(image: str) -> str:
        code, padding = _padded(site, image, _extents(kernel, dilation), strides, fill)
        amounts = per_axis(padding, count)
        if padding != 0 and op.padding != "same" and not site.policy.pool_padding_within_half:
            site.symbols.pin((amounts, kernel))  # at other values, PyTorch's own padding might not serve
        is_wide = any(2 * site.symbols.value(a) > site.symbols.value(k) for a, k in zip(amounts, kernel))
        lacks_it = op.kind == "lp_pool" or (
            count == 3 and not is_max and not op.ceil_mode
        )  # for a small input
        if is_wide or (padding != 0 and lacks_it):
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

    if op.kind == "avg_pool" and op.padding != "valid" and not _counts_padding(site):
        return f"{pooled(site.image(x))} / {pooled(f'torch.ones_like({site.image(x)})')}"
    return pooled(site.image(x))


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
    if x.checked.dtype not in dtypes.FLOATS:
        x, site.dtype = x.as_dtype("f32"), "f32"
    return call(f"F.{site.op.kind}{_spatial(site, x)}d", site.image(x), site.op.output_size)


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
    op, count = site.op, _spatial(site, x)
    method = ("linear", "bilinear", "trilinear")[count - 1] if op.method.endswith("linear") else op.method
    if method.startswith("lanczos") or (method == "bicubic" and count != 2):
        site.refuse(f"PyTorch has no {method} for this input")
    if x.checked.dtype not in dtypes.FLOATS:
        x, site.dtype = x.as_dtype("f32"), "f32"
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
    _spatial(site, x)
    mode = {"edge": "replicate", "wrap": "circular"}.get(site.op.mode, site.op.mode)
    return call("F.pad", site.image(x), _sides(pairs), mode=(mode, None))


@translates("pixel_shuffle pixel_unshuffle")
def pixels(site: Site, x: Expression) -> str:
    if site.is_first or x.rank == 4:
        return call(f"F.{site.op.kind}", site.image(x), site.op.scale)
    return call(f"F.{site.op.kind}", f"{x}.movedim(-1, -3)", site.op.scale) + ".movedim(-3, -1)"


_DROPOUTS = {"dropout": "nn.Dropout", "alpha_dropout": "nn.AlphaDropout", "drop_path": "DropPath"}


@translates(_DROPOUTS)
def dropout(site: Site, x: Expression) -> str:
    if x.checked.dtype not in dtypes.FLOATS:
        x, site.dtype = x.as_dtype("f32"), "f32"
    return f"{site.module(_DROPOUTS[site.op.kind], site.op.rate)}({site.elementwise(x)[0]})"


@translates("spatial_dropout feature_alpha_dropout")
def channel_dropout(site: Site, x: Expression) -> str:
    name = f"Dropout{_spatial(site, x)}d" if site.op.kind == "spatial_dropout" else "FeatureAlphaDropout"
    return f"{site.module(f'nn.{name}', site.op.rate)}({site.image(x)})"


@translates("batch_norm instance_norm group_norm")
def channel_norm(site: Site, x: Expression) -> str:
    op = site.op
    axis = (
        site.axis(x, (1 if site.is_first else -1) if op.channel_index is None else op.channel_index) % x.rank
    )
    width = x.shape[axis] if op.in_channels is None else op.in_channels
    default = op.kind != "instance_norm" or site.policy.instance_norm_has_weights
    affine = default if op.affine is None else op.affine
    options = {"eps": (op.epsilon, 1e-5), "affine": (affine, op.kind != "instance_norm")}
    if op.kind == "group_norm":
        site.module("nn.GroupNorm", op.num_groups, width, **options)
    else:
        name = f"nn.{type(op).__name__}{max(_spatial(site, x), 1)}d"
        site.module(name, width, momentum=(op.momentum, 0.1), **options)
    if not op.use_bias and affine:
        site.made = f"without_bias({site.made})"
    if axis in (1, x.rank - 1):
        return f"{MODULE}({site.image(x, axis == 1)})"
    return f"{MODULE}({x}.movedim({axis}, 1)).movedim(1, {axis})"


@translates("layer_norm rms_norm")
def layer_norm(site: Site, x: Expression) -> str:
    op, axes = site.op, site.axes(x, site.op.normalized_axes())
    if x.checked.rank:
        axes = tuple(axis % x.rank - x.rank for axis in axes)
    widths = [x.shape[axis] for axis in axes] if op.normalized_shape is None else [*op.normalized_shape]
    widths[-1] = widths[-1] if op.in_channels is None else op.in_channels
    affine = True if op.affine is None else op.affine
    code, last = str(x), tuple(range(-len(axes), 0))
    if axes != last:
        code = call(f"{x}.movedim", short(axes), short(last))
    if any(map(site.symbols.is_free, widths)) and not affine:
        code = call(f"F.{op.kind}", code, f"{code}.shape[{-len(axes)}:]", eps=(op.epsilon, None))
    else:
        name, eps = ("nn.LayerNorm", 1e-5) if op.kind == "layer_norm" else ("nn.RMSNorm", None)
        options = {"eps": (op.epsilon, eps), "elementwise_affine": (affine, True)}
        has_bias = op.use_bias if op.kind == "layer_norm" else True
        if affine and getattr(op, "shift", 0) != 0:
            name, options = "ShiftedRMSNorm", {"eps": (op.epsilon, None), "shift": (op.shift, None)}
        site.module(name, widths[0] if len(widths) == 1 else widths, **options, bias=(has_bias, True))
        code = f"{MODULE}({code})"
    return code if axes == last else call(f"{code}.movedim", short(last), short(axes))


@translates("positional_encoding")
def positional_encoding(site: Site, x: Expression) -> str:
    op, axis, x = site.op, site.axis(x, site.op.axis), x.as_dtype(site.result.dtype)
    axis -= x.rank if axis >= 0 else 0
    code = str(x) if axis == -2 else f"{x}.movedim({axis}, -2)"
    if op.learned:
        rows = x.shape[axis] if op.max_length is None else op.max_length
        site.module("nn.Parameter", f"0.02 * {call('torch.randn', rows, x.shape[-1])}")
        code = f"{code} + {MODULE}" + ("" if op.max_length is None else f"[:{x}.shape[{axis}]]")
    else:
        code = call("add_sinusoids", code, base=(op.base, 10000.0))
    return code if axis == -2 else f"({code}).movedim(-2, {axis})"


def _mask(mask: Expression, query: Expression) -> Expression:
    """A mask of floats is added to the scores. Any other says which keys are seen."""
    return mask.as_dtype(query.checked.dtype if mask.checked.dtype in dtypes.FLOATS else "bool")


@translates("attention")
def attention(
    site: Site,
    query: Expression,
    context: Expression | None = None,
    mask: Expression | None = None,
    value: Expression | None = None,
) -> str:
    op = site.op
    site.module(
        "MultiHeadAttention",
        query.shape[-1],
        heads=(op.heads, None),
        context_width=((context or query).shape[-1], query.shape[-1]),
        value_width=(value and value.shape[-1], None),
        kv_heads=(op.kv_heads, None),
        head_size=(op.head_size, None),
        bias=(op.use_bias, True),
        causal=(op.causal, False),
        rotary=(op.rotary, False),
        dropout=(op.dropout, 0),
    )
    lined_up = None
    if mask is not None:
        lined_up = f"{_mask(mask, query)}{_new_axes(site, query, context or query, mask)}"
        lined_up = Code(f"None if {mask} is None else {lined_up}" if mask.checked.optional else lined_up)
    return call(MODULE, query, *([context] if context else []), mask=(lined_up, None), value=(value, None))


def _new_axes(site: Site, query: Expression, context: Expression, mask: Expression) -> str:
    """What lines a mask of [batch, keys] or [batch, queries, keys] up with [batch, heads, queries, keys]."""
    *batch, queries, _ = (dim.size for dim in query.checked.dims)
    keys, heads = context.checked.dims[-2].size, getattr(site.entry.node.op, "heads", 1)
    forms = {"[..., None, None, :]": (*batch, keys), "[..., None, :, :]": (*batch, queries, keys)}
    forms = {code: form for code, form in forms.items() if len(form) == mask.rank}
    forms[""] = (*batch, heads, queries, keys)

    def misfits(code: str) -> int:
        pairs = zip(reversed(mask.checked.dims), reversed(forms[code]))
        return sum(dim.size not in (1, UNKNOWN, size) and size is not UNKNOWN for dim, size in pairs)

    return min(forms, key=misfits)


@translates("scaled_dot_product_attention")
def dot_product_attention(
    site: Site, query: Expression, key: Expression, value: Expression, mask: Expression | None = None
) -> str:
    op, causal = site.op, site.op.causal
    seen = mask and Code(str(_mask(mask, query)))
    if seen and causal is not False:
        both = f"also_causal({seen}, {query}, {key})"
        seen, causal = Code(both if causal is True else f"{both} if {causal} else {seen}"), False
    return call(
        "F.scaled_dot_product_attention",
        query,
        key,
        value,
        attn_mask=(seen, None),
        dropout_p=(op.dropout != 0 and Code(f"{op.dropout} if self.training else 0.0"), False),
        is_causal=(causal, False),
        scale=(op.scale, None),
    )


@translates("rnn gru lstm")
def recurrent(site: Site, x: Expression, *given: Expression | None) -> str:
    op, is_lstm = site.op, site.op.kind == "lstm"
    *states, mask = (*given, None, None, None)[: 3 if is_lstm else 2]
    if mask is not None:
        site.refuse("PyTorch's recurrent layers take no mask")
    width, biases = x.shape[-1] if op.in_features is None else op.in_features, site.policy.recurrent_biases
    gates, gate = {"rnn": 1, "gru": 3, "lstm": 4}[op.kind], getattr(op, "gate", "sigmoid")
    usual = ("tanh", "relu") if op.kind == "rnn" else ("tanh",)
    if (biases[op.kind] == 2 * gates or not op.use_bias) and op.activation in usual and gate == "sigmoid":
        options = {"nonlinearity": (op.activation, "tanh"), "bias": (op.use_bias, True)}
        site.module(f"nn.{op.kind.upper()}", width, op.units, **options, batch_first=(True, False))
        site.unpacking = (
            ("{0}, ({2}, {1})", "{}", "{}[0]", "{}[0]") if is_lstm else ("{0}, {1}", "{}", "{}[0]")
        )
        known = next(filter(None, states), None)
        first = [f"{each}[None]" if each else f"torch.zeros_like({known})[None]" for each in reversed(states)]
        return call(MODULE, x, *([f"({', '.join(first)})"] if known else []))
    site.module(
        f"Plain{op.kind.upper()}",
        width,
        op.units,
        biases=(biases[op.kind] if op.use_bias else 0, None),
        activation=(activation_function(site, op.activation), "torch.tanh"),
        gate=(activation_function(site, gate), "torch.sigmoid"),
    )
    names = ("cell", "hidden")[-len(states) :]
    return call(MODULE, x, **{name: (state, None) for name, state in zip(names, states)})


@translates("transpose")
def transpose(site: Site, x: Expression) -> str:
    order = range(x.rank)[::-1] if site.op.axes is None else site.axes(x, site.op.axes)
    held = [0, *range(2, x.rank), 1] if x.is_moved else range(x.rank)
    return permuted(replace(x, is_moved=False).code, [held[axis] for axis in order])
