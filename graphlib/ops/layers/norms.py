"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, Literal

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Axes, Axis, Count, Counts
from modelviz.graphlib.ir.ranges import ANY_VALUE, Range
from modelviz.graphlib.ir.routes import Routes, Use
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.weights import check_declared, require_divisor
from modelviz.graphlib.shapes.tensor import Dim, Tensor, spell


class _Norm(Op):
    family = "norm"
    dtype_rule = "norm"
    least_rank: ClassVar[int] = 1
    on_channels: ClassVar[bool] = True
    """Whether it works on the model's channel axis by default, or on the last."""
    sample: ClassVar[tuple[str, ...]] = ("f32[batch, 16, 8]",)

    _: KW_ONLY
    channel_index: Annotated[Axis | None, "The axis that has a scale and an offset for each entry."] = None
    epsilon: Annotated[float, "Added to the variance."] = 1e-5
    affine: Annotated[
        bool | None, "Whether it learns a scale and an offset; by default as in the framework."
    ] = None
    use_bias: Annotated[bool, "Whether it learns the offset."] = True
    in_channels: Annotated[Count | None, "The size that the axis must have; by default any."] = None

    def describe(self) -> str:
        return ""

    def _width(self, c: Check, x: Tensor) -> Dim:
        default = 1 if self.on_channels and c.channels_first(None) else -1
        if not c.rank(x, self.least_rank) and x.rank is not None:
            return LOST
        axis = c.axis(x, default if self.channel_index is None else self.channel_index, "channel_index")
        width = LOST if axis is None else x.dims[axis]
        return check_declared(c, x, width, self.in_channels, "in_channels")

    def _result(self, c: Check, x: Tensor, *widths: Dim, affine: bool = True, offset: bool = True) -> Tensor:
        affine = affine if self.affine is None else self.affine
        for name in ("gamma", "beta")[: affine * (1 + (offset and self.use_bias))]:
            c.param(name, *(width.size for width in widths))
        return c.output(x.dims, result_dtype(c, x, weights=bool(c.params)))

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return self._result(c, x, self._width(c, x))

    def channel_axis(self, use: Use) -> int:
        return use.channel_axis(None) if self.channel_index is None else use.axis(self.channel_index)


class BatchNorm(_Norm):
    """Normalise each channel over the batch. The running mean and variance are state, and don't train."""

    least_rank = 2

    _: KW_ONLY
    momentum: Annotated[float, "How fast the running statistics move."] = 0.1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        width = self._width(c, x)
        c.param("mean", width.size, trainable=False)
        c.param("var", width.size, trainable=False)
        return self._result(c, x, width)

    def routes(self, use: Use) -> Routes:
        others = [at for at in use.axes(None) if at != self.channel_axis(use)]
        return Routes([use.mixing(others if use.training else ())])


class InstanceNorm(_Norm):
    """Normalise each channel of each example. Under `torch` it has no parameters unless `affine`."""

    least_rank = 3

    _: KW_ONLY
    momentum: Annotated[float, "How fast the running statistics move."] = 0.1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return self._result(c, x, self._width(c, x), affine=c.policy.instance_norm_has_weights)

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(at for at in use.axes(None)[1:] if at != self.channel_axis(use))])


class _WithinSample(_Norm):
    on_channels = False

    _: KW_ONLY
    axes: Annotated[Axes | None, "Several axes to normalise over together, in place of `channel_index`."] = (
        None
    )
    normalized_shape: Annotated[
        Counts | None, "The sizes that those axes must have. Without `axes`, they are the last axes."
    ] = None

    def normalized_axes(self) -> Sequence[int | str]:
        if self.axes is not None:
            return self.axes
        if self.channel_index is not None:
            return (self.channel_index,)
        return range(-1 if self.normalized_shape is None else -len(self.normalized_shape), 0)

    def _widths(self, c: Check, x: Tensor) -> list[Dim]:
        if self.axes is None and self.normalized_shape is None:
            return [self._width(c, x)]
        if self.axes is not None and self.channel_index is not None:
            c.error("bad-option", "give axes or channel_index, but not both", option="axes")
        axes = self.normalized_axes()
        positions = c.axes(x, axes) if c.rank(x, len(axes)) or x.rank is None else None
        widths = [LOST] * len(axes) if positions is None else [x.dims[axis] for axis in positions]
        shape = self.normalized_shape
        if shape is not None and windows.has_length(c, shape, len(axes), "normalized_shape"):
            wanted = [c.dim(size, "normalized_shape") for size in shape]
            message = f"normalized_shape is {spell(wanted)}, but those axes of {x} are {spell(widths)}"
            if positions and not all(a.doubtful or c.equal(a.size, b.size) for a, b in zip(widths, wanted)):
                fix = c.fix(normalized_shape=tuple(dim.size for dim in widths))
                c.error("size-mismatch", message, dims=widths, option="normalized_shape", fixes=[fix])
            widths = wanted
        return [
            *widths[:-1],
            *(check_declared(c, x, dim, self.in_channels, "in_channels") for dim in widths[-1:]),
        ]

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(self.normalized_axes()))])


class LayerNorm(_WithinSample):
    """Normalise along one axis, by default the last, or over several together.

    >>> preview(LayerNorm(axes=[1, 2]), "f32[batch, 16, 8]")
    f32[batch, 16, 8]
    """

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return self._result(c, x, *self._widths(c, x))


class GroupNorm(_Norm):
    """Normalise groups of channels.

    >>> preview(GroupNorm(4), "f32[batch, 16, 8]")
    f32[batch, 16, 8]
    """

    least_rank = 2

    num_groups: Annotated[Count, "The number of groups; it must divide the channels."]

    def describe(self) -> str:
        return f"{self.num_groups} groups"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        width = self._width(c, x)
        require_divisor(c, "num_groups", c.size(self.num_groups), width, "channels")
        return self._result(c, x, width)

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(None)[1:])])


class RmsNorm(_WithinSample):
    """Scale by the root mean square along one axis, by default the last, or over several. It learns no offset."""

    _: KW_ONLY
    epsilon: Annotated[float, "Added to the mean square."] = 1e-6
    shift: Annotated[float, "Added to the learned scale."] = 0.0
    upcast: Annotated[Literal["normalization", "all"], "How much is computed in f32."] = "normalization"
    channel_index: Annotated[Axis | None, "The axis that has a scale for each entry."] = None
    affine: Annotated[bool | None, "Whether it learns a scale; by default it does."] = None
    use_bias: Annotated[bool, "Accepted as on the other norms, but it has no effect."] = True

    def infer(self, c: Check, x: Tensor) -> Tensor:
        computed = x._replace(dtype="f32") if self.upcast == "all" else x
        return self._result(c, computed, *self._widths(c, x), offset=False)

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """The result before it is scaled."""
        return [] if self.affine is False else [output]


class Normalize(Op):
    """Scale each vector along an axis to length 1. It has no parameters."""

    family = "norm"
    dtype_rule = "float"

    axis: Annotated[Axis, "The axis that the vectors lie along."] = -1
    _: KW_ONLY
    order: Annotated[float, "Which norm is the length: 2 is the Euclidean one."] = 2.0
    epsilon: Annotated[float, "The least length that it divides by."] = 1e-12

    def infer(self, c: Check, x: Tensor) -> Tensor:
        shapes.reduce(c, x, [self.axis], True, "axis")
        return c.output(x.dims, result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(self.axis))])

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Range(-1 if inputs[0].low < 0 else 0, 1) if self.order > 0 else ANY_VALUE
