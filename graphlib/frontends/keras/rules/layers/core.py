"""Dense layers, embeddings, normalization, activations and dropout."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import ClassVar

from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, by, notes, ranked, reads
from modelviz.graphlib.frontends.keras.rules.option_types import (
    Count,
    Flag,
    Integer,
    Integers,
    Number,
    Shape,
    Text,
)
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Dims, Tensor


@reads(LAYERS, "Dense TernaryDense")
class Dense(Layer):
    family = "weights"

    units: Count
    use_bias: Flag = True
    activation: option_types.Activation | None = None
    lora_rank: option_types.Natural | None = None

    def describe(self) -> str:
        return notes(self.units, self.activation, not self.use_bias and "no bias")

    def rule(self, c: Check, x: Tensor) -> Tensor:
        help = "give each example an axis of features, as in Input(shape=(1,))"
        fits = ranked(c, x, 2, None, "[batch, ..., features]", help) or x.rank is None
        leading, (width,) = x.split_last(1) if fits else (UNRANKED, (LOST,))
        self.weigh(c, "kernel", (width.size, self.units), self.lora_rank)
        if self.use_bias:
            c.param("bias", self.units)
        c.multiply_adds = sizes.product(dim.size for dim in (*leading, width)) * self.units
        return c.output((*leading, c.dim(self.units, "units")), self.computed(c, x))


@reads(LAYERS, "EinsumDense")
class EinsumDense(Layer):
    family = "weights"

    equation: Text
    output_shape: Shape
    bias_axes: Text | None = None
    activation: option_types.Activation | None = None
    lora_rank: option_types.Natural | None = None

    def describe(self) -> str:
        return notes(self.equation, self.activation)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(self._shape(c, x), self.computed(c, x))

    def _shape(self, c: Check, x: Tensor) -> Dims | None:
        term = r"(\.\.\.)?([a-zA-Z]+)(\.\.\.)?"
        match = re.fullmatch(f"{term},([a-zA-Z]+)->{term}", self.equation)
        if not match or match.group(1, 3) != match.group(5, 7) or (match[1] and match[3]):
            return self._refuse(c, "must be like ab,bc->ac, with ... at one end of the input and the output")
        before, letters, after, kernel, _, result, _ = match.groups()
        elided = before or after
        if not c.rank(x, len(letters), None if elided else len(letters), f"for {quote(self.equation)}"):
            c.param("kernel", UNKNOWN)
            return None
        spare = len(x.dims) - len(letters)
        rest, own = (x.dims[:spare], x.dims[spare:]) if before else (x.dims[len(letters) :], x.dims)
        known = dict(zip(letters, own))
        sized = result if before and spare else result[1:]  # output_shape leaves out the batch
        if len(sized) != len(self.output_shape):
            return self._refuse(c, f"needs {len(sized)} sizes in output_shape, got {len(self.output_shape)}")
        for letter, size in zip(sized, self.output_shape):
            if size is not None and size > 0:
                dim = c.dim(size, "output_shape")
                message = f"output_shape has {size} for {letter}, but {x} has {known.get(letter, dim).size}"
                known[letter] = c.fits(dim, known.get(letter, dim), message)
        lacking = sorted(set(kernel + result + (self.bias_axes or "")) - set(known))
        if lacking:
            return self._refuse(c, f"has no size for {lacking[0]} in the input or in output_shape")
        self.weigh(c, "kernel", [known[letter].size for letter in kernel], self.lora_rank)
        if self.bias_axes:
            c.param("bias", *(known[letter].size for letter in result if letter in self.bias_axes))
        c.multiply_adds = sizes.product(dim.size for dim in (*rest, *known.values()))
        dims = tuple(known[letter] for letter in result)
        return (*rest, *dims) if before else (*dims, *rest)

    def _refuse(self, c: Check, problem: str) -> Dims | None:
        c.error("bad-option", f"the equation {quote(self.equation)} {problem}")
        return None


@reads(LAYERS, "Embedding ReversibleEmbedding")
class Embedding(Layer):
    """Keras casts the ids to integers itself, so floats are no fault."""

    family = "weights"
    call = ("x", "reverse")
    flags = ("reverse",)
    reverse: ClassVar[bool] = False

    input_dim: Count
    output_dim: Count
    tie_weights: Flag = True
    lora_rank: option_types.Natural | None = None

    def describe(self) -> str:
        return f"{self.input_dim} × {self.output_dim}"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        self.weigh(c, "embeddings", (self.input_dim, self.output_dim), self.lora_rank)
        if not self.tie_weights:
            self.weigh(c, "reverse_embeddings", (self.output_dim, self.input_dim))
        width = c.dim(self.output_dim, "output_dim")
        if not self.reverse:
            return c.output((*x.dims, width), self.computed(c, x), grad_to=())
        leading, (last,) = x.split_last(1)
        c.fits(width, last, f"output_dim is {self.output_dim}, but the last axis of {x} is {last.size}")
        c.multiply_adds = x.elements * self.input_dim
        return c.output((*leading, c.dim(self.input_dim, "input_dim")), self.computed(c, x))


def sizes_along(c: Check, x: Tensor, axes: Sequence[int]) -> list[Size]:
    positions = c.axes(x, axes, "axis")
    return [UNKNOWN] if positions is None else [x.dims[axis].size for axis in sorted(positions)]


@reads(LAYERS, "RMSNormalization", center=False)
@reads(LAYERS, "LayerNormalization")
class LayerNormalization(Layer):
    family = "norm"

    axis: Integers = (-1,)
    center: Flag = True
    scale: Flag = True
    rms_scaling: Flag = False

    def rule(self, c: Check, x: Tensor) -> Tensor:
        self._weights(c, x, sizes_along(c, x, self.axis))
        return c.output(x.dims, self.computed(c, x))

    def _weights(self, c: Check, x: Tensor, shape: Sequence[Size]) -> None:
        if self.scale or self.rms_scaling:
            c.param("gamma", *shape)
        if self.center and not self.rms_scaling:
            c.param("beta", *shape)


@reads(LAYERS, "BatchNormalization BatchNormalizationV1 SyncBatchNormalization")
class BatchNormalization(LayerNormalization):
    renorm: Flag = False

    def _weights(self, c: Check, x: Tensor, shape: Sequence[Size]) -> None:
        super()._weights(c, x, shape)
        state = ("moving_mean", "moving_variance", "moving_stddev", "renorm_mean", "renorm_stddev")
        for name in state if self.renorm else state[:2]:
            c.param(name, *shape, trainable=False)


@reads(LAYERS, "GroupNormalization")
class GroupNormalization(LayerNormalization):
    groups: Integer = 32

    def describe(self) -> str:
        return f"{self.groups} groups" if self.groups > 0 else ""

    def _weights(self, c: Check, x: Tensor, shape: Sequence[Size]) -> None:
        super()._weights(c, x, shape)
        axis = c.axis(x, self.axis[0]) if self.axis else None
        if axis is not None and self.groups > 0:
            require_divisor(c, "groups", self.groups, x.dims[axis], "channels")


@reads(LAYERS, "UnitNormalization", family="norm")
@reads(LAYERS, "Softmax")
class AlongAxes(Layer):
    family = "activation"

    axis: Integers = ()

    def rule(self, c: Check, x: Tensor) -> Tensor:
        c.axes(x, self.axis, "axis")
        return c.output(x.dims, self.computed(c, x))


@reads(LAYERS, "Activation")
class Activation(Layer):
    family = "activation"

    activation: option_types.Activation | None = None

    def describe(self) -> str:
        return self.activation or "linear"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        dims = halved(c, x, -1) if self.activation == "glu" else x.dims
        return c.output(dims, self.cast(x) if self.activation in (None, "relu") else self.computed(c, x))


def halved(c: Check, x: Tensor, axis: int) -> Dims | None:
    """The shape that a gated linear unit gives."""
    position = c.axis(x, axis)
    dim = LOST if position is None else x.dims[position]
    if not c.divides(2, dim.size):
        c.error("not-divisible", f"glu halves axis {axis} of {x}, but {dim.size} is odd", dims=(dim,))
    return shapes.replaced(x, position, c.resized(dim, dim.size // 2))


@reads(LAYERS, "PReLU")
class PRelu(Layer):
    family = "activation"

    shared_axes: Integers = ()

    def rule(self, c: Check, x: Tensor) -> Tensor:
        shared = c.axes(x, sorted(set(self.shared_axes)), "shared_axes")
        shape = [1 if axis in (shared or ()) else dim.size for axis, dim in enumerate(x.dims)][1:]
        c.param("alpha", *([UNKNOWN] if x.rank is None or shared is None else shape))
        return c.output(x.dims, self.computed(c, x))


@reads(LAYERS, "ReLU LeakyReLU ELU ThresholdedReLU GaussianNoise StochasticDepth")
@reads(LAYERS, "Rescaling", family="arithmetic")
class Elementwise(Layer):
    family = "activation"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, self.computed(c, x))


@reads(LAYERS, "Identity Layer Masking ActivityRegularization", family="other")
@reads(LAYERS, "Dropout AlphaDropout GaussianDropout SpatialDropout?D")
class Unchanged(Layer):
    family = "activation"

    takes_structures = True

    rate: Number | None = None

    def describe(self) -> str:
        return "" if self.rate is None else f"rate={self.rate:g}"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        if self.rate is not None and not 0 <= self.rate <= 1:
            c.error("bad-option", f"rate must lie between 0 and 1, got {self.rate:g}")
        if self.spatial:
            c.rank(x, self.spatial + 2, self.spatial + 2)
        return c.output(x.dims, self.cast(x))


@reads(LAYERS, "LayerScale")
class LayerScale(Layer):
    """ConvNeXt's, from keras.applications."""

    family = "weights"

    projection_dim: Count

    def describe(self) -> str:
        return by(self.projection_dim)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        c.param("gamma", self.projection_dim)
        gamma: Dim = c.dim(self.projection_dim, "projection_dim")
        return c.output(shapes.broadcast(c, x.dims, (gamma,)), self.computed(c, x))
