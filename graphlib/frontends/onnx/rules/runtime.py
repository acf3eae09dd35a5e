"""onnxruntime's own operators, which its optimiser and quantiser put in place of standard ones."""

from __future__ import annotations

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, rule, shaped
from modelviz.graphlib.frontends.onnx.rules import layers
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor

_DOMAIN = "com.microsoft"


@rule("Gelu FastGelu QuickGelu BiasGelu", "activation", _DOMAIN)
def gelu(c: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    c.expect(bias, "the bias", x.split_last(1)[1][0], why=f"for the input {x}")
    return shaped(x.dims)


@rule("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax", "activation", _DOMAIN)
@rule("RotaryEmbedding", "attention", _DOMAIN)
def same_shape(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    return shaped(x.dims)


@rule("QLinearAdd QLinearMul", "arithmetic", _DOMAIN)
def quantized_pair(c: Call, a: Tensor, *rest: Tensor | None) -> Tensor:
    b = rest[2] if len(rest) > 2 else None
    return shaped(shapes.broadcast(c, a.dims, (b or NOTHING).dims))


@rule("QLinearGlobalAveragePool", "pool", _DOMAIN)
def quantized_global_pool(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    return c.apply(ops.GlobalAvgPool(True, channels="last" if c.get("channels_last", 0) else "first"), x)


@rule("QGemm", "weights", _DOMAIN)
def quantized_gemm(
    c: Call, a: Tensor, scale: Tensor, zero: Tensor, b: Tensor, *rest: Tensor | None
) -> Tensor:
    result_zero = rest[4] if len(rest) > 4 else None
    return layers.gemm(c, a, b)._replace(dtype=result_zero.dtype if result_zero else "f32")


@rule("FusedMatMul", "arithmetic", _DOMAIN)
def fused_matmul(c: Call, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, side: str) -> Tensor:
        dims = x.dims
        if x.rank is None:
            return NOTHING
        if c.get(f"transBatch{side}", 0) and x.rank > 2:
            dims = (*dims[1:-1], dims[0], dims[-1])
        return x._replace(dims=(*dims[:-2], *dims[-2:][::-1]) if c.get(f"trans{side}", 0) else dims)

    return shaped(layers.multiply(c, arranged(a, "A"), arranged(b, "B")))


@rule("DynamicQuantizeMatMul MatMulIntegerToFloat", "weights", _DOMAIN)
def quantized_matmul(c: Call, a: Tensor, b: Tensor, scale: Tensor, *rest: Tensor | None) -> Tensor:
    return shaped(layers.multiply(c, a, b), dtype=scale.dtype)


@rule("MatMulNBits MatMulBnb4", "weights", _DOMAIN)
def packed_matmul(c: Call, a: Tensor, *rest: Tensor | None) -> Tensor:
    return shaped(layers.multiply(c, a, Tensor(a.dtype, (Dim(c.count("K")), Dim(c.count("N"))))))


@rule("DynamicQuantizeLSTM", "recurrent", _DOMAIN)
def quantized_lstm(c: Call, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None) -> list[Tensor]:
    """An LSTM whose weights have their last two axes swapped."""
    w, r = (
        each._replace(dims=(each.dims[0], *each.dims[:0:-1])) if each.rank else NOTHING for each in (w, r)
    )
    return layers.recurrent(c, x, w, r, *rest[:4])


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", "norm", _DOMAIN)
def skip_layer_norm(c: Call, x: Tensor, skip: Tensor, scale: Tensor, *rest: Tensor | None) -> list[Tensor]:
    dims = shapes.broadcast_to(c, skip.dims, x.dims, "the skip")
    c.expect(scale, "the scale", x.split_last(1)[1][0], why=f"for the input {x}")
    statistics = shaped(None, dtype="f32")
    return [shaped(dims), statistics, statistics, shaped(dims)]


@rule("EmbedLayerNormalization", "weights", _DOMAIN)
def embed_layer_norm(c: Call, ids: Tensor, *rest: Tensor | None) -> list[Tensor]:
    table = (rest[1] if len(rest) > 1 else None) or NOTHING
    batch, length = ids.dims if c.rank(ids, 2, 2, "[batch, seq]") else (ANY, ANY)
    embedded = shaped((batch, length, table.split_last(1)[1][0]), dtype=table.dtype)
    return [embedded, shaped([batch], dtype="i32"), embedded]


@rule("Attention", "attention", _DOMAIN)
def packed_attention(c: Call, x: Tensor, w: Tensor, *rest: Tensor | None) -> list[Tensor]:
    if not c.rank(x, 3, 3, "[batch, seq, features]"):
        return []
    c.expect(w, "the weights", x.dims[2], ANY, why=f"for the input {x}")
    stated = c.numbers("qkv_hidden_sizes")
    width = stated[-1] if stated else w.dims[1].size // 3 if w.rank == 2 else UNKNOWN
    return [shaped((*x.dims[:2], width))]


@rule("MultiHeadAttention", "attention", _DOMAIN)
def multi_head_attention(
    c: Call, query: Tensor, key: Tensor | None = None, value: Tensor | None = None, *rest: Tensor | None
) -> list[Tensor]:
    batch, length = query.dims[:2] if c.rank(query, 3, 5) else (ANY, ANY)
    width = value.dims[2] if value and value.rank == 3 else ANY
    return [shaped((batch, length, width)), shaped([batch, ANY, ANY, ANY]), shaped([batch, ANY, ANY, ANY])]


@rule("GroupQueryAttention", "attention", _DOMAIN)
def group_query_attention(
    c: Call, query: Tensor, key: Tensor | None = None, *rest: Tensor | None
) -> list[Tensor]:
    heads, kv_heads = c.count("num_heads"), c.count("kv_num_heads")
    batch, length, width = query.dims if c.rank(query, 3, 3, "[batch, seq, features]") else (ANY,) * 3
    size = width.size // (heads if key else heads + 2 * kv_heads)
    cache = shaped((batch, kv_heads, ANY, ANY))  # its length hangs on whether the runtime reuses the buffer
    return [shaped((batch, length, heads * size)), cache, cache]
