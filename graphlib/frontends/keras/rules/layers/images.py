"""Convolutions, pools, and the layers that pad, crop or enlarge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, by, notes, ranked, reads
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Flag, PerAxis
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.rules import windows
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.rules.windows import Image, Window
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor

_SPATIAL = {1: "steps", 2: "height, width", 3: "depth, height, width"}


class OnImage(Layer):
    data_format: option_types.DataFormat = "channels_last"

    @property
    def first(self) -> bool:
        return self.data_format == "channels_first"

    def image(self, c: Check, x: Tensor) -> Image:
        """The axes of `x` by role. Its rank is known from the layer's name, even if `x` has another."""
        count = self.spatial or max(len(x.dims) - 2, 1)
        middle = _SPATIAL.get(count, "...")
        layout = f"[batch, channels, {middle}]" if self.first else f"[batch, {middle}, channels]"
        help = None
        if x.rank == count + 1:
            help = "add the axis of channels: a 1 in the Input's shape, or a Reshape before this layer"
        elif x.rank == count + 3:
            help = "to apply it to each time step, wrap it in TimeDistributed"
        fits = ranked(c, x, count + 2, count + 2, layout, help)
        dims = x.dims if fits else (LOST if c.size_guessed else ANY,) * (count + 2)
        return (
            Image(dims[0], dims[1], dims[2:], True)
            if self.first
            else Image(dims[0], dims[-1], dims[1:-1], False)
        )


class Sliding(OnImage):
    strides: PerAxis | None = None
    padding: option_types.Padding = "valid"
    dilation_rate: PerAxis = 1

    def windows(
        self, c: Check, image: Image, size: PerAxis, option: str, stride: PerAxis = 1
    ) -> list[Window]:
        strides = self.strides or stride
        count = len(image.spatial)
        return windows.read(
            c, count, size, strides, self.padding, self.dilation_rate, "dilation_rate", option
        )

    def slide(self, c: Check, image: Image, along: Sequence[Window]) -> list[Dim]:
        pairs = enumerate(zip(image.spatial, along), 1 + image.first)
        return [windows.slide(c, dim, window, axis) for axis, (dim, window) in pairs]


class _Convolution(Sliding):
    family = "weights"

    kernel_size: PerAxis
    use_bias: Flag = True
    activation: option_types.Activation | None = None

    def summary(self, width: object) -> str:
        stride = by(self.strides or 1)
        strided = set(stride.split("×")) != {"1"} and f"stride {stride}"
        return notes(width, f"kernel {by(self.kernel_size)}", strided, self.activation)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        along = self.windows(c, image, self.kernel_size, "kernel_size")
        spatial = self.slide(c, image, along)
        count = len(c.params)
        channels = self.kernels(c, [window.size for window in along], image.channels)
        each = sizes.total(param.scalars for param in c.params[count:] if not param.name.startswith("lora"))
        c.multiply_adds = each * sizes.product(
            dim.size for dim in (image.batch, *self.places(image, spatial))
        )
        if self.use_bias:
            c.param("bias", channels.size)
        return c.output(image.dims(channels, spatial), self.computed(c, x))

    def places(self, image: Image, spatial: Sequence[Dim]) -> Sequence[Dim]:
        """The axes along which the kernel is applied."""
        return spatial

    def kernels(self, c: Check, taps: Sequence[Size], width: Dim) -> Dim:
        """Declare the kernels, and give the output's channels."""
        raise NotImplementedError


@reads(LAYERS, "Conv?D Convolution?D")
class Conv(_Convolution):
    filters: Count
    groups: Count = 1
    lora_rank: option_types.Natural | None = None

    def describe(self) -> str:
        return self.summary(self.filters)

    def kernels(self, c: Check, taps: Sequence[Size], width: Dim) -> Dim:
        filters = c.dim(self.filters, "filters")
        pairs = (width, "input channels"), (filters, "filters")
        even = all(require_divisor(c, "groups", self.groups, dim, what) for dim, what in pairs)
        seen = width.size // self.groups if even else UNKNOWN
        self.weigh(c, "kernel", (*taps, seen, self.filters), self.lora_rank)
        return filters


@reads(LAYERS, "Conv?DTranspose")
class ConvTranspose(Conv):
    output_padding: option_types.NaturalPerAxis | None = None

    def places(self, image: Image, spatial: Sequence[Dim]) -> Sequence[Dim]:
        return image.spatial

    def kernels(self, c: Check, taps: Sequence[Size], width: Dim) -> Dim:
        self.weigh(c, "kernel", (*taps, self.filters, width.size))
        return c.dim(self.filters, "filters")

    def slide(self, c: Check, image: Image, along: Sequence[Window]) -> list[Dim]:
        extras = windows.per_axis(c, self.output_padding or 0, len(along), "output_padding")
        triples = enumerate(zip(image.spatial, along, extras), 1 + image.first)
        return [
            windows.unslide(c, dim, (dim.size - 1) * window.stride + self._last(window, extra), axis)
            for axis, (dim, window, extra) in triples
        ]

    def _last(self, window: Window, extra: Size) -> Size:
        """What the last element of the input becomes."""
        if self.output_padding is None:
            return sizes.maximum(window.extent, window.stride) if self.padding == "valid" else window.stride
        return (window.extent if self.padding == "valid" else window.extent % 2) + extra


@reads(LAYERS, "DepthwiseConv?D")
class DepthwiseConv(_Convolution):
    depth_multiplier: Count = 1

    def describe(self) -> str:
        return self.summary(self.depth_multiplier > 1 and f"× {self.depth_multiplier}")

    def kernels(self, c: Check, taps: Sequence[Size], width: Dim) -> Dim:
        c.param("kernel", *taps, width.size, self.depth_multiplier)
        return c.resized(width, width.size * self.depth_multiplier)


@reads(LAYERS, "SeparableConv?D")
class SeparableConv(_Convolution):
    filters: Count
    depth_multiplier: Count = 1

    def describe(self) -> str:
        return self.summary(self.filters)

    def kernels(self, c: Check, taps: Sequence[Size], width: Dim) -> Dim:
        c.param("depthwise_kernel", *taps, width.size, self.depth_multiplier)
        c.param("pointwise_kernel", *[1] * len(taps), width.size * self.depth_multiplier, self.filters)
        return c.dim(self.filters, "filters")


@reads(LAYERS, "LocallyConnected1D LocallyConnected2D")
class LocallyConnected(_Convolution):
    """Keras 2's convolution with other weights at each place, as its default implementation stores them."""

    filters: Count

    def describe(self) -> str:
        return self.summary(self.filters)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        along = self.windows(c, image, self.kernel_size, "kernel_size")
        spatial = self.slide(c, image, along)
        places = [dim.size for dim in spatial]
        c.param("kernel", *places, *(window.size for window in along), image.channels.size, self.filters)
        c.multiply_adds = image.batch.size * c.params[-1].scalars
        if self.use_bias:
            c.param("bias", *places, self.filters)
        return c.output(image.dims(c.dim(self.filters, "filters"), spatial), self.computed(c, x))


@reads(LAYERS, "MaxPooling?D AveragePooling?D")
class Pool(Sliding):
    family = "pool"

    pool_size: PerAxis

    def describe(self) -> str:
        stride = self.strides not in (None, self.pool_size) and f"stride {by(self.strides or 1)}"
        return notes(f"pool {by(self.pool_size)}", stride)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        spatial = self.slide(c, image, self.windows(c, image, self.pool_size, "pool_size", self.pool_size))
        return c.output(image.dims(image.channels, spatial), self.computed(c, x))


@reads(LAYERS, "GlobalMaxPooling?D GlobalAveragePooling?D")
class GlobalPool(OnImage):
    family = "pool"

    keepdims: Flag = False

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        ones = [c.dim(1, "keepdims") for _ in image.spatial if self.keepdims]
        return c.output(image.dims(image.channels, ones), self.computed(c, x))


@reads(LAYERS, "AdaptiveMaxPooling?D AdaptiveAveragePooling?D")
class AdaptivePool(OnImage):
    family = "pool"

    output_size: PerAxis

    def describe(self) -> str:
        return by(self.output_size)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        wanted = windows.per_axis(c, self.output_size, len(image.spatial), "output_size")
        spatial = [c.dim(size, "output_size") for size in wanted]
        return c.output(image.dims(image.channels, spatial), self.computed(c, x))


@reads(LAYERS, "UpSampling?D")
class UpSampling(OnImage):
    family = "pool"

    size: PerAxis = 2

    def describe(self) -> str:
        return by(self.size)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        factors = windows.per_axis(c, self.size, len(image.spatial), "size")
        spatial = [c.resized(dim, dim.size * factor) for dim, factor in zip(image.spatial, factors)]
        return c.output(image.dims(image.channels, spatial), self.cast(x))


class _Bordering(OnImage):
    family = "shape"

    def sides(self, c: Check, amounts: Any, option: str) -> list[Size]:
        """The total for each axis. In one dimension, two numbers are one pair."""
        one_pair = self.spatial == 1 and isinstance(amounts, tuple) and list(map(type, amounts)) == [int, int]
        pairs = windows.pairs(c, (amounts,) if one_pair else amounts, self.spatial or 1, option)
        return [low + high for low, high in pairs]


@reads(LAYERS, "ZeroPadding?D")
class ZeroPadding(_Bordering):
    padding: option_types.Sides

    def describe(self) -> str:
        return spell_option(self.padding)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        pairs = zip(image.spatial, self.sides(c, self.padding, "padding"))
        spatial = [c.resized(dim, dim.size + added) for dim, added in pairs]
        return c.output(image.dims(image.channels, spatial), self.cast(x))


@reads(LAYERS, "Cropping?D")
class Cropping(_Bordering):
    cropping: option_types.Sides

    def describe(self) -> str:
        return spell_option(self.cropping)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image, spatial = self.image(c, x), []
        pairs = zip(image.spatial, self.sides(c, self.cropping, "cropping"))
        for axis, (dim, cut) in enumerate(pairs, 1 + image.first):
            empty = c.exceeds(cut + 1, dim.size)
            if empty:
                message = f"cropping takes {cut} off axis {axis} of {x}, which leaves nothing"
                c.error("empty-output", message, "crop less, or use a larger input", dims=(dim,))
            spatial.append(LOST if empty else c.resized(dim, dim.size - cut))
        return c.output(image.dims(image.channels, spatial), self.cast(x))
