"""Decides which links are drawn straight, and shows a view as its outermost boxes and frames."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from itertools import accumulate

from modelviz.render.picture.view import Box, Link, View, frames_around

HEAVY = 4
"""The work of a layer with weights. Any other does 1."""

_LONGEST_BRANCH = 16

MOST_REMEMBERED = 100
"""The search for a figure lays out the same small views again and again. This many boxes are small."""


class Paths:
    """Every box continues one of the boxes that feed it, so the view falls into paths."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.boxes = {box.id: box for box in view.boxes}
        self.around = frames_around(view)
        self.sources: dict[str, list[str]] = {id: [] for id in self.boxes}
        self._axes: dict[tuple[str, str], int] = {}
        """How many axes the value on each link has, less the batch and those of size 1. To a block, a map of
        one channel is an image like any other."""
        for link in view.links:
            self.sources[link.target].append(link.source)
            axes = sum(size != "1" for size in link.shape[1:])
            is_a_map = axes > 1 and link.shape[1] == "1" and self.boxes[link.target].shape == "block"
            self._axes[link.source, link.target] = axes + is_a_map
        self._summed = {link.source for link in view.links if self.boxes[link.target].title == "+"}
        self.fed: set[str] = set()
        """The boxes that depend on an input of the model, unlike a weight or a constant."""
        self._work: dict[str, list[float]] = {}
        """The most work on a way to each box: in the whole view, and since entering each frame around it."""
        self._before: dict[str, str | None] = {}
        before = self._before
        for id, box in self.boxes.items():
            before[id] = source = self._continued(box)
            is_a_gate = box.shape == "sign" and box.title != "+"  # its other side is no part of its path
            self._note_work(box, [source] if source and is_a_gate else self.sources[id])
        self.next: dict[str, str] = {}
        """For a box, the one after it on its path."""
        ahead: dict[str | None, tuple[int, float]] = {}
        for id in reversed(self.boxes):
            box, source = self.boxes[id], before[id]
            work = ahead.get(id, (0, 0))[1] + work_of(box) + 2 * box.output
            work += (box.shape == "block") / 64  # it outweighs a single layer
            if source is not None and (claim := (self._shared(source, id), work)) >= ahead.get(
                source, (0, 0)
            ):
                ahead[source], self.next[source] = claim, id
        self.head: dict[str, str] = {}
        """For each box, the first of its path."""
        totals: dict[str, float] = {}
        for id, box in self.boxes.items():
            head = self.head.setdefault(id, id)
            totals[head] = totals.get(head, 0) + work_of(box)
            if id in self.next:
                self.head[self.next[id]] = head
        ends = [id for id in self.boxes if id not in self.next]
        last = max(ends, key=lambda id: (self._rank(id), totals[self.head[id]]), default=None)
        self.main = [id for id in self.boxes if last is not None and self.head[id] == self.head[last]]
        """The path that does the most work, in order."""
        self._join_loose_ends()

    def _join_loose_ends(self) -> None:
        """A side path goes on from one that ends in its first box, so that a second stream is straight too."""
        main = set(self.main)
        for id in self.boxes:
            if self.head[id] == id and id not in main:
                ends = (s for s in self.sources[id] if s in self.fed and s not in self.next and s not in main)
                if end := next(ends, None):
                    self.next[end] = id
            if id in self.next:
                self.head[self.next[id]] = self.head[id]

    def _rank(self, end: str) -> tuple[bool, float]:
        whole = not self.sources[self.head[end]]
        return whole, self._work[end][0] + 2 * self.boxes[end].output

    def _note_work(self, box: Box, sources: list[str]) -> None:
        work = [0.0] * (len(self.around[box.id]) + 1)
        for source in sources:
            for level in range(self._shared(source, box.id) + 1):
                work[level] = max(work[level], self._work[source][level])
        self._work[box.id] = [each + work_of(box) for each in work]

    def _continued(self, box: Box) -> str | None:
        """Attention and recurrence continue their first input. Others keep to their frame, size and work."""
        id, sources = box.id, self.sources[box.id]
        sources = [source for source in sources if source in self.fed] or sources
        if box.is_input or self.fed.intersection(sources):
            self.fed.add(id)
        if len(sources) < 2:
            return next(iter(sources), None)
        if (
            box.shape == "sign" and box.title == "+" and len(sources) == 2
        ):  # a residual sum continues its branch
            for branch, skip in sources, sources[::-1]:
                if self._comes_from(branch, skip):
                    return branch
        axes = {source: self._axes[source, id] for source in sources}
        if box.family == "norm" or (box.shape == "block" and box.family in ("attention", "recurrent")):
            sources = [
                source for source in sources if axes[source] > 1
            ] or sources  # a vector only conditions it
        if box.family in ("attention", "recurrent"):
            inner = (s for s in sources if not self.boxes[s].is_input and axes[s] >= axes[sources[0]])
            return next(inner, sources[0])
        ranks = {s: (level := self._shared(s, id), axes[s], self._work[s][level]) for s in sources}
        best = [source for source in ranks if ranks[source] == max(ranks.values())] if len(ranks) < 20 else []
        if len(best) > 2:
            return best[len(best) // 2]  # the middle of a fan
        return max(ranks, key=lambda source: (ranks[source], source in self._summed))

    def _comes_from(self, id: str, source: str) -> bool:
        """Whether `source` is a few boxes back on the way that it continues."""
        way = accumulate(range(_LONGEST_BRANCH), lambda box, _: self._before.get(box) or "", initial=id)
        return source in way

    def _shared(self, a: str, b: str) -> int:
        """How many frames hold both."""
        ours, theirs = self.around[a], self.around[b]
        return len(ours) if ours is theirs else sum(x == y for x, y in zip(ours, theirs))


_remembered = lru_cache(maxsize=256)(Paths)


def paths_of(view: View) -> Paths:
    return (_remembered if len(view.boxes) <= MOST_REMEMBERED else Paths)(view)


def work_of(box: Box) -> float:
    if box.shape == "fork":
        return 0.5
    if box.shape == "sign":
        return 1.125  # of two paths with equal work, the one that others join is the main one
    return HEAVY if box.family in ("weights", "attention", "recurrent") else 1.5 if box.is_input else 1


class Members:
    """A view's outermost boxes and frames, and how they feed each other."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.paths = paths = paths_of(view)
        self.of = {id: (*around, id)[0] for id, around in paths.around.items()}
        """For each box, itself or the outermost frame around it."""
        self.all = list(dict.fromkeys(self.of.values()))
        self.main = list(dict.fromkeys(self.of[id] for id in paths.main))
        self.links = [link for link in view.links if self.of[link.source] != self.of[link.target]]

    @cached_property
    def into(self) -> dict[str, list[Link]]:
        into: dict[str, list[Link]] = {member: [] for member in self.all}
        for link in self.links:
            into[self.of[link.target]].append(link)
        return into

    @cached_property
    def out_of(self) -> dict[str, list[Link]]:
        out_of: dict[str, list[Link]] = {member: [] for member in self.all}
        for link in self.links:
            out_of[self.of[link.source]].append(link)
        return out_of

    @cached_property
    def _boxes(self) -> dict[str, list[Box]]:
        boxes: dict[str, list[Box]] = {member: [] for member in self.all}
        for box in self.view.boxes:
            boxes[self.of[box.id]].append(box)
        return boxes

    def boxes(self, members: Iterable[str]) -> list[Box]:
        return [box for member in members for box in self._boxes[member]]

    def connected(self, members: Collection[str]) -> list[list[str]]:
        """`members` in groups that no link joins, each in order."""
        group: dict[str, str] = {}
        wanted = set(members)
        for first in members:
            pending = [first]
            while pending:
                if (member := pending.pop()) in wanted and member not in group:
                    group[member] = first
                    pending += (self.of[link.source] for link in self.into[member])
                    pending += (self.of[link.target] for link in self.out_of[member])
        groups: dict[str, list[str]] = {}
        for member in members:
            groups.setdefault(group[member], []).append(member)
        return list(groups.values())

    def part(self, members: Iterable[str]) -> View:
        """The view of these members alone."""
        wanted = set(members)
        ids = {box.id for box in self.boxes(wanted)}
        frames = {frame for id in ids for frame in self.paths.around[id]}
        boxes = []
        for box in self.view.boxes:
            if box.id in ids:
                fed = self.paths.fed
                cut_off = box.id in fed and ids.isdisjoint(fed.intersection(self.paths.sources[box.id]))
                boxes.append(box._replace(is_input=True) if cut_off else box)
        return self.view._replace(
            boxes=tuple(boxes),
            frames=tuple(frame for frame in self.view.frames if frame.id in frames),
            links=tuple(link for link in self.view.links if link.source in ids and link.target in ids),
        )

    def inside(self, frame: str) -> View:
        """The view of what an outermost frame holds."""
        view = self.part([frame])
        return view._replace(
            boxes=tuple(box._replace(frame=None) if box.frame == frame else box for box in view.boxes),
            frames=tuple(f._replace(parent=None) if f.parent == frame else f for f in view.frames[1:]),
        )
