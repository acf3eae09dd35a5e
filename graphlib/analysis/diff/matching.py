"""Decides which parts of two models are the same ones, and sets their `twin`.

Among the members of two groups that correspond, names that the author chose decide first, then what feeds a
layer, then the order. An automatic name decides nothing: inserting one layer renumbers the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from modelviz.graphlib.analysis.diff.alignment import Items, align
from modelviz.graphlib.analysis.diff.outline import Numbers, Outline, Part, mark_automatic


def match(old: Outline, new: Outline) -> None:
    mark_automatic(old, new)
    matcher = _Matcher(old, new)
    matcher.pair(old.root, new.root)
    while matcher.pending:
        matcher.members(*matcher.pending.pop())
    matcher.by_wiring(old.layers.values(), new.layers.values())  # layers that moved into or out of a block


class _Matcher:
    def __init__(self, old: Outline, new: Outline) -> None:
        self.old, self.new = old, new
        self.pending: list[tuple[Part, Part]] = []
        """Groups that correspond, whose members are still to be matched."""
        self._alignments: dict[tuple[Items, Items], list[tuple[int, int]]] = {}

    def pair(self, a: Part, b: Part) -> None:
        if a.repeat is not None or b.repeat is not None:
            if a.repeat is not None and b.repeat is not None:
                a.twin, b.twin = b, a
            for copy, other in zip(a.copies, b.copies):
                self.pair(copy, other)
        elif (a.entry is None) == (b.entry is None):
            a.twin, b.twin = b, a
            if a.entry is None:
                self.pending.append((a, b))

    def members(self, a: Part, b: Part) -> None:
        named = {part.name: part for part in a.members if not part.automatic}
        settled: dict[Part, int] = {}
        for part in b.members:
            if not part.automatic and (namesake := named.pop(part.name, None)):
                self.pair(namesake, part)
                settled[namesake] = settled[part] = len(settled)
        for part in self.by_wiring(a.members, b.members):
            assert part.twin
            settled[part.twin] = settled[part] = len(settled)
        if len(settled) < len(a.members) + len(b.members):
            self._by_order(a.members, b.members, settled)

    def by_wiring(self, olds: Iterable[Part], news: Iterable[Part]) -> list[Part]:
        """Pairs each free layer with the only one that looks the same and has the same inputs."""
        free: dict[Hashable, list[Part]] = {}
        for part in olds:
            if part.entry and part.entry.edges and not part.twin:
                free.setdefault(_wiring(part, self.old.layers.get), []).append(part)
        paired = []
        for part in news if free else ():
            if part.entry and not part.twin:
                candidates = free.get(_wiring(part, lambda id: self.new.layers[id].twin), [])
                if len(candidates) == 1:
                    self.pair(candidates.pop(), part)
                    paired.append(part)
        return paired

    def _by_order(self, olds: Sequence[Part], news: Sequence[Part], settled: dict[Part, int]) -> None:
        """The parts that are already `settled` stay in the sequences, as landmarks."""
        kinds = Numbers()
        a, b = (
            Items(
                tuple(~settled[part] if part in settled else part.likeness for part in parts),
                tuple(~settled[part] if part in settled else kinds[part.kind] for part in parts),
            )
            for parts in (olds, news)
        )
        if (a, b) not in self._alignments:  # the copies of a repeat all ask the same
            self._alignments[a, b] = align(a, b)
        for left, right in self._alignments[a, b]:
            if olds[left] not in settled:
                self.pair(olds[left], news[right])


def _wiring(layer: Part, in_old: Callable[[str], Part | None]) -> Hashable:
    assert layer.entry
    return layer.likeness, *((in_old(edge.source), edge.output, edge.slot) for edge in layer.entry.edges)
