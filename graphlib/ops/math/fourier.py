"""Fourier transforms."""

from __future__ import annotations

from typing import Annotated

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Axes, Axis, FftLength, FftLengths, SizeLike
from modelviz.graphlib.ir.routes import Routes, Use
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor


def _length(c: Check, dim: Dim, length: SizeLike | None) -> Size:
    if length == "power_of_two":
        return 1 << (dim.size - 1).bit_length() if isinstance(dim.size, int) else UNKNOWN
    return dim.size if length is None else c.size(length)


class _Transform(Op):
    family = "arithmetic"
    dtype_rule = "complex"
    linear_in = "all"
    saves = "nothing"

    axis: Annotated[Axis, "The axis to transform."] = -1
    length: Annotated[FftLength | None, "The signal is cut or padded to this length."] = None

    def _size(self, c: Check, dim: Dim) -> Size:
        return _length(c, dim, self.length)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        axis = c.axis(x, self.axis)
        dim = LOST if axis is None else windows.unslide(c, x.dims[axis], self._size(c, x.dims[axis]), axis)
        return c.output(shapes.replaced(x, axis, dim), result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(self.axis))])


class Fft(_Transform):
    """The discrete Fourier transform."""


class Ifft(_Transform):
    """The inverse discrete Fourier transform."""


class Rfft(_Transform):
    """The transform of a real signal, without its mirrored half."""

    def _size(self, c: Check, dim: Dim) -> Size:
        return _length(c, dim, self.length) // 2 + 1


class Irfft(_Transform):
    """The inverse of `rfft`."""

    sample = ("c64[batch, 5]",)

    def _size(self, c: Check, dim: Dim) -> Size:
        return _length(c, Dim(2 * (dim.size - 1)), self.length)


class _Transform2(Op):
    family = "arithmetic"
    dtype_rule = "complex"
    linear_in = "all"
    saves = "nothing"

    axes: Annotated[Axes, "The two axes to transform."] = (-2, -1)
    lengths: Annotated[FftLengths | None, "The signal is cut or padded to these lengths."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        lengths = self.lengths or (None, None)
        fits = (
            c.rank(x, 2)
            and windows.has_length(c, self.axes, 2, "axes")
            and windows.has_length(c, lengths, 2, "lengths")
        )
        axes = c.axes(x, self.axes) if fits else None
        dims = list(x.dims)
        for axis, length in zip(axes or (), lengths):
            dims[axis] = c.resized(dims[axis], _length(c, dims[axis], length))
        return c.output(axes and dims, result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(self.axes))])


class Fft2(_Transform2):
    """The discrete Fourier transform over two axes."""


class Ifft2(_Transform2):
    """The inverse transform over two axes."""
