"""Gathers a long list of parts into stages: the levels of a U, or the stretches that work at one size."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Container, Hashable
from itertools import groupby, takewhile
from typing import TypeAlias

from modelviz.graphlib.base.wording import shared_start
from modelviz.render.picture.fold.interest import joins
from modelviz.render.picture.fold.layers import OUTPUT, Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.names import is_telling
from modelviz.render.picture.fold.words.titles import is_container

MANY_LAYERS, _MANY_BLOCKS = 24, 14
"""A list with fewer fits a page as it is."""

_MOST_IN_A_U, _FEW_IN_A_U = 40, 28
_LONG_STEM = 6

_Arrange: TypeAlias = Callable[[list[Part]], list[Part]]


def levels_of_a_u(
    parts: list[Part], layers: Layers, arrange: _Arrange, may_be_flat: bool
) -> list[Part] | None:
    """None unless skips, one inside another, join stretches that work at the same resolution.

    Levels of only a few parts each are left as they are, if the list `may_be_flat`.
    """
    if not _is_long(parts, layers):
        return None
    spans = _spans(parts, layers, whole_shape=False)
    starts = [parts[start].start for start, _, _ in spans]
    skipped = set()
    for index, (start, stop, size) in enumerate(spans):
        for use in set(layers.last_use[parts[start].start : parts[stop - 1].stop]):
            far = bisect_right(starts, use) - 1
            if far > index + 1 and spans[far][2] == size:
                skipped.add((index, far))
    nested = [(down, up) for down, up in skipped if any(a < down and up < b for a, b in skipped)]
    inside = parts[spans[0][0] : spans[-1][1]] if nested else ()
    if nested and may_be_flat and sum(not _follows(part, layers) for part in inside) <= _FEW_IN_A_U:
        return parts
    if not nested or 3 * len(spans) > len(parts):
        return parts if nested and may_be_flat and len(parts) < _MOST_IN_A_U else None
    down, up = max(nested)
    (first, end, _), (start, stop, size) = spans[-2:]
    steps = [
        [part.kind or layers.kind(part.start) for part in parts[at : at + end - first]]
        for at in (first, start)
    ]
    if steps[0] == steps[1]:  # what the last level has more is the head
        spans[-1] = start, start + end - first, size
    names = [
        f"down {index + 1}" if index <= down else f"up {index - up + 1}" if index >= up else "middle"
        for index in range(len(spans))
    ]
    return _gathered(parts, spans, names, arrange)


def in_stages(parts: list[Part], layers: Layers, is_a_figure: bool) -> list[Part]:
    """In a figure, a stage that holds no block would have only an invented name.

    So would one that holds a main part of the model.
    """
    has_blocks = any(part.children and not part.stands_for and joins(part, layers) for part in parts)
    is_flat = is_a_figure and not has_blocks and sum(not _follows(p, layers) for p in parts) < _MOST_IN_A_U
    has_a_whole = is_a_figure and any(
        part.copies == 1 and is_telling(part.name) and 6 * part.period > len(layers.entries) for part in parts
    )
    if is_flat or has_a_whole or not _is_long(parts, layers):
        return parts
    mostly_blocks = 2 * sum(bool(part.children) and not part.found for part in parts) > len(parts)
    spans = _spans(parts, layers, whole_shape=mostly_blocks)
    if not 3 <= len(spans) <= len(parts) / 2:
        return parts
    stems = [shared_start(part.name for part in parts[start:stop]).rstrip("_./") for start, stop, _ in spans]
    names = [
        stem if re.fullmatch(r"[A-Za-z]{3,}_?\d*", stem) and stems.count(stem) == 1 else f"stage {number}"
        for number, stem in enumerate(stems, 1)
    ]
    staged = _gathered(parts, spans, names, list)
    loose = {part for part in set(staged) - set(parts) if is_a_figure and not _is_one_row(part, layers)}
    freed = [each for part in staged for each in (part.children if part in loose else [part])]
    return freed if sum(not _follows(part, layers) for part in freed) <= _MOST_IN_A_U else staged


def _is_one_row(stage: Part, layers: Layers) -> bool:
    """Whether its parts are wired to each other, and it has a block to be called after."""
    if (steps := sum(not _follows(part, layers) for part in stage.children)) > 2 * _LONG_STEM:
        return True  # it would swamp the others
    starts = [part.start for part in stage.children]
    pieces = {start: {start} for start in starts}
    for number in stage.ranges[0]:
        for source, _ in layers.feeds(number):
            ends = [starts[bisect_right(starts, n) - 1] for n in (source, number)] * (source >= stage.start)
            if ends and pieces[ends[0]] is not pieces[ends[1]]:
                both = pieces[ends[0]] | pieces[ends[1]]
                pieces.update(dict.fromkeys(both, both))
    is_connected = len(pieces[stage.start]) == len(starts)
    return is_connected and (
        steps > _LONG_STEM or any(c.children and not c.stands_for for c in stage.children)
    )


def with_rows_gathered(parts: list[Part], layers: Layers) -> list[Part]:
    """Neighbours of one class that give one shape are a stage, although they are too unequal to be copies."""

    def key(part: Part) -> Hashable:
        is_numbered = (
            part.children
            and re.search(r"\d$", part.name)
            and not (part.stands_for or is_container(part.kind))
        )
        return (part.kind, str(layers.entries[part.stop - 1].result.outputs)) if is_numbered else part

    gathered: list[Part] = []
    for _, members in groupby(parts, key):
        first, *rest = row = list(members)
        is_tapped = max(layers.last_use[first.start : row[-1].start], default=0) >= row[-1].stop
        if rest and len(row) < len(parts) and not is_tapped:
            row = [
                Part(
                    f"{first.id} … {rest[-1].id}",
                    "stage",
                    first.start,
                    rest[-1].stop,
                    children=row,
                    found=True,
                    is_stage=True,
                )
            ]
        gathered += row
    return gathered


def without_lone_blocks(parts: list[Part], known: Container[Part], layers: Layers) -> list[Part]:
    """A block that was found only once or twice would need an invented name, so it is drawn as its parts.

    One that is mostly arithmetic stays, since that would swamp the layers around it.
    """
    found = [part for part in parts if part not in known]
    if sum(part.copies for part in found) > 2:
        return parts

    def is_lone(part: Part) -> bool:
        steps = [each for each in part.children if not _follows(each, layers)]
        working = sum(bool(each.children) or layers.weighs(each.start) for each in steps)
        return part in found and part.copies == 1 and 3 * working > len(steps)

    return [each for part in parts for each in (part.children if is_lone(part) else [part])]


def with_a_stem(parts: list[Part], layers: Layers) -> list[Part]:
    """Many convolutions and pools between a large model's input and its first block are one part."""

    def is_plain(part: Part) -> bool:
        is_a_layer = part.is_chain or not part.children
        family = layers.family(part.start)
        return is_a_layer and family != "input" and layers.feeds(part.start) == [(part.start - 1, 0)]

    run = list(takewhile(is_plain, parts[1:]))
    steps = [part for part in run if not _follows(part, layers)]
    if (
        len(steps) < _LONG_STEM
        or 4 * run[-1].stop > len(layers.entries)
        or "conv" not in layers.kind(run[0].start)
    ):
        return parts
    stem = Part(f"{run[0].id} … {run[-1].id}", "stem", run[0].start, run[-1].stop, children=run, found=True)
    return [parts[0], stem, *parts[len(run) + 1 :]]


def _is_long(parts: list[Part], layers: Layers) -> bool:
    blocks = sum(bool(part.children) and not part.stands_for for part in parts)
    return blocks >= _MANY_BLOCKS or sum(not _follows(part, layers) for part in parts) >= MANY_LAYERS


def _follows(part: Part, layers: Layers) -> bool:
    return not part.children and layers.entries[part.start].node.op.family in ("norm", "activation")


def _spans(parts: list[Part], layers: Layers, whole_shape: bool) -> list[tuple[int, int, Hashable]]:
    """Each stretch of `parts` that gives images of one size. What comes before and after the images is in none."""
    spans: list[tuple[int, int, Hashable]] = []
    sizes = [_size(part, layers, whole_shape) for part in parts]
    for index, (part, size) in enumerate(zip(parts, sizes)):
        op = layers.entries[part.start].node.op
        if spans and size == spans[-1][2]:
            spans[-1] = spans[-1][0], index + 1, size
        elif size is not None and (part.children or op.family == "pool" or "conv" in op.kind.lower()):
            start = index
            if spans:
                while start > spans[-1][1] and sizes[start - 1] == size:  # a resize, and the join after it
                    start -= 1
                spans[-1] = spans[-1][0], start, spans[-1][2]
            spans.append((start, index + 1, size))
    return spans


def _size(part: Part, layers: Layers, whole_shape: bool) -> Hashable:
    outputs = layers.entries[part.stop - 1].result.outputs
    shape = outputs[0].shape if outputs else None
    if shape is None or len(shape) < 4 or layers.kind(part.stop - 1) == OUTPUT:
        return None
    model = layers.report.model
    spatial = shape[2:] if (model.channels or model.dialect.policy.channels) == "first" else shape[1:-1]
    return None if all(size == 1 for size in spatial) else tuple(shape if whole_shape else spatial)


def _gathered(
    parts: list[Part], spans: list[tuple[int, int, Hashable]], names: list[str], arrange: _Arrange
) -> list[Part]:
    stages = []
    for (start, stop, _), name in zip(spans, names):
        first, last = parts[start], parts[stop - 1]
        stage = Part(f"{first.id} … {last.id}", name, first.start, last.stop, found=True, is_stage=True)
        stage.children = arrange(parts[start:stop])
        stages.append(stage if len(stage.children) > 1 else stage.children[0])
    return [*parts[: spans[0][0]], *stages, *parts[spans[-1][1] :]]
