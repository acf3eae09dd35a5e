"""Finds what has to open so that each level of a pyramid or a U is in sight, with its own skip."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from modelviz.render.picture.fold.interest import scales
from modelviz.render.picture.fold.layers import OUTPUT, Layers
from modelviz.render.picture.fold.parts import Part

_LEAST_LEVELS, _MOST_LEVELS = 3, 6


def cuts_along_levels(blocks: Sequence[Part], layers: Layers, of_one_size: bool) -> Iterator[set[Part]]:
    """The blocks that hold or take several levels. Those may be `of_one_size`, as a transformer's are."""
    once = sorted((b for b in blocks if b.copies == 1 and not b.is_stage), key=lambda block: block.start)
    around_a_neck: set[Part] = set()
    if neck := next((block for block in once if len(scales(block, layers)) >= _LEAST_LEVELS), None):
        sources = scales(neck, layers)
        yield (around_a_neck := {block for block in blocks if block.holds(neck) or _held(block, sources) > 1})
    tapped = (taps for block in once if _LEAST_LEVELS <= len(taps := _taps(block, layers)) <= _MOST_LEVELS)
    if of_one_size and (sources := next(tapped, [])):
        yield around_a_neck | {b for b in blocks if _held(b, sources) > 1 or _taken(b, sources, layers) > 2}


def _taps(block: Part, layers: Layers) -> list[int]:
    """Its layers that later ones take, if each is the end of another of its blocks or follows one."""
    taps = [
        n
        for n in block.ranges[0]
        if layers.last_use[n] >= block.stop and layers.kind(layers.last_use[n]) != OUTPUT
        if any((value.rank or 0) > 2 for value in layers.entries[n].result.outputs[:1])
    ]
    return taps if 4 * block.period > len(layers.entries) else []


def _held(block: Part, sources: Collection[int]) -> int:
    return sum(block.start <= source < block.stop for source in sources)


def _taken(block: Part, sources: Collection[int], layers: Layers) -> int:
    if block.start <= max(sources):
        return 0
    return len({n for number in range(block.start, block.stop) for n, _ in layers.feeds(number)} & {*sources})
