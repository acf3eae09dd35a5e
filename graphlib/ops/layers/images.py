"""What the ops on an image share, and those that resize or pad one."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, Literal

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Family, Op, spell_option
from modelviz.graphlib.ir.options.option_types import Channels, Pads, PerAxis
from modelviz.graphlib.ir.ranges import ANY_VALUE, Range, spanning
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.ops.families import window_routes
from modelviz.graphlib.rules import windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Dim, Tensor


class OnImage(Op):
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


class Resize(OnImage):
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


class Upsample(OnImage):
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


class Pad(OnImage):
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
