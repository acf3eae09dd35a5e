"""The layers of Flax and Equinox in our ops. They are read from a module's fields, so a call that fails has one too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.frontends.jax import library_of
from modelviz.graphlib.frontends.jax.templates import size_of
from modelviz.graphlib.frontends.jax.trace.data import Note
from modelviz.graphlib.ir.op import Family, Op

_FAMILIES: dict[str, Family] = {
    "Attention": "attention",
    "Norm": "norm",
    "Pool": "pool",
    "LSTM": "recurrent",
    "GRU": "recurrent",
    "RNN": "recurrent",
    "Cell": "recurrent",
    "PReLU": "activation",
    "Dropout": "other",
    "Identity": "other",
}


def stock_name(module: Any) -> str:
    """That of the library's class which it is, or is made from."""
    stock = (base for base in type(module).__mro__ if home_of(base).startswith(("flax.", "equinox.")))
    return next(stock).__name__


def family_of(module: Any) -> Family:
    name = stock_name(module)
    return next((family for word, family in _FAMILIES.items() if word in name), "weights")


def op_of(note: Note, rank: int) -> Op | None:
    """For a first input with `rank` axes, which may be more than the layer sees."""
    module, name = note.module, stock_name(note.module)
    is_equinox = library_of(type(module)) == "equinox"

    def field(*names: str) -> Any:
        return next((each for name in names if (each := getattr(module, name, None)) is not None), None)

    if note.method == "attend":
        return ops.Dense(module.num_embeddings, in_features=module.features, use_bias=False)
    if name in ("Linear", "Dense") and "scalar" not in (field("in_features"), field("out_features")):
        units = size_of(field("out_features", "features"))
        return ops.Dense(units, in_features=field("in_features"), use_bias=module.use_bias)
    if name in ("Embed", "Embedding"):
        return ops.Embedding(module.num_embeddings, field("features", "embedding_size"))
    if name == "Dropout":
        rate = field("rate", "p")
        return ops.Dropout(rate) if isinstance(rate, int | float) else None
    if name.startswith("Conv") and not any(word in name for word in ("LSTM", "Local")):
        return _convolution(module, "Transpose" in name, is_equinox)
    if name in ("MultiHeadAttention", "MultiHeadDotProductAttention", "MultiheadAttention", "SelfAttention"):
        return ops.Attention(module.num_heads, causal=note.options.get("is_causal") is True)
    if "Norm" not in name:
        return None
    options = {
        "epsilon": field("epsilon", "eps"),
        "in_channels": field("num_features", "input_size", "channels"),
    }
    if not isinstance(options["epsilon"], int | float):
        return None
    if name in ("LayerNorm", "RMSNorm"):
        kind = ops.LayerNorm if name == "LayerNorm" else ops.RmsNorm
        if is_equinox:
            return kind(normalized_shape=tuple(module.shape), epsilon=options["epsilon"])
        axes = [each % max(note.rank, 1) - note.rank for each in _tuple(module.reduction_axes)]
        return kind(**options) if axes == [-1] else kind(axes=tuple(axes), epsilon=options["epsilon"])
    channels = rank - note.rank if is_equinox else -1
    if name == "BatchNorm":
        return ops.BatchNorm(channel_index=channels if is_equinox else module.axis, **options)
    if name == "GroupNorm" and (groups := field("num_groups", "groups")):
        return ops.GroupNorm(groups, channel_index=channels, **options)
    return None


def _tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value,)


def _convolution(module: Any, is_transposed: bool, is_equinox: bool) -> Op:
    kernel = _tuple(module.kernel_size)

    def per_axis(*names: str) -> Any:
        values = _tuple(next((each for name in names if (each := getattr(module, name, None))), 1))
        return values[0] if len(set(values)) == 1 else values

    padding = module.padding
    if isinstance(padding, str):  # all the others keep the size, as "same" does
        padding = "valid" if padding.upper() == "VALID" else "same"
    elif not isinstance(padding, int):
        padding = tuple(tuple(each) if isinstance(each, Sequence) else (each, each) for each in padding)
    filters = next(
        filter(None, (getattr(module, name, 0) for name in ("out_features", "out_channels", "features")))
    )
    return (ops.ConvTranspose if is_transposed else ops.Conv)(
        size_of(filters),
        kernel,
        strides=per_axis("strides", "stride"),
        padding=padding,
        kernel_dilation=per_axis("kernel_dilation", "dilation"),
        feature_group_size=per_axis("feature_group_count", "groups"),
        channels="first" if is_equinox else "last",
        in_channels=getattr(module, "in_channels" if is_equinox else "in_features", None),
        use_bias=module.use_bias,
    )
