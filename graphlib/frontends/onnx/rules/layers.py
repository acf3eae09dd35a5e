"""Matrix products, normalisation and recurrent layers."""

from __future__ import annotations

from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, rule, shaped
from modelviz.graphlib.rules import einsum, shapes
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, "DynamicQuantizeLSTM": 4}


def multiply(n: Call, a: Tensor, b: Tensor) -> Dims | None:
    """The product's shape. After a fault, weights still give their columns, unless a transpose would cure it."""
    if a.rank and b.rank and b.rank > 2 and not n.c.equal(a.dims[-1].size, b.dims[-2].size):
        b = b._replace(
            dims=(*(dim._replace(doubtful=True) for dim in b.dims[:-2]), *b.dims[-2:])
        )  # one fault
    dims = shapes.matmul(n.c, a, b)
    if dims and n.c.size_guessed and b.rank == 2 and a.rank and a.dims[-1].size != b.dims[-1].size:
        return (*dims[:-1], b.dims[-1])
    return dims


@rule("MatMul", "arithmetic")
@rule("MatMulInteger", "weights")
def matmul(n: Call, a: Tensor, b: Tensor, *zero_points: Tensor | None) -> Tensor:
    return shaped(multiply(n, a, b))


@rule("QLinearMatMul", "weights")
def quantized_matmul(
    n: Call, a: Tensor, scale: Tensor, zero: Tensor, b: Tensor, *rest: Tensor | None
) -> Tensor:
    return shaped(multiply(n, a, b))


@rule("Gemm", "weights")
def gemm(n: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    c = n.c
    if n.opset >= 29 and a.rank is None:
        return NOTHING
    *rows, inner = _matrix(n, a, "transA", "the first input", stacked=n.opset >= 29)
    depth, columns = _matrix(n, b, "transB", "the second input")
    left, right = (f"{x}{' transposed' * bool(n.get(flag, 0))}" for x, flag in ((a, "transA"), (b, "transB")))
    message = (
        f"can't multiply {left} by {right}: the first has {inner.size} columns, the second {depth.size} rows"
    )
    help = f"is transB meant to be {1 - n.get('transB', 0)}?" if inner.size == columns.size else None
    c.fits(inner, depth, message, help)
    dims: Dims = (*rows, columns._replace(doubtful=True) if c.size_guessed and help else columns)
    if bias is not None and not c.size_guessed:
        dims = shapes.broadcast_to(c, bias.dims, dims, "the bias")
    c.multiply_adds = a.elements * columns.size
    return shaped(dims)


def _matrix(n: Call, x: Tensor, flag: str, what: str, stacked: bool = False) -> Dims:
    if n.c.size_guessed or not n.c.rank(x, 1 if stacked else 2, None if stacked else 2, what=what):
        return (LOST, LOST) if n.c.size_guessed else (ANY, ANY)
    return (*x.dims[:-2], *x.dims[-2:][::-1]) if n.get(flag, 0) else x.dims


@rule("Einsum", "arithmetic")
def einsum_(n: Call, first: Tensor, *others: Tensor | None) -> Tensor:
    return shaped(einsum.einsum(n.c, n.get("equation", ""), [first, *filter(None, others)]))


def _channels(n: Call, x: Tensor, least: int) -> Dim:
    if not n.c.rank(x, least, layout="[batch, channels, ...]"):
        return ANY
    return x.dims[1] if len(x.dims) > 1 else Dim(1)


@rule("BatchNormalization", "norm")
def batch_norm(
    n: Call, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    channels = _channels(n, x, 1)
    if n.get("spatial", 1):
        for each, what in (scale, "scale"), (bias, "bias"), (mean, "mean"), (variance, "variance"):
            n.expect(each, f"the {what}", channels, why=f"for the channels of {x}")
    return [shaped(_after_channel_check(n, x)), *[shaped(mean.dims)] * 4]


def _after_channel_check(n: Call, x: Tensor) -> Dims | None:
    """Either the input or the weights are wrong, so the channels go on as unknown."""
    return shapes.replaced(x, 1, LOST) if n.c.size_guessed and len(x.dims) > 1 and x.rank else x.dims


@rule("InstanceNormalization GroupNormalization", "norm")
def instance_norm(n: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    wanted = channels = _channels(n, x, 2)
    if n.op_type == "GroupNormalization":
        groups = n.count("num_groups")
        if not channels.doubtful and not n.c.divides(groups, channels.size):
            message = f"num_groups is {groups}, which doesn't divide the {channels.size} channels"
            n.c.error("not-divisible", message, dims=(channels,))
        wanted = channels if n.opset >= 21 else ANY
    for each, what in (scale, "the scale"), (bias, "the bias"):
        n.expect(each, what, wanted, why=f"for the channels of {x}")
    return shaped(_after_channel_check(n, x))


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization", "norm")
def layer_norm(n: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    c, dims = n.c, x.dims
    axis = c.axis(x, n.get("axis", -1))
    for each, what in (scale, "the scale"), (bias, "the bias"):
        flattened = each and axis is not None and each.elements == sizes.product(d.size for d in dims[axis:])
        if each and not c.size_guessed and not flattened:
            dims = shapes.broadcast_to(c, each.dims, dims, what)
    statistics = None if axis is None else (*dims[:axis], *[Dim(1)] * (len(dims) - axis))
    return [shaped(dims), *[shaped(statistics, dtype=n.dtype("stash_type", "f32"))] * 2]


@rule("RNN GRU LSTM", "recurrent")
def recurrent(
    n: Call,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
) -> list[Tensor]:
    c, batch_first = n.c, n.get("layout", 0)
    ways = 1 + (n.choice("direction", "forward", "reverse", "bidirectional") == "bidirectional")
    units = (
        n.count("hidden_size") if "hidden_size" in n.attributes else r.dims[-1].size if r.rank else UNKNOWN
    )
    rows, why = _GATES[n.op_type] * units, f"for hidden_size {units}"
    layout = "[batch, steps, features]" if batch_first else "[steps, batch, features]"
    steps, batch, features = x.dims if c.rank(x, 3, 3, layout) else [LOST if c.size_guessed else ANY] * 3
    if batch_first:
        steps, batch = batch, steps
    state = (batch, ways, units) if batch_first else (ways, batch, units)
    every = (batch, steps, ways, units) if batch_first else (steps, ways, batch, units)
    results = [
        shaped(Dim(size) if not isinstance(size, Dim) else size for size in dims)
        for dims in (every, state, state)
    ]
    n.expect(w, "the weights W", ways, rows, ANY, why=why)
    if w.rank == 3 and not c.size_guessed:
        message = f"the weights {w} take {w.dims[2].size} features, but the input {x} has {features.size}"
        c.fits(w.dims[2], features, message)
    n.expect(r, "the weights R", ways, rows, units, why=why)
    n.expect(bias, "the bias", ways, 2 * rows, why=why)
    n.expect(lengths, "sequence_lens", batch)
    n.expect(hidden, "initial_h", *state, why=f"for the input {x}")
    n.expect(cell, "initial_c", *state, why=f"for the input {x}")
    c.multiply_adds = steps.size * batch.size * ways * rows * (features.size + units)
    return results


@rule("Scaler Normalizer Imputer", "norm", "ai.onnx.ml")
def rescale(n: Call, x: Tensor) -> Tensor:
    return shaped(x.dims)


@rule("LinearRegressor SVMRegressor TreeEnsembleRegressor", "weights", "ai.onnx.ml")
def regressor(n: Call, x: Tensor) -> Tensor:
    rows = x.dims[0] if x.rank == 2 else 1 if x.rank == 1 else ANY
    return shaped([rows, n.get("n_targets", n.get("targets", 1))])
