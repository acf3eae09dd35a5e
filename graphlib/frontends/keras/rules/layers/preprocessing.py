"""Layers that prepare images, categories, text and sound."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, LayerCheck, notes, reads
from modelviz.graphlib.frontends.keras.rules.layers.core import sizes_along
from modelviz.graphlib.frontends.keras.rules.layers.images import image
from modelviz.graphlib.frontends.keras.rules.option_types import (
    Anything,
    Count,
    Flag,
    Integers,
    Length,
    Natural,
    Text,
)
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor

Present: TypeAlias = Annotated[bool, option_types.kind("anything", lambda value: True, lambda value: True)]
Mode: TypeAlias = Annotated[
    str, option_types.word("int", "one_hot", "multi_hot", "count", "tf_idf", "binary", "tf-idf")
]


@reads(LAYERS, "Rescaling", family="arithmetic")
def rescaling(c: LayerCheck, x: Tensor, *, scale: Anything = None, offset: Anything = 0.0) -> Tensor:
    if not isinstance(scale, int | float) or not isinstance(offset, int | float):
        return c.computed(x.dims, x)
    scaled = c.apply(ops.Multiply(), c.floated(x), scale)
    return c.apply(ops.Add(), scaled, offset) if offset else scaled


@reads(LAYERS, "Normalization", family="norm")
def normalization(c: LayerCheck, x: Tensor, *, axis: Integers = (), mean: Present = False) -> Tensor:
    shape = sizes_along(c, x, axis)
    if not mean:
        c.param("mean", *shape, trainable=False)
        c.param("variance", *shape, trainable=False)
        c.param("count", trainable=False, dtype="i32")
    return c.computed(x.dims, x)


@reads(
    LAYERS,
    """AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization CutMix Equalization MixUp Mosaic
    RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast
    RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHue RandomInvert
    RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear
    RandomTranslation RandomZoom Solarization MaxNumBoundingBoxes""",
)
def augmentation(c: LayerCheck, inputs: Sequence[Tensor]) -> list[Tensor]:
    if len(inputs) > 1:
        c.unchecked = "it is given labels or boxes as well as images"
        return [c.output(None, None) for _ in inputs]
    return [c.computed(inputs[0].dims, inputs[0])]


@reads(LAYERS, "Resizing=resize", shows="{height}×{width}", takes_structures=True)
@reads(
    LAYERS,
    "CenterCrop=resize RandomCrop=resize",
    shows="{height}×{width}",
    takes_structures=True,
    lowers=False,
)
def resizing(
    c: LayerCheck, x: Tensor, *, height: Count, width: Count, interpolation: Anything = "bilinear"
) -> Tensor:
    return resized(c, c.floated(x), (height, width), interpolation)


def resized(c: LayerCheck, x: Tensor, size: Sequence[int], method: Any) -> Tensor:
    """An image, or a batch of them, at another size."""
    c.lowers &= method in ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
    op = ops.Resize(size, method, antialias=False, channels=c.channels)
    if x.rank == 3:
        return c.apply(ops.Squeeze([0]), c.apply(op, c.apply(ops.NewAxis(0), x)))
    return c.apply(op, x)


@reads(LAYERS, "RandomHeight", fixed={"axis": -3})
@reads(LAYERS, "RandomWidth", fixed={"axis": -2})
def random_size(c: LayerCheck, x: Tensor, *, axis: option_types.Integer) -> Tensor:
    return c.computed(shapes.replaced(x, c.axis(x, axis), ANY), x)


def _encoded(c: LayerCheck, x: Tensor, mode: str, depth: Size | None, whole: DType = "i64") -> Tensor:
    """Ids as they are, with a vector for each, or with one vector for each row of them."""
    if mode == "int":
        return c.output(x.dims, whole, grad_to=())
    dims: Dims | None = x.dims[:-1]
    if x.rank is None:
        dims = x.dims[:1]
    elif mode == "one_hot" and x.rank and (x.rank == 1 or x.dims[-1].size != 1):
        dims = None if x.dims[-1].size is UNKNOWN and x.rank > 1 else x.dims
    return c.output(None if dims is None else (*dims, Dim(depth or UNKNOWN)), c.floats, grad_to=())


@reads(LAYERS, "CategoryEncoding", family="index", shows="{output_mode}")
def category_encoding(c: LayerCheck, x: Tensor, *, num_tokens: Count, output_mode: Mode = "int") -> Tensor:
    return _encoded(c, c.numeric(x), output_mode, num_tokens)


@reads(LAYERS, "Discretization", family="index", shows="{output_mode}")
def discretization(
    c: LayerCheck,
    x: Tensor,
    *,
    bin_boundaries: Length | None = None,
    num_bins: Count | None = None,
    output_mode: Mode = "int",
) -> Tensor:
    depth = num_bins if bin_boundaries is None else bin_boundaries + 1
    return _encoded(c, c.numeric(x), output_mode, depth, "i64" if c.layer.compute == "i64" else "i32")


@reads(LAYERS, "Hashing HashedCrossing", family="index", shows="{output_mode}")
def hashing(c: LayerCheck, inputs: Sequence[Tensor], *, num_bins: Count, output_mode: Mode = "int") -> Tensor:
    dims = shapes.agree(c, inputs)
    x = Tensor() if dims is None else Tensor(None, tuple(dims))
    return _encoded(c, x, output_mode, num_bins, "i32" if c.layer.compute == "i32" else "i64")


def _text_words(layer: Any) -> str:
    return notes(layer.output_mode, layer.max_tokens and f"{layer.max_tokens} tokens")


@reads(LAYERS, "StringLookup IntegerLookup", family="index", shows="{output_mode}")
@reads(LAYERS, "TextVectorization", family="index", shows=_text_words)
def lookup(
    c: LayerCheck,
    x: Tensor,
    *,
    output_mode: Mode = "int",
    max_tokens: Count | None = None,
    pad_to_max_tokens: Flag = False,
    vocabulary_size: Natural | None = None,
    invert: Flag = False,
    output_sequence_length: Count | None = None,
    split: Present = False,
) -> Tensor:
    if c.layer.kind == "TextVectorization":  # it cuts each text into tokens first
        is_batch_of_texts = x.rank == 2 or (x.rank == 1 and split)
        length = output_sequence_length or (x.dims[-1].size if x.rank and not split else UNKNOWN)
        x = x._replace(dims=(x.dims[0], Dim(length))) if is_batch_of_texts else Tensor()
    depth = max_tokens if pad_to_max_tokens else vocabulary_size
    return _encoded(
        c, x, output_mode, depth, "string" if invert and c.layer.kind == "StringLookup" else "i64"
    )


@reads(LAYERS, "MelSpectrogram")
def mel_spectrogram(
    c: LayerCheck,
    x: Tensor,
    *,
    num_mel_bins: Count = 128,
    sequence_stride: Count = 512,
    fft_length: Count = 2048,
) -> Tensor:
    leading, (samples,) = x.split_last(1) if c.rank(x, 1, 2, "[batch, samples]") else ((LOST,), (LOST,))
    frames = c.resized(samples, (samples.size - fft_length % 2) // sequence_stride + 1)
    return c.computed(None if x.rank is None else (*leading, c.dim(num_mel_bins, "num_mel_bins"), frames), x)


@reads(LAYERS, "STFTSpectrogram")
def stft_spectrogram(
    c: LayerCheck,
    x: Tensor,
    *,
    mode: Text = "log",
    frame_length: Count = 256,
    frame_step: Count | None = None,
    fft_length: Count | None = None,
    expand_dims: Flag = False,
) -> Tensor:
    signal = windows.image(c, image(c, x, 1), c.channels)
    assert signal is not None
    bins = (fft_length or 1 << (frame_length - 1).bit_length()) // 2 + 1
    for part, lacking in ("real", "imag"), ("imag", "real"):
        if mode != lacking:
            c.param(f"{part}_kernel", frame_length, 1, bins)
    step = frame_step or max(frame_length // 2, 1)
    window = windows.Window(frame_length, step, "same" if c.common.padding == "same" else (0, 0))
    frames = windows.slide(c, signal.spatial[0], window, 1 + signal.first)
    bins *= 2 if mode == "stft" else 1
    if expand_dims:
        return c.computed(signal.dims(signal.channels, (frames, Dim(bins))), x)
    return c.computed(signal.dims(c.resized(signal.channels, signal.channels.size * bins), (frames,)), x)
