"""Convolutions. The input's rank says how many spatial axes there are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.options.option_types import Channels, Count, NaturalPerAxis, Padding, PerAxis
from modelviz.graphlib.ir.routes import ACROSS, Route, Routes, Use
from modelviz.graphlib.ops.families import low_paddings, window_routes
from modelviz.graphlib.ops.layers.dense import _Affine
from modelviz.graphlib.rules import windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.weights import check_declared, require_divisor, weigh
from modelviz.graphlib.rules.windows import Image, Window
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor


class _Convolution(_Affine):
    spatial_axes: ClassVar[int | None] = None
    saves = "inputs"

    _: KW_ONLY
    strides: Annotated[PerAxis, "The step between windows."] = 1
    padding: Annotated[
        Padding, "A number pads both sides; a list has a number or [low, high] for each axis."
    ] = "valid"
    kernel_dilation: Annotated[PerAxis, "The spacing of the kernel's taps."] = 1
    channels: Annotated[Channels | None, "Where the channels are; by default as in the model."] = None
    in_channels: Annotated[Count | None, "The channels that must arrive; by default any."] = None

    def _windows(self, c: Check, image: Image, kernel_size: PerAxis) -> list[Window]:
        count = len(image.spatial)
        return windows.read(
            c, count, kernel_size, self.strides, self.padding, self.kernel_dilation, "kernel_dilation"
        )

    def _slide(self, c: Check, image: Image, along: Sequence[Window], input_dilation: PerAxis) -> list[Dim]:
        spacings = windows.per_axis(c, input_dilation, len(along), "input_dilation")
        return [
            windows.slide(c, dim, window, axis + 1 + image.first, spacing=spacing)
            for axis, (dim, window, spacing) in enumerate(zip(image.spatial, along, spacings))
        ]

    def _lost(self, c: Check, x: Tensor, channels: Dim) -> Tensor:
        """The output when the input's rank is unknown or wrong."""
        weigh(c, (UNKNOWN,), channels.size if self.use_bias else None)
        c.multiply_adds = UNKNOWN
        return c.output(windows.only_channels(c, self.channels, channels), result_dtype(c, x, weights=True))

    def _group_width(self, c: Check, x: Tensor, image: Image, filters: Dim, groups: Size) -> Size:
        """How many input channels each filter sees."""
        width = check_declared(c, x, image.channels, self.in_channels, "in_channels")
        pairs = (width, "input channels"), (filters, "filters")
        divisible = all(require_divisor(c, "feature_group_size", groups, dim, what) for dim, what in pairs)
        return sizes.floor_divide(width.size, groups) if divisible else UNKNOWN

    def _result(self, c: Check, x: Tensor, image: Image, channels: Dim, spatial: Sequence[Dim]) -> Tensor:
        dims = image.dims(channels._replace(name=image.channels.name), spatial)
        return c.output(dims, result_dtype(c, x, weights=True))

    def _summary(self, kernel_size: PerAxis, width: str) -> str:
        stride = self.strides != 1 and f"stride {_by(self.strides)}"
        spacing = self.kernel_dilation
        is_dilated = any(each != 1 for each in spacing) if isinstance(spacing, list | tuple) else spacing != 1
        dilation = is_dilated and f"dilation {_by(spacing)}"
        groups = getattr(self, "feature_group_size", 1)
        causal = self.padding == "causal" and "causal"
        kernel = f"kernel {_by(kernel_size)}"
        return self._notes(width, kernel, stride, dilation, groups != 1 and f"{groups} groups", causal)

    def _routes(self, use: Use, kernel_size: PerAxis, input_dilation: PerAxis) -> Routes:
        axes, channel = use.spatial_axes(self.channels), use.channel_axis(self.channels)
        along = window_routes(use, axes, kernel_size, self.strides, self.padding, self.kernel_dilation)
        if set(use.per_axis(input_dilation, len(axes))) != {1}:
            along = {axis: Route(axis, "across") for axis in axes}
        return Routes([use.kept({**along, channel: ACROSS})], {channel: "features"})


class Conv(_Convolution):
    """A convolution over one or more spatial axes.

    >>> preview(Conv(16, 3, strides=2, padding=1), "f32[batch, height, 32, 3]")
    f32[batch, (height + 1)//2, 16, 16]
    """

    filters: Annotated[Count, "The number of output channels."]
    kernel_size: Annotated[PerAxis, "The window's size."] = 1
    _: KW_ONLY
    input_dilation: Annotated[PerAxis, "The spacing put between the input's elements."] = 1
    feature_group_size: Annotated[Count, "The number of groups; it must divide both channel counts."] = 1

    def describe(self) -> str:
        return self._summary(self.kernel_size, str(self.filters))

    def infer(self, c: Check, x: Tensor) -> Tensor:
        filters = c.dim(self.filters, "filters")
        image = windows.image(c, x, self.channels)
        if image is None:
            return self._lost(c, x, filters)
        along = self._windows(c, image, self.kernel_size)
        spatial = self._slide(c, image, along, self.input_dilation)
        groups = c.size(self.feature_group_size)
        kernel = (
            *(window.size for window in along),
            self._group_width(c, x, image, filters, groups),
            filters.size,
        )
        weigh(c, kernel, filters.size if self.use_bias else None)
        c.multiply_adds = sizes.product((*kernel, *(dim.size for dim in (image.batch, *spatial))))
        return self._result(c, x, image, _unless_at_fault(c, filters, groups), spatial)

    def routes(self, use: Use) -> Routes:
        return self._routes(use, self.kernel_size, self.input_dilation)


class ConvTranspose(_Convolution):
    """A transposed convolution, which enlarges its input.

    A number for `padding` shrinks the output, as in PyTorch. Under `nx`, [low, high] pairs add to it.

    >>> preview(ConvTranspose(8, 2, strides=2), "f32[batch, height, 7, 16]")
    f32[batch, 2*height, 14, 8]
    """

    filters: Annotated[Count, "The number of output channels."]
    kernel_size: Annotated[PerAxis, "The window's size."] = 1
    _: KW_ONLY
    output_padding: Annotated[NaturalPerAxis, "Added to one side of the output; less than the stride."] = 0
    feature_group_size: Annotated[Count, "The number of groups; it must divide both channel counts."] = 1

    def describe(self) -> str:
        return self._summary(self.kernel_size, str(self.filters))

    def infer(self, c: Check, x: Tensor) -> Tensor:
        filters = c.dim(self.filters, "filters")
        image = windows.image(c, x, self.channels)
        if image is None:
            return self._lost(c, x, filters)
        along = self._windows(c, image, self.kernel_size)
        extras = windows.per_axis(c, self.output_padding, len(along), "output_padding")
        spatial = [
            windows.unslide(c, dim, self._enlarged(c, dim.size, window, extra, axis), axis + 1 + image.first)
            for axis, (dim, window, extra) in enumerate(zip(image.spatial, along, extras))
        ]
        groups = c.size(self.feature_group_size)
        kernel = (
            *(window.size for window in along),
            self._group_width(c, x, image, filters, groups),
            filters.size,
        )
        weigh(c, kernel, filters.size if self.use_bias else None)
        c.multiply_adds = sizes.product((*kernel, *(dim.size for dim in (image.batch, *image.spatial))))
        return self._result(c, x, image, _unless_at_fault(c, filters, groups), spatial)

    def exact_paddings(self, strides: PerAxis) -> dict[str, object]:
        """The options with which it gives each size times `strides`, where numbers can say them."""
        lists = [
            each for each in (self.kernel_size, self.kernel_dilation, strides) if isinstance(each, tuple)
        ]
        count = min(map(len, lists), default=1)
        columns = (
            each if isinstance(each, tuple) else (each,) * count
            for each in (self.kernel_size, self.kernel_dilation, strides)
        )
        spare = [(size - 1) * spacing + 1 - stride for size, spacing, stride in zip(*columns)]
        if not all(isinstance(each, int) for each in spare):
            return {}
        padding = tuple(max((each + 1) // 2, 0) for each in spare)
        extra = tuple(2 * pad - each for pad, each in zip(padding, spare))
        found = {"padding": padding, "output_padding": extra}
        return {"strides": strides, **{key: v[0] if len(set(v)) == 1 else v for key, v in found.items()}}

    def _enlarged(self, c: Check, size: Size, window: Window, extra: Size, axis: int) -> Size:
        if c.exceeds(extra + 1, sizes.maximum(window.stride, window.dilation)):
            message = f"output_padding is {extra}, but must be less than the stride, {window.stride}"
            exact = self.exact_paddings(self.strides)
            help = "it only makes up for what a stride rounds off; to enlarge, raise strides or lower padding"
            fixes = [c.fix(strides=2), *([c.fix(**exact)] if exact else [])]
            c.error("bad-option", message, help, option="output_padding", fixes=fixes)
        if isinstance(window.padding, str):
            return size * window.stride
        low, high = window.padding
        span = (size - 1) * window.stride + extra
        if c.policy.transposed_fills_stride and self.padding == "valid" and extra == 0:
            return span + sizes.maximum(window.extent, window.stride)
        given = self.padding[axis : axis + 1] if isinstance(self.padding, list | tuple) else ()
        if c.policy.transposed_fills_stride and any(isinstance(item, list | tuple) for item in given):
            return span + 2 + low + high - window.extent
        return span + window.extent - low - high

    def routes(self, use: Use) -> Routes:
        axes, channel = use.spatial_axes(self.channels), use.channel_axis(self.channels)
        along = {axis: Route(axis, "across") for axis in axes}
        paddings = self.padding if isinstance(self.padding, list | tuple) else [self.padding]
        if all(
            each == "valid" or isinstance(each, int) for each in paddings
        ):  # the frameworks differ on the others
            options = (
                use.per_axis(each, len(axes))
                for each in (self.kernel_size, self.strides, self.kernel_dilation)
            )
            for axis, low, length, stride, spacing in zip(
                axes, low_paddings(use, self.padding, len(axes)), *options
            ):
                along[axis] = Route(axis, "window", low, 1, length, -spacing, divisor=stride)
        return Routes([use.kept({**along, channel: ACROSS})], {channel: "features"})


class _Depthwise(_Convolution):
    channel_multiplier: Annotated[Count, "Output channels for each input channel."] = 1
    kernel_size: Annotated[PerAxis, "The window's size."] = 1
    _: KW_ONLY
    input_dilation: Annotated[PerAxis, "The spacing put between the input's elements."] = 1

    def describe(self) -> str:
        return self._summary(
            self.kernel_size, "" if self.channel_multiplier == 1 else f"× {self.channel_multiplier}"
        )

    def infer(self, c: Check, x: Tensor) -> Tensor:
        image = windows.image(c, x, self.channels, self.spatial_axes)
        if image is None:
            return self._lost(c, x, ANY)
        width = check_declared(c, x, image.channels, self.in_channels, "in_channels")
        channels = c.resized(width, width.size * c.size(self.channel_multiplier))
        along = self._windows(c, image, self.kernel_size)
        spatial = self._slide(c, image, along, self.input_dilation)
        taps = [window.size for window in along]
        passes = [taps] if self.spatial_axes is None else [[size] for size in taps]
        for index, kernel in enumerate(passes):
            weigh(
                c,
                (*kernel, 1, channels.size),
                channels.size if self.use_bias else None,
                f"{index}_" * (index > 0),
            )
        each = sizes.total(map(sizes.product, passes))
        c.multiply_adds = sizes.product((each, *(dim.size for dim in (image.batch, channels, *spatial))))
        return self._result(c, x, image, channels, spatial)

    def routes(self, use: Use) -> Routes:
        return self._routes(use, self.kernel_size, self.input_dilation)


class DepthwiseConv(_Depthwise):
    """A convolution of each channel by itself.

    >>> preview(DepthwiseConv(2, 3), "f32[batch, 8, 8, 4]")
    f32[batch, 6, 6, 8]
    """


class SeparableConv2d(_Depthwise):
    """A depthwise pass along each of two axes, as in Axon. For Keras's, use `depthwise_conv`, then `conv`.

    >>> preview(SeparableConv2d(1, 3), "f32[batch, 8, 8, 4]")
    f32[batch, 6, 6, 4]
    """

    spatial_axes = 2


class SeparableConv3d(_Depthwise):
    """One depthwise pass along each of three axes.

    >>> preview(SeparableConv3d(1, 3), "f32[batch, 8, 8, 8, 4]")
    f32[batch, 6, 6, 6, 4]
    """

    spatial_axes = 3


def _unless_at_fault(c: Check, filters: Dim, groups: Size) -> Dim:
    """`filters`, in doubt if it is no multiple of `groups`."""
    return filters if c.equal(filters.size % groups, 0) else filters._replace(doubtful=True)


def _by(value: PerAxis) -> str:
    return "×".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
