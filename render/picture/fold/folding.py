"""From a `Report` to a `View`: decides which blocks are open."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.interest import Interest, are_twins
from modelviz.render.picture.fold.only import cut_out
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part, joined
from modelviz.render.picture.fold.pyramids import cuts_along_levels
from modelviz.render.picture.fold.views import Views
from modelviz.render.picture.fold.words.legend import legend_of
from modelviz.render.picture.fold.words.titles import give_titles, kind_of
from modelviz.render.picture.layout.column.columns import FRAME_PADDING
from modelviz.render.picture.layout.ladder import u_of
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.placing import (
    COMPACT_HEIGHT,
    DETAILED_HEIGHT,
    breaks,
    effort,
    size_of,
    tears_a_block,
)
from modelviz.render.picture.view import Message, Options, View, frames_around

if TYPE_CHECKING:
    from modelviz.render.picture.fold.insets import Insets

_PAGES = {"detailed": (1400, DETAILED_HEIGHT), "compact": (900, COMPACT_HEIGHT)}
"""Heights in px. Blocks open level by level within the first, and the model's own block within the second."""

_RIBBON, _NARROW = 2, 350
"""A picture is a ribbon if it is this many times as tall as it is wide, and as a column of a paper is.

A detailed one may be twice as tall.
"""

_MOST_FRAMES_DEEP = 2
_MOST_IN_A_LESSER_BLOCK = 10
_MOST_ON_A_PAGE = 400
_MOST_BUNDLES = 100
"""Of bundles that hold faults. Each lists a few, so more would only be slower."""


class Limit(NamedTuple):
    """What a format can take. `boxes` spares making a view that `holds` would refuse."""

    boxes: int
    holds: Callable[[View], bool]
    reason: str


PLACES = 5000
LAYOUT = Limit(PLACES, lambda view: effort(view) <= PLACES, f"a layout's limit of {PLACES:,} boxes and bends")


def fold(report: Report, options: Options, limit: Limit = LAYOUT) -> View:
    with collector_paused():
        report, options = cut_out(report, options)
        view = _Folding(Outline(report, options), options, limit).view()
        return view._replace(legend=legend_of(view)) if options.legend else view


class _Folding:
    def __init__(self, outline: Outline, options: Options, limit: Limit) -> None:
        self.outline = outline
        self.options = options
        self.limit = limit
        self.views = Views(outline, options)
        upright = options.direction == "top-down"
        self._page = Options(
            style=options.style, layout=options.layout, width=options.width if upright else None
        )
        """Both directions are folded for a top-down page."""
        self._short, self._tall = _PAGES[options.style]
        self._sizes: dict[tuple[frozenset[Part], bool], tuple[float, float]] = {}
        focus = outline.focus
        self.levels: list[list[Part]] = []
        """The blocks that each further step of depth opens."""
        level = [part for part in focus if part is not outline.root] or outline.root.children
        skipped = options.depth is None and not options.unfold
        while level := [p for p in level if p.children and not p.opaque and not (skipped and p.stands_for)]:
            self.levels.append(level)
            level = [child for part in level for child in part.children]
        self.always = {
            part
            for part in outline.root.walk()
            if part.children
            and part is not outline.root
            and (outline.has_fault(part) or any(part.holds(each) for each in focus))
        }

    def view(self) -> View:
        depth = self.options.depth
        if depth is None and not self.options.unfold:
            depth, opened = self._for_a_page()
            if (view := self._with_insets(opened)) and self.limit.holds(view):
                return view
            if self.options.direction == "left-right" and self._count(opened) <= _MOST_ON_A_PAGE:
                opened = self._for_rows(opened)
        else:
            depth = len(self.levels) if depth is None else min(depth, len(self.levels))
            opened = self._to_depth(depth)
        merge = not self.options.unfold and (
            self.options.style == "compact" or not self._fits(opened, self._short, merge=False)
        )
        if view := self._within_limit(opened, merge):
            return view
        notice = f"folded further to stay within {self.limit.reason}; --focus shows one block"
        for fewer in self._further(depth):
            if self._count(fewer) <= self.limit.boxes:
                give_titles(self.outline.root, self.outline.layers)  # for the new bundles
            if view := self._within_limit(fewer, merge=True):
                break
        assert view, "the last try is a single box"
        return view._replace(notice=notice, messages=(*view.messages, Message("note", notice)))

    def _with_insets(self, opened: set[Part]) -> View | None:
        """If that was asked for, or if a picture with these blocks open would be a poorer one."""
        options = self.options
        if options.format == "html" or options.focus:
            return None
        if self.views.frameless:
            has_room = self.views.captions.is_a_figure and options.direction == "top-down" and not self.always
            return self._insets(settled=opened).view() if has_room else None
        if options.layout == "insets":
            return self._insets().view()
        is_native, is_compact = self.outline.layers.report.model.dialect.is_native, options.style == "compact"
        may_help = options.layout == "auto" and (
            not is_native or (is_compact and options.direction == "top-down")
        )
        if not may_help or self.always or self._count(opened) > _MOST_ON_A_PAGE:
            return None
        plain = self.views.view(opened, merge=True)
        if options.direction == "left-right":
            is_torn = tears_a_block(self.views.view(self._for_rows(opened), merge=True), options)
            return self._insets().view() if is_torn else None
        if is_native and u_of(Members(plain)):
            return None
        insets = self._insets()
        view = insets.view()
        if not view and self.views.captions.is_a_figure and insets.opened > opened:
            return self.views.view(insets.opened, merge=True)
        is_shown = all if is_compact and not is_native else any
        shows_more = not all(is_shown(block in opened for block in kind.blocks) for kind in insets.important)
        if is_compact and not is_native:  # what recurs is better drawn once than opened in some places
            shows_more |= any(
                len(kind.blocks) > 1 or kind.blocks[0] not in opened for kind in insets.recurring
            )
            shows_more |= any(opened.isdisjoint(kind.blocks) for kind in insets.notable)
        width, height = size_of(plain, self._page, in_columns=is_native)
        is_a_ribbon = height > _RIBBON * (1 if is_compact else 2) * max(width, _NARROW)
        is_deep = max(map(len, frames_around(plain).values()), default=0) > _MOST_FRAMES_DEEP + (
            not is_compact
        )
        is_too_large = is_compact and not is_native and (width > insets.page.width or height > self._short)
        return view if is_a_ribbon or shows_more or is_deep or is_too_large else None

    def _insets(self, settled: set[Part] | None = None) -> Insets:
        from modelviz.render.picture.fold.insets import Insets
        from modelviz.render.picture.fold.overview import Page

        page = Page.of(self._page._replace(direction=self.options.direction, width=self.options.width))
        return Insets(self.views, self.options, page, self.always, settled)

    def _to_depth(self, depth: int) -> set[Part]:
        return self.always.union(*self.levels[:depth])

    def _for_a_page(self) -> tuple[int, set[Part]]:
        if pyramid := self._as_a_pyramid():
            return 0, pyramid
        self._leave_out_the_stock()
        depth = 0
        while depth < len(self.levels) and self._fits(self._to_depth(depth + 1), self._short):
            depth += 1
        opened = self._to_depth(depth)
        if depth == len(self.levels) or self._count(opened) > _MOST_ON_A_PAGE:
            return depth, opened
        has_error = any(map(self.outline.has_fault, opened))
        if has_error or u_of(Members(self.views.view(opened, merge=True))):  # that is what it has to show
            return depth, opened
        return depth, self._with_its_own_blocks(opened)

    def _leave_out_the_stock(self) -> None:
        """A stock backbone stays closed in the levels, so that there is room for what is the model's own."""
        interest = Interest(self.outline.layers)
        own = [[part for part in level if not interest.is_stock(part)] for level in self.levels]
        if not self.options.focus and any(
            part.period > _MOST_IN_A_LESSER_BLOCK for level in own for part in level
        ):
            self.levels = [level for level in own if level]

    def _for_rows(self, opened: set[Part]) -> set[Part]:
        """The plain blocks inside a residual block close, if that saves breaking it across rows."""
        layers = self.outline.layers

        def has_residual(block: Part) -> bool:
            joins = (c.start for c in block.children if not c.children and len(layers.feeds(c.start)) > 1)
            return any(map(layers.is_residual, joins))

        residual = set(filter(has_residual, opened))
        plain = {
            block
            for block in opened - residual - self.always
            if not any(child.children for child in block.children) and any(r.holds(block) for r in residual)
        }
        if not plain or self.options.focus:
            return opened
        return min(opened, opened - plain, key=lambda each: breaks(self.views.view(each, True), self.options))

    def _as_a_pyramid(self) -> set[Part] | None:
        """A block that takes images of several sizes, as an FPN or a U's decoder does, opens without its frame."""
        if self.options.layout != "auto" or self.options.focus:
            return None
        blocks, is_a_figure = (
            [part for level in self.levels for part in level],
            self.views.captions.is_a_figure,
        )
        for cut in cuts_along_levels(blocks, self.outline.layers, of_one_size=is_a_figure):
            opened = self.always | cut
            if self._count(opened) > _MOST_ON_A_PAGE or any(block.copies > 1 for block in cut):
                continue
            self.views.frameless = cut
            u = u_of(Members(self.views.view(opened, merge=True)))
            # Each head would take a line from every level.
            has_heads = u and len(u.foot) > 3 and is_a_figure
            if u and not has_heads and self._fits(opened, self._tall):
                return opened
            self.views.frameless = ()
            self._sizes.clear()
        return None

    def _with_its_own_blocks(self, opened: set[Part]) -> set[Part]:
        """Opens one of the blocks that make most of the model, and then one of each smaller kind that recurs."""
        blocks = [part for level in self.levels for part in level]
        height = self._size(opened)[1]
        room = self._tall if height < self._tall else height + self._short // 2

        def showing(parts: list[Part]) -> set[Part]:
            return opened | {block for block in blocks for part in parts if block.holds(part)}

        kinds = _kinds(self.outline, blocks)[:8]
        recurs = any(count > 1 for _, count in kinds)
        for index, (parts, count) in enumerate(kinds):
            first = parts[0]
            if not opened.isdisjoint(parts):
                continue
            in_sight = [part for part in parts if showing([part]) == opened | {part}]
            if index == 0:  # of two, as in two towers, both if there is room
                tries = [parts, [first]] if len(parts) == 2 else [[first]]
                twins = [
                    others[0] for others, _ in kinds[1:] if are_twins(first, others[0], self.outline.layers)
                ]
                tries = [[first, *twins[:1]], *tries] if twins else tries
            elif (recurs and count == 1) or (
                len(first.children) > _MOST_IN_A_LESSER_BLOCK and first.copies == 1
            ):
                continue
            else:  # equal blocks that are in sight look equal
                tries = [[first]] if not in_sight else [in_sight] if len(in_sight) <= 2 else []
            fitting = next((wider for wider in map(showing, tries) if self._fits(wider, room)), None)
            if fitting is None and index == 0:
                if self._fits_in_columns(showing([first])):
                    return showing([first])
                around = showing([first]) - {first}
                return around if self._fits(around, room) else opened
            opened = fitting or opened
        return self._evened(opened, room)

    def _evened(self, opened: set[Part], room: float) -> set[Part]:
        """Outermost blocks of about one size, as an encoder and its decoder are, open equally if there is room."""
        blocks = [] if self.outline.layers.report.model.dialect.is_native else self.levels[0]
        sizes = [part.period for part in blocks if part in opened]
        twins = {part for part in blocks if any(size <= 2 * part.period <= 4 * size for size in sizes)}
        return opened | twins if len(twins) == 2 and self._fits(opened | twins, room) else opened

    def _fits_in_columns(self, opened: set[Part]) -> bool:
        if self.options.style != "compact" or self._count(opened) > _MOST_ON_A_PAGE:
            return False
        width, height = size_of(self.views.view(opened, merge=True), self._page, in_columns=True)
        return width <= self._page.most_width and height <= self._tall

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
        return self._size(self.always)[0] + 2 * FRAME_PADDING

    def _size(self, opened: set[Part], merge: bool = True) -> tuple[float, float]:
        key = frozenset(opened), merge
        if key not in self._sizes:
            self._sizes[key] = size_of(self.views.view(opened, merge), self._page)
        return self._sizes[key]

    def _fits(self, opened: set[Part], most_height: float, merge: bool = True) -> bool:
        if self._count(opened) > _MOST_ON_A_PAGE:
            return False
        width, height = self._size(opened, merge)
        return height <= most_height and (width <= self._page.most_width or width <= self._least_width)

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
        for size in sizes if len(self.outline.faults) <= self.limit.boxes else ():
            for part, children in whole.items():
                part.children = []
                for kept, stretch in groupby(
                    children, lambda child: child in self.always or has_fault(child)
                ):
                    neighbours = list(stretch)
                    part.children += neighbours if kept else _bundled(neighbours, size)
            yield self.always
        for size in (1, *(size for size in sizes if len(whole[root]) <= size * _MOST_BUNDLES)):
            root.children = _bundled(whole[root], size)
            yield set()


def _kinds(outline: Outline, blocks: list[Part]) -> list[tuple[list[Part], int]]:
    """Each kind of block, with its best examples first and how many there are. The kind with most layers leads."""
    feeds, copies = outline.layers.feeds, dict.fromkeys(outline.root.children, 1)
    for part in outline.root.walk():
        copies.update(dict.fromkeys(part.children, copies.get(part, 1) * part.copies))

    def joins(part: Part) -> int:
        return sum(len(feeds(child.start)) > 1 for child in part.children if not child.children)

    interest = Interest(outline.layers)
    kinds: dict[str, list[Part]] = {}
    for part in blocks:
        only_holds = part.is_stage or all(child.children and not child.stands_for for child in part.children)
        if not (part.opaque or part.parallel or (only_holds and not joins(part))):
            kinds.setdefault(re.sub(r"\d+[a-z]?", "", kind_of(part)), []).append(part)
    for parts in kinds.values():
        parts.sort(key=lambda part: (-joins(part), part.copies * copies[part] == 1, part.start))

    def weight(parts: list[Part]) -> float:
        layers = sum((part.stop - part.start) * copies[part] for part in parts)
        return layers * (1 if joins(parts[0]) else 0.5) * interest.factor(parts[0])

    ranked = sorted(kinds.values(), key=weight, reverse=True)
    return [(parts, sum(part.copies * copies[part] for part in parts)) for parts in ranked]


def _bundled(parts: list[Part], size: int) -> list[Part]:
    return [joined(parts[start : start + size], by_ends=True) for start in range(0, len(parts), size)]
