"""From a `Report` to a `View`: decides which blocks are open."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.boxes import Views
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part, joined
from modelviz.render.picture.layout.column.columns import FRAME_PADDING
from modelviz.render.picture.layout.placing import effort, size_of
from modelviz.render.picture.view import Message, Options, View

PAGE = (900, 1400)
"""In px. Blocks open, level by level, while the picture fits."""

TALL_PAGE = (900, 2000)
"""A picture may grow to this to show the inside of a repeated block."""

_MOST_ON_A_PAGE = 400


class Limit(NamedTuple):
    """What a format can take. `boxes` spares making a view that `holds` would refuse."""

    boxes: int
    holds: Callable[[View], bool]
    reason: str


PLACES = 5000
LAYOUT = Limit(PLACES, lambda view: effort(view) <= PLACES, f"a layout's limit of {PLACES:,} boxes and bends")


def fold(report: Report, options: Options, limit: Limit = LAYOUT) -> View:
    with collector_paused():
        return _Folding(Outline(report, options), options, limit).view()


class _Folding:
    def __init__(self, outline: Outline, options: Options, limit: Limit) -> None:
        self.outline = outline
        self.options = options
        self.limit = limit
        self.views = Views(outline)
        focus = outline.focus
        self.levels: list[list[Part]] = []
        """The blocks that each further step of depth opens."""
        level = [focus] if focus and focus is not outline.root else outline.root.children
        skipped = options.depth is None and not options.unfold
        while level := [p for p in level if p.children and not p.opaque and not (skipped and p.stands_for)]:
            self.levels.append(level)
            level = [child for part in level for child in part.children]
        self.always = {
            part
            for part in outline.root.walk()
            if part.children
            and part is not outline.root
            and (outline.has_fault(part) or (focus and part.start <= focus.start and focus.stop <= part.stop))
        }

    def view(self) -> View:
        depth = self.options.depth
        if depth is None and not self.options.unfold:
            depth, opened = self._for_a_page()
        else:
            depth = len(self.levels) if depth is None else min(depth, len(self.levels))
            opened = self._to_depth(depth)
        merge = not self.options.unfold and not self._fits(opened, PAGE, merge=False)
        if view := self._within_limit(opened, merge):
            return view
        notice = f"folded further to stay within {self.limit.reason}; --focus shows one block"
        for fewer in self._further(depth):
            if view := self._within_limit(fewer, merge=True):
                break
        assert view, "the last try is a single box"
        return view._replace(notice=notice, messages=(*view.messages, Message("note", notice)))

    def _to_depth(self, depth: int) -> set[Part]:
        return self.always.union(*self.levels[:depth])

    def _for_a_page(self) -> tuple[int, set[Part]]:
        depth = 0
        while depth < len(self.levels) and self._fits(self._to_depth(depth + 1), PAGE):
            depth += 1
        opened = self._to_depth(depth)
        if (
            depth < len(self.levels)
            and self._count(opened) <= _MOST_ON_A_PAGE
            and not any(map(self.outline.has_fault, opened))
        ):
            _, height = size_of(self.views.view(opened, merge=True), Options())
            room = TALL_PAGE[0], TALL_PAGE[1] if height < TALL_PAGE[1] else height + PAGE[1] // 2
            shown = {part.kind for part in opened if part.copies > 1}
            for part, around in self._worth_showing(opened):
                wanted = part.kind not in shown and (part.copies > 1 or not opened)
                if wanted and self._fits(opened | around, room):
                    opened |= around
                    shown.add(part.kind)
            inside = {part for repeat in opened if repeat.copies > 1 for part in repeat.walk()}
            for level in self.levels[
                depth:
            ]:  # the repeated block is most of the model, so it gets what room is left
                if not self._fits(deeper := opened | inside.intersection(level), PAGE):
                    break
                opened = deeper
        return depth, opened

    def _worth_showing(self, opened: set[Part]) -> Iterator[tuple[Part, set[Part]]]:
        """Closed blocks, each with those around it: repeats first, and the kinds that make most of the model."""
        blocks = [part for level in self.levels for part in level]
        closed = [part for part in blocks if part not in opened]
        weights: dict[str, int] = {}
        for part in closed:
            weights[part.kind] = weights.get(part.kind, 0) + part.stop - part.start
        for part in sorted(closed, key=lambda p: (p.copies == 1, -weights[p.kind], p.start))[:12]:
            yield (
                part,
                {
                    b
                    for b in blocks
                    if b.start <= part.start and part.stop <= b.stop and b.period >= part.period
                },
            )

    def _count(self, opened: Collection[Part]) -> int:
        """The boxes that there would be, before any merge."""
        count, pending = 0, list(self.outline.root.children)
        while pending:
            part = pending.pop()
            if part in opened and not part.opaque:
                pending += part.children
            else:
                count += 1
        return count

    @cached_property
    def _least_width(self) -> float:
        """Many inputs side by side may be too wide already. That is no reason to keep blocks closed."""
        return size_of(self.views.view(self.always, merge=True), Options())[0] + 2 * FRAME_PADDING

    def _fits(self, opened: set[Part], page: tuple[int, int], merge: bool = True) -> bool:
        if self._count(opened) > _MOST_ON_A_PAGE:
            return False
        width, height = size_of(self.views.view(opened, merge), Options())
        return (width <= page[0] or width <= self._least_width) and height <= page[1]

    def _within_limit(self, opened: set[Part], merge: bool) -> View | None:
        if self._count(opened) > self.limit.boxes:
            return None
        view = self.views.view(opened, merge)
        return view if self.limit.holds(view) else None

    def _further(self, depth: int) -> Iterator[set[Part]]:
        """Ever smaller pictures. Blocks close, and then neighbours are bundled in the outline, faults last."""
        for fewer in range(depth, -1, -1):
            yield self._to_depth(fewer)
        root, has_fault = self.outline.root, self.outline.has_fault
        whole = {part: part.children for part in (root, *self.always)}
        sizes = [size * 10**power for power in range(8) for size in (2, 5, 10)]
        sizes = sizes[: next(i for i, size in enumerate(sizes) if size >= max(map(len, whole.values()))) + 1]
        for size in sizes:
            for part, children in whole.items():
                part.children = []
                for kept, stretch in groupby(
                    children, lambda child: child in self.always or has_fault(child)
                ):
                    neighbours = list(stretch)
                    part.children += neighbours if kept else _bundled(neighbours, size)
            yield self.always
        for size in (1, *sizes):
            root.children = _bundled(whole[root], size)
            yield set()


def _bundled(parts: list[Part], size: int) -> list[Part]:
    return [joined(parts[start : start + size], by_ends=True) for start in range(0, len(parts), size)]
