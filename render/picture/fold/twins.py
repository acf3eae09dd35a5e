"""Pairs the layers of two blocks that are nearly equal, by what they are and how they are wired."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Hashable
from functools import cache

from modelviz.graphlib.base.wording import shared_start
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.names import uncalled
from modelviz.render.picture.fold.words.operations import operation_of, window_of
from modelviz.render.picture.fold.words.titles import is_container

_OUTSIDE, _NOWHERE = -1, -2
"""Where a value comes from, if not from a layer of the block."""

_TRIES_PER_LAYER = 30
_MOST_BYPASSED = 500
"""In a larger block, the search for what to bypass would take too long."""


def matched(lesser: range, fuller: range, layers: Layers) -> dict[int, int] | None:
    """For each of the `lesser` layers, its twin among the `fuller`.

    None unless bypassing the layers that are left over turns the fuller block into the lesser.
    """
    if len(lesser) != len(fuller) > _MOST_BYPASSED:
        return None

    @cache
    def by_kind(number: int) -> Hashable:
        entry, family = layers.entries[number], layers.family(number)
        if family in ("norm", "activation"):
            return family
        group = layers.report.model.groups.get(entry.node.group or "")
        owner = group.kind if group and family == "weights" and not is_container(group.kind) else ""
        name = operation_of(entry, with_options=False)[0].replace("Global", "Adaptive")
        return name, entry.node.label, window_of(entry).is_pointwise, owner

    @cache
    def by_name(number: int) -> Hashable:
        name = re.search(r"[^.]*(\.\d+)?$", uncalled(layers.entries[number].node.id))
        return by_kind(number), name and layers.weighs(number) and name[0]

    ends = ([layers.entries[n].node.id for n in (each[0], each[-1])] for each in (lesser, fuller))
    stems = [shared_start(ids).rpartition(".")[0] for ids in ends]

    def by_path(number: int) -> Hashable:
        path = uncalled(layers.entries[number].node.id.removeprefix(stems[number in fuller]))
        return by_kind(number), layers.weighs(number) and path

    keys = (by_name, by_kind) if len(lesser) == len(fuller) else (by_path, by_name, by_kind)
    return next(filter(None, (_search(lesser, fuller, layers, key) for key in keys)), None)


def keeps_its_repeats(
    fuller: Part, twins: dict[int, int], layers: Layers, spare: Container[int] = ()
) -> bool:
    """Whether the other block has every copy of the repeats in `fuller` but the `spare`, with the same windows.

    Only the first copy of those is drawn, so there is no box on which to note a difference.
    """
    windows = {twin: window_of(layers.entries[number]) for number, twin in twins.items()}
    repeats = (part for child in fuller.children for part in child.walk() if part.copies > 1)
    return all(
        windows.get(n) == window_of(layers.entries[n])
        for part in repeats
        for n in range(part.start, part.stop)
        if n not in spare
    )


def _search(
    lesser: range, fuller: range, layers: Layers, key: Callable[[int], Hashable]
) -> dict[int, int] | None:
    """Takes the earliest twin for each layer in turn, and goes back when a later layer finds none."""
    twins: dict[int, int] = {}
    taken: set[int] = set()
    candidate = fuller.start
    is_plain = len(lesser) == len(fuller) or layers.take_one_each(fuller)
    for _ in range(_TRIES_PER_LAYER * len(fuller)):
        if (number := lesser.start + len(twins)) == lesser.stop:
            return twins
        if fuller.stop - candidate < lesser.stop - number:
            if not twins:
                break
            taken.remove(candidate := twins.popitem()[1])
        elif key(number) == key(candidate):
            wanted = {twins.get(source, _OUTSIDE) for source, _ in layers.feeds(number)}
            origins = [_origins(source, fuller, taken, layers) for source, _ in layers.feeds(candidate)]
            is_wired = wanted <= set().union(*origins) and all(each & {*wanted, _NOWHERE} for each in origins)
            is_pooled_alike = is_plain or _is_pooled(number, layers) == _is_pooled(candidate, layers)
            if is_wired and is_pooled_alike:
                twins[number] = candidate
                taken.add(candidate)
        candidate += 1
    return None


def _is_pooled(number: int, layers: Layers) -> bool:
    """Whether it is a convolution of images that are one pixel, as in a squeeze-excite."""
    outputs = layers.entries[number].result.outputs if "conv" in layers.kind(number) else ()
    return any(set((value.shape or ())[2:]) == {1} for value in outputs)


def _origins(source: int, block: range, taken: set[int], layers: Layers) -> set[int]:
    """What a value could be, once the layers that are no twins are bypassed.

    What such layers make from nothing, as a position bias, another block may lack or be handed.
    """
    found, seen, pending = set[int](), {source}, [source]
    while pending:
        number = pending.pop()
        if number in taken or number not in block:
            found.add(number if number in taken else _OUTSIDE)
        elif sources := {each for each, _ in layers.feeds(number)}:
            pending += sources - seen
            seen |= sources
        else:
            found |= {_OUTSIDE, _NOWHERE}
    return found
