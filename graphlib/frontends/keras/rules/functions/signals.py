"""Functions on images and signals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, Layer, Outputs, by, reads
from modelviz.graphlib.frontends.keras.rules.layers.images import AdaptivePool, OnImage, Pool, Sliding
from modelviz.graphlib.frontends.keras.rules.layers.preprocessing import resized
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Counts, PerAxis
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Dim, Tensor


class _OfAnyRank(Layer):
    """Applies a layer's rule, with as many spatial axes as arrive and in their dtype."""

    def infer(self, c: Check, *inputs: Tensor) -> tuple[Tensor, ...]:
        x = inputs[0]
        if x.rank is None:
            return (c.output(None, x.dtype),)
        return tuple(output._replace(dtype=x.dtype) for output in super().infer(c, *inputs))


@reads(FUNCTIONS, "MaxPool AveragePool")
class PoolFunction(_OfAnyRank, Pool):
    family = "pool"


@reads(FUNCTIONS, "AdaptiveMaxPool AdaptiveAveragePool")
class AdaptivePoolFunction(_OfAnyRank, AdaptivePool):
    family = "pool"


@reads(FUNCTIONS, "DepthwiseConv", depthwise=True)
@reads(FUNCTIONS, "Conv")
class Conv(_OfAnyRank, Sliding):
    family = "arithmetic"
    depthwise: ClassVar[bool] = False

    def rule(self, c: Check, x: Tensor, kernel: Tensor) -> Tensor:
        image = self.image(c, x)
        if c.size_guessed or not c.rank(kernel, len(x.dims), len(x.dims), what="the kernel"):
            return c.output(None, x.dtype)
        *taps, seen, filters = kernel.dims
        require_divisor(c, "the kernel's input size", seen.size, image.channels, "input channels")
        along = windows.read(
            c,
            len(taps),
            [dim.size for dim in taps],
            self.strides or 1,
            self.padding,
            self.dilation_rate,
            "dilation_rate",
        )
        spatial = self.slide(c, image, along)
        c.multiply_adds = kernel.elements * sizes.product(dim.size for dim in (image.batch, *spatial))
        channels = c.resized(filters, filters.size * seen.size) if self.depthwise else filters
        return c.output(image.dims(channels, spatial), x.dtype)


@reads(FUNCTIONS, "Resize")
class Resize(OnImage):
    family = "pool"
    gives: ClassVar[str | None] = None

    size: Counts

    def describe(self) -> str:
        return by(self.size)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(
            resized(c, x, self.first, *windows.per_axis(c, self.size, 2, "size")), self.gives or x.dtype
        )


@reads(FUNCTIONS, "RGBToGrayscale")
class Grayscale(OnImage):
    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(shapes.replaced(x, c.axis(x, -3 if self.first else -1), Dim(1)), x.dtype)


@reads(FUNCTIONS, "ExtractPatches")
class ExtractPatches(Sliding):
    family = "shape"

    size: PerAxis

    def describe(self) -> str:
        return by(self.size)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        if x.rank != 2 + (2 if isinstance(self.size, int) else len(self.size)):
            c.unchecked = "there is a rule only for a batch of images"
            return c.output(None, x.dtype)
        image = self.image(c, x)
        along = self.windows(c, image, self.size, "size", self.size)
        patch = c.resized(
            image.channels, sizes.product((image.channels.size, *(each.size for each in along)))
        )
        return c.output(image.dims(patch, self.slide(c, image, along)), x.dtype)


@reads(FUNCTIONS, "DepthToSpace", spatial=2)
class DepthToSpace(OnImage):
    family = "shape"

    block_size: Count

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image, block = self.image(c, x), self.block_size
        require_divisor(c, "block_size squared", block**2, image.channels, "channels")
        spatial = [c.resized(dim, dim.size * block) for dim in image.spatial]
        return c.output(
            image.dims(c.resized(image.channels, image.channels.size // block**2), spatial), x.dtype
        )


@reads(FUNCTIONS, "SpaceToDepth", spatial=2)
class SpaceToDepth(DepthToSpace):
    def rule(self, c: Check, x: Tensor) -> Tensor:
        image, block = self.image(c, x), self.block_size
        for dim in image.spatial:
            require_divisor(c, "block_size", block, dim, "pixels")
        spatial = [c.resized(dim, dim.size // block) for dim in image.spatial]
        return c.output(
            image.dims(c.resized(image.channels, image.channels.size * block**2), spatial), x.dtype
        )


@reads(FUNCTIONS, "FFT FFT2 IFFT2")
class Fourier(Layer):
    """Complex values go in and out as a real and an imaginary part."""

    family = "arithmetic"

    def rule(self, c: Check, x: Sequence[Tensor]) -> Outputs:
        return [c.output(shapes.agree(c, x), x[0].dtype)] * 2


@reads(FUNCTIONS, "RFFT")
class RealFourier(Layer):
    family = "arithmetic"

    fft_length: Count | None = None

    def rule(self, c: Check, x: Tensor) -> Outputs:
        leading, (last,) = x.split_last(1)
        return [c.output((*leading, c.resized(last, (self.fft_length or last.size) // 2 + 1)), x.dtype)] * 2


@reads(FUNCTIONS, "IRFFT")
class InverseRealFourier(Layer):
    family = "arithmetic"

    fft_length: Count | None = None

    def rule(self, c: Check, x: Sequence[Tensor]) -> Tensor:
        leading, (last,) = x[0].split_last(1)
        return c.output((*leading, c.resized(last, self.fft_length or 2 * (last.size - 1))), x[0].dtype)
