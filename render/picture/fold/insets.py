"""Chooses the kinds of block that are drawn once beside an overview, and tied to their boxes by a letter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import product
from string import ascii_lowercase, digits

from modelviz.render.picture.fold.block_kinds import Kind, Kinds, can_open
from modelviz.render.picture.fold.inset_drafts import Drafts, Inset
from modelviz.render.picture.fold.inset_views import together
from modelviz.render.picture.fold.interest import Interest, is_bookkeeping, is_unusual, joins
from modelviz.render.picture.fold.links import with_forks
from modelviz.render.picture.fold.overview import MOST_BOXES, Overview, Page, in_sight
from modelviz.render.picture.fold.parts import SQUEEZE_EXCITE, Part
from modelviz.render.picture.fold.simplify import (
    ADD_AND_NORM,
    with_norms_as_notes,
    with_sums_and_norms_merged,
)
from modelviz.render.picture.fold.views import Views
from modelviz.render.picture.fold.words.captions import is_called_a_layer
from modelviz.render.picture.fold.words.classes import adaptive_norm
from modelviz.render.picture.fold.words.differences import apart_from
from modelviz.render.picture.fold.words.readers import with_count
from modelviz.render.picture.fold.words.titles import is_container, kind_of
from modelviz.render.picture.layout.placing import size_of
from modelviz.render.picture.view import Options, View

_MOST_INSETS, _MOST_TRIED, _FEW_LAYERS = 5, 12, 6

_LAST_RESORT = 1.1
"""A figure grows to this many times its page's height, if it would otherwise lack an important inset."""

_SHORTER = 0.7, 0.5
"""The shares of the page that an overview is cut to, in turn, while it leaves no room for an important inset."""

_WIDE = 0.7
"""A panel that takes more of the page's width has no other beside it."""

_IMPORTANT, _NOTABLE, _NEGLIGIBLE = 0.5, 0.2, 0.02
"""What an inset is worth, as a share of the best one."""


class Insets:
    def __init__(
        self, views: Views, options: Options, page: Page, always: set[Part], settled: set[Part] | None
    ) -> None:
        """The blocks in `always` are open in the overview. If it is `settled`, just those given there are."""
        self._views, self._layers, self.page = views, views.layers, page
        self._root = views.outline.root
        self._kinds = Kinds(self._root, self._layers)
        self._interest = Interest(self._layers)
        self._overview = Overview(views, self._kinds, self._interest)
        self._always = always
        self._is_settled = settled is not None
        self._opened = settled or self._overview.opened(always, page, with_backbones=True)
        self._named, self._own_worth = cache(self._class_and_title), cache(self._worth_alone)
        self._drafts = Drafts(views, options, page, self._kinds)
        self._is_wide = cache(lambda view: size_of(with_forks(view), page.options)[0] > _WIDE * page.width)
        self._has_repeats = any(part.copies > 2 and can_open(part) for part in self._kinds.times)
        self._chosen: dict[Kind, Inset] = {}
        self._size = 0.0, 0.0
        self.important: list[Kind] = []
        """The kinds of block that have an inset, and are worth the most."""
        self.notable: list[Kind] = []
        """Those, and the ones that are worth a good part of that."""

    @property
    def recurring(self) -> list[Kind]:
        """The kinds of block that have an inset, and of which there are three or more."""
        return [kind for kind in self._chosen if sum(block.copies for block in kind.blocks) > 2]

    @property
    def opened(self) -> set[Part]:
        """The blocks that are open in the overview."""
        return self._opened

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
        if has_room or self.important or self._is_settled:
            return overview
        tried = [self._opened]
        for share in _SHORTER:
            short = self.page._replace(most_height=int(share * self.page.most_height))
            if (opened := self._overview.opened(self._always, short, with_backbones=False)) not in tried:
                tried.append(opened)
                self._opened = opened
                overview, _ = self._begin(is_pressed=True)
                if self.important:
                    return overview
        self._opened = tried[0]
        return self._begin(is_pressed=True)[0]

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
            is_notable = len(kind.blocks) > 2 or worth >= _NOTABLE * best
            is_needed = is_important or (is_notable and is_a_figure and not is_stock)
            may_descend = is_pressed and (block.found or self._kinds.is_once(kind)) and _holds_copies(block)
            height = page.most_height if is_needed or block.attends else page.height
            rooms = [(page.width, float(height))]
            if is_important:
                rooms += self._more_room(kind, is_pressed, may_descend)
            tries = self._drafts.smallest(kind, is_needed and is_a_figure and not self._shows_a_backbone())
            if self._try(overview, [{**self._chosen, kind: each} for each in tries], rooms):
                best = max(best, worth)
                self.important += [kind] * is_important
                self.notable += [kind] * (worth >= _NOTABLE * best)
            elif may_descend:
                self._overview.too_large.add(block)
            elif is_important and (tries or is_a_figure):
                has_room = False
        return has_room

    def _more_room(self, kind: Kind, is_pressed: bool, may_descend: bool) -> list[tuple[int, float]]:
        """For an important inset that the page has no room for. Only the first may widen it, which shrinks the text."""
        page, is_first = self.page, not self._chosen
        if not self._views.captions.is_a_figure:
            is_the_model = 4 * self._layers_in(kind) > self._root.stop
            return [(page.options.most_width, page.most_height)] * (is_first and is_the_model)
        widths = [page.width] * (len(self._chosen) < 2) + [page.options.most_width] * (
            is_first and not may_descend
        )
        return [(width, _LAST_RESORT * page.most_height) for width in widths if is_pressed]

    def _is_dull(self, kind: Kind) -> bool:
        block = kind.blocks[0]
        is_known = len(self._chosen) >= (3 if block.role == SQUEEZE_EXCITE else 1) and block.role
        is_a_wrapper = block.found and block.parallel and len(block.children) <= 2
        inner = list(filter(can_open, block.children))
        is_a_wrapper |= (
            block.is_stage and len(inner) == 1 and self._named(inner[0])[1] == self._named(block)[1] != ""
        )
        return bool(
            (is_known and not (self._views.captions.is_a_figure and is_unusual(block, self._layers)))
            or is_a_wrapper
            or self._overview.is_plain(block)
            or (self._views.captions.is_a_figure and self._is_told(kind))
            or is_bookkeeping(block, self._layers)
            or (self._kinds.is_once(kind) and not any(map(self._layers.weighs, block.ranges[0])))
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
        return len(alike) > 1 or (
            self._views.captions.is_a_figure and not apart_from(others, kind.blocks, self._layers)
        )

    def _class_and_title(self, block: Part) -> tuple[str, str]:
        captions = self._views.captions
        return block.kind, captions.readers.block(block).title if captions.is_a_figure else ""

    def _fill(self, overview: View, kind: Kind) -> None:
        """Makes its inset as full as the room that is left allows. What opens in it needs no inset of its own."""
        ways = []
        for inset in self._drafts.ever_fuller(kind)[:0:-1] if kind in self._chosen else ():
            shown = {self._kinds.of(part) for part in inset.opened if can_open(part)} - {kind}
            still_closed = map(self._kinds.of, self._closed({**self._chosen, kind: inset}))
            if not shown.isdisjoint(each for each in still_closed if each in self._chosen):
                continue
            ways.append(
                {**{each: view for each, view in self._chosen.items() if each not in shown}, kind: inset}
            )
        self._try(overview, ways, [(self.page.width, self.page.height)])

    def _try(
        self, overview: View, ways: Sequence[dict[Kind, Inset]], rooms: Sequence[tuple[float, float]]
    ) -> bool:
        """Takes the first insets that fit the first room that any do, or make the picture no larger than it was."""
        ways = [ordered for way in ways for ordered in self._orders(overview, way)]
        size = cache(lambda at: size_of(self._together(overview, ways[at]), self.page.options))
        width, height = self._size
        is_shrunk = not self._chosen and width > self.page.options.most_width  # the letters widen it a little
        so_far = width * (_LAST_RESORT if is_shrunk else 1), height
        for room, at in product(rooms, range(len(ways))):
            if all(side <= max(limits) for side, *limits in zip(size(at), room, so_far)):
                self._chosen, self._size = ways[at], size(at)
                return True
        return False

    def _orders(self, overview: View, insets: dict[Kind, Inset]) -> list[dict[Kind, Inset]]:
        """As a reader meets them, and then with those first that can stand beside the overview."""
        as_met = [kind for kind in dict.fromkeys(map(self._kinds.of, self._closed(insets))) if kind in insets]
        orders = [as_met]
        if len(as_met) > 1 and not self._is_wide(overview):
            outermost = set(map(self._kinds.of, self._closed({})))
            orders.append(sorted(as_met, key=lambda k: k not in outermost or self._is_wide(insets[k].view)))
        return [{kind: insets[kind] for kind in order} for order in dict.fromkeys(map(tuple, orders))]

    def _closed(self, insets: dict[Kind, Inset]) -> list[Part]:
        """The blocks that could have an inset, as a reader meets them: in the overview, and then in each inset."""
        closed, waiting = self._overview.blocks(self._root, self._opened), dict(insets)
        for part in closed:
            if inset := waiting.pop(kind := self._kinds.of(part), None):
                closed += self._overview.blocks(kind.blocks[0], inset.opened)
        return closed

    def _layers_in(self, kind: Kind) -> int:
        return sum((each.stop - each.start) * self._kinds.times[each] for each in kind.blocks)

    def _worth(self, kind: Kind) -> float:
        """Less for a class that is drawn already."""
        is_new = all(kind_of(kind.blocks[0]) != kind_of(each.blocks[0]) for each in self._chosen)
        is_torn = kind.blocks[0] in self._overview.torn  # the overview is incomplete without it
        return self._own_worth(kind) * (1 if is_new else 0.5) * (2 if is_torn else 1)

    def _worth_alone(self, kind: Kind) -> float:
        """Most for what branches and makes much of the model."""
        block = kind.blocks[0]
        paths = sum(joins(each, self._layers) for each in block.walk())
        only_joins_stages = self._kinds.is_once(kind) and self._has_repeats and not block.attends
        factor = max(map(self._interest.factor, kind.blocks)) * (0.5 if only_joins_stages else 1)
        size = self._layers_in(kind)
        if self._kinds.is_once(kind):  # its inset shows a repeat as one box
            size -= sum(
                c.stop - c.start - c.period
                for c in block.walk()
                if c.copies > 1 and self._kinds.times[c] == 1
            )
        return float(size**0.5) * (1 + min(paths, 4)) * factor

    def _beside(self, kind: Kind, other: Kind) -> str:
        return apart_from(kind.blocks, other.blocks, self._layers)

    def _together(self, overview: View, insets: dict[Kind, Inset]) -> View:
        closed = self._closed(insets)
        titles = {kind: inset.view.frames[0].title for kind, inset in insets.items()}
        are_lettered = any(re.search(r" [A-Z]$", title) for title in titles.values())
        letters = dict(zip(insets, digits[1:] if are_lettered else ascii_lowercase))
        marks: dict[str, dict[str, set[str]]] = {}
        counts, times = Counter[tuple[str, str]](), self._kinds.times
        for part in closed:
            letter, holder, name = letters.get(self._kinds.of(part)), part, ""
            while letter and holder is not self._root and (holder is part or self._overview.arranges(holder)):
                marks.setdefault(holder.id, {}).setdefault(name, set()).add(letter)
                counts[holder.id, name] += times[part] * part.copies // (times[holder] * holder.copies)
                holder, name = self._overview.parent[holder], self._views.captions.kind(part)
        marks = {
            id: {name and with_count(name, counts[id, name]): each for name, each in held.items()}
            for id, held in marks.items()
        }
        traits = {}
        for kind, letter in letters.items():
            alike = (each for each in letters if each is not kind and titles[each] == titles[kind])
            if others := [block for each in alike for block in each.blocks]:
                traits[letter] = apart_from(kind.blocks, others, self._layers)
        drawn = {self._named(kind.blocks[0]): kind for kind in reversed(letters)}
        undrawn = (
            part for part in closed if self._kinds.of(part) not in letters and not is_container(part.kind)
        )
        likes = {
            part.id: f"like ({letters[like]}) {self._beside(self._kinds.of(part), like)}".strip()
            for part in undrawn
            if overview.compact and (like := drawn.get(self._named(part)))
            if part.crosses == like.blocks[0].crosses
        }
        lettered = [(letter, insets[kind].view) for kind, letter in letters.items()]
        if any(box.operation == ADD_AND_NORM for _, view in lettered for box in view.boxes):  # then in each
            lettered = [(letter, with_sums_and_norms_merged(view)) for letter, view in lettered]
        return together(overview, lettered, marks, traits, likes)


def _holds_copies(block: Part) -> bool:
    """Whether blocks of one class recur in it."""
    counts: Counter[str] = Counter()
    for part in list(filter(can_open, block.walk()))[1:]:
        counts[part.kind] += part.copies * (part.period > _FEW_LAYERS)
    return any(count > 1 and not is_container(kind) for kind, count in counts.items())
