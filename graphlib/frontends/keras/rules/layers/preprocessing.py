"""Layers that prepare images, categories, text and sound."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, notes, ranked, reads
from modelviz.graphlib.frontends.keras.rules.layers.core import sizes_along
from modelviz.graphlib.frontends.keras.rules.layers.images import OnImage
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Flag, Integers, Length, Natural, Text
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor

Given: TypeAlias = Annotated[bool, option_types.kind("anything", lambda value: True, lambda value: True)]
OutputMode: TypeAlias = Annotated[
    str, option_types.word("int", "one_hot", "multi_hot", "count", "tf_idf", "binary", "tf-idf")
]


@reads(LAYERS, "Normalization")
class Normalization(Layer):
    family = "norm"

    axis: Integers = ()
    mean: Given = False

    def rule(self, c: Check, x: Tensor) -> Tensor:
        shape = sizes_along(c, x, self.axis)
        if not self.mean:
            c.param("mean", *shape, trainable=False)
            c.param("variance", *shape, trainable=False)
            c.param("count", trainable=False, dtype="i32")
        return c.output(x.dims, self.computed(c, x))


@reads(
    LAYERS,
    """AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization CutMix Equalization MixUp Mosaic
    RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast
    RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHue RandomInvert
    RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear
    RandomTranslation RandomZoom Solarization MaxNumBoundingBoxes""",
)
class Augmentation(Layer):
    def rule(self, c: Check, inputs: Sequence[Tensor]) -> list[Tensor]:
        if len(inputs) > 1:
            c.unchecked = "it is given labels or boxes as well as images"
            return [c.output(None, None) for _ in inputs]
        return [c.output(inputs[0].dims, self.computed(c, inputs[0]))]


@reads(LAYERS, "Resizing CenterCrop RandomCrop")
class Resizing(OnImage):
    family = "pool"
    takes_structures = True

    height: Count
    width: Count

    def describe(self) -> str:
        return f"{self.height}×{self.width}"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(resized(c, x, self.first, self.height, self.width), self.computed(c, x))


def resized(c: Check, x: Tensor, first: bool, height: Size, width: Size) -> Dims | None:
    """An image, or a batch of them, at another size."""
    if not ranked(
        c, x, 3, 4, "[batch, channels, height, width]" if first else "[batch, height, width, channels]"
    ):
        return None
    new = c.dim(height, "height"), c.dim(width, "width")
    return (*x.dims[:-2], *new) if first else (*x.dims[:-3], *new, x.dims[-1])


@reads(LAYERS, "RandomHeight", axis=-3)
@reads(LAYERS, "RandomWidth", axis=-2)
class RandomSize(Layer):
    axis: option_types.Integer = -2

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output(shapes.replaced(x, c.axis(x, self.axis), ANY), self.computed(c, x))


class _Encoding(Layer):
    family = "index"

    output_mode: OutputMode = "int"

    def describe(self) -> str:
        return self.output_mode

    def encoded(self, c: Check, x: Tensor, depth: Size | None, whole: DType = "i64") -> Tensor:
        """Ids as they are, with a vector for each, or with one vector for each row of them."""
        if self.output_mode == "int":
            return c.output(x.dims, whole, grad_to=())
        dims: Dims | None = x.dims[:-1]
        if x.rank is None:
            dims = x.dims[:1]
        elif self.output_mode == "one_hot" and x.rank and (x.rank == 1 or x.dims[-1].size != 1):
            dims = None if x.dims[-1].size is UNKNOWN and x.rank > 1 else x.dims
        return c.output(None if dims is None else (*dims, Dim(depth or UNKNOWN)), self.floats, grad_to=())


@reads(LAYERS, "CategoryEncoding")
class CategoryEncoding(_Encoding):
    num_tokens: Count

    def rule(self, c: Check, x: Tensor) -> Tensor:
        self.computed(c, x)
        return self.encoded(c, x, self.num_tokens)


@reads(LAYERS, "Discretization")
class Discretization(_Encoding):
    bin_boundaries: Length | None = None
    num_bins: Count | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        self.computed(c, x)
        depth = self.num_bins if self.bin_boundaries is None else self.bin_boundaries + 1
        return self.encoded(c, x, depth, self.compute if self.compute in ("i32", "i64") else "i32")


@reads(LAYERS, "Hashing HashedCrossing")
class Hashing(_Encoding):
    num_bins: Count

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> Tensor:
        dims = shapes.agree(c, inputs)
        x = Tensor() if dims is None else Tensor(None, tuple(dims))
        return self.encoded(c, x, self.num_bins, "i32" if self.compute == "i32" else "i64")


@reads(LAYERS, "StringLookup IntegerLookup")
class Lookup(_Encoding):
    max_tokens: Count | None = None
    pad_to_max_tokens: Flag = False
    vocabulary_size: Natural | None = None
    invert: Flag = False

    @property
    def depth(self) -> int | None:
        return self.max_tokens if self.pad_to_max_tokens else self.vocabulary_size

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return self.encoded(
            c, x, self.depth, "string" if self.invert and self.kind == "StringLookup" else "i64"
        )


@reads(LAYERS, "TextVectorization")
class TextVectorization(Lookup):
    output_sequence_length: Count | None = None
    split: Given = False

    def describe(self) -> str:
        return notes(self.output_mode, self.max_tokens and f"{self.max_tokens} tokens")

    def rule(self, c: Check, x: Tensor) -> Tensor:
        if not x.rank or x.rank > 2 or (x.rank == 1 and not self.split):
            return self.encoded(c, Tensor(), self.depth)
        length = self.output_sequence_length or (UNKNOWN if self.split else x.dims[-1].size)
        return self.encoded(c, x._replace(dims=(x.dims[0], Dim(length))), self.depth)


@reads(LAYERS, "MelSpectrogram")
class MelSpectrogram(Layer):
    num_mel_bins: Count = 128
    sequence_stride: Count = 512
    fft_length: Count = 2048

    def rule(self, c: Check, x: Tensor) -> Tensor:
        leading, (samples,) = x.split_last(1) if c.rank(x, 1, 2, "[batch, samples]") else ((LOST,), (LOST,))
        frames = c.resized(samples, (samples.size - self.fft_length % 2) // self.sequence_stride + 1)
        dims = (*leading, c.dim(self.num_mel_bins, "num_mel_bins"), frames)
        return c.output(None if x.rank is None else dims, self.computed(c, x))


@reads(LAYERS, "STFTSpectrogram", spatial=1)
class StftSpectrogram(OnImage):
    mode: Text = "log"
    frame_length: Count = 256
    frame_step: Count | None = None
    fft_length: Count | None = None
    padding: option_types.Padding = "valid"
    expand_dims: Flag = False

    def rule(self, c: Check, x: Tensor) -> Tensor:
        image = self.image(c, x)
        bins = (self.fft_length or 1 << (self.frame_length - 1).bit_length()) // 2 + 1
        for part, lacking in ("real", "imag"), ("imag", "real"):
            if self.mode != lacking:
                c.param(f"{part}_kernel", self.frame_length, 1, bins)
        step = self.frame_step or max(self.frame_length // 2, 1)
        window = windows.Window(self.frame_length, step, "same" if self.padding == "same" else (0, 0))
        frames = windows.slide(c, image.spatial[0], window, 1 + image.first)
        bins *= 2 if self.mode == "stft" else 1
        if self.expand_dims:
            return c.output(image.dims(image.channels, (frames, Dim(bins))), self.computed(c, x))
        channels = c.resized(image.channels, image.channels.size * bins)
        return c.output(image.dims(channels, (frames,)), self.computed(c, x))
