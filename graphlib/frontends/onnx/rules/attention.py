"""The standard's attention operators."""

from __future__ import annotations

from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer.context import Call, rule, shaped
from modelviz.graphlib.rules import reshaping, shapes
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor


def _by_heads(c: Call, x: Tensor, attribute: str, what: str) -> Dims:
    """`x` as [batch, heads, length, head size]."""
    if c.size_guessed or not c.rank(x, 3, 4, what=what):
        return (LOST if c.size_guessed else ANY,) * 4
    if x.rank == 4:
        return x.dims
    heads, (batch, length, width) = c.count(attribute), x.dims
    if not c.divides(heads, width.size):
        message = f"{attribute} is {heads}, which doesn't divide the {width.size} features of {what}"
        c.error("not-divisible", message, dims=(width,))
    return batch, Dim(heads), length, c.derived(width.size // heads, [width])


@rule("Attention", "attention")
def attention(
    c: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
) -> list[Tensor]:
    batch, heads, queries, size = _by_heads(c, query, "q_num_heads", "the query")
    keys = key._replace(dims=_by_heads(c, key, "kv_num_heads", "the key"))
    values = value._replace(dims=_by_heads(c, value, "kv_num_heads", "the value"))
    (_, kv_heads, length, _), value_size = keys.dims, values.dims[3]
    c.expect(keys, "the key, by heads,", batch, kv_heads, length, size, why=f"for the query {query}")
    c.expect(values, "the value, by heads,", batch, kv_heads, length, value_size, why=f"for the key {key}")
    if isinstance(kv_heads.size, int) and not c.divides(kv_heads.size, heads.size):
        message = f"the {kv_heads.size} heads of the key don't divide the {heads.size} of the query"
        c.error("not-divisible", message, dims=(kv_heads, heads))
    if past_key is not None:
        past = past_key.dims[2] if past_key.rank == 4 else ANY
        c.expect(past_key, "past_key", batch, kv_heads, past, size)
        c.expect(past_value, "past_value", batch, kv_heads, past, value_size)
        length = c.derived(past.size + length.size, [past, length])
    if mask is not None and mask.rank:  # a mask that is shorter than the keys gets padded
        shapes.broadcast_to(c, (*mask.dims[:-1], ANY), (batch, heads, queries, length), "the mask")
    c.multiply_adds = batch.size * heads.size * queries.size * length.size * (size.size + value_size.size)
    merged = (batch, queries, reshaping.merged(c, [heads, value_size]))
    return [
        shaped({3: merged, 4: (batch, heads, queries, value_size)}.get(query.rank or 0)),
        shaped((batch, kv_heads, length, size)),
        shaped((batch, kv_heads, length, value_size)),
        shaped((batch, heads, queries, length)),
    ]


@rule("RotaryEmbedding", "attention")
def rotary_embedding(c: Call, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Tensor:
    _by_heads(c, x, "num_heads", "the input")
    return shaped(x.dims)
