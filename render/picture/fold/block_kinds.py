"""Sorts blocks into the kinds that one inset can stand for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.near_copies import matched
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.roles import SQUEEZE_EXCITE
from modelviz.render.picture.fold.words.differences import difference
from modelviz.render.picture.fold.words.titles import is_container

_LEAST_LAYERS = 4


@dataclass(eq=False)
class Kind:
    """Blocks of one class that hold the same kinds of block, and differ by at most one layer with weights."""

    blocks: list[Part] = field(default_factory=list)
    """The one with the most layers of its own comes first, and is drawn."""


class Kinds:
    def __init__(self, root: Part, layers: Layers) -> None:
        self._layers = layers
        self.times = dict.fromkeys(root.children, 1)
        """How many copies the repeats around each part make of it."""
        for part in root.walk():
            self.times.update(dict.fromkeys(part.children, self.times.get(part, 1) * part.copies))
        self._of: dict[Part, Kind] = {}
        known: dict[Hashable, list[Kind]] = {}
        blocks = filter(can_open, self.times)
        for block in sorted(blocks, key=lambda each: (-len(_own_layers(each)), each.period, each.start)):
            kinds = known.setdefault(self._outline(block), [])
            kind = next((each for each in kinds[:8] if self._resembles(block, each.blocks[0])), None)
            if kind is None:
                kinds.append(kind := Kind())
            kind.blocks.append(block)
            self._of[block] = kind

    def of(self, block: Part) -> Kind:
        return self._of[block]

    def _outline(self, block: Part) -> Hashable:
        inner = frozenset(each.role or each.kind for each in _own_parts(block) if each.children or each.role)
        return (
            block.kind,
            block.label,
            block.role,
            inner - {SQUEEZE_EXCITE, *(each.kind for each in _own_parts(block) if each.is_chain)},
        )

    def _resembles(self, block: Part, fuller: Part) -> bool:
        ours, theirs = _own_layers(block), _own_layers(fuller)
        twins = matched(ours, theirs, self._layers)
        excites = (range(each.start, each.stop) for each in _own_parts(fuller) if each.role == SQUEEZE_EXCITE)
        extra = set(theirs).difference((twins or {}).values(), *excites)
        allowed = 0 if is_container(block.kind) or self._layers.report.model.dialect.is_native else 1
        is_near = sum(self._layers.family(n) == "weights" for n in extra) <= allowed and (
            allowed or not extra
        )
        return twins is not None and bool(is_near)

    def notes(self, kind: Kind) -> dict[int, str]:
        """For each layer of its fullest block, how the other blocks differ there."""
        fullest = _own_layers(kind.blocks[0])
        twins: dict[int, list[int]] = {number: [] for number in fullest}
        copies = [copy for block in kind.blocks for copy in block.ranges * self.times[block]]
        for block in kind.blocks:
            for number, twin in (matched(_own_layers(block), fullest, self._layers) or {}).items():
                twins[twin] += [*block.copies_of(number)] * self.times[block]

        def lacking(numbers: list[int]) -> list[range]:
            return (
                []
                if len(numbers) == len(copies)
                else [each for each in copies if set(each).isdisjoint(numbers)]
            )

        return {
            number: difference(number, each, lacking(each), self._layers) for number, each in twins.items()
        }


def can_open(part: Part) -> bool:
    """Whether there is enough in it for a drawing of its own."""
    is_plain = is_container(part.kind) and not any(child.children for child in part.children)
    is_small = part.period < _LEAST_LAYERS + is_plain and (part.copies == 1 or is_plain)
    return bool(part.children) and not (part.opaque or part.stands_for or is_small)


def _own_parts(block: Part) -> Iterator[Part]:
    """What it holds, where a container counts as what that holds."""
    for child in block.children:
        if child.children and is_container(child.kind) and not child.role:
            yield from _own_parts(child)
        else:
            yield child


def _own_layers(block: Part) -> list[int]:
    parts = (
        part
        for part in _own_parts(block)
        if part.is_chain or part.role == SQUEEZE_EXCITE or not part.children
    )
    return [number for part in parts for number in range(part.start, part.stop)]
