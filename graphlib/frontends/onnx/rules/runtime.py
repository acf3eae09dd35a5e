"""onnxruntime's own operators, which its optimiser and quantiser put in place of standard ones."""

from __future__ import annotations

from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, rule, shaped
from modelviz.graphlib.frontends.onnx.rules import layers, reductions, windows
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor

_DOMAIN = "com.microsoft"


@rule("Gelu FastGelu QuickGelu BiasGelu", "activation", _DOMAIN)
def gelu(n: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    n.expect(bias, "the bias", x.split_last(1)[1][0], why=f"for the input {x}")
    return shaped(x.dims)


@rule("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax", "activation", _DOMAIN)
@rule("RotaryEmbedding", "attention", _DOMAIN)
def same_shape(n: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    return shaped(x.dims)


@rule("QLinearAdd QLinearMul", "arithmetic", _DOMAIN)
def quantized_pair(n: Call, a: Tensor, *rest: Tensor | None) -> Tensor:
    b = rest[2] if len(rest) > 2 else None
    return shaped(shapes.broadcast(n.c, a.dims, (b or NOTHING).dims))


@rule("QLinearGlobalAveragePool", "pool", _DOMAIN)
def quantized_global_pool(n: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    if n.get("channels_last", 0):
        return shaped(x.rank and shapes.reduce(n.c, x, range(1, x.rank - 1), keep=True) or None)
    return reductions.global_pool(n, x)


@rule("FusedConv", "weights", _DOMAIN)
def fused_conv(
    n: Call, x: Tensor, w: Tensor, bias: Tensor | None = None, addend: Tensor | None = None
) -> Tensor:
    return windows.convolve(n, x, w, bias)


@rule("FusedGemm", "weights", _DOMAIN)
def fused_gemm(n: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return layers.gemm(n, a, b, bias)


@rule("QGemm", "weights", _DOMAIN)
def quantized_gemm(
    n: Call, a: Tensor, scale: Tensor, zero: Tensor, b: Tensor, *rest: Tensor | None
) -> Tensor:
    result_zero = rest[4] if len(rest) > 4 else None
    return layers.gemm(n, a, b)._replace(dtype=result_zero.dtype if result_zero else "f32")


@rule("FusedMatMul", "arithmetic", _DOMAIN)
def fused_matmul(n: Call, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, side: str) -> Tensor:
        dims = x.dims
        if x.rank is None:
            return NOTHING
        if n.get(f"transBatch{side}", 0) and x.rank > 2:
            dims = (*dims[1:-1], dims[0], dims[-1])
        return x._replace(dims=(*dims[:-2], *dims[-2:][::-1]) if n.get(f"trans{side}", 0) else dims)

    return shaped(layers.multiply(n, arranged(a, "A"), arranged(b, "B")))


@rule("DynamicQuantizeMatMul MatMulIntegerToFloat", "weights", _DOMAIN)
def quantized_matmul(n: Call, a: Tensor, b: Tensor, scale: Tensor, *rest: Tensor | None) -> Tensor:
    return shaped(layers.multiply(n, a, b), dtype=scale.dtype)


@rule("MatMulNBits MatMulBnb4", "weights", _DOMAIN)
def packed_matmul(n: Call, a: Tensor, *rest: Tensor | None) -> Tensor:
    return shaped(layers.multiply(n, a, Tensor(a.dtype, (Dim(n.count("K")), Dim(n.count("N"))))))


@rule("DynamicQuantizeLSTM", "recurrent", _DOMAIN)
def quantized_lstm(n: Call, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None) -> list[Tensor]:
    """An LSTM whose weights have their last two axes swapped."""
    w, r = (
        each._replace(dims=(each.dims[0], *each.dims[:0:-1])) if each.rank else NOTHING for each in (w, r)
    )
    return layers.recurrent(n, x, w, r, *rest[:4])


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", "norm", _DOMAIN)
def skip_layer_norm(n: Call, x: Tensor, skip: Tensor, scale: Tensor, *rest: Tensor | None) -> list[Tensor]:
    dims = shapes.broadcast_to(n.c, skip.dims, x.dims, "the skip")
    n.expect(scale, "the scale", x.split_last(1)[1][0], why=f"for the input {x}")
    statistics = shaped(None, dtype="f32")
    return [shaped(dims), statistics, statistics, shaped(dims)]


@rule("EmbedLayerNormalization", "weights", _DOMAIN)
def embed_layer_norm(n: Call, ids: Tensor, *rest: Tensor | None) -> list[Tensor]:
    table = (rest[1] if len(rest) > 1 else None) or NOTHING
    batch, length = ids.dims if n.c.rank(ids, 2, 2, "[batch, seq]") else (ANY, ANY)
    embedded = shaped((batch, length, table.split_last(1)[1][0]), dtype=table.dtype)
    return [embedded, shaped([batch], dtype="i32"), embedded]


@rule("Attention", "attention", _DOMAIN)
def packed_attention(n: Call, x: Tensor, w: Tensor, *rest: Tensor | None) -> list[Tensor]:
    if not n.c.rank(x, 3, 3, "[batch, seq, features]"):
        return []
    n.expect(w, "the weights", x.dims[2], ANY, why=f"for the input {x}")
    stated = n.numbers("qkv_hidden_sizes")
    width = stated[-1] if stated else w.dims[1].size // 3 if w.rank == 2 else UNKNOWN
    return [shaped((*x.dims[:2], width))]


@rule("MultiHeadAttention", "attention", _DOMAIN)
def multi_head_attention(
    n: Call, query: Tensor, key: Tensor | None = None, value: Tensor | None = None, *rest: Tensor | None
) -> list[Tensor]:
    batch, length = query.dims[:2] if n.c.rank(query, 3, 5) else (ANY, ANY)
    width = value.dims[2] if value and value.rank == 3 else ANY
    return [shaped((batch, length, width)), shaped([batch, ANY, ANY, ANY]), shaped([batch, ANY, ANY, ANY])]


@rule("GroupQueryAttention", "attention", _DOMAIN)
def group_query_attention(
    n: Call, query: Tensor, key: Tensor | None = None, *rest: Tensor | None
) -> list[Tensor]:
    heads, kv_heads = n.count("num_heads"), n.count("kv_num_heads")
    batch, length, width = query.dims if n.c.rank(query, 3, 3, "[batch, seq, features]") else (ANY,) * 3
    size = width.size // (heads if key else heads + 2 * kv_heads)
    cache = shaped((batch, kv_heads, ANY, ANY))  # its length hangs on whether the runtime reuses the buffer
    return [shaped((batch, length, heads * size)), cache, cache]
