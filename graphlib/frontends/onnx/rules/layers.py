"""Matrix products, normalisation and recurrent layers."""

from __future__ import annotations

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.common.steps import swapped
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, RUNTIME, Call, rule, shaped
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.weights import check_width
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, "DynamicQuantizeLSTM": 4}


def multiply(c: Call, a: Tensor, b: Tensor) -> Dims | None:
    """The product's shape. After a fault, weights still give their columns, unless a transpose would cure it."""
    if c.owns(b) and b.rank == 2 and a.rank:
        check_width(c, a, a.dims[-1], b.dims[0], "in_features")
    dims = shapes.matmul(c, a, b)
    if dims and c.size_guessed and b.rank == 2 and a.rank and a.dims[-1].size != b.dims[-1].size:
        return (*dims[:-1], b.dims[-1])
    return dims


@rule("MatMul=matmul", "arithmetic")
@rule("MatMulInteger", "weights")
def matmul(c: Call, a: Tensor, b: Tensor, *zero_points: Tensor | None) -> Tensor:
    y = shaped(multiply(c, a, b))
    if c.owns(b) and b.rank == 2:
        return c.given_by(y, ops.Dense(b.dims[1].size, use_bias=False), a)
    return c.given_by(y, ops.Matmul(), a, b)


@rule("QLinearMatMul", "weights")
def quantized_matmul(
    c: Call, a: Tensor, scale: Tensor, zero: Tensor, b: Tensor, *rest: Tensor | None
) -> Tensor:
    return shaped(multiply(c, a, b))


@rule("Gemm=dense", "weights")
@rule("FusedGemm", "weights", RUNTIME)
def gemm(c: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    is_stacked = c.op.opset >= 29 and a.rank != 2
    if is_stacked and not c.rank(a, 1, what="the first input"):
        return NOTHING
    left, right = (
        a if is_stacked else c.ranked(a, 2, what="the first input"),
        c.ranked(b, 2, what="the second input"),
    )
    left = swapped(c, left) if c.get("transA", 0) and left.rank != 1 else left
    right = swapped(c, right) if c.get("transB", 0) else right
    (*rows, inner), (depth, columns) = left.dims, right.dims
    first, second = (f"{x} transposed" if c.get(flag, 0) else x for x, flag in ((a, "transA"), (b, "transB")))
    message = f"can't multiply {first} by {second}: the first has {inner.size} columns, the second {depth.size} rows"
    help = f"is transB meant to be {1 - c.get('transB', 0)}?" if inner.size == columns.size else None
    if c.owns(b) and not c.get("transA", 0):
        check_width(c, left, inner, depth, "in_features", help)
    c.fits(inner, depth, message, help)
    y = shaped((*rows, columns._replace(doubtful=True) if c.size_guessed and help else columns))
    if bias is not None and not c.size_guessed:
        y = shaped(shapes.broadcast_to(c, bias.dims, y.dims, "the bias"))
    c.multiply_adds = a.elements * columns.size
    c.exact = c.get("alpha", 1.0) == c.get("beta", 1.0) == 1
    if c.owns(b, bias) and (bias is None or bias.shape in ((columns.size,), (1, columns.size))):
        return c.given_by(y, ops.Dense(columns.size, use_bias=bool(bias)), left)
    product = c.given_by(y, ops.Matmul(), left, right)
    return c.given_by(y, ops.Add(), product, bias) if bias else product


@rule("Einsum=", "arithmetic")
def einsum(c: Call, first: Tensor, *others: Tensor | None) -> Tensor:
    return c.apply(ops.Einsum(c.get("equation", "")), first, *filter(None, others))


def _normalized(c: Call, op: Op, x: Tensor, **weights: Tensor | None) -> Tensor:
    """A norm whose weights have one entry for each channel. If they don't, either side may be wrong."""
    has_channels = c.rank(x, 1, layout="[batch, channels, ...]")
    for what, each in weights.items():
        wanted = ANY if not has_channels else x.dims[1] if x.dims[1:] else Dim(1)
        c.expect(each, f"the {what}", wanted, why=f"for the channels of {x}")
    if c.size_guessed or x.rank in (None, 1):
        return shaped(shapes.replaced(x, 1, LOST) if (x.rank or 0) > 1 else x.dims)
    c.lowers = bool(weights) and c.owns(*weights.values())
    return c.apply(op.with_options({"epsilon": c.get("epsilon", 1e-5), "affine": True}), x)


@rule("BatchNormalization=batch_norm", "norm")
def batch_norm(
    c: Call, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    weights = (
        {"scale": scale, "bias": bias, "mean": mean, "variance": variance} if c.get("spatial", 1) else {}
    )
    c.exact = not c.get("training_mode", 0)
    op = ops.BatchNorm(momentum=1 - c.get("momentum", 0.9))
    return [_normalized(c, op, x, **weights), *[shaped(mean.dims)] * 4]


@rule("InstanceNormalization=instance_norm", "norm")
def instance_norm(c: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return _normalized(c, ops.InstanceNorm(), x, scale=scale, bias=bias)


@rule("GroupNormalization=group_norm", "norm")
def group_norm(c: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    weights = {"scale": scale, "bias": bias} if c.op.opset >= 21 else {}  # before, they were for each group
    return _normalized(c, ops.GroupNorm(c.count("num_groups")), x, **weights)


@rule("LayerNormalization=layer_norm RMSNormalization=rms_norm SimplifiedLayerNormalization=rms_norm", "norm")
def layer_norm(c: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    dims, axis = x.dims, c.axis(x, c.get("axis", -1))
    c.lowers = axis is not None and c.owns(scale, bias)
    for each, what in (scale, "the scale"), (bias, "the bias"):
        if each and (axis is None or each.elements != sizes.product(dim.size for dim in dims[axis:])):
            dims, c.lowers = dims if c.size_guessed else shapes.broadcast_to(c, each.dims, dims, what), False
    op = c.ours(
        axes=tuple(range((axis or 0) - len(dims), 0)), epsilon=c.get("epsilon", 1e-5), use_bias=bool(bias)
    )
    statistics = None if axis is None else (*dims[:axis], *[Dim(1)] * (len(dims) - axis))
    return [c.given_by(shaped(dims), op, x), *[shaped(statistics, dtype=c.dtype("stash_type", "f32"))] * 2]


@rule("RNN GRU LSTM", "recurrent")
def recurrent(
    c: Call,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
) -> list[Tensor]:
    batch_first = c.get("layout", 0)
    ways = 2 if c.choice("direction", "forward", "reverse", "bidirectional") == "bidirectional" else 1
    units = (
        c.count("hidden_size") if "hidden_size" in c.attributes else r.dims[-1].size if r.rank else UNKNOWN
    )
    rows, why = _GATES[c.op.kind] * units, f"for hidden_size {units}"
    layout = "[batch, steps, features]" if batch_first else "[steps, batch, features]"
    steps, batch, features = c.ranked(x, 3, layout).dims
    if batch_first:
        steps, batch = batch, steps
    state = (batch, ways, units) if batch_first else (ways, batch, units)
    every = (batch, steps, ways, units) if batch_first else (steps, ways, batch, units)
    results = [
        shaped(size if isinstance(size, Dim) else Dim(size) for size in dims)
        for dims in (every, state, state)
    ]
    c.expect(w, "the weights W", ways, rows, ANY, why=why)
    if w.rank == 3:
        message = f"the weights {w} take {w.dims[2].size} features, but the input {x} has {features.size}"
        c.fits(w.dims[2], features, message)
    c.expect(r, "the weights R", ways, rows, units, why=why)
    c.expect(bias, "the bias", ways, 2 * rows, why=why)
    c.expect(lengths, "sequence_lens", batch)
    c.expect(hidden, "initial_h", *state, why=f"for the input {x}")
    c.expect(cell, "initial_c", *state, why=f"for the input {x}")
    c.multiply_adds = steps.size * batch.size * ways * rows * (features.size + units)
    return results
