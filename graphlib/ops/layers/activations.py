"""Activations and dropout: layers that work on each element, or along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import ActivationName, Axis, AxisOrAxes, Channels, Count, Rate
from modelviz.graphlib.ir.ranges import ANY_VALUE, NOT_POSITIVE, WITHIN_ONE, ZERO_TO_ONE, Curve, Range, times
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.ops.families import Pointwise
from modelviz.graphlib.ops.math import curves
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.weights import check_declared
from modelviz.graphlib.shapes.tensor import Tensor


class _Activation(Pointwise):
    family = "activation"
    dtype_rule = "real-float"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, result_dtype(c, x))


class Linear(_Activation):
    """The identity. In a model file, `linear` with `units` is a `dense`."""

    dtype_rule = "same"
    curve = Curve(lambda x: x)
    linear_in = "all"
    saves = "nothing"
    is_view = True


class Relu(_Activation):
    """`max(x, 0)`."""

    dtype_rule = "real-number"
    curve = Curve(lambda x: max(x, 0))
    saves = "output"


class Relu6(_Activation):
    """`min(max(x, 0), 6)`."""

    dtype_rule = "real-number"
    curve = Curve(lambda x: min(max(x, 0), 6))


class HardTanh(_Activation):
    """`x`, limited to [-1, 1]."""

    dtype_rule = "real-number"
    curve = Curve(lambda x: min(max(x, -1), 1))


class Exp(_Activation):
    """The exponential."""

    dtype_rule = "float"
    curve = Curve(curves.exp)
    saves = "output"


class Sigmoid(_Activation):
    """The logistic function."""

    dtype_rule = "float"
    curve = Curve(curves.sigmoid)
    saves = "output"


class Tanh(_Activation):
    """The hyperbolic tangent."""

    dtype_rule = "float"
    curve = Curve(math.tanh)
    saves = "output"


class Silu(_Activation):
    """`x * sigmoid(x)`, also known as swish."""

    dtype_rule = "float"
    curve = Curve(lambda x: times(x, curves.sigmoid(x)), turns=(-1.27846,))


class Softsign(_Activation):
    """`x / (1 + abs(x))`."""

    dtype_rule = "float"
    bounds = WITHIN_ONE


class Gelu(_Activation):
    """The Gaussian error linear unit."""

    bounds = Range(low=-0.171)

    approximate: Annotated[bool, "Whether to use the form with `tanh`, as GPT-2 does."] = False


class QuickGelu(_Activation):
    """`x * sigmoid(1.702 * x)`: the approximation of `gelu` that CLIP uses."""

    dtype_rule = "float"
    bounds = Range(low=-0.164)


class Mish(_Activation):
    """`x * tanh(softplus(x))`."""

    bounds = Range(low=-0.309)


class Softplus(_Activation):
    """`log(1 + exp(x))`."""

    curve = Curve(curves.softplus)


class LogSigmoid(_Activation):
    """`log(sigmoid(x))`."""

    curve = Curve(lambda x: -curves.softplus(-x))


class Elu(_Activation):
    """The exponential linear unit."""

    alpha: Annotated[float, "The scale below zero."] = 1.0

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Curve(lambda x: curves.elu(x, self.alpha), turns=(0,)).over(inputs[0])


class LeakyRelu(_Activation):
    """`x` above zero, `alpha * x` below."""

    alpha: Annotated[float, "The slope below zero."] = 0.01

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Curve(lambda x: x if x > 0 else times(x, self.alpha), turns=(0,)).over(inputs[0])


class Selu(_Activation):
    """The scaled exponential linear unit."""

    alpha: Annotated[float, "The scale below zero."] = 1.6733
    gamma: Annotated[float, "The scale of the whole."] = 1.0507

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Curve(lambda x: times(self.gamma, curves.elu(x, self.alpha)), turns=(0,)).over(inputs[0])


class _Hard(_Activation):
    alpha: Annotated[float | None, "The slope."] = None
    beta: Annotated[float | None, "The offset."] = None


class HardSigmoid(_Hard):
    """`alpha * x + beta`, limited to [0, 1].

    With neither option, the two are 0.2 under `nx`, and otherwise 1/6 and 0.5. With one, the other is 0.2.
    """

    bounds = ZERO_TO_ONE


class HardSilu(_Hard):
    """`x * hard_sigmoid(x)`."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0].times(ZERO_TO_ONE)


class Celu(_Activation):
    """The continuously differentiable exponential linear unit."""

    alpha: Annotated[float, "The scale below zero; not 0."] = 1.0

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if self.alpha == 0:
            c.error("bad-option", "alpha can't be 0, as celu divides by it", option="alpha")
        return super().infer(c, x)

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Range(low=-self.alpha) if self.alpha > 0 else ANY_VALUE


class Prelu(Pointwise):
    """`leaky_relu` with a slope that is learned: one for the whole tensor, or one for each channel."""

    family = "activation"
    dtype_rule = "weights"

    num_parameters: Annotated[Count, "The number of slopes: 1, or the number of channels."] = 1
    _: KW_ONLY
    channels: Annotated[Channels | None, "Where the channels are; by default as in the model."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        slopes, first = c.size(self.num_parameters), c.channels_first(self.channels)
        if slopes != 1 and c.rank(x, 2 if first else 1):
            check_declared(c, x, x.dims[1 if first else -1], self.num_parameters, "num_parameters")
        c.param("alpha", slopes)
        return c.output(x.dims, result_dtype(c, x, weights=True))


class Glu(_Activation):
    """The gated linear unit: cut an axis in two, and multiply the first half by the activated second half.

    >>> preview(Glu(), "f32[batch, 64]")
    f32[batch, 32]
    """

    axis: Annotated[Axis, "The axis to cut; its size must be even."] = -1
    activation: Annotated[ActivationName, "The gate. `silu` makes it SwiGLU, and `gelu` GEGLU."] = "sigmoid"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        axis = c.axis(x, self.axis)
        dim = LOST if axis is None else x.dims[axis]
        if not dim.doubtful and not c.divides(2, dim.size):
            message = f"axis {self.axis} of {x} must be even to be cut in two, got {dim.size}"
            c.error("not-divisible", message, dims=(dim,))
        return c.output(shapes.replaced(x, axis, c.resized(dim, dim.size // 2)), result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        axis = use.axis(self.axis)
        return Routes([use.kept({axis: Route(axis, "window", length=2, spacing=use.input()[axis] // 2)})])


class Activation(Pointwise):
    """An activation chosen by name, which suits a var.

    >>> preview(Activation("gelu"), "f32[batch, 8]")
    f32[batch, 8]
    """

    family = "activation"

    activation: Annotated[ActivationName, "The name of the activation."]

    def describe(self) -> str:
        return self.activation

    def infer(self, c: Check, x: Tensor) -> Tensor:
        chosen = OPS[self.activation]
        rule = chosen.kind if chosen.kind in c.policy.rules else chosen.dtype_rule
        return c.output(x.dims, result_dtype(c, x, rule=rule))

    def routes(self, use: Use) -> Routes:
        return self.chosen().routes(use)

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return self.chosen().value_range(use, *inputs)

    def chosen(self) -> Op:
        op: Op = OPS[self.activation].made_of({})
        return op


class _OverAxis(_Activation):
    saves = "output"

    axis: Annotated[AxisOrAxes, "The axis, or axes, that sum to one."] = -1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        shapes.reduce(c, x, self.axis if isinstance(self.axis, list | tuple) else [self.axis], True, "axis")  # type: ignore[list-item]
        return super().infer(c, x)

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(self.axis))])


class Softmax(_OverAxis):
    """Turn scores into probabilities."""

    bounds = ZERO_TO_ONE
    normalizes = "probabilities"


class LogSoftmax(_OverAxis):
    """The logarithm of `softmax`."""

    bounds = NOT_POSITIVE
    normalizes = "log-probabilities"


class LogSumexp(_Activation):
    """`log(sum(exp(x)))` along an axis, which stays with size 1, as in Axon. See also `logsumexp`."""

    axis: Annotated[Axis, "The axis to sum over."] = -1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(shapes.reduce(c, x, [self.axis], True, "axis"), result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        return use.reduced(use.axes(self.axis), True)


class _Dropout(Pointwise):
    family = "activation"
    linear_in = "all"
    saves = "nothing"
    random = "in training"

    rate: Annotated[Rate, "The share that is dropped in training."] = 0.5
    seed: Annotated[int | None, "The random seed."] = None

    def describe(self) -> str:
        return f"rate={self.rate:g}"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, result_dtype(c, x, rule="dropout"))

    def value_range(self, use: Use, *inputs: Range) -> Range:
        if not use.training:
            return inputs[0]
        return inputs[0].times(Range(0, 1 / (1 - self.rate) if self.rate < 1 else 0))

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """Its mask."""
        return [output] if self.rate else []


class _ChannelDropout(_Dropout):
    sample = ("f32[batch, 16, 8]",)

    channels: Annotated[Channels | None, "Where the channels are; by default as in the model."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        windows.image(c, x, self.channels)
        return super().infer(c, x)

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """Its mask is too small to count."""
        return ()


class Dropout(_Dropout):
    """Zero elements at random in training."""


class AlphaDropout(_Dropout):
    """Dropout that keeps the mean and variance, for `selu`."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return ANY_VALUE if use.training else inputs[0]


class DropPath(_Dropout):
    """Zero whole samples at random in training, also known as stochastic depth. It goes on a residual branch."""

    rate: Annotated[Rate, "The share of samples that is dropped in training."] = 0.1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        c.rank(x, 1, layout="[batch, ...]")
        return super().infer(c, x)

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """Its mask is too small to count."""
        return ()


class SpatialDropout(_ChannelDropout):
    """Drop whole channels."""


class FeatureAlphaDropout(_ChannelDropout):
    """Alpha dropout of whole channels."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return ANY_VALUE if use.training else inputs[0]
