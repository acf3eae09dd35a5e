"""Attention layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, LayerCheck, notes, reads
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Counts, Flag, Integers, Number, Text
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.weights import require_divisor, weigh
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Dims, Tensor


def _heads_words(layer: Any) -> str:
    heads = f"{layer.num_heads or layer.num_query_heads} heads of {layer.key_dim or layer.head_dim}"
    grouped = layer.num_key_value_heads and f"{layer.num_key_value_heads} kv"
    return notes(heads, grouped, layer.use_causal_mask and "causal")


@reads(
    LAYERS,
    "MultiHeadAttention=attention GroupedQueryAttention=attention GroupQueryAttention=attention",
    shows=_heads_words,
)
def multi_head_attention(
    c: LayerCheck,
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    attention_mask: Tensor | None = None,
    *,
    num_heads: Count | None = None,
    key_dim: Count | None = None,
    value_dim: Count | None = None,
    num_query_heads: Count | None = None,
    num_key_value_heads: Count | None = None,
    head_dim: Count | None = None,
    dropout: Number = 0.0,
    use_gate: Flag = False,
    output_shape: Counts = (),
    attention_axes: Integers | None = None,
    use_causal_mask: Flag = False,
    return_attention_scores: Flag = False,
) -> list[Tensor]:
    """The grouped layer says `num_query_heads` and `head_dim` where the other says `num_heads` and `key_dim`."""
    heads, size, key, mask = num_heads or num_query_heads, key_dim or head_dim, key or value, attention_mask
    if heads is None or size is None:
        c.error("missing-option", "the config lacks the number of heads or their size")
        return [c.computed(None)] * (2 if return_attention_scores else 1)
    kv_heads, value_dim, bias = num_key_value_heads or heads, value_dim or size, c.common.use_bias
    require_divisor(c, "num_key_value_heads", kv_heads, Dim(heads), "query heads")
    has_extras = use_gate or output_shape or return_attention_scores or value_dim != size
    on_sequences = all(x.rank == 3 for x in (query, key, value, mask) if x) and attention_axes in (None, (1,))
    if on_sequences and not has_extras and query.dims[0].size == value.dims[0].size == key.dims[0].size:
        op = ops.Attention(
            heads, kv_heads=kv_heads, head_size=size, use_bias=bias, causal=use_causal_mask, dropout=dropout
        )
        context, values = None if key is query else c.floated(key), None if value is key else c.floated(value)
        seen = c.apply(ops.AsType("bool"), mask) if mask and mask.dtype != "bool" else mask
        return [c.floated(c.apply(op, c.floated(query), context, seen, values))]
    leading, last = query.split_last(1)
    width = tuple(c.dim(each, "output_shape") for each in output_shape) or last
    inner = heads * value_dim
    projections = [("query_", query, heads * size), ("key_", key, kv_heads * size)]
    projections += [("value_", value, kv_heads * value_dim), *([("gate_", query, inner)] if use_gate else [])]
    for prefix, x, units in projections:
        weigh(c, (x.split_last(1)[1][0].size, units), units if bias else None, prefix)
        c.multiply_adds += x.elements * units
    outer = sizes.product(dim.size for dim in width)
    weigh(c, (inner, outer), outer if bias else None, "output_")
    scores = None
    if _lined_up(c, query, value, key, least=2):
        scores = _scores(c, query, key, c.dim(heads, "num_heads"), attention_axes, mask)
    c.multiply_adds += inner * outer * sizes.product(dim.size for dim in leading)
    c.multiply_adds += sizes.product(dim.size for dim in scores or UNRANKED) * (size + value_dim)
    results = [c.computed((*leading, *width), query, value, key), c.computed(scores)]
    return results if return_attention_scores else results[:1]


def _lined_up(c: LayerCheck, query: Tensor, value: Tensor, key: Tensor, least: int = 3) -> bool:
    """Whether all three have one known rank. Checks that each key has its value."""
    inputs = {"query": query, "value": value, "key": key}
    known = [c.rank(x, least, None, "[batch, sequence, features]", what) for what, x in inputs.items()]
    if not all(known) or not shapes.same_rank(c, list(inputs.values())):
        return False
    for a, b in zip(key.dims[1:-1], value.dims[1:-1]):
        c.fits(a, b, f"key {key} and value {value} must have the same length")
    return True


def _scores(
    c: LayerCheck, query: Tensor, key: Tensor, heads: Dim, axes: Sequence[int] | None, mask: Tensor | None
) -> Dims | None:
    """[batch axes, heads, query positions, key positions], against which `mask` is checked."""
    rank = len(query.dims)
    along = list(range(1, rank - 1)) if axes is None else c.axes(query, axes, "attention_axes")
    if along is None:
        return None
    pairs = [(query.dims[axis], key.dims[axis]) for axis in range(rank - 1) if axis not in along]
    message = f"query {query} and key {key} may differ only on the axes that are attended over"
    batch = [shapes.broadcast_axis(c, a, b, message) for a, b in pairs]
    places = [x.dims[axis] for x in (query, key) for axis in along]
    if mask is not None and mask.rank and not c.size_guessed:
        dims = list(mask.dims)
        while len(places) <= len(dims) < len(batch) + 1 + len(places):
            dims.insert(len(dims) - len(places), Dim(1))
        if len(dims) > len(places):
            shapes.broadcast_to(c, tuple(dims), (*batch, heads, *places), "attention_mask")
    return (*batch, heads, *places)


@reads(LAYERS, "Attention", family="attention")
@reads(LAYERS, "AdditiveAttention", family="attention", fixed={"score_mode": "additive"})
def single_head_attention(
    c: LayerCheck,
    inputs: Sequence[Tensor],
    *,
    use_scale: Flag,
    score_mode: Text = "dot",
    return_attention_scores: Flag = False,
) -> list[Tensor]:
    """Luong's and Bahdanau's attention, over a list of query, value and perhaps key."""
    count = 2 if return_attention_scores else 1
    if len(inputs) not in (2, 3):
        c.error(
            "input-count", f"{c.layer.kind} takes [query, value] or [query, value, key], got {len(inputs)}"
        )
        return [c.computed(None)] * count
    query, value, key = inputs[0], inputs[1], inputs[-1]
    (leading, (width,)), (_, (keys, key_width)) = query.split_last(1), key.split_last(2)
    if use_scale:
        c.param("scale", *([width.size] if score_mode == "additive" else []))
    if score_mode == "concat":
        c.param("concat_score_weight")
    if score_mode == "dot" or 1 not in (width.size, key_width.size):
        message = f"query {query} and key {key} must have the same last size"
        c.fits(width, key_width, message, "project one of them with a Dense layer")
    rank = query.rank if query.rank == value.rank == key.rank else None
    if (rank or 0) < 3:  # what the product broadcasts to is not followed
        c.multiply_adds = UNKNOWN
        attended = c.computed((*leading, value.dims[-1]) if rank == 2 else None, *inputs)
        return [attended, c.computed(None)][:count]
    _lined_up(c, query, value, key)
    c.multiply_adds = sizes.product(dim.size for dim in (*leading, keys)) * (width.size + value.dims[-1].size)
    return [c.computed((*leading, value.dims[-1]), *inputs), c.computed((*leading, keys))][:count]
