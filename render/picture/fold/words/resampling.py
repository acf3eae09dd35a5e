"""A closed stage that lists its blocks also says where it changes the size of its images."""

from __future__ import annotations

import re

from modelviz.graphlib.shapes.sizes import Size
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.operations import window_of

_MOST_LAYERS = 3
"""In a block that does no more than resample."""


def resampling_in(stage: Part, layers: Layers) -> tuple[str, str]:
    """What its first part and its last do to the size of the images."""
    first, last = stage.children[0], stage.children[-1]
    follows = any(source == last.start - 1 for source, _ in layers.feeds(last.start))
    return _resampling(first, layers), _resampling(last, layers) * follows


def growth(number: int, layers: Layers) -> int | None:
    """The whole factor by which it enlarges an image."""
    _, edges, result = layers.entries[number]
    values = *map(layers.report.carried, edges[:1]), *result.outputs[:1]
    match [(value.shape or ())[2:] for value in values]:
        case [(int(before), *others), (int(after), *theirs)] if 1 < before < after and not after % before:
            factor = after // before
            return factor if all(b in (a, a * factor) for a, b in zip(others, theirs)) else None
    return None


def shrinks(number: int, layers: Layers) -> bool:
    before, after = _sides(number, layers)
    return isinstance(before, int) and isinstance(after, int) and after < before


def is_a_row_with_resampling(stage: Part, layers: Layers) -> bool:
    """Whether it is a step that resamples, blocks of one or two classes and at most a norm, and no level of a U."""
    steps = [child for child in stage.children if layers.family(child.start) != "norm" or child.period > 1]
    steps = [step for step in steps if step.children or layers.family(step.start) != "activation"]
    if len(steps) < 2 or is_a_level(stage, layers):
        return False
    ways = [(steps[0], steps[1:]), (steps[-1], steps[:-1])]
    ways += [(steps[1], steps[2:])] if steps[2:] and (steps[0].is_chain or not steps[0].children) else []
    for step, blocks in ways:
        are_blocks = all(
            block.children and not block.stands_for and block.period > _MOST_LAYERS for block in blocks
        )
        if blocks and are_blocks and len({block.kind for block in blocks}) <= 2 and _resampling(step, layers):
            return True
    return False


def is_a_level(stage: Part, layers: Layers) -> bool:
    """Whether several values enter it, or leave it."""
    numbers = stage.ranges[0]
    entering = {source for n in numbers for source, _ in layers.feeds(n) if source < stage.start}
    return len(entering) > 1 or sum(layers.last_use[n] >= stage.stop for n in numbers) > 1


def level_title(level: Part, layers: Layers) -> str:
    """After its place in a U, unless it changes the size of its images the other way."""
    place = level.name.partition(" ")[0].capitalize()
    before, after = _sides(level.start, layers)[0], _sides(level.stop - 1, layers)[1]
    if not (isinstance(before, int) and isinstance(after, int)):
        return f"{place} block"
    return (
        "Up block"
        if after > before
        else "Decoder block"
        if after < before and place == "Up"
        else f"{place} block"
    )


def halves_the_grid(block: Part, layers: Layers) -> bool:
    """Whether it concatenates branches, whose strides have halved the sides of the image, but for a border."""
    last = block.stop - 1
    if not block.children or block.copies > 1 or layers.kind(last) not in ("cat", "concat", "concatenate"):
        return False
    entering = {feed for n in block.ranges[0] for feed in layers.feeds(n) if feed[0] < block.start}
    before, after = _sides(max(entering, default=(last, 0))[0], layers)[1], _sides(last, layers)[1]
    halves = isinstance(before, int) and isinstance(after, int) and -1 <= before - 2 * after <= 2
    return halves and any(window_of(layers.entries[n]).stride == "stride 2" for n in block.ranges[0])


def _resampling(part: Part, layers: Layers) -> str:
    if part.name == "downsample" and part.copies == 1 and part.period <= 2 * _MOST_LAYERS:
        return "downsample"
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
