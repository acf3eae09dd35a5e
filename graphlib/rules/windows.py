"""Sliding windows: the sizes that convolutions and pools give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.options.option_types import SizeLike
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import REST, Dim, Dims, Tensor


class Image(NamedTuple):
    """A tensor's axes by role."""

    batch: Dim
    channels: Dim
    spatial: Dims
    first: bool

    def dims(self, channels: Dim, spatial: Sequence[Dim]) -> Dims:
        return (self.batch, channels, *spatial) if self.first else (self.batch, *spatial, channels)


class Window(NamedTuple):
    """A window along one axis. `padding` is (low, high), or "same" or "causal" to keep the size."""

    size: Size
    stride: Size = 1
    padding: tuple[Size, Size] | str = (0, 0)
    dilation: Size = 1

    @property
    def extent(self) -> Size:
        return (self.size - 1) * self.dilation + 1


def image(c: Check, x: Tensor, channels: str | None, spatial: int | None = None) -> Image | None:
    """Split `x` into batch, channels and spatial axes; `spatial` is how many there must be."""
    first = c.channels_first(channels)
    middle = {1: "length", 2: "height, width", 3: "depth, height, width"}.get(spatial or 0, "spatial...")
    layout = f"[batch, channels, {middle}]" if first else f"[batch, {middle}, channels]"
    if not c.rank(x, 2 + (spatial or 1), spatial and 2 + spatial, layout):
        return None
    if first:
        return Image(x.dims[0], x.dims[1], x.dims[2:], True)
    return Image(x.dims[0], x.dims[-1], x.dims[1:-1], False)


def only_channels(c: Check, channels: str | None, dim: Dim) -> Dims | None:
    """What is left of an image's shape when its rank is unknown or wrong."""
    return None if c.channels_first(channels) else (REST, dim)


def per_axis(c: Check, value: SizeLike | Sequence[SizeLike], count: int, option: str) -> list[Size]:
    """An option that is one size, or one for each of `count` axes."""
    if not isinstance(value, list | tuple):
        return [c.size(value)] * count  # type: ignore[arg-type]
    if not has_length(c, value, count, option):
        return [UNKNOWN] * count
    return [c.size(item) for item in value]


def has_length(c: Check, value: Sequence[object], count: int, option: str) -> bool:
    if len(value) != count:
        x = c.inputs[0]
        message = f"{c.word(option)} has {counted(len(value), 'entry', 'entries')}, but {x} needs {count}"
        fixes = [c.fix(**{option: (*value, *[value[-1]] * count)[:count]})] if value else []
        c.error(
            "option-length",
            message,
            "give one entry for each axis that it covers",
            option=option,
            fixes=fixes,
            rank_of=x,
        )
    return len(value) == count


def pairs(c: Check, value: object, count: int, option: str = "padding") -> list[tuple[Size, Size]]:
    """Explicit padding as (low, high) for each of `count` axes. A single number pads both sides."""
    items = value if isinstance(value, list | tuple) else [0 if value == "valid" else value] * count
    if not has_length(c, items, count, option):
        return [(UNKNOWN, UNKNOWN)] * count
    sides = [item if isinstance(item, list | tuple) else (item, item) for item in items]
    return [(c.size(low), c.size(high)) for low, high in sides]


def read(
    c: Check,
    count: int,
    size: SizeLike | Sequence[SizeLike],
    strides: SizeLike | Sequence[SizeLike],
    padding: object,
    dilation: SizeLike | Sequence[SizeLike],
    dilation_option: str,
    size_option: str = "kernel_size",
) -> list[Window]:
    """An op's options as one window for each of `count` axes."""
    paddings: Sequence[tuple[Size, Size] | str]
    paddings = [str(padding)] * count if padding in ("same", "causal") else pairs(c, padding, count)
    along = [
        Window(extent, stride, paddings[axis], spacing)
        for axis, extent, stride, spacing in zip(
            range(count),
            per_axis(c, size, count, size_option),
            per_axis(c, strides, count, "strides"),
            per_axis(c, dilation, count, dilation_option),
        )
    ]
    if (
        padding == "same"
        and not c.policy.same_padding_with_strides
        and any(c.exceeds(w.stride, 1) for w in along)
    ):
        halves = [(window.extent - 1) // 2 for window in along]
        fix = c.fix(padding=halves[0] if len(set(halves)) == 1 else tuple(halves))
        if exact_paddings := getattr(c.node.op, "exact_paddings", None):  # a transposed window
            fix = c.fix(**{key: size for key, size in exact_paddings(strides).items() if key != "strides"})
        message = f"{c.policy.name} refuses padding: same with strides"
        c.error("padding", message, "give the padding as a number", option="padding", fixes=[fix])
    return along


def slide(c: Check, dim: Dim, window: Window, axis: int, ceil: bool = False, spacing: Size = 1) -> Dim:
    """The number of places for `window` on `dim`, whose elements lie `spacing` apart."""
    length = (dim.size - 1) * spacing + 1
    places = places_for(window, length, ceil)
    if places is None:
        low, high = (0, 0) if isinstance(window.padding, str) else window.padding
        padded = f" ({length + low + high} with padding)" if low + high != 0 else ""
        message = f"a window of {window.extent} doesn't fit axis {axis} of {c.inputs[0]}, which is {dim.size}{padded}"
        fixes = [c.fix(padding="same")] if hasattr(c.node.op, "padding") else []
        c.error(
            "window",
            message,
            "use a smaller window, more padding or a larger input",
            dims=(dim,),
            fixes=fixes,
        )
        return LOST._replace(name=dim.name)
    return c.resized(dim, places)


def places_for(window: Window, length: Size, ceil: bool = False) -> Size | None:
    """How often `window` fits along `length` elements. None if it doesn't fit at all."""
    if isinstance(window.padding, str):
        return sizes.ceil_divide(length, window.stride)
    low, high = window.padding
    room = length + low + high - window.extent
    if not window.stride:
        return UNKNOWN
    steps = sizes.ceil_divide(room, window.stride) if ceil else room // window.stride
    if isinstance(steps, int) and steps < 0:
        return None
    overhang = high + window.stride - window.extent
    if ceil and not (isinstance(overhang, int) and overhang <= 0):
        # The last window must start inside the input or its low padding.
        steps = sizes.minimum(steps, (length + low - 1) // window.stride)
    return steps + 1


def unslide(c: Check, dim: Dim, size: Size, axis: int) -> Dim:
    """`dim` at the `size` that a transposed window gives it."""
    if isinstance(size, int) and size < 1:
        message = f"axis {axis} of {c.inputs[0]} would come out with size {size}"
        c.error("empty-output", message, "use less padding", dims=(dim,))
        return LOST._replace(name=dim.name)
    return c.resized(dim, size)
