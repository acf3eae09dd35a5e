"""A closed stage that lists its blocks also says where it changes the size of its images."""

from __future__ import annotations

import re

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.operations import window_of

_MOST_LAYERS = 3
"""In a block that does no more than resample."""


def with_resampling(words: list[str], stage: Part, layers: Layers) -> list[str]:
    """`words` are about the blocks between its first and last parts."""
    first, last = (_resampling(stage.children[end], layers) for end in (0, -1))
    return [*[f"{first} first"] * bool(first), *words, *[f"then {last}"] * bool(last)]


def _resampling(part: Part, layers: Layers) -> str:
    for number in range(part.start, part.stop) if part.stop - part.start <= _MOST_LAYERS else ():
        kind, has_stride = layers.kind(number), window_of(layers.entries[number]).stride
        if re.search("upsampl|interpolate", kind) or (has_stride and "transpose" in kind):
            return _by_size(number, layers)
        if has_stride:
            return "downsample"
    return ""


def _by_size(number: int, layers: Layers) -> str:
    """A resize may go either way. The third axis is spatial wherever the channels are."""
    shapes = (layers.entries[n].result.outputs[i].shape for n, i in (*layers.feeds(number)[:1], (number, 0)))
    sides = [shape[2] for shape in shapes if shape and len(shape) > 2]
    known = [side for side in sides if isinstance(side, int)]
    return "upsample" if len(known) == 2 and known[0] < known[1] else "resize"
