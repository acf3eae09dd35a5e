"""Chooses the kinds of block that are drawn once beside an overview, and tied to their boxes by a letter."""

from __future__ import annotations

import re
from collections import Counter
from functools import cache
from string import ascii_lowercase, digits
from typing import NamedTuple

from modelviz.render.picture.fold.block_kinds import Kind, Kinds, can_open
from modelviz.render.picture.fold.inset_views import cut_out, together
from modelviz.render.picture.fold.interest import Interest, is_bookkeeping, is_unusual, joins
from modelviz.render.picture.fold.links import with_forks
from modelviz.render.picture.fold.overview import MOST_BOXES, Overview, Page, in_sight
from modelviz.render.picture.fold.parts import SQUEEZE_EXCITE, Part
from modelviz.render.picture.fold.simplify import shortened_inset, with_blocks_only_named, with_norms_as_notes
from modelviz.render.picture.fold.views import Cut, Views
from modelviz.render.picture.fold.words.captions import is_called_a_layer
from modelviz.render.picture.fold.words.classes import adaptive_norm
from modelviz.render.picture.fold.words.differences import apart_from, share_in
from modelviz.render.picture.fold.words.names import name_words
from modelviz.render.picture.fold.words.titles import is_container, kind_of
from modelviz.render.picture.layout.placing import size_of
from modelviz.render.picture.view import Options, View, frames_around

_MOST_INSETS, _MOST_TRIED, _FEW_LAYERS = 5, 12, 6

_LAST_RESORT = 1.1
"""A figure grows to this many times its page's height, if it would otherwise lack an important inset."""

_TANGLED, _TANGLED_IF_ONCE = 4, 1.6
"""An inset with more links than this for each box can't be followed. One block alone is worth less effort."""

_IMPORTANT, _NOTABLE, _NEGLIGIBLE = 0.5, 0.2, 0.02
"""What an inset is worth, as a share of the best one."""


class _Inset(NamedTuple):
    view: View
    opened: set[Part]


class Insets:
    def __init__(
        self, views: Views, options: Options, page: Page, always: set[Part], settled: set[Part] | None
    ) -> None:
        """The blocks in `always` are open in the overview. If it is `settled`, just those given there are."""
        self._views, self._layers, self.page = views, views.layers, page
        self._without_shapes = Views(views.outline, options._replace(hide=(*options.hide, "shapes")))
        self._root = views.outline.root
        self._kinds = Kinds(self._root, self._layers)
        self._interest = Interest(self._layers)
        self._overview = Overview(views, self._kinds, self._interest)
        self._always = always
        self._is_settled = settled is not None
        self._opened = settled or self._overview.opened(always, page, with_backbones=True)
        self._notes = cache(self._kinds.notes)
        self._named = cache(self._class_and_title)
        self._ever_fuller = cache(self._insets_of)
        self._has_repeats = any(part.copies > 2 and can_open(part) for part in self._kinds.times)
        self._chosen: dict[Kind, _Inset] = {}
        self._size = 0.0, 0.0
        self.important: list[Kind] = []
        """The kinds of block that have an inset, and are worth the most."""
        self.notable: list[Kind] = []
        """Those, and the ones that are worth a good part of that."""

    @property
    def recurring(self) -> list[Kind]:
        """The kinds of block that have an inset, and of which there are three or more."""
        return [kind for kind in self._chosen if sum(block.copies for block in kind.blocks) > 2]

    def view(self) -> View | None:
        """None if no block can have an inset."""
        if len(list(in_sight(self._root, self._opened))) > MOST_BOXES:
            return None
        overview, has_room = self._begin()
        if not (has_room or self._is_settled) and self._shows_a_backbone():
            self._opened = self._overview.opened(self._always, self.page, with_backbones=False)
            overview, has_room = self._begin()
        if self._views.captions.is_a_figure and not has_room:
            overview = self._with_room_made()
        for kind in list(self._chosen):
            self._fill(overview, kind)
        return self._together(overview, self._chosen) if self._chosen else None

    def _with_room_made(self) -> View:
        """A shorter overview, a longer page, and then the blocks inside those that are too large even so."""
        overview, has_room = self._begin(is_pressed=True)
        if not (has_room or self.important or self._is_settled):
            fuller, short = self._opened, self.page._replace(most_height=self.page.most_height // 2)
            self._opened = self._overview.opened(self._always, short, with_backbones=False)
            overview, has_room = self._begin(is_pressed=True)
            if not self.important:
                self._opened = fuller
                overview, _ = self._begin(is_pressed=True)
        return overview

    def _shows_a_backbone(self) -> bool:
        is_a_backbone = self._overview.is_a_backbone
        return not self._is_settled and any(map(is_a_backbone, self._opened - self._always))

    def _begin(self, is_pressed: bool = False) -> tuple[View, bool]:
        """The overview, and whether all the important insets have room beside it."""
        overview = self._views.view(self._opened, merge=True, forks=False)
        overview = with_norms_as_notes(overview) if is_pressed else overview
        self._size = size_of(with_forks(overview), self.page.options, in_columns=True)
        self._chosen, self.important, self.notable = {}, [], []
        self._overview.too_large.clear()
        return overview, self._choose(overview, is_pressed)

    def _choose(self, overview: View, is_pressed: bool) -> bool:
        """The kinds that there is room for, each at its smallest. False if an important one is left out."""
        page, tried, best, has_room = self.page, set[Kind](), 0.0, True
        is_a_figure = self._views.captions.is_a_figure
        while len(self._chosen) < _MOST_INSETS and len(tried) < _MOST_TRIED:
            waiting = [k for k in map(self._kinds.of, self._closed(self._chosen)) if k not in tried]
            if not waiting:
                break
            tried.add(kind := max(waiting, key=self._worth))
            block, worth = kind.blocks[0], self._worth(kind)
            if worth < _NEGLIGIBLE * best or self._is_dull(kind):
                continue
            is_stock = is_a_figure and self._interest.is_stock(block) and (best > 0 or not has_room)
            is_important = worth >= _IMPORTANT * best and not is_stock
            is_needed = is_important or (len(kind.blocks) > 2 and is_a_figure and not is_stock)
            height = page.most_height if is_needed or (block.attends and not is_stock) else page.height
            rooms = [(page.width, float(height))]
            if is_pressed and is_important:
                rooms.append((page.width, _LAST_RESORT * height))
            is_the_model = 4 * self._layers_in(kind) > self._root.stop and not is_a_figure
            may_descend = is_pressed and self._kinds.times[block] == len(kind.blocks) == 1 and _holds_copies(block)
            if not self._chosen and is_important and (is_the_model or (is_pressed and not may_descend)):
                rooms.append((page.options.most_width, rooms[-1][1]))
            tries = self._smallest(kind, is_needed and is_a_figure and not self._shows_a_backbone())
            if any(self._try(overview, {**self._chosen, kind: each}, *room) for room in rooms for each in tries):
                best = max(best, worth)
                self.important += [kind] * is_important
                self.notable += [kind] * (worth >= _NOTABLE * best)
            elif may_descend:
                self._overview.too_large.add(block)
            elif is_important and (tries or is_a_figure):
                has_room = False
        return has_room

    def _smallest(self, kind: Kind, may_shorten: bool) -> list[_Inset]:
        """Its inset, and then what may stand in for that where room is short."""
        insets = self._ever_fuller(kind)[:1] if len(kind.blocks[0].children) <= MOST_BOXES else []
        if not (insets and may_shorten):
            return insets
        if (closed := self._opening(kind, unusual=False)) != insets[0].opened:
            insets.append(self._alone(kind, closed, self._without_shapes))
        shorter = [each for inset in insets for each in (inset, inset._replace(view=shortened_inset(inset.view)))]
        return [*shorter, shorter[-1]._replace(view=with_blocks_only_named(shorter[-1].view))]

    def _is_dull(self, kind: Kind) -> bool:
        block = kind.blocks[0]
        is_known = len(self._chosen) >= (3 if block.role == SQUEEZE_EXCITE else 1) and block.role
        is_a_wrapper = block.found and block.parallel and len(block.children) <= 2
        inner = list(filter(can_open, block.children))
        is_a_wrapper |= block.is_stage and len(inner) == 1 and self._named(inner[0])[1] == self._named(block)[1] != ""
        return bool(
            (is_known and not (self._views.captions.is_a_figure and is_unusual(block, self._layers)))
            or is_a_wrapper
            or self._overview.is_plain(block)
            or (self._views.captions.is_a_figure and self._is_told(kind))
            or is_bookkeeping(block, self._layers)
            or self._looks_drawn(kind)
        )

    def _is_told(self, kind: Kind) -> bool:
        """Whether each of its boxes lists all that it does, or has a title that every reader knows."""
        readers = self._views.captions.readers
        is_known = adaptive_norm(kind.blocks[0].kind) or is_called_a_layer(
            readers.block(kind.blocks[0]).title
        )
        return bool(is_known) or all(
            not (block.found or block.role) and self._views.captions.insides.steps(block)
            for block in kind.blocks
        )

    def _looks_drawn(self, kind: Kind) -> bool:
        """Whether an inset has its class already, and no title could say how the two differ."""
        alike = [each for each in self._chosen if self._named(each.blocks[0]) == self._named(kind.blocks[0])]
        others = [block for each in alike for block in each.blocks]
        if not alike or is_container(kind.blocks[0].kind) or apart_from(kind.blocks, others, self._layers):
            return False
        return len(alike) > 1 or (self._views.captions.is_a_figure and not apart_from(others, kind.blocks, self._layers))

    def _class_and_title(self, block: Part) -> tuple[str, str]:
        captions = self._views.captions
        return block.kind, captions.readers.block(block).title if captions.is_a_figure else ""

    def _fill(self, overview: View, kind: Kind) -> None:
        """Makes its inset as full as the room that is left allows. What opens in it needs no inset of its own."""
        for inset in self._ever_fuller(kind)[:0:-1] if kind in self._chosen else ():
            shown = {self._kinds.of(part) for part in inset.opened if can_open(part)} - {kind}
            others = {each: view for each, view in self._chosen.items() if each not in shown}
            if self._try(overview, {**others, kind: inset}, self.page.width, self.page.height):
                return

    def _try(self, overview: View, insets: dict[Kind, _Inset], *most: float) -> bool:
        """Takes these insets if they fit this width and height, or make the picture no larger than it was."""
        size = size_of(self._together(overview, insets), self.page.options)
        fits = all(side <= max(limits) for side, *limits in zip(size, most, self._size))
        if fits:
            self._chosen, self._size = insets, size
        return fits

    def _closed(self, insets: dict[Kind, _Inset]) -> list[Part]:
        """The blocks that could have an inset, as a reader meets them: in the overview, and then in each inset."""
        closed, waiting = self._overview.blocks(self._root, self._opened), dict(insets)
        for part in closed:
            if inset := waiting.pop(kind := self._kinds.of(part), None):
                closed += self._overview.blocks(kind.blocks[0], inset.opened)
        return closed

    def _layers_in(self, kind: Kind) -> int:
        return sum((each.stop - each.start) * self._kinds.times[each] for each in kind.blocks)

    def _worth(self, kind: Kind) -> float:
        """Most for what branches and makes much of the model, and less for a class that is drawn already."""
        block = kind.blocks[0]
        layers = self._layers_in(kind)
        is_new = all(kind_of(block) != kind_of(each.blocks[0]) for each in self._chosen)
        paths = sum(joins(each, self._layers) for each in block.walk())
        factor = max(map(self._interest.factor, kind.blocks)) * (1 if is_new else 0.5)
        factor *= 2 if block in self._overview.torn else 1  # the overview is incomplete without it
        is_once = self._kinds.times[block] == block.copies == len(kind.blocks) == 1
        only_joins_stages = is_once and self._has_repeats and not block.attends
        factor *= 0.5 if only_joins_stages else 1
        return float(layers**0.5) * (1 + min(paths, 4)) * factor

    def _insets_of(self, kind: Kind) -> list[_Inset]:
        """Ever fuller: without shapes if it is compact, with them, and then with its blocks open level by level."""
        block = kind.blocks[0]
        opened = self._opening(kind, unusual=True)
        styles = [self._without_shapes, self._views] if self._views.captions.compact else [self._views]
        insets = [self._alone(kind, opened, views) for views in styles]
        for _ in range(3):
            wider = opened.union(self._may_open(kind, opened))
            if wider == opened or len(list(in_sight(block, wider))) > MOST_BOXES:
                break
            fuller = self._alone(kind, opened := wider, self._views)
            width, height = size_of(with_forks(fuller.view), self.page.options)
            if 2 * height > self.page.height or width > self.page.width:
                break
            insets.append(fuller)
        is_once = self._views.captions.is_a_figure and self._kinds.times[block] == block.copies == len(kind.blocks) == 1
        most = _TANGLED_IF_ONCE if is_once else _TANGLED
        return [each for each in insets if len(each.view.links) <= most * len(each.view.boxes)]

    def _opening(self, kind: Kind, unusual: bool) -> set[Part]:
        """Its block, what makes no sense closed in that, and perhaps attention of an `unusual` kind."""
        opened = {kind.blocks[0]}
        while more := {
            p
            for p in self._may_open(kind, opened)
            if is_container(p.kind) or self._modulates(p) or (unusual and is_unusual(p, self._layers))
        }:
            opened |= more
        return opened

    def _modulates(self, part: Part) -> bool:
        """Whether it splits a value into parts for its neighbours, which make no sense without it."""
        own = (child.start for child in part.children if not child.children)
        return any(
            len(self._layers.entries[n].result.ports) > 2 and self._layers.last_use[n] >= part.stop
            for n in own
        )

    def _may_open(self, kind: Kind, opened: set[Part]) -> list[Part]:
        """Not what recurs in the block, which is better drawn once, nor what only some blocks of the kind have."""
        block = kind.blocks[0]

        def is_met_once(part: Part) -> bool:
            alike = self._kinds.of(part).blocks if can_open(part) else ()
            return sum(block.start <= each.start < block.stop for each in alike) == 1

        return [
            part
            for part in in_sight(block, opened)
            if part.children
            and not (part.stands_for or part.opaque)
            and not all(share_in(self._notes(kind).get(n, "")) for n in part.ranges[0])
            if part.role in ("", SQUEEZE_EXCITE) or is_unusual(part, self._layers)
            if is_container(part.kind) or is_met_once(part)
        ]

    def _alone(self, kind: Kind, opened: set[Part], views: Views) -> _Inset:
        """Its fullest block, with these blocks open."""
        block = part = kind.blocks[0]
        around = set(opened)
        while part in self._overview.parent:
            around.add(part := self._overview.parent[part])
        modulating = sorted(filter(self._modulates, opened - {block}), key=lambda each: each.start)
        view = views.view(
            around, merge=True, inset=Cut(block, self._notes(kind), self._kinds.counts(kind), modulating)
        )
        results = {str(self._layers.entries[each.ranges[0][-1]].result.outputs) for each in kind.blocks}
        inside = {id for id, frames in frames_around(view).items() if block.id in frames}
        has_sizes = any(
            (b.templates and not view.compact) or re.search(r"(^|[ ×])\d+$", b.aside)
            for b in view.boxes
            if b.id in inside
        )
        vary = len(results) > 1 or bool(block.lengths)
        detail = "example sizes" * (vary and has_sizes and views is self._views)
        is_repeated = block.copies > 1 or len(kind.blocks) > 1
        titles = {views.captions.readers.block(each).title for each in kind.blocks}
        is_named = views.captions.is_a_figure and len(titles) == 1  # as its boxes are
        title = min(titles) if is_named else views.captions.kind(block)
        if set(name_words(title)).isdisjoint(name_words(own := views.captions.kind(block))) and own != title:
            detail = " · ".join(filter(None, [own, detail]))
        names = dict.fromkeys(f"with {views.captions.kind(each)}" for each in modulating)
        detail = " · ".join(filter(None, [*names, detail]))
        view = cut_out(view, block, title, detail, is_repeated)
        width = size_of(with_forks(view), self.page.options)[0]
        if width * (2 if view.compact else 1) > self.page.width:
            view = view._replace(boxes=tuple(box._replace(narrow=True) for box in view.boxes))
        return _Inset(view, opened)

    def _together(self, overview: View, insets: dict[Kind, _Inset]) -> View:
        closed = self._closed(insets)
        titles = {kind: inset.view.frames[0].title for kind, inset in insets.items()}
        are_lettered = any(re.search(r" [A-Z]$", title) for title in titles.values())
        as_met = [kind for kind in dict.fromkeys(map(self._kinds.of, closed)) if kind in insets]
        letters = dict(zip(as_met, digits[1:] if are_lettered else ascii_lowercase))
        marks: dict[str, dict[str, set[str]]] = {}
        for part in closed:
            letter, holder, name = letters.get(self._kinds.of(part)), part, ""
            while letter and holder is not self._root and (holder is part or self._overview.arranges(holder)):
                marks.setdefault(holder.id, {}).setdefault(name, set()).add(letter)
                holder, name = self._overview.parent[holder], self._views.captions.kind(part)
        traits = {}
        for kind, letter in letters.items():
            alike = (each for each in letters if each is not kind and titles[each] == titles[kind])
            if others := [block for each in alike for block in each.blocks]:
                traits[letter] = apart_from(kind.blocks, others, self._layers)
        drawn = {self._named(kind.blocks[0]): kind for kind in reversed(letters)}
        undrawn = (part for part in closed if self._kinds.of(part) not in letters and not is_container(part.kind))
        likes = {
            part.id: f"like ({letters[like]}) {apart_from(self._kinds.of(part).blocks, like.blocks, self._layers)}".strip()
            for part in undrawn
            if overview.compact and (like := drawn.get(self._named(part)))
        }
        lettered = [(letter, insets[kind].view) for kind, letter in letters.items()]
        return together(overview, lettered, marks, traits, likes)


def _holds_copies(block: Part) -> bool:
    """Whether blocks of one class recur in it."""
    counts: Counter[str] = Counter()
    for part in list(filter(can_open, block.walk()))[1:]:
        counts[part.kind] += part.copies * (part.period > _FEW_LAYERS)
    return any(count > 1 and not is_container(kind) for kind, count in counts.items())
