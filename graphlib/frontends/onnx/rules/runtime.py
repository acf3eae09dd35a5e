"""onnxruntime's own operators, which its optimiser and quantiser put in place of standard ones.

A rule takes the first input, and finds the others by the names in `runtime_ports`.
"""

from __future__ import annotations

from collections.abc import Callable

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.common.steps import swapped
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, RUNTIME, Call, rule, shaped
from modelviz.graphlib.frontends.onnx.rules import elementwise, indexing, layers, layout, windows
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor


def _expect_vectors(c: Call, x: Tensor, names: str, axis: int = -1) -> None:
    """These inputs have one entry for each along an axis of `x`."""
    width = x.split_last(1)[1][0] if axis == -1 else x.dims[axis] if (x.rank or 0) > axis else ANY
    for name in names.split():
        c.expect(c.input(name), name, width, why=f"for {x}")


@rule("Gelu= QuickGelu FastGelu BiasGelu", "activation", RUNTIME)
@rule("QLinearSigmoid QLinearLeakyRelu", "activation", RUNTIME)
@rule("BiasAdd BiasDropout", "arithmetic", RUNTIME)
def biased(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    skip, bias = c.input("skip"), c.input("bias")
    if c.op.kind != "BiasDropout" or (bias and bias.rank == 1):  # its bias may also be as large as the input
        _expect_vectors(c, x, "bias")
    return c.given_by(shaped(shapes.agree(c, [x, skip]) if skip else x.dims), ops.Gelu(), x)


@rule("BiasSplitGelu", "activation", RUNTIME)
def split_gelu(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    _expect_vectors(c, x, "bias")
    return c.apply(ops.Glu(), x)


@rule("QLinearSoftmax BiasSoftmax", "activation", RUNTIME)
def softmax(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    c.axis(x, c.get("axis", -1))
    return shaped(x.dims)


@rule("QLinearAdd QLinearMul QLinearWhere", "arithmetic", RUNTIME)
def quantized_pair(c: Call, *inputs: Tensor | None) -> Tensor:
    return shaped(shapes.broadcast(c, *(x.dims for x in map(c.input, ("condition", "x", "b")) if x)))


@rule("QLinearConcat", "shape", RUNTIME)
def quantized_concat(c: Call, scale: Tensor, zero: Tensor, first: Tensor, *rest: Tensor | None) -> Tensor:
    """Each tensor is followed by its scale and its zero point."""
    return layout.concat(c, first, *rest[2::3])


@rule("QuantizeLinear DequantizeLinear", "shape", RUNTIME)
def quantize(c: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return elementwise.quantize(c, x, scale, zero)


def _channels_first(c: Call, x: Tensor, work: Callable[[Tensor], Tensor]) -> Tensor:
    """`work` on an image whose channels may stand last."""
    if not c.op.kind.startswith("Nhwc") and not c.get("channels_last", 0):
        return work(x)
    y = work(x._replace(dims=(x.dims[0], x.dims[-1], *x.dims[1:-1])) if (x.rank or 0) > 2 else x)
    return shaped((y.dims[0], *y.dims[2:], y.dims[1]) if (y.rank or 0) > 2 else None)


@rule("QLinearGlobalAveragePool", "pool", RUNTIME)
def global_pool(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    return _channels_first(c, x, lambda image: c.apply(ops.GlobalAvgPool(True), image))


@rule("QLinearAveragePool NhwcMaxPool", "pool", RUNTIME)
def pool(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    y = _channels_first(c, x, lambda image: windows.pool(c, image))
    return shaped(y.dims, dtype=x.dtype)


@rule("FusedConv NhwcConv QLinearConv", "weights", RUNTIME)
def conv(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    w, addend = c.input("w") or NOTHING, c.input("addend")
    if c.op.kind == "NhwcConv" and (w.rank or 0) > 2:
        w = w._replace(dims=(w.dims[0], w.dims[-1], *w.dims[1:-1]))
    y = _channels_first(c, x, lambda image: windows.convolve(c, image, w, c.input("B")))
    return shaped(shapes.agree(c, [y, addend])) if addend else y


@rule("QGemm", "weights", RUNTIME)
def quantized_gemm(c: Call, a: Tensor, *rest: Tensor | None) -> Tensor:
    zero, y = c.input("y_zero_point"), layers.gemm(c, a, c.input("b") or NOTHING, c.input("C"))
    return shaped(y.dims, dtype=zero.dtype if zero else "f32")


@rule("FusedMatMul", "arithmetic", RUNTIME)
def fused_matmul(c: Call, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, side: str) -> Tensor:
        if c.get(f"transBatch{side}", 0) and (x.rank or 0) > 2:
            x = x._replace(dims=(*x.dims[1:-1], x.dims[0], x.dims[-1]))
        is_turned = c.get(f"trans{side}", 0) and x.rank not in (0, 1)
        return NOTHING if x.rank is None else swapped(c, x)._replace(dtype=x.dtype) if is_turned else x

    return shaped(layers.multiply(c, arranged(a, "A"), arranged(b, "B")))


@rule("DynamicQuantizeMatMul MatMulIntegerToFloat GemmFastGelu", "weights", RUNTIME)
def matmul_with_bias(c: Call, a: Tensor, b: Tensor, *rest: Tensor | None) -> Tensor:
    y = shaped(layers.multiply(c, a, b))
    _expect_vectors(c, b, "bias")
    return y


@rule("MatMulNBits MatMulBnb4", "weights", RUNTIME)
def packed_matmul(c: Call, a: Tensor, packed: Tensor, scales: Tensor, *rest: Tensor | None) -> Tensor:
    depth, columns, bits, block = c.count("K"), c.count("N"), c.count("bits", 4), c.count("block_size")
    b, blocks = Tensor(a.dtype, (Dim(depth), Dim(columns))), sizes.ceil_divide(depth, block)
    y = matmul_with_bias(c, a, b if c.get("transB", 1) else b._replace(dims=b.dims[::-1]))
    why = f"for K {depth}, N {columns} and blocks of {block} with {bits} bits each"
    if block < 16 or block & (block - 1):
        c.error("bad-option", f"block_size must be a power of 2 from 16 on, got {block}")
    elif c.op.kind == "MatMulNBits" and not c.get("weight_prepacked", 0):
        if packed.rank == 3:
            c.expect(packed, "the packed weights", columns, blocks, block * bits // 8, why=why)
        message = f"there must be {columns * blocks} scales {why}, got {scales}"
        c.fits(Dim(columns * blocks), Dim(scales.elements), message)
    return y


@rule("GatherBlockQuantized", "weights", RUNTIME)
def packed_gather(c: Call, x: Tensor, indices: Tensor, *rest: Tensor | None) -> Tensor:
    if x.dtype == "u8" and x.rank:  # each byte holds several entries of the last axis
        x = x._replace(dims=(*x.dims[:-1], Dim(x.dims[-1].size * (8 // c.count("bits", 4)))))
    return shaped(indexing.gather(c, x._replace(value=None), indices, option="gather_axis").dims)


@rule("DynamicQuantizeLSTM", "recurrent", RUNTIME)
def quantized_lstm(c: Call, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None) -> list[Tensor]:
    """An LSTM whose weights have their last two axes swapped."""
    w, r = (
        each._replace(dims=(each.dims[0], *each.dims[:0:-1])) if each.rank else NOTHING for each in (w, r)
    )
    return layers.recurrent(c, x, w, r, *rest[:4])


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", "norm", RUNTIME)
def skip_layer_norm(c: Call, x: Tensor, skip: Tensor, *rest: Tensor | None) -> list[Tensor]:
    c.rank(x, 2, 3, "[batch, seq, features]")
    y = shaped(shapes.broadcast_to(c, skip.dims, x.dims, "the skip"))
    _expect_vectors(c, x, "gamma beta bias")
    statistics = shaped((*y.dims[:-1], 1) if y.rank else None)
    return [y, statistics, statistics, y]


@rule("GroupNorm SkipGroupNorm", "norm", RUNTIME)
def group_norm(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    x, axis = c.ranked(x, 4), -1 if c.get("channels_last", 1) else 1
    _expect_vectors(c, x, "gamma beta bias", axis)
    require_divisor(c, "groups", c.count("groups"), x.dims[axis], "channels")
    return shaped(x.dims)


@rule("EmbedLayerNormalization QEmbedLayerNormalization", "weights", RUNTIME)
def embed_layer_norm(c: Call, ids: Tensor, *rest: Tensor | None) -> list[Tensor]:
    batch, length = c.ranked(ids, 2, "[batch, seq]").dims
    words = c.ranked(c.input("words") or NOTHING, 2, what="the table of words")
    for name in "segment_ids", "mask":
        c.expect(c.input(name), name, batch, length, why="like the ids")
    for name in "positions", "segments":
        c.expect(c.input(name), f"the table of {name}", ANY, words.dims[1], why=f"for the words {words}")
    _expect_vectors(c, words, "gamma beta")
    table = c.input("positions") or NOTHING
    if table.rank == 2 and not c.input("position_ids") and c.exceeds(length.size, table.dims[0].size):
        message = f"the ids {ids} are longer than the {table.dims[0].size} positions of the table"
        c.error("index-range", message, dims=(length,))
    embedded = shaped((batch, length, words.dims[1]))
    return [embedded, shaped([batch]), embedded]
