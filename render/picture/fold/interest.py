"""Which blocks a reader most wants to see the inside of."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.layers import SPLITS, Layers
from modelviz.render.picture.fold.parts import ATTENTIONS, Part
from modelviz.render.picture.fold.words.operations import window_of
from modelviz.render.picture.fold.words.titles import is_container

_BACKBONE = lazy_pattern(r"(?<![a-z])(backbone|trunk|pretrained)(?![a-z])", re.IGNORECASE)
_LARGE, _LEAST_HEAD = 40, 8
_STOCK, _BRANCHING = 0.1, 4
"""What a block's interest is multiplied by."""


def is_a_backbone(part: Part, layers: Layers) -> bool:
    """By its name, unless it is all that the model has, or also holds a neck that takes several of its scales."""
    if not (part.children and _BACKBONE.search(part.name)) or _is_all(part.stop - part.start, layers):
        return False
    return len(scales(part.children[-1], layers)) < 3 and not holds_a_backbone(part, layers)


def holds_a_backbone(part: Part, layers: Layers) -> bool:
    """Whether it is a neck that keeps one as a small enough part of itself."""
    own = (c for c in part.children if c.children and _BACKBONE.fullmatch(c.name))
    is_small = any(4 * each.period < 3 * part.period for each in own)
    return is_small and joins(part, layers) > 0


def _is_all(count: int, layers: Layers) -> bool:
    return len(layers.entries) - count < _LEAST_HEAD


def branches(part: Part, layers: Layers) -> bool:
    """Whether three paths or more meet in one of its own layers."""
    starts = [child.start for child in part.children]
    own = (
        child.start for child in part.children if not child.children and layers.family(child.start) == "shape"
    )
    return any(len({bisect_right(starts, source) for source, _ in layers.feeds(n)}) > 2 for n in own)


def is_partial(part: Part, layers: Layers) -> bool:
    """Whether it splits a value, and a part passes some of its layers by to be joined to what they give."""
    own = [child.start for child in part.children if not child.children]
    ends = (layers.last_use[n] for n in own if layers.kind(n) in SPLITS)
    return any(end in own and layers.family(end) == "shape" and len(layers.feeds(end)) > 1 for end in ends)


def joins(part: Part, layers: Layers) -> int:
    """How many paths end in another, among its own layers."""
    own = () if part.stands_for else (child.start for child in part.children if not child.children)
    return sum(len(layers.feeds(number)[1:]) for number in own)


def is_residual(part: Part, layers: Layers) -> bool:
    """Whether it ends in a sum of two paths, and is not most of the model."""
    last = part.ranges[0][-1]
    last -= layers.family(last) == "activation"
    is_a_sum = layers.kind(last) == "add" and len(layers.feeds(last)) == 2
    is_own = any(child.start == last and not child.children for child in part.children)
    return is_a_sum and is_own and 2 * part.period < len(layers.entries)


def is_unusual(part: Part, layers: Layers) -> bool:
    """Whether attention or an MLP holds what a reader would not expect under that name.

    That is a pool, a convolution over neighbours or additive scores in attention, or a gate with weights after a split.
    """
    numbers = part.ranges[0]
    if part.role in ATTENTIONS:
        kernels = (window_of(layers.entries[n]).kernel for n in numbers)
        softmax = next((n for n in numbers if layers.kind(n) == "softmax"), numbers.start)
        is_additive = any(layers.kind(n) == "leakyrelu" for n in range(numbers.start, softmax))
        pools = any("pool" in layers.kind(n) for n in numbers)
        return pools or is_additive or any(kernel.strip("1×") for kernel in kernels)
    split = next((n for n in numbers if layers.kind(n) in SPLITS), numbers.stop)
    return bool(part.role) and sum(layers.family(n) == "weights" for n in range(split, numbers.stop)) > 1


def is_bookkeeping(part: Part, layers: Layers) -> bool:
    """Whether it picks among values, as by the labels of its inputs, more than it computes with weights."""
    inside = {n for each in part.walk() if each.stands_for == "arithmetic" for n in each.ranges[0]}
    numbers = [n for n in part.ranges[0] if n not in inside]
    picks = sum(layers.kind(n) in ("where", "masked_fill", "index_put", "setitem") for n in numbers)
    return picks > max(2, sum(layers.family(n) == "weights" and bool(layers.feeds(n)) for n in numbers))


def scales(block: Part, layers: Layers) -> list[int]:
    """The layers that feed a block with images, one for each size."""
    feeds = (
        feed for n in range(block.start, block.stop) for feed in layers.feeds(n) if feed[0] < block.start
    )
    shapes = ((n, value.shape) for n, i in feeds for value in layers.entries[n].result.outputs[i : i + 1])
    return list({s[2]: n for n, s in shapes if s and len(s) > 3 and s[2] != 1}.values())


def are_twins(one: Part, other: Part, layers: Layers) -> bool:
    """Whether they are what an encoder and its decoder are each made of."""
    first, second = sorted((one, other), key=lambda part: part.start)
    places = (f"{part.kind} {layers.entries[part.start].node.id}".lower() for part in (first, second))
    return (
        all(word in place for word, place in zip(("encoder", "decoder"), places))
        and first.stop <= second.start
    )


class Interest:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers

    def factor(self, part: Part) -> float:
        """A block that branches counts for more than its size, and one of a stock backbone for less."""
        if self._layers.report.model.dialect.is_native:
            return 1
        is_a_design = branches(part, self._layers) and (not part.found or part.is_named or part.copies > 1)
        return (_STOCK if self.is_stock(part) else 1) * (_BRANCHING if is_a_design else 1)

    def is_stock(self, part: Part) -> bool:
        """Whether it is in a backbone, or in a large block that the author took from a library."""
        if part.is_called_again and part.found:
            part = max(part.children, key=lambda child: child.period)
        around = self._layers.path(self._layers.entries[part.start].node.group)
        last = self._layers.path(self._layers.entries[part.stop - 1].node.group)
        is_inside = any(id in self._stock or id in self._borrowed for id in around if id in last)
        return is_inside and len(scales(part, self._layers)) < 3  # a neck is often kept with the backbone

    def is_borrowed(self, part: Part) -> bool:
        return part.id in self._borrowed

    @cached_property
    def _borrowed(self) -> set[str]:
        """The image encoder that a model begins with, if the rest has no block from the files that define it."""
        layers, groups = self._layers, self._layers.report.model.groups
        weighted = [entry for entry in layers.entries if entry.node.op.family == "weights"]
        if not (weighted and "conv" in weighted[0].node.op.kind.lower()):
            return set()
        paths = [layers.path(entry.node.group) for entry in weighted]
        for id in paths[0]:
            rest = [path for path in paths if id not in path]
            if min(len(rest), len(paths) - len(rest)) < _LEAST_HEAD or not groups[id].defined_in:
                continue
            inside = (each for path in paths if id in path for each in path[path.index(id) :])
            own, others = (
                {groups[each].defined_in for each in ids if not is_container(groups[each].kind)}
                for ids in (inside, {each for path in rest for each in path})
            )
            if own and others and own.isdisjoint(others):
                return {id}
        return set()

    @cached_property
    def _stock(self) -> set[str]:
        """All the layers of a library's block are placed at the user's one line that calls it."""
        model = self._layers.report.model
        places: dict[str, list[Location | None]] = {}
        for entry in () if model.dialect.is_native else self._layers.entries:
            for id in self._layers.path(entry.node.group):
                places.setdefault(id, []).append(entry.node.location)

        def is_a_librarys(id: str) -> bool:
            call = model.groups[id].location
            return bool(
                len(places[id]) >= _LARGE and call and set(places[id]) == {call} and is_users(call.file)
            )

        parts = (id for id in places if not _is_all(len(places[id]), self._layers))
        stock = {id for id in parts if _BACKBONE.search(model.groups[id].name) or is_a_librarys(id)}
        named = (id for id in stock if _BACKBONE.search(model.groups[id].name))
        return stock - {model.groups[id].parent for id in named}  # what holds the backbone holds a neck too
