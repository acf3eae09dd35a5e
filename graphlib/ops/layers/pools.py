"""Pools, over an image or over windows of any axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op, spell_option
from modelviz.graphlib.ir.options.option_types import Counts, Padding, PerAxis
from modelviz.graphlib.ir.ranges import ZERO, Range, hull
from modelviz.graphlib.ir.routes import Routes, Use
from modelviz.graphlib.ops.families import window_routes
from modelviz.graphlib.ops.layers.images import OnImage
from modelviz.graphlib.rules import windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor


class _Pool(OnImage):
    dtype_rule = "float"

    kernel_size: Annotated[PerAxis, "The window's size."] = 1
    _: KW_ONLY
    strides: Annotated[PerAxis | None, "The step between windows; by default the window's size."] = None
    padding: Annotated[
        Padding, "A number pads both sides; a list has a number or [low, high] for each axis."
    ] = "valid"
    dilations: Annotated[PerAxis, "The spacing of the window's elements."] = 1
    ceil_mode: Annotated[bool, "Whether to keep a last, partial window."] = False

    def describe(self) -> str:
        stride = "" if self.strides in (None, self.kernel_size) else f", stride {spell_option(self.strides)}"
        return f"kernel {spell_option(self.kernel_size)}{stride}"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        image = windows.image(c, x, self.channels)
        if image is None:
            return c.output(None, result_dtype(c, x))
        count = len(image.spatial)
        matches = not isinstance(self.kernel_size, list | tuple) or len(self.kernel_size) == count
        strides = self.strides or (self.kernel_size if matches else UNKNOWN)
        along = windows.read(c, count, self.kernel_size, strides, self.padding, self.dilations, "dilations")
        for window in along if c.policy.pool_padding_within_half else ():
            if not isinstance(window.padding, str) and any(
                c.exceeds(2 * pad, window.size) for pad in window.padding
            ):
                message = f"a pool's padding may be at most half its kernel, {window.size}"
                c.error("padding", message, option="padding", fixes=[c.fix(padding=window.size // 2)])
        spatial = [
            windows.slide(c, dim, window, axis + 1 + image.first, self.ceil_mode)
            for axis, (dim, window) in enumerate(zip(image.spatial, along))
        ]
        return c.output(image.dims(image.channels, spatial), result_dtype(c, x, rule=f"{self.kind}{count}d"))

    def routes(self, use: Use) -> Routes:
        options = self.kernel_size, self.strides or self.kernel_size, self.padding, self.dilations
        return Routes([use.kept(window_routes(use, use.spatial_axes(self.channels), *options))])


class MaxPool(_Pool):
    """The largest element of each window.

    >>> preview(MaxPool(2), "f32[batch, height, 28, 16]")
    f32[batch, height//2, 14, 16]
    """

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """Where each maximum was."""
        return [output._replace(dtype="i64")]


class AvgPool(_Pool):
    """The mean of each window.

    >>> preview(AvgPool(3, strides=1, padding="same"), "f32[batch, 8, 8, 16]")
    f32[batch, 8, 8, 16]
    """

    linear_in = "all"

    _: KW_ONLY
    count_padding: Annotated[
        bool | None, "Whether padding counts, as zeros; by default it does, but for `same` under `keras`."
    ] = None

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return (
            inputs[0] if self.padding == "valid" or self.count_padding is False else hull([inputs[0], ZERO])
        )


class LpPool(_Pool):
    """The p-norm of each window.

    >>> preview(LpPool(2), "f32[batch, 8, 16]")
    f32[batch, 4, 16]
    """

    _: KW_ONLY
    norm: Annotated[float, "The power p."] = 2


class _Adaptive(OnImage):
    dtype_rule = "float"

    output_size: Annotated[PerAxis | None, "The spatial sizes to give; by default those of the input."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        image = windows.image(c, x, self.channels)
        if image is None or self.output_size is None:
            return c.output(image and x.dims, result_dtype(c, x))
        spatial = []
        for dim, size in zip(
            image.spatial, windows.per_axis(c, self.output_size, len(image.spatial), "output_size")
        ):
            spatial.append(Dim(size, dim.name, c.node.id, "output_size", c.size_guessed and size is UNKNOWN))
            if c.exceeds(size, dim.size) and not c.policy.adaptive_pools_enlarge:
                message = f"output_size is {size}, but the input {x} has only {dim.size} there"
                c.error(
                    "window",
                    message,
                    f"a pool can't enlarge; use {c.syntax.op('resize')}",
                    dims=(dim,),
                    option="output_size",
                )
                spatial[-1] = spatial[-1]._replace(doubtful=True)
        return c.output(image.dims(image.channels, spatial), result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        return Routes([self._resampled(use)])


class AdaptiveMaxPool(_Adaptive):
    """Max pooling to a given size.

    >>> preview(AdaptiveMaxPool(7), "f32[batch, height, width, 16]")
    f32[batch, 7, 7, 16]
    """

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """Where each maximum was."""
        return [output._replace(dtype="i64")]


class AdaptiveAvgPool(_Adaptive):
    """Average pooling to a given size."""

    linear_in = "all"
    saves = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class AdaptiveLpPool(_Adaptive):
    """P-norm pooling to a given size."""

    _: KW_ONLY
    norm: Annotated[float, "The power p."] = 2


class _Global(OnImage):
    dtype_rule = "float"

    keep_axes: Annotated[bool, "Whether the spatial axes stay, with size 1."] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        image = windows.image(c, x, self.channels)
        dims: Dims | None = None
        if image is not None:
            dims = image.dims(image.channels, [c.resized(dim, 1) for dim in image.spatial if self.keep_axes])
        elif x.rank is None and not self.keep_axes:
            dims = (ANY, ANY if c.channels_first(self.channels) else x.split_last(1)[1][0])
        return c.output(dims, result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        return use.reduced(use.spatial_axes(self.channels), self.keep_axes)._replace(made={})


class GlobalMaxPool(_Global):
    """The largest element of each channel."""

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class GlobalAvgPool(_Global):
    """The mean of each channel."""

    linear_in = "all"
    saves = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class GlobalLpPool(_Global):
    """The p-norm of each channel."""

    _: KW_ONLY
    norm: Annotated[float, "The power p."] = 2


class BlurPool(OnImage):
    """Blur with a fixed kernel. It doesn't downsample."""

    dtype_rule = "weights"
    linear_in = "all"
    saves = "nothing"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        windows.image(c, x, self.channels, 2)
        return c.output(x.dims, result_dtype(c, x, weights=True))

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept(window_routes(use, use.spatial_axes(self.channels), 3, 1, "same", 1))])


class _Windowed(Op):
    family = "pool"
    dtype_rule = "number"

    window_dimensions: Annotated[Counts, "The window's size on every axis, the batch included."]
    strides: Annotated[PerAxis, "The step between windows."] = 1
    padding: Annotated[
        Padding, "A number pads both sides; a list has a number or [low, high] for each axis."
    ] = "valid"
    window_dilations: Annotated[PerAxis, "The spacing of the window's elements."] = 1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if x.rank is None:
            return c.output(None, result_dtype(c, x))
        options = self.window_dimensions, self.strides, self.padding, self.window_dilations
        along = windows.read(c, x.rank, *options, "window_dilations", "window_dimensions")
        dims = [windows.slide(c, dim, window, axis) for axis, (dim, window) in enumerate(zip(x.dims, along))]
        return c.output(dims, result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        options = self.window_dimensions, self.strides, self.padding, self.window_dilations
        return Routes([use.kept(window_routes(use, use.axes(None), *options))])


class WindowSum(_Windowed):
    """The sum of each window, over all axes.

    >>> preview(WindowSum([1, 3]), "f32[batch, 8]")
    f32[batch, 6]
    """

    linear_in = "all"
    saves = "nothing"


class WindowProduct(_Windowed):
    """The product of each window, over all axes.

    >>> preview(WindowProduct([1, 3]), "f32[batch, 8]")
    f32[batch, 6]
    """


class WindowMax(_Windowed):
    """The largest element of each window, over all axes.

    >>> preview(WindowMax([1, 3]), "f32[batch, 8]")
    f32[batch, 6]
    """

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class WindowMin(_Windowed):
    """The smallest element of each window, over all axes.

    >>> preview(WindowMin([1, 3]), "f32[batch, 8]")
    f32[batch, 6]
    """

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class WindowMean(_Windowed):
    """The mean of each window, over all axes.

    >>> preview(WindowMean([1, 3]), "f32[batch, 8]")
    f32[batch, 6]
    """

    dtype_rule = "float"
    linear_in = "all"
    saves = "nothing"
