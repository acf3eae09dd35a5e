"""Translations of the dense layers, embeddings, dropouts and norms."""

from __future__ import annotations

from modelviz.graphlib.export.pytorch.ops.functions import activated
from modelviz.graphlib.export.pytorch.ops.site import (
    MODULE,
    Expression,
    Site,
    call,
    short,
    translates,
)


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


_DROPOUTS = {"dropout": "nn.Dropout", "alpha_dropout": "nn.AlphaDropout", "drop_path": "DropPath"}


@translates(_DROPOUTS)
def dropout(site: Site, x: Expression) -> str:
    x = site.as_float(x)
    return f"{site.module(_DROPOUTS[site.op.kind], site.op.rate)}({site.elementwise(x)[0]})"


@translates("spatial_dropout feature_alpha_dropout")
def channel_dropout(site: Site, x: Expression) -> str:
    name = f"Dropout{site.spatial_axes(x)}d" if site.op.kind == "spatial_dropout" else "FeatureAlphaDropout"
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
        name = f"nn.{type(op).__name__}{max(site.spatial_axes(x), 1)}d"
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
