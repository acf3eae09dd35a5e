"""The attention operators, those of the standard and those of onnxruntime."""

from __future__ import annotations

from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, RUNTIME, Call, rule, shaped
from modelviz.graphlib.rules import reshaping, shapes
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor, spell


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
    batch, _, length, size = _by_heads(c, x, "num_heads", "the input")
    turned = c.get("rotary_embedding_dim", 0) or size.size
    if not c.divides(2, turned) or c.exceeds(turned, size.size):
        message = f"the {turned} features that turn must be even in number, and within a head of {size.size}"
        c.error("not-divisible", message, dims=(size,))
    c.expect(positions, "position_ids", batch, length, why=f"for the input {x}")
    for cache, name in (cos, "cos_cache"), (sin, "sin_cache"):
        c.expect(
            cache, name, *([ANY] if positions else [batch, length]), turned // 2, why=f"for the input {x}"
        )
    return shaped(x.dims)


@rule("RotaryEmbedding", "attention", RUNTIME)
def runtime_rotary_embedding(c: Call, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Where it isn't told the heads, the width of the caches gives their size."""
    cos = c.ranked(cos, 2, what="cos_cache")
    c.expect(sin, "sin_cache", *cos.dims, why="like cos_cache")
    if c.rank(x, 3, 4) and not c.get("rotary_embedding_dim", 0):
        require_divisor(c, "the width of cos_cache", cos.dims[1].size, x.dims[-1], "features")
    if (
        positions.rank == 2
        and x.rank in (3, 4)
        and positions.elements != 1
        and not c.get("is_packed_batching", 0)
    ):
        c.expect(positions, "position_ids", x.dims[0], x.dims[-2], why=f"for the input {x}")
    return shaped(x.dims)


@rule("Attention QAttention", "attention", RUNTIME)
def packed_attention(c: Call, x: Tensor, w: Tensor, *rest: Tensor | None) -> list[Tensor]:
    """`w` holds the projections of the query, the key and the value, side by side."""
    heads, (batch, length, features) = c.count("num_heads"), c.ranked(x, 3, "[batch, seq, features]").dims
    c.expect(w, "the weights", features, ANY, why=f"for the input {x}")
    packed = w.dims[1] if w.rank == 2 else ANY
    c.expect(c.input("bias"), "the bias", packed, why=f"for the weights {w}")
    widths: list[Size] = list(c.numbers("qkv_hidden_sizes") or ())
    widths = widths or [packed.size // 3] * 3
    c.require_length("qkv_hidden_sizes", widths, 3)
    message = f"the weights {w} must hold a query, a key and a value of {spell(widths)} features"
    c.fits(packed, Dim(sizes.total(widths)), message)
    for width in widths:
        require_divisor(c, "num_heads", heads, Dim(width), "features")
    size, keys, past, mask = widths[1] // heads, length, c.input("past"), c.input("mask")
    if past:
        c.expect(past, "past", 2, batch, heads, ANY, size, why=f"for the input {x}")
        before = past.dims[3] if past.rank == 5 else ANY
        keys = before if c.get("past_present_share_buffer", 0) else c.derived(before.size + length.size, ())
    elif mask and mask.rank == 2 and mask.dims[1].size != 1:
        c.expect(mask, "the mask", ANY, keys, why=f"for the input {x}")
    c.multiply_adds = batch.size * length.size * (w.elements + keys.size * (widths[1] + widths[2]))
    return [shaped((batch, length, widths[2])), shaped((2, batch, heads, keys, size))]


@rule("MultiHeadAttention", "attention", RUNTIME)
def multi_head_attention(c: Call, query: Tensor, *rest: Tensor | None) -> list[Tensor]:
    """Five axes hold several of query, key and value in one tensor. Four are already split into heads."""
    key, value, heads = c.input("key"), c.input("value"), c.count("num_heads")
    if query.rank == 5:
        batch, length, _, _, size = query.dims
        c.expect(query, "the packed query", batch, length, heads, 3, size)
        return [shaped((batch, length, heads * size.size))]
    batch, _, length, size = _by_heads(
        c, c.ranked(query, 3, "[batch, seq, features]"), "num_heads", "the query"
    )
    if key and key.rank == 5:
        c.expect(key, "the packed key", batch, ANY, heads, 2, size, why=f"for the query {query}")
        return [shaped(query.dims)]
    keys = _by_heads(c, key or NOTHING, "num_heads", "the key")
    values = _by_heads(c, value or NOTHING, "num_heads", "the value")
    c.expect(
        shaped(keys, dtype=query.dtype),
        "the key, by heads,",
        batch,
        heads,
        ANY,
        size,
        why=f"for the query {query}",
    )
    c.expect(
        shaped(values, dtype=query.dtype),
        "the value, by heads,",
        batch,
        heads,
        keys[2],
        ANY,
        why=f"for the key {key}",
    )
    c.expect(
        c.input("bias"), "the bias", heads * (2 * size.size + values[3].size), why="for all three inputs"
    )
    total = keys[2]
    if past := c.input("past_key"):
        c.expect(past, "past_key", batch, heads, ANY, size, why=f"for the query {query}")
        before = past.dims[2] if past.rank == 4 else ANY
        total = before if c.input("past_length") else c.derived(before.size + total.size, ())
    c.multiply_adds = batch.size * heads * length.size * total.size * (size.size + values[3].size)
    caches = [shaped((batch, heads, total, each)) for each in (size, values[3])]
    return [shaped((batch, length, heads * values[3].size)), *caches]


@rule("GroupQueryAttention", "attention", RUNTIME)
def group_query_attention(c: Call, query: Tensor, *rest: Tensor | None) -> list[Tensor]:
    """Without a key, the query holds the heads of all three."""
    heads, kv_heads, key, past = (
        c.count("num_heads"),
        c.count("kv_num_heads"),
        c.input("key"),
        c.input("past_key"),
    )
    batch, length, width = c.ranked(query, 3, "[batch, seq, features]").dims
    packed = heads if key else heads + 2 * kv_heads
    require_divisor(c, "kv_num_heads", kv_heads, Dim(heads), "heads of the query")
    require_divisor(c, "the number of heads", packed, width, "features of the query")
    size = width.size // packed
    for name in "key", "value":
        c.expect(c.input(name), f"the {name}", batch, ANY, kv_heads * size, why=f"for the query {query}")
    stored = ANY if c.get("kv_cache_bit_width", 0) else size
    for name in "past_key", "past_value":
        c.expect(c.input(name), name, batch, kv_heads, ANY, stored, why=f"for the query {query}")
    # The length of the cache hangs on whether the runtime reuses its buffer.
    cache = shaped((batch, kv_heads, ANY, stored), dtype=(past or query).dtype)
    return [shaped((batch, length, heads * size)), cache, cache]
