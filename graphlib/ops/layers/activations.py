"""Activations and dropout: layers that keep their input's shape and own nothing."""

from __future__ import annotations

from typing import Annotated

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.option_types import ActivationName, Axis, AxisOrAxes, Channels, Rate
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.tensor import Tensor


class _Activation(Op):
    family = "activation"
    dtype_rule = "real-float"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, result_dtype(c, x))


class Linear(_Activation):
    """The identity. In a model file, `linear` with `units` is a `dense`."""

    dtype_rule = "same"


class Relu(_Activation):
    """`max(x, 0)`."""

    dtype_rule = "real-number"


class Relu6(_Activation):
    """`min(max(x, 0), 6)`."""

    dtype_rule = "real-number"


class HardTanh(_Activation):
    """`x`, limited to [-1, 1]."""

    dtype_rule = "real-number"


class Exp(_Activation):
    """The exponential."""

    dtype_rule = "float"


class Sigmoid(_Activation):
    """The logistic function."""

    dtype_rule = "float"


class Tanh(_Activation):
    """The hyperbolic tangent."""

    dtype_rule = "float"


class Silu(_Activation):
    """`x * sigmoid(x)`, also known as swish."""

    dtype_rule = "float"


class Softsign(_Activation):
    """`x / (1 + abs(x))`."""

    dtype_rule = "float"


class Gelu(_Activation):
    """The Gaussian error linear unit."""


class Mish(_Activation):
    """`x * tanh(softplus(x))`."""


class Softplus(_Activation):
    """`log(1 + exp(x))`."""


class LogSigmoid(_Activation):
    """`log(sigmoid(x))`."""


class Elu(_Activation):
    """The exponential linear unit."""

    alpha: Annotated[float, "The scale below zero."] = 1.0


class LeakyRelu(_Activation):
    """`x` above zero, `alpha * x` below."""

    alpha: Annotated[float, "The slope below zero."] = 0.01


class Selu(_Activation):
    """The scaled exponential linear unit."""

    alpha: Annotated[float, "The scale below zero."] = 1.6733
    gamma: Annotated[float, "The scale of the whole."] = 1.0507


class HardSigmoid(_Activation):
    """A sigmoid of three straight pieces."""

    alpha: Annotated[float, "The slope."] = 0.2
    beta: Annotated[float, "The offset."] = 0.2


class HardSilu(_Activation):
    """`x * hard_sigmoid(x)`."""

    alpha: Annotated[float, "The slope."] = 0.2
    beta: Annotated[float, "The offset."] = 0.2


class Celu(_Activation):
    """The continuously differentiable exponential linear unit."""

    alpha: Annotated[float, "The scale below zero; not 0."] = 1.0

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if self.alpha == 0:
            c.error("bad-option", "alpha can't be 0, as celu divides by it", option="alpha")
        return super().infer(c, x)


class Activation(Op):
    """An activation chosen by name, which suits a var.

    >>> preview(Activation("gelu"), "f32[batch, 8]")
    f32[batch, 8]
    """

    family = "activation"

    activation: Annotated[ActivationName, "Which one."]

    def describe(self) -> str:
        return self.activation

    def infer(self, c: Check, x: Tensor) -> Tensor:
        chosen = OPS[self.activation]
        rule = chosen.kind if chosen.kind in c.policy.rules else chosen.dtype_rule
        return c.output(x.dims, result_dtype(c, x, rule=rule))


class _OverAxis(_Activation):
    axis: Annotated[AxisOrAxes, "The axis, or axes, that sum to one."] = -1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        shapes.reduce(c, x, self.axis if isinstance(self.axis, list | tuple) else [self.axis], True, "axis")  # type: ignore[list-item]
        return super().infer(c, x)


class Softmax(_OverAxis):
    """Turn scores into probabilities."""


class LogSoftmax(_OverAxis):
    """The logarithm of `softmax`."""


class LogSumexp(_Activation):
    """Axon's activation: `log(sum(exp(x)))` along an axis, which stays with size 1. See also `logsumexp`."""

    axis: Annotated[Axis, "The axis to sum over."] = -1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(shapes.reduce(c, x, [self.axis], True, "axis"), result_dtype(c, x))


class _Dropout(Op):
    family = "activation"

    rate: Annotated[Rate, "The share that is dropped in training."] = 0.5
    seed: Annotated[int | None, "The random seed."] = None

    def describe(self) -> str:
        return f"rate={self.rate:g}"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, result_dtype(c, x, rule="dropout"))


class _ChannelDropout(_Dropout):
    sample = ("f32[batch, 16, 8]",)

    channels: Annotated[Channels | None, "Where the channels are; by default as in the model."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        windows.image(c, x, self.channels)
        return super().infer(c, x)


class Dropout(_Dropout):
    """Zero elements at random in training."""


class AlphaDropout(_Dropout):
    """Dropout that keeps the mean and variance, for `selu`."""


class SpatialDropout(_ChannelDropout):
    """Drop whole channels."""


class FeatureAlphaDropout(_ChannelDropout):
    """Alpha dropout of whole channels."""
