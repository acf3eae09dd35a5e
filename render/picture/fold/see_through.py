"""Finds the modules whose bounds would only hide a model's design, so that a figure draws their contents instead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property

from modelviz.graphlib.ir.model import Group
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.names import is_telling
from modelviz.render.picture.fold.words.titles import is_container

_LEAST_LANES = 3
_MOST_IN_AN_ENDING = 8


class SeeThrough:
    def __init__(self, layers: Layers, kept: Collection[str]) -> None:
        """The groups that are `kept` were asked for by name."""
        self._layers, self._groups, self._kept = layers, layers.report.model.groups, kept

    def holds_for(self, group: Group, numbers: range) -> bool:
        if group.id in self._kept or group.label or group.opaque:
            return False
        return group.id in self._levels or self._ends_a_sublayer(group, numbers)

    @cached_property
    def _levels(self) -> set[str]:
        """The levels of a U that is built by recursion, each inside the last, and the containers that they have."""
        groups, inner = self._groups, dict[str, str]()
        for group in groups.values():
            around = () if is_container(group.kind) else self._layers.path(group.parent)
            if outer := next((id for id in reversed(around) if groups[id].kind == group.kind), None):
                inner[group.id] = outer
        trees = {groups[id].kind for id, count in Counter(inner.values()).items() if count > 1}
        kinds = {groups[id].kind for id in inner} - trees
        levels = {id for id, group in groups.items() if group.kind in kinds}
        for id, group in groups.items():
            if group.parent in levels and is_container(group.kind) and not is_telling(group.name):
                levels.add(id)
        return levels

    def _ends_a_sublayer(self, group: Group, numbers: range) -> bool:
        """Whether it is handed a residual to add, and is named only for its place at the end."""
        layers = self._layers
        if len(numbers) > _MOST_IN_AN_ENDING or not group.parent or group.name != "output":
            return False
        entering = {source for n in numbers for source, _ in layers.feeds(n) if source < numbers.start}
        return len(entering) > 1 and any(layers.kind(n) == "add" for n in numbers)


def _as_written(parts: list[Part]) -> Iterator[Part]:
    """Without the blocks that were only found among them."""
    for part in parts:
        is_found = part.found and part.copies == 1 and not part.stands_for
        yield from _as_written(part.children) if is_found else [part]


def in_lanes(block: Part, layers: Layers) -> list[Part]:
    """A block that treats each of several values apart is one part for each. Any other block stays whole.

    Steps without weights may follow, which collect what the lanes give.
    """
    if block.copies > 1 or block.label or block.role or block.stands_for or block.opaque:
        return [block]
    lanes: list[list[Part]] = []
    taken: list[int] = []
    rest: list[Part] = []
    children = list(_as_written(block.children))
    for at, child in enumerate(children):
        sources = {n for number in range(child.start, child.stop) for n, _ in layers.feeds(number)}
        inside = [n for n in sources if block.start <= n < child.start]
        if not inside:
            lanes.append([])
            taken.append(min(sources, default=child.start))
        elif min(inside) < lanes[-1][0].start:
            if (
                any(map(layers.weighs, range(child.start, block.stop)))
                or 4 * (block.stop - child.start) > block.period
            ):
                return [block]
            rest = children[at:]
            break
        lanes[-1].append(child)
    if not _LEAST_LANES <= len(lanes) == len(set(taken)) or max(taken) >= block.start:
        return [block]
    if all(len(lane) == 1 for lane in lanes) or len({lane[-1].kind for lane in lanes} - {""}) > 1:
        return [block]
    return [
        Part(
            f"{block.id} lane {at}",
            block.name,
            lane[0].start,
            lane[-1].stop,
            block.kind,
            lane,
            level=block.level,
        )
        for at, lane in enumerate(lanes, 1)
    ] + rest
