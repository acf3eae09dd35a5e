"""Sorts blocks into the kinds that one inset can stand for."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import SQUEEZE_EXCITE, Part
from modelviz.render.picture.fold.twins import keeps_its_repeats, matched
from modelviz.render.picture.fold.words.differences import difference
from modelviz.render.picture.fold.words.titles import is_container

_LEAST_LAYERS = 4
_MOST_COMPARED = 8
_SHORTCUT = re.compile(r"\.(shortcut|downsample)\.")


@dataclass(eq=False)
class Kind:
    """Blocks of one class that are wired alike, and differ by a shortcut, a repeat's length or one more layer."""

    blocks: list[Part] = field(default_factory=list)
    """The one with the most layers comes first, and is drawn."""


class Kinds:
    def __init__(self, root: Part, layers: Layers) -> None:
        self._layers = layers
        self.times = dict.fromkeys(root.children, 1)
        """How many copies the repeats around each part make of it."""
        for part in root.walk():
            self.times.update(dict.fromkeys(part.children, self.times.get(part, 1) * part.copies))
        self.parent = {child: part for part in root.walk() for child in part.children}
        self._of: dict[Part, Kind] = {}
        self._twins: dict[Part, dict[int, int]] = {}
        """For each layer of a block, the one that is drawn for it."""
        known: dict[Hashable, list[Kind]] = {}
        blocks = filter(can_open, self.times)
        for block in sorted(blocks, key=lambda each: (-each.period, each.start)):
            kinds = known.setdefault((block.kind, block.label, block.role, block.crosses), [])
            for kind in kinds[-_MOST_COMPARED:]:
                if twins := self._twins_in(kind.blocks[0], block):
                    break
            else:
                kinds.append(kind := Kind())
                twins = {number: number for number in block.ranges[0]}
            self._twins[block] = twins
            kind.blocks.append(block)
            self._of[block] = kind

    def of(self, block: Part) -> Kind:
        return self._of[block]

    def is_once(self, kind: Kind) -> bool:
        block, *others = kind.blocks
        return not others and self.times[block] == block.copies == 1

    def _twins_in(self, fuller: Part, block: Part) -> dict[int, int] | None:
        """None if the two are not of one kind."""
        layers, theirs = self._layers, fuller.ranges[0]
        is_exact = is_container(block.kind) or layers.report.model.dialect.is_native
        if is_exact and block.period != fuller.period:
            return None
        twins = matched(block.ranges[0], theirs, layers)
        spare = _spare_copies(fuller, set(twins.values())) if twins and not is_exact else set()
        if twins is None or not keeps_its_repeats(fuller, twins, layers, spare):
            return None
        excites = (range(each.start, each.stop) for each in fuller.walk() if each.role == SQUEEZE_EXCITE)
        extra = set(theirs).difference(twins.values(), spare, *excites)
        weighted = (layers.entries[n].node.id for n in extra if layers.family(n) == "weights")
        on_a_shortcut = [bool(_SHORTCUT.search(id)) for id in weighted]
        return twins if on_a_shortcut.count(False) <= 1 else None

    def notes(self, kind: Kind) -> dict[int, str]:
        """For each layer of its fullest block, how the other blocks differ there."""
        fullest = kind.blocks[0]
        twins: dict[int, list[int]] = {number: [] for number in fullest.ranges[0]}
        copies = [copy for block in kind.blocks for copy in self._copies(block)]
        for copy in copies:
            for number, drawn in copy.items():
                twins[drawn].append(number)
        has = [(range(min(copy), max(copy) + 1), set(copy.values())) for copy in copies]
        notes = {
            number: difference(
                number,
                each,
                [copy for copy, drawn in has if number in drawn],
                [copy for copy, drawn in has if number not in drawn],
                self._layers,
            )
            for number, each in twins.items()
        }
        return {number: note for number, note in notes.items() if note}

    def counts(self, kind: Kind) -> dict[Part, str]:
        """For each repeat in its fullest block of which other blocks have fewer copies, words such as `2 to 4`."""
        drawn = [set(self._twins[block].values()) for block in kind.blocks]
        fewest = {
            part: min(sum(not has.isdisjoint(copy) for copy in part.ranges) for has in drawn)
            for part in _repeats_in(kind.blocks[0])
        }
        return {part: f"{least} to {part.copies}" for part, least in fewest.items() if least < part.copies}

    def _copies(self, block: Part) -> list[dict[int, int]]:
        """Each copy that it and the repeats around it make, as the layer that is drawn for each of its own."""
        copies, part = [self._twins[block]], block
        while part in self.parent:
            if part.lengths:
                later = (
                    {n: copy[part.twin_of(n)] for n in numbers if part.twin_of(n) in copy}
                    for numbers in part.ranges
                    for copy in copies
                )
                copies = list(filter(None, later))
            else:
                shifts = range(0, part.stop - part.start, part.period)
                copies = [
                    {n + shift: drawn for n, drawn in copy.items()} for shift in shifts for copy in copies
                ]
            part = self.parent[part]
        return copies


def _repeats_in(block: Part) -> list[Part]:
    return [part for child in block.children for part in child.walk() if part.copies > 1]


def _spare_copies(block: Part, matched: set[int]) -> set[int]:
    """The layers of the later copies in its repeats that have no twins at all."""
    later = (copy for part in _repeats_in(block) for copy in part.ranges[1:])
    return {number for copy in later if matched.isdisjoint(copy) for number in copy}


def can_open(part: Part) -> bool:
    """Whether there is enough in it for a drawing of its own."""
    is_plain = is_container(part.kind) and not any(child.children for child in part.children)
    is_small = part.period < _LEAST_LAYERS + is_plain and (part.copies == 1 or is_plain)
    return bool(part.children) and not (part.opaque or part.stands_for or is_small)
