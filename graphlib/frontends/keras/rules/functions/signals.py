"""Functions on images and signals."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, LayerCheck, by, reads
from modelviz.graphlib.frontends.keras.rules.layers.images import image, sliding
from modelviz.graphlib.frontends.keras.rules.layers.preprocessing import resized
from modelviz.graphlib.frontends.keras.rules.option_types import Anything, Count, Counts, DTypeName, PerAxis
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Dim, Tensor


@reads(FUNCTIONS, "Conv= DepthwiseConv=", family="arithmetic")
def conv(c: LayerCheck, x: Tensor, kernel: Tensor) -> Tensor:
    """The kernel is an input, so our op gives only the shape."""
    picture = windows.image(c, x, c.channels)
    if picture is None or not c.rank(kernel, len(x.dims), len(x.dims), what="the kernel"):
        return c.output(None, x.dtype)
    *taps, seen, filters = (dim.size for dim in kernel.dims)
    require_divisor(c, "the kernel's input size", seen, picture.channels, "input channels")
    y = c.apply(c.ours(filters, taps, **sliding(c)), x._replace(dtype=None))
    places = y.dims[2:] if picture.first else y.dims[1:-1]
    c.params, c.multiply_adds = [], kernel.elements * sizes.product(d.size for d in (picture.batch, *places))
    return c.output(y.dims, x.dtype)


@reads(FUNCTIONS, "Resize=", shows=lambda call: by(call.size))
def resize(
    c: LayerCheck,
    x: Tensor,
    *,
    size: Counts,
    interpolation: Anything = "bilinear",
    gives: DTypeName | None = None,
) -> Tensor:
    return resized(c, c.apply(ops.AsType(gives), x) if gives else x, size, interpolation)


@reads(FUNCTIONS, "RGBToGrayscale")
def grayscale(c: LayerCheck, x: Tensor) -> Tensor:
    return c.output(shapes.replaced(x, c.axis(x, -3 if c.channels == "first" else -1), Dim(1)), x.dtype)


@reads(FUNCTIONS, "ExtractPatches", family="shape", shows=lambda call: by(call.size))
def extract_patches(c: LayerCheck, x: Tensor, *, size: PerAxis) -> Tensor:
    taps = (size, size) if isinstance(size, int) else size
    if x.rank != 2 + len(taps):
        c.unchecked = "there is a rule only for a batch of images"
        return c.output(None, x.dtype)
    op = ops.DepthwiseConv(sizes.product(taps), taps, **sliding(c, strides=c.common.strides or taps))
    dims = c.apply(op, x._replace(dtype=None)).dims
    c.params, c.multiply_adds = [], 0
    return c.output(dims, x.dtype)


@reads(FUNCTIONS, "DepthToSpace=pixel_shuffle SpaceToDepth=pixel_unshuffle", lowers=False)
def move_blocks(c: LayerCheck, x: Tensor, *, block_size: Count) -> Tensor:
    """Our ops order the channels in another way."""
    return c.apply(c.ours(block_size, channels=c.channels), image(c, x, 2))


@reads(FUNCTIONS, "FFT FFT2 IFFT2", family="arithmetic")
def fourier(c: LayerCheck, x: Sequence[Tensor]) -> list[Tensor]:
    """Complex values go in and out as a real and an imaginary part."""
    return [c.output(shapes.agree(c, x), x[0].dtype)] * 2


@reads(FUNCTIONS, "RFFT", family="arithmetic")
def real_fourier(c: LayerCheck, x: Tensor, *, fft_length: Count | None = None) -> list[Tensor]:
    leading, (last,) = x.split_last(1)
    return [c.output((*leading, c.resized(last, (fft_length or last.size) // 2 + 1)), x.dtype)] * 2


@reads(FUNCTIONS, "IRFFT", family="arithmetic")
def inverse_real_fourier(c: LayerCheck, x: Sequence[Tensor], *, fft_length: Count | None = None) -> Tensor:
    leading, (last,) = x[0].split_last(1)
    return c.output((*leading, c.resized(last, fft_length or 2 * (last.size - 1))), x[0].dtype)
