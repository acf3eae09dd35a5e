"""Decides what the overview beside the insets shows: the stages, without the insides of their blocks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from modelviz.render.picture.fold.block_kinds import Kinds, can_open
from modelviz.render.picture.fold.interest import (
    Interest,
    branches,
    is_a_backbone,
    is_partial,
    is_residual,
    joins,
    scales,
)
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.views import Views
from modelviz.render.picture.fold.words.names import is_telling
from modelviz.render.picture.fold.words.titles import is_container, kind_of
from modelviz.render.picture.layout.placing import (
    COMPACT_HEIGHT,
    DETAILED_HEIGHT,
    PAPER_HEIGHT,
    size_of,
    tears_a_block,
)
from modelviz.render.picture.view import LEGIBLE_WIDTH, Options

MOST_BOXES = 60
"""In the overview, or in one inset."""

_FEW_LAYERS = 8
_TANGLED = 1.5
"""Links for each box, in an overview that can't be followed."""


class Page(NamedTuple):
    """The room for an overview and its insets, in px."""

    options: Options
    width: int
    height: int
    most_height: int
    """For the overview and the most important insets."""

    @staticmethod
    def of(options: Options) -> Page:
        if options.style == "compact":  # 6.5 by 9 inches
            width = (
                min(LEGIBLE_WIDTH, options.most_width)
                if options.direction == "top-down"
                else options.most_width
            )
            return Page(options, width, PAPER_HEIGHT, COMPACT_HEIGHT)
        return Page(options, options.most_width, DETAILED_HEIGHT * 9 // 10, DETAILED_HEIGHT)


class Overview:
    def __init__(self, views: Views, kinds: Kinds, interest: Interest) -> None:
        self._interest = interest
        self._views, self._kinds, self._layers = views, kinds, views.layers
        self._root = views.outline.root
        self.parent = kinds.parent
        self._repeated = {p.kind for p in self.parent if p.copies > 1 and not is_container(p.kind)}
        """The classes of the blocks that have copies."""
        self._met = Counter(map(_called, self.parent))
        self.torn: set[Part] = set()
        """What is too large for the overview or for one of its rows, and so has an inset instead."""
        self.too_large: set[Part] = set()
        """What is too large even for an inset, so that the blocks in it may have one."""

    def is_a_backbone(self, part: Part) -> bool:
        is_borrowed = self._views.captions.is_a_figure and self._interest.is_borrowed(part)
        return is_borrowed or is_a_backbone(part, self._layers)

    def opened(self, always: set[Part], page: Page, with_backbones: bool) -> set[Part]:
        """What only arranges other blocks, as an encoder does, for as long as that leaves room."""
        opened, tried = set(always), set[Part]()
        while len(tried) < MOST_BOXES:
            parts = list(in_sight(self._root, opened))
            holders = [part for part in parts if part not in tried and self._belongs_open(part)]
            if not holders:
                break
            largest = max(holders, key=lambda part: (not self.is_a_backbone(part), part.stop - part.start))
            peers = [part for part in holders if self._open_together(part, largest)]
            tried.update(peers)
            is_twice = self._views.captions.is_a_figure and len(peers) > 1 and "@" in peers[-1].id
            if (is_twice or not with_backbones) and self.is_a_backbone(largest):
                continue
            if len(parts) + sum(len(part.children) for part in peers) <= MOST_BOXES:
                view = self._views.view(opened.union(peers), merge=True)
                if self._views.captions.is_a_figure and len(view.links) > _TANGLED * len(view.boxes) > 24:
                    continue
                width, height = size_of(view, page.options._replace(width=page.width), in_columns=True)
                is_minor = self.is_a_backbone(largest) or not self.arranges(largest)
                is_minor = is_minor and not self._views.captions.readers.structures.is_a_pooling_head(largest)
                is_minor = is_minor and not (largest.is_called_again and largest.found)
                if height <= (0.6 if is_minor else 1) * page.most_height and width <= page.width:
                    (self.torn if tears_a_block(view, page.options) else opened).update(peers)
                elif not is_minor and joins(largest, self._layers) > 2:
                    self.torn.add(largest)
        return opened

    def blocks(self, block: Part, opened: set[Part]) -> list[Part]:
        """The closed blocks that could have an inset. A stage stands for the blocks that it holds."""
        return [
            each
            for part in filter(can_open, in_sight(block, opened))
            for each in (self.blocks(part, opened) if self.arranges(part) else [part])
        ]

    def is_plain(self, block: Part) -> bool:
        """Whether it only runs a few layers in turn, or sums a few embeddings, and is met once."""
        is_once = block not in self.torn and len(self._kinds.of(block).blocks) == block.copies == 1
        if self._views.captions.is_a_figure and self._kinds.times[block] > 1 and not is_container(block.kind):
            is_once = is_once and sum(self._layers.family(n) == "weights" for n in block.ranges[0]) < 3
        embeds = self._views.captions.is_a_figure and block.name in ("embedding", "embeddings")
        has_joins = any(joins(p, self._layers) for p in block.walk())
        return is_once and block.period < _FEW_LAYERS and (embeds or not has_joins)

    def arranges(self, part: Part) -> bool:
        """Whether it is a loop, mostly a repeat or a row of blocks, and so no kind of block itself."""
        if part in self.too_large:
            return True
        if not can_open(part) or part in self.torn:
            return False
        others = [child for child in part.children if not (can_open(child) or child.role)]
        are_blocks = len(others) <= (part.found and len(part.children) > 2)
        if part.loops or (is_container(part.kind) and part.copies > 1 and are_blocks):
            return True
        if part.copies > 1 or part.kind in self._repeated or branches(part, self._layers):
            return False
        if (is_residual(part, self._layers) and not self._lists(part)) or is_partial(part, self._layers):
            return False
        if len(part.children) == 1 and part.children[0].found and not self._lists(part):
            return False  # its box could not say how many of them it holds
        if self._views.captions.is_clearer_open(part):
            return True
        if self._is_a_design(part):
            return False
        blocks = list(filter(can_open, part.children))
        mostly_blocks = 2 * sum(block.stop - block.start for block in blocks) > part.period
        repeats = any(each.copies > 1 and can_open(each) for each in part.walk())
        return self._lists(part) or (mostly_blocks and (repeats or not joins(part, self._layers)))

    def _is_a_design(self, part: Part) -> bool:
        """Whether it recurs, and does enough between its blocks that opening each would draw that many times."""
        own = (child for child in part.children if not can_open(child) and not child.role)
        is_more_than_a_row = sum(self._layers.family(child.start) == "weights" for child in own) > 1
        return is_more_than_a_row and not is_container(part.kind) and self._met[part.kind] > 2

    def _belongs_open(self, part: Part) -> bool:
        if self._views.captions.is_a_figure and part.copies == 1 and part.children and not part.stands_for:
            title, _, count = self._views.captions.readers.block(part)
            if title == "Conv" and count <= _FEW_LAYERS // 2:  # unlike convolutions, which have no other name
                return True
        if part.is_called_again and part.found:
            return part.period < 2 * _FEW_LAYERS or len(part.children) <= 3
        if self.arranges(part):
            is_a_stage = self._is_a_stage(part) and not self._views.captions.is_clearer_open(part)
            return part.loops or not is_a_stage or self._hides_too_much(part)
        is_plain = is_container(part.kind)
        if self._views.captions.is_a_figure:  # a few layers that recur are listed on their box
            is_plain = is_plain or self._views.captions.readers.structures.is_a_pooling_head(part)
            is_plain = is_plain or (joins(part, self._layers) == 1 and self._layers.kind(part.start) == "mul")
            is_plain = is_plain and self._met[_called(part)] == self._kinds.times[part] == 1
        is_small = is_plain and part.copies == 1 and not (part.stands_for or part.opaque)
        return self.is_plain(part) if can_open(part) else bool(part.children) and is_small

    def _hides_too_much(self, stage: Part) -> bool:
        """Whether one box would count unlike blocks as one, or hide its taps, its scales or all the stages."""
        layers, blocks = self._layers, list(filter(can_open, stage.children))
        is_mixed = len({each.kind for each in blocks}) == 1 < len(set(map(self._kinds.of, blocks)))
        taps = sum(max(layers.last_use[each.start : each.stop]) >= stage.stop for each in blocks)
        is_tapped = taps > 2 and 4 * stage.period > self._root.stop
        has_stages = 2 * stage.period > self._root.stop and len(blocks) > 2
        is_fed = any(len(scales(each, layers)) > 2 for each in (stage, stage.children[-1]))
        has_a_skip = 2 * stage.period > self._root.stop and joins(stage, layers) > 0
        return has_a_skip or (is_mixed and is_container(stage.kind)) or is_tapped or has_stages or is_fed

    def _open_together(self, part: Part, other: Part) -> bool:
        """Such as an encoder and its decoder."""
        small, large = sorted(each.stop - each.start for each in (part, other))
        are_alike = 2 * small >= large and self.is_a_backbone(part) == self.is_a_backbone(other)
        return (are_alike or part.kind == other.kind) and self.parent[part] is self.parent[other]

    def _lists(self, part: Part) -> bool:
        """Whether its closed box names the blocks that it holds."""
        return bool(self._views.captions.listed(part))

    def _is_a_stage(self, part: Part) -> bool:
        """Whether it is a row of blocks and little else, which a closed box can say in a few words."""
        others = [child for child in part.children if not can_open(child)]
        rows = (child for child in part.children if can_open(child) and self._lists(child))
        between = [
            each for row in rows for each in row.children if self._layers.family(each.start) == "weights"
        ]
        others += (each for each in between if not each.children) if is_container(part.kind) else ()
        weighted = sum(self._layers.weighs(child.start) and not child.role for child in others)
        most = 2 if 4 * part.period < self._root.stop else 1
        if self._lists(part) and weighted <= most and not self.is_a_backbone(part):
            return True
        kinds = {kind_of(child) for child in part.children if can_open(child)}
        siblings = [each for each in self.parent[part].children if each.kind == part.kind]
        return len(kinds) == 1 and (not others or (len(siblings) > 2 and not is_container(part.kind)))


def _called(part: Part) -> str:
    """By its class, or else by a name that is more than a number."""
    return part.kind if not is_container(part.kind) else part.name if is_telling(part.name) else part.id


def in_sight(block: Part, opened: set[Part]) -> Iterator[Part]:
    """The parts inside `block` that would be boxes."""
    for child in block.children:
        if child in opened and not child.opaque:
            yield from in_sight(child, opened)
        else:
            yield child
