"""Makes the insets that could stand for one kind of block, from the briefest to the fullest."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from modelviz.render.picture.fold.block_kinds import Kind, Kinds, can_open
from modelviz.render.picture.fold.inset_views import cut_out
from modelviz.render.picture.fold.interest import is_unusual
from modelviz.render.picture.fold.links import with_forks
from modelviz.render.picture.fold.overview import MOST_BOXES, Page, in_sight
from modelviz.render.picture.fold.parts import SQUEEZE_EXCITE, Part
from modelviz.render.picture.fold.simplify import shortened_inset, with_blocks_only_named
from modelviz.render.picture.fold.views import Cut, Views
from modelviz.render.picture.fold.words.differences import share_in
from modelviz.render.picture.fold.words.names import name_words
from modelviz.render.picture.fold.words.titles import is_container
from modelviz.render.picture.layout.placing import size_of
from modelviz.render.picture.view import Options, View, frames_around

_TANGLED, _TANGLED_IF_ONCE = 4, 1.6
"""An inset with more links than this for each box can't be followed. One block alone is worth less effort."""


class Inset(NamedTuple):
    view: View
    opened: set[Part]


class Drafts:
    def __init__(self, views: Views, options: Options, page: Page, kinds: Kinds) -> None:
        self._views, self._layers, self._page, self._kinds = views, views.layers, page, kinds
        self._without_shapes = Views(views.outline, options._replace(hide=(*options.hide, "shapes")))
        self._notes = cache(kinds.notes)
        self.ever_fuller = cache(self._insets_of)
        self.smallest = cache(self._smallest)

    def _smallest(self, kind: Kind, may_shorten: bool) -> list[Inset]:
        """Its inset, and then what may stand in for that where room is short."""
        insets = self.ever_fuller(kind)[:1] if len(kind.blocks[0].children) <= MOST_BOXES else []
        if not (insets and may_shorten):
            return insets
        if (closed := self._opening(kind, unusual=False)) != insets[0].opened:
            insets.append(self._alone(kind, closed, self._without_shapes))
        shorter = [
            each for inset in insets for each in (inset, inset._replace(view=shortened_inset(inset.view)))
        ]
        return [*shorter, shorter[-1]._replace(view=with_blocks_only_named(shorter[-1].view))]

    def _insets_of(self, kind: Kind) -> list[Inset]:
        """Ever fuller: without shapes if it is compact, with them, and then with its blocks open level by level."""
        block = kind.blocks[0]
        opened = self._opening(kind, unusual=True)
        styles = [self._without_shapes, self._views] if self._views.captions.compact else [self._views]
        insets = [self._alone(kind, opened, views) for views in styles]
        for _ in range(3):
            wider = self._opening(kind, False, [*opened, *self._may_open(kind, opened)])
            if wider == opened or len(list(in_sight(block, wider))) > MOST_BOXES:
                break
            fuller = self._alone(kind, opened := wider, self._views)
            width, height = size_of(with_forks(fuller.view), self._page.options)
            if 2 * height > self._page.height or width > self._page.width:
                break
            insets.append(fuller)
        is_once = self._views.captions.is_a_figure and self._kinds.is_once(kind)
        most = _TANGLED_IF_ONCE if is_once else _TANGLED
        return [each for each in insets if len(each.view.links) <= most * len(each.view.boxes)]

    def _opening(self, kind: Kind, unusual: bool, also: Iterable[Part] = ()) -> set[Part]:
        """Its block and any others, what makes no sense closed in those, and perhaps attention of an `unusual` kind."""
        opened = {kind.blocks[0], *also}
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
            peers = [each.kind for each in self._kinds.parent[part].children if can_open(each)]
            classes = [kind for kind in peers if not is_container(kind)]
            return (
                len(set(classes)) == len(classes)
                and sum(block.start <= each.start < block.stop for each in alike) == 1
            )

        return [
            part
            for part in in_sight(block, opened)
            if part.children
            and not (part.stands_for or part.opaque)
            and not all(share_in(self._notes(kind).get(n, "")) for n in part.ranges[0])
            if part.role in ("", SQUEEZE_EXCITE) or is_unusual(part, self._layers)
            if is_container(part.kind) or is_met_once(part)
        ]

    def _alone(self, kind: Kind, opened: set[Part], views: Views) -> Inset:
        """Its fullest block, with these blocks open."""
        block = part = kind.blocks[0]
        around = set(opened)
        while part in self._kinds.parent:
            around.add(part := self._kinds.parent[part])
        modulating = sorted(filter(self._modulates, opened - {block}), key=lambda each: each.start)
        view = views.view(
            around, merge=True, inset=Cut(block, self._notes(kind), self._kinds.counts(kind), modulating)
        )
        results = {str(self._layers.entries[each.ranges[0][-1]].result.outputs) for each in kind.blocks}
        inside = {id for id, frames in frames_around(view).items() if block.id in frames}
        has_sizes = any(
            (b.templates and not view.compact) or re.search(r"(^|· )(\d+|[^ ]+×[^ ]+)$", b.aside)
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
        return Inset(view, opened)
