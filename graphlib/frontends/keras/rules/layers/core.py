"""Dense layers, embeddings, normalization, activations and dropout."""

from __future__ import annotations

import re
from collections.abc import Sequence

from modelviz.graphlib import ops
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, LAYERS, LayerCheck, notes, reads
from modelviz.graphlib.frontends.keras.rules.option_types import (
    Anything,
    Count,
    Flag,
    Integer,
    Integers,
    Number,
    Shape,
    Text,
)
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Tensor

_ALIKE = (
    "celu elu gelu glu hard_tanh log_sigmoid log_softmax mish relu relu6 selu sigmoid silu softmax softplus"
)
_ACTIVATIONS: dict[str, Op] = {
    **{name: OPS[name]() for name in (*_ALIKE.split(), "softsign", "tanh")},
    **dict.fromkeys(("hard_silu", "hard_swish"), ops.HardSilu(1 / 6, 0.5)),
    "exponential": ops.Exp(),
    "leaky_relu": ops.LeakyRelu(0.2),
    "swish": ops.Silu(),
}
"""`hard_sigmoid` is missing because Keras 2 and 3 define it differently."""


def activated(c: LayerCheck, x: Tensor) -> Tensor:
    """`x` after the layer's `activation`."""
    if c.layer.activation:
        return c.call_on(c.layer.activation, x, "activation_")[0]
    name = c.common.activation
    if name is None:
        return x
    return (
        c.compute(_ACTIVATIONS[name].with_options({}), x) if name in _ACTIVATIONS else c.computed(x.dims, x)
    )


def _dense_words(layer: Anything) -> str:
    return notes(layer.units, layer.activation, not layer.use_bias and "no bias")


@reads(LAYERS, "Dense=", shows=_dense_words)
@reads(LAYERS, "TernaryDense=dense", shows=_dense_words, lowers=False)
def dense(c: LayerCheck, x: Tensor, *, units: Count) -> Tensor:
    c.advice["rank"] = "give each example an axis of features, as in Input(shape=(1,))"
    return activated(c, c.compute(ops.Dense(units, use_bias=c.common.use_bias), x))


@reads(LAYERS, "EinsumDense", family="weights", shows=lambda layer: notes(layer.equation, layer.activation))
def einsum_dense(
    c: LayerCheck, x: Tensor, *, equation: Text, output_shape: Shape, bias_axes: Text = ""
) -> Tensor:
    def refuse(problem: str) -> Tensor:
        c.error("bad-option", f"the equation {quote(equation)} {problem}")
        return c.computed(None, x)

    term = r"(\.\.\.)?([a-zA-Z]+)(\.\.\.)?"
    match = re.fullmatch(f"{term},([a-zA-Z]+)->{term}", equation)
    if not match or match.group(1, 3) != match.group(5, 7) or (match[1] and match[3]):
        return refuse("must be like ab,bc->ac, with ... at one end of the input and the output")
    before, letters, after, kernel, _, result, _ = match.groups()
    if not c.rank(x, len(letters), None if before or after else len(letters), f"for {quote(equation)}"):
        c.param("kernel", UNKNOWN)
        return c.computed(None, x)
    spare = len(x.dims) - len(letters)
    rest, own = (x.dims[:spare], x.dims[spare:]) if before else (x.dims[len(letters) :], x.dims)
    known = dict(zip(letters, own))
    sized = result if before and spare else result[1:]  # output_shape leaves out the batch
    if len(sized) != len(output_shape):
        return refuse(f"needs {len(sized)} sizes in output_shape, got {len(output_shape)}")
    for letter, size in zip(sized, output_shape):
        if size is not None and size > 0:
            dim = c.dim(size, "output_shape")
            message = f"output_shape has {size} for {letter}, but {x} has {known.get(letter, dim).size}"
            known[letter] = c.fits(dim, known.get(letter, dim), message)
    if lacking := sorted(set(kernel + result + bias_axes) - set(known)):
        return refuse(f"has no size for {lacking[0]} in the input or in output_shape")
    c.param("kernel", *(known[letter].size for letter in kernel))
    if bias_axes:
        c.param("bias", *(known[letter].size for letter in result if letter in bias_axes))
    c.multiply_adds = sizes.product(dim.size for dim in (*rest, *known.values()))
    dims = tuple(known[letter] for letter in result)
    return activated(c, c.computed((*rest, *dims) if before else (*dims, *rest), x))


@reads(
    LAYERS,
    "Embedding= ReversibleEmbedding=embedding",
    shows="{input_dim} × {output_dim}",
    words={"embedding_size": "output_dim"},
    call=("x", "reverse"),
)
def embedding(
    c: LayerCheck,
    x: Tensor,
    *,
    input_dim: Count,
    output_dim: Count,
    tie_weights: Flag = True,
    reverse: Flag = False,
) -> Tensor:
    vectors = c.floated(c.apply(ops.Embedding(input_dim, output_dim), c.numeric(x)))
    if not tie_weights:
        c.lowers = False
        c.param("reverse_kernel", output_dim, input_dim)
    if not reverse:
        return vectors
    leading, (last,) = x.split_last(1)
    c.fits(vectors.dims[-1], last, f"output_dim is {output_dim}, but the last axis of {x} is {last.size}")
    c.multiply_adds = x.elements * input_dim
    return c.computed((*leading, c.dim(input_dim, "input_dim")))


def sizes_along(c: LayerCheck, x: Tensor, axes: Sequence[int]) -> list[Size]:
    positions = c.axes(x, axes, "axis")
    return [UNKNOWN] if positions is None else [x.dims[axis].size for axis in sorted(positions)]


@reads(LAYERS, "RMSNormalization=rms_norm", words={"axes": "axis"})
@reads(LAYERS, "LayerNormalization=layer_norm", words={"axes": "axis"})
def layer_norm(c: LayerCheck, x: Tensor, *, axis: Integers = (-1,), rms_scaling: Flag = False) -> Tensor:
    if rms_scaling:  # it divides by the variance, where rms_norm divides by the mean square
        c.exact = False
        return c.compute(ops.RmsNorm(axes=axis), x)
    return _normalized(c, c.ours(axes=axis), x)


@reads(LAYERS, "BatchNormalization BatchNormalizationV1 SyncBatchNormalization", family="norm")
def batch_norm(
    c: LayerCheck, x: Tensor, *, axis: Integers = (-1,), momentum: Number = 0.99, renorm: Flag = False
) -> Tensor:
    state = ["moving_stddev", "renorm_mean", "renorm_stddev"] if renorm else []
    if len(axis) == 1:
        y = _normalized(c, ops.BatchNorm(channel_index=axis[0], momentum=1 - momentum), x)
    else:  # only Keras 2 allows several axes
        y, state = _normalized(c, ops.LayerNorm(axes=axis), x), ["mean", "var", *state]
    for name in state:
        c.lowers = False
        c.param(name, *sizes_along(c, x, axis), trainable=False)
    return y


@reads(
    LAYERS,
    "GroupNormalization=group_norm",
    shows=lambda layer: f"{layer.groups} groups" if layer.groups > 0 else "",
    words={"num_groups": "groups"},
)
def group_norm(c: LayerCheck, x: Tensor, *, axis: Integer = -1, groups: Integer = 32) -> Tensor:
    count = groups if groups > 0 else sizes_along(c, x, [axis])[0]
    return _normalized(c, ops.GroupNorm(count, channel_index=axis), x)


def _normalized(c: LayerCheck, op: Op, x: Tensor) -> Tensor:
    scale, center = bool(c.common.scale), c.common.center
    options = {"affine": scale or center, "use_bias": center, "epsilon": c.common.epsilon}
    if center and not scale and x.rank and getattr(op, "channel_index", None) in (-1, x.rank - 1):
        return c.compute(ops.Bias(), c.compute(op.with_options({**options, "affine": False}), x))
    y = c.compute(op.with_options(options), x)
    if center and not scale:  # on another axis, our ops have no offset without a scale
        c.lowers, c.params = False, [param for param in c.params if param.name != "gamma"]
    return y


@reads(LAYERS, "UnitNormalization=normalize")
@reads(FUNCTIONS, "Normalize=")
def unit_norm(c: LayerCheck, x: Tensor, *, axis: Integers = (), order: Number = 2) -> Tensor:
    c.lowers &= len(axis) == 1
    c.axes(x, axis, "axis")
    return (
        c.compute(ops.Normalize(axis[0] if axis else -1, order=order, epsilon=1e-7), x) if x.rank != 0 else x
    )


@reads(LAYERS, "Activation=", shows=lambda layer: layer.activation or "linear")
def activation(c: LayerCheck, x: Tensor) -> Tensor:
    return c.apply(ops.Relu(), c.cast(x)) if c.common.activation == "relu" else activated(c, c.cast(x))


@reads(LAYERS, "ReLU=relu")
def relu(c: LayerCheck, x: Tensor, *, max_value: Anything = None, negative_slope: Anything = 0) -> Tensor:
    c.exact &= max_value in (None, 6) and negative_slope == 0
    return c.compute(ops.Relu6() if max_value == 6 else ops.Relu(), x)


@reads(LAYERS, "LeakyReLU=leaky_relu ELU=elu")
@reads(FUNCTIONS, "LeakyRelu= Elu= Celu=")
def sloped(c: LayerCheck, x: Tensor, *, alpha: Number | None = None, negative_slope: Number = 0.2) -> Tensor:
    usual = negative_slope if c.ours is ops.LeakyRelu else 1.0
    return c.compute(c.ours(usual if alpha is None else alpha), x)


@reads(LAYERS, "PReLU=prelu")
def prelu(c: LayerCheck, x: Tensor, *, shared_axes: Integers = ()) -> Tensor:
    shared = c.axes(x, sorted(set(shared_axes)), "shared_axes")
    shape = [1 if axis in (shared or ()) else dim.size for axis, dim in enumerate(x.dims)][1:]
    if x.rank and shared is not None and shape and set(shape[:-1]) <= {1}:
        return c.compute(ops.Prelu(shape[-1], channels="last"), x)
    c.param("alpha", *([UNKNOWN] if x.rank is None or shared is None else shape))
    return c.computed(x.dims, x)


@reads(LAYERS, "ThresholdedReLU GaussianNoise StochasticDepth", family="activation")
def same_shape(c: LayerCheck, x: Tensor) -> Tensor:
    return c.computed(x.dims, x)


@reads(LAYERS, "Identity Layer", takes_structures=True)
@reads(LAYERS, "Masking ActivityRegularization", takes_structures=True, lowers=False)
def identity(c: LayerCheck, x: Tensor) -> Tensor:
    return c.cast(x)


@reads(LAYERS, "Dropout= AlphaDropout=", shows="rate={rate:g}", takes_structures=True)
@reads(LAYERS, "GaussianDropout=dropout", shows="rate={rate:g}", takes_structures=True, lowers=False)
def dropout(c: LayerCheck, x: Tensor, *, rate: Number, **options: str) -> Tensor:
    if not 0 <= rate <= 1:
        c.error("bad-option", f"rate must lie between 0 and 1, got {rate:g}")
    return c.apply(c.ours(rate, **options), c.cast(x))


@reads(LAYERS, "LayerScale", family="weights", shows="{projection_dim}")
def layer_scale(c: LayerCheck, x: Tensor, *, projection_dim: Count) -> Tensor:
    """ConvNeXt's, from keras.applications."""
    return c.compute(ops.Multiply(), x, c.apply(ops.Param([projection_dim])))
