"""A closed stage that lists its blocks also says where it changes the size of its images."""

from __future__ import annotations

import re

from modelviz.graphlib.shapes.sizes import Size
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.operations import window_of

_MOST_LAYERS = 3
"""In a block that does no more than resample."""


def with_resampling(words: list[str], stage: Part, layers: Layers) -> list[str]:
    """`words` are about the blocks between its first and last parts. A level of a U needs no more."""
    numbers = stage.ranges[0]
    if len({source for n in numbers for source, _ in layers.feeds(n) if source < stage.start}) > 1:
        return words
    first, last = (_resampling(stage.children[end], layers) for end in (0, -1))
    return [*[f"{first} first"] * bool(first), *words, *[f"then {last}"] * bool(last)]


def halves_the_grid(block: Part, layers: Layers) -> bool:
    """Whether it concatenates branches, whose strides have halved the sides of the image, but for a border."""
    last = block.stop - 1
    if not block.children or block.copies > 1 or layers.kind(last) not in ("cat", "concat", "concatenate"):
        return False
    before, after = _sides(block.start, layers)[0], _sides(last, layers)[1]
    halves = isinstance(before, int) and isinstance(after, int) and -1 <= before - 2 * after <= 2
    return halves and any(window_of(layers.entries[n]).stride == "stride 2" for n in block.ranges[0])


def _resampling(part: Part, layers: Layers) -> str:
    for number in range(part.start, part.stop) if part.stop - part.start <= _MOST_LAYERS else ():
        kind, window = layers.kind(number), window_of(layers.entries[number])
        before, after = _sides(number, layers)
        if re.search("upsampl|interpolate", kind) or (window.stride and "transpose" in kind):
            grows = isinstance(before, int) and isinstance(after, int) and before < after
            return "upsample" if grows else "resize"
        if window.stride or (window.kernel and layers.family(number) == "pool" and before != after):
            return "downsample"
    return ""


def _sides(number: int, layers: Layers) -> list[Size | None]:
    """Of the image that it takes and the one that it gives. The third axis is spatial wherever the channels are."""
    ends = (*layers.feeds(number), (number, 0))[0], (number, 0)
    shapes = (value.shape for n, i in ends for value in layers.entries[n].result.outputs[i : i + 1])
    return [*(shape[2] for shape in shapes if shape and len(shape) > 2), None, None][:2]
