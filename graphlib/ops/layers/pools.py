"""Pools, and the ops that resize or pad an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, Literal

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Family, Op, spell_option
from modelviz.graphlib.ir.options.option_types import Channels, Counts, Padding, Pads, PerAxis
from modelviz.graphlib.ir.ranges import ANY_VALUE, ZERO, Range, hull, spanning
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.ops.families import window_routes
from modelviz.graphlib.rules import windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor


class _OnImage(Op):
    family: ClassVar[Family] = "pool"
    sample: ClassVar[tuple[str, ...]] = ("f32[batch, 8, 8, 3]",)

    _: KW_ONLY
    channels: Annotated[Channels | None, "Where the channels are; by default as in the model."] = None

    def _resampled(self, use: Use) -> list[Route]:
        """Routes for an image whose spatial axes are mixed, where they change their size."""
        pairs = enumerate(zip(use.input(), use.shape))
        return use.mixing(
            at
            for at, (old, new) in pairs
            if at in use.spatial_axes(self.channels) and (old != new or not old)
        )


class _Pool(_OnImage):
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


class _Adaptive(_OnImage):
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
                    "window", message, "a pool can't enlarge; use resize", dims=(dim,), option="output_size"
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


class _Global(_OnImage):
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


class BlurPool(_OnImage):
    """Blur with a fixed kernel. It doesn't downsample."""

    dtype_rule = "weights"
    linear_in = "all"
    saves = "nothing"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        windows.image(c, x, self.channels, 2)
        return c.output(x.dims, result_dtype(c, x, weights=True))

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept(window_routes(use, use.spatial_axes(self.channels), 3, 1, "same", 1))])


class Resize(_OnImage):
    """Interpolate an image to a given height and width, or to those of the image `like`.

    >>> preview(Resize([224, 224]), "u8[batch, height, width, 3]")
    u8[batch, 224, 224, 3]
    """

    linear_in = "all"
    saves = "nothing"

    size: Annotated[PerAxis | None, "The new [height, width]; by default that of the input `like`."] = None
    method: Annotated[
        Literal["nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"], "How to interpolate."
    ] = "nearest"
    antialias: Annotated[bool, "Whether to filter when shrinking."] = True
    _: KW_ONLY
    align_corners: Annotated[
        bool, "Whether the centres of the corner pixels stay in place, as in PyTorch."
    ] = False

    def infer(self, c: Check, x: Tensor, like: Tensor | None = None) -> Tensor:
        if self.size is None and like is None:
            help = "add size (the new [height, width]), or a second input whose size to take"
            c.error("missing-option", "resize needs size", help)
        elif self.size is not None and like is not None:
            c.error("input-count", "resize takes size or a second input, but not both", option="size")
        image = windows.image(c, x, self.channels, 2)
        if image is None:
            return c.output(None, x.dtype)
        if self.size is not None:
            new = windows.per_axis(c, self.size, 2, "size")
            spatial = [
                Dim(size, dim.name, c.node.id, "size", c.size_guessed)
                for dim, size in zip(image.spatial, new)
            ]
        elif like and (other := windows.image(c, like, self.channels, 2)):
            spatial = [new._replace(name=dim.name) for dim, new in zip(image.spatial, other.spatial)]
        else:
            spatial = [c.resized(dim, UNKNOWN) for dim in image.spatial]
        return c.output(image.dims(image.channels, spatial), result_dtype(c, x, rule="interpolate"), [x])

    def routes(self, use: Use) -> Routes:
        like = [[Route(None, "ignored")] * len(use.input(1))] if use.is_given(1) else []
        return Routes([self._resampled(use), *like])

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0] if self.method in ("nearest", "bilinear") else ANY_VALUE


class Upsample(_OnImage):
    """Enlarge every spatial axis by a whole factor.

    >>> preview(Upsample(2), "f32[batch, height, 7, 16]")
    f32[batch, 2*height, 14, 16]
    """

    linear_in = "all"
    saves = "nothing"

    scale: Annotated[PerAxis, "The factor."]
    method: Annotated[
        Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"], "How to interpolate."
    ] = "nearest"
    _: KW_ONLY
    align_corners: Annotated[
        bool, "Whether the centres of the corner pixels stay in place, as in PyTorch."
    ] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        image = windows.image(c, x, self.channels)
        if image is None:
            return c.output(None, x.dtype)
        factors = windows.per_axis(c, self.scale, len(image.spatial), "scale")
        spatial = [c.resized(dim, dim.size * factor) for dim, factor in zip(image.spatial, factors)]
        return c.output(image.dims(image.channels, spatial), result_dtype(c, x, rule="interpolate"))

    def routes(self, use: Use) -> Routes:
        if self.method != "nearest":
            return Routes([self._resampled(use)])
        axes = use.spatial_axes(self.channels)
        factors = zip(axes, use.per_axis(self.scale, len(axes)))
        return Routes(
            [use.kept({at: Route(at, "moved", length=n, spacing=-1, divisor=n) for at, n in factors})]
        )

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return ANY_VALUE if self.method == "bicubic" else inputs[0]


class Pad(_OnImage):
    """Pad the spatial axes. A negative amount crops.

    >>> preview(Pad([[1, 1], [0, 2]]), "f32[batch, height, 8, 3]")
    f32[batch, height + 2, 10, 3]
    """

    family = "shape"
    linear_in = "all"
    saves = "nothing"

    padding_config: Annotated[Pads, "One [low, high] for each spatial axis, or one number for all sides."]
    value: Annotated[float, "What to pad with."] = 0.0
    _: KW_ONLY
    mode: Annotated[
        Literal["constant", "reflect", "edge", "wrap"],
        "Pad with `value`, or with the axis's own entries, as NumPy does.",
    ] = "constant"

    def describe(self) -> str:
        return spell_option(self.padding_config)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        image = windows.image(c, x, self.channels)
        if image is None:
            return c.output(None, x.dtype)
        pairs = windows.pairs(c, self.padding_config, len(image.spatial), "padding_config")
        spatial = [
            windows.unslide(c, dim, dim.size + low + high, axis + 1 + image.first)
            for axis, (dim, (low, high)) in enumerate(zip(image.spatial, pairs))
        ]
        return c.output(image.dims(image.channels, spatial), x.dtype)

    def routes(self, use: Use) -> Routes:
        moved = window_routes(use, use.spatial_axes(self.channels), 1, 1, self.padding_config, 1)
        if self.mode != "constant" and "-" in str(self.padding_config):
            return Routes([use.mixing(moved)])
        if self.mode == "wrap":
            moved = {at: route._replace(wraps=True) for at, route in moved.items()}
        elif self.mode != "constant":
            moved = {
                at: _with_own_entries(route, use.input()[at], use.shape[at]) for at, route in moved.items()
            }
        return Routes([use.kept(moved)])

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return spanning([*inputs[0], self.value]) if self.mode == "constant" else inputs[0]


def _with_own_entries(route: Route, old: int, new: int) -> Route:
    """Padding on the left copies later entries of the axis, and padding on the right earlier ones."""
    left, right = max(-route.start, 0), max(new - old + route.start, 0)
    return Route(route.to, "window", route.start - 2 * right, length=2 * (left + right) + 1)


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
