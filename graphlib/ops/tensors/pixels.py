"""Ops that trade an image's channels for its height and width."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.options.option_types import Channels, Count
from modelviz.graphlib.ir.routes import Routes, Use
from modelviz.graphlib.ops.families import Copying
from modelviz.graphlib.ops.tensors.rearrange import Rearrange
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor


class _Pixels(Copying):
    family = "shape"

    scale: Annotated[Count, "The factor for the height and for the width."]
    _: KW_ONLY
    channels: Annotated[Channels | None, "Where the channels are; by default as in the model."] = None

    def describe(self) -> str:
        return f"× {self.scale}"

    def _traded(self, c: Check, x: Tensor, channels: Dim, height: Dim, width: Dim) -> tuple[Dim, Dim, Dim]:
        raise NotImplementedError

    def infer(self, c: Check, x: Tensor) -> Tensor:
        first = c.channels_first(self.channels)
        layout = "[..., channels, height, width]" if first else "[..., height, width, channels]"
        if not c.rank(x, 3, layout=layout) and x.rank is not None:
            return c.output(None, x.dtype)
        leading, image = x.split_last(3)
        channels, *spatial = self._traded(c, x, *(image if first else (image[2], *image[:2])))
        return c.output((*leading, channels, *spatial) if first else (*leading, *spatial, channels), x.dtype)

    def _regrouped(self, use: Use, first: str, last: str) -> Routes:
        """`first` and `last` are the einops patterns for the two places of the channels."""
        pattern = first if (self.channels or use.channels) == "first" else last
        return Rearrange.made_of({"pattern": pattern, "sizes": {"i": self.scale, "j": self.scale}}).routes(
            use
        )


def _divided(c: Check, x: Tensor, dim: Dim, divisor: Size, what: str) -> Dim:
    if dim.doubtful or c.divides(divisor, dim.size):
        return c.resized(dim, dim.size // divisor)
    message = f"the {what} of {x} must be a multiple of {divisor}, got {dim.size}"
    c.error("not-divisible", message, dims=(dim,), option="scale")
    return LOST


class PixelShuffle(_Pixels):
    """Enlarge an image by laying out each group of `scale**2` channels as a square of pixels.

    >>> preview(PixelShuffle(2), "f32[batch, height, 8, 12]")
    f32[batch, 2*height, 16, 3]
    """

    def _traded(self, c: Check, x: Tensor, channels: Dim, height: Dim, width: Dim) -> tuple[Dim, Dim, Dim]:
        scale = c.size(self.scale)
        height, width = c.resized(height, height.size * scale), c.resized(width, width.size * scale)
        return _divided(c, x, channels, scale * scale, "channels"), height, width

    def routes(self, use: Use) -> Routes:
        return self._regrouped(
            use, "... (c i j) h w -> ... c (h i) (w j)", "... h w (c i j) -> ... (h i) (w j) c"
        )


class PixelUnshuffle(_Pixels):
    """Shrink an image by turning each square of pixels into channels: the reverse of `pixel_shuffle`.

    >>> preview(PixelUnshuffle(2), "f32[batch, 8, 8, 3]")
    f32[batch, 4, 4, 12]
    """

    def describe(self) -> str:
        return f"÷ {self.scale}"

    def _traded(self, c: Check, x: Tensor, channels: Dim, height: Dim, width: Dim) -> tuple[Dim, Dim, Dim]:
        scale = c.size(self.scale)
        channels = c.resized(channels, channels.size * scale * scale)
        return channels, _divided(c, x, height, scale, "height"), _divided(c, x, width, scale, "width")

    def routes(self, use: Use) -> Routes:
        return self._regrouped(
            use, "... c (h i) (w j) -> ... (c i j) h w", "... (h i) (w j) c -> ... h w (c i j)"
        )
