"""An overview of the stages, with each kind of block drawn once beside it and tied to its boxes by a letter."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from string import ascii_uppercase

from modelviz.render.picture.fold.boxes import Views
from modelviz.render.picture.fold.links import with_forks
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.titles import is_container, kind_of
from modelviz.render.picture.layout.placing import COMPACT_HEIGHT, size_of
from modelviz.render.picture.view import Box, Frame, Options, View, frames_around
from modelviz.render.text.styled import clipped

_MOST_INSETS, _MOST_TRIED = 6, 12
_MOST_BOXES = 60
"""In the overview, or in one inset."""

_TALLEST_INSET = 520
"""The blocks inside an inset open only while it stays this short."""

_MOST_INPUTS = 3
"""More values than this enter an inset as one box."""

_TANGLED = 4
"""An inset with more links than this for each box can't be followed."""

_LEAST_LAYERS = 4


class Insets:
    def __init__(self, views: Views, options: Options, page: Options, always: set[Part]) -> None:
        """The blocks in `always` are open in the overview."""
        self._views = views
        self._without_shapes = Views(views.outline, options._replace(hide=(*options.hide, "shapes")))
        self._page = page
        self._always = always
        self._root = views.outline.root
        self._parent = {child: part for part in self._root.walk() for child in part.children}
        self._repeated = {p.kind for p in self._parent if p.copies > 1 and not is_container(p.kind)}
        """The classes of the blocks that have copies."""
        self._kinds: dict[Part, Hashable] = {}
        self.drawn: list[Part] = []
        """The blocks of the overview that have an inset."""

    def view(self) -> View | None:
        """None if no block can have an inset."""
        opened = self._for_the_overview()
        if len(list(_in_sight(self._root, opened))) > _MOST_BOXES:
            return None
        overview = self._views.view(opened, merge=True, forks=False)
        tallest = max(COMPACT_HEIGHT, size_of(with_forks(overview), self._page)[1])
        in_sight = self._blocks(self._root, opened)
        insets: dict[Part, View] = {}
        tried: set[Hashable] = set()
        best, outermost = None, set(in_sight)
        while len(insets) < _MOST_INSETS and len(tried) < _MOST_TRIED:
            waiting = [part for part in in_sight if self._kind(part) not in tried]
            if not waiting:
                break
            block = max(waiting, key=lambda part: self._interest(part, waiting, insets))
            tried.add(self._kind(block))
            if len(block.children) > _MOST_BOXES:
                continue
            for inset, inner in reversed(self._ever_fuller(block)):
                if len(inset.links) > _TANGLED * len(inset.boxes):
                    continue
                within = self._blocks(block, inner)
                whole = self._together(overview, {**insets, block: inset}, [*in_sight, *within])
                width, height = size_of(whole, self._page)
                if height <= tallest and width <= self._page.most_width:
                    best, insets[block] = whole, inset
                    in_sight += within
                    self.drawn += outermost & {block}
                    break
        return best

    def _for_the_overview(self) -> set[Part]:
        """Opens what only arranges other blocks, as an encoder does, for as long as that leaves room."""
        opened, tried = set(self._always), set[Part]()
        while len(tried) < _MOST_BOXES:
            parts = list(_in_sight(self._root, opened))
            holders = [p for p in parts if p not in tried and self._arranges(p) and not self._is_a_stage(p)]
            if not holders:
                break
            largest = max(holders, key=lambda part: part.stop - part.start)
            peers = [
                part
                for part in holders
                if self._parent[part] is self._parent[largest] and part.kind == largest.kind
            ]
            tried.update(peers)
            if len(parts) + sum(len(part.children) for part in peers) <= _MOST_BOXES:
                width, height = size_of(self._views.view(opened.union(peers), merge=True), self._page)
                if height <= COMPACT_HEIGHT and width <= self._page.most_width:
                    opened.update(peers)
        return opened

    def _arranges(self, part: Part) -> bool:
        """Whether it is mostly a repeat, or a row of blocks, and so no kind of block itself."""
        if not _can_open(part) or part.copies > 1 or part.kind in self._repeated:
            return False
        blocks = list(filter(_can_open, part.children))
        mostly_blocks = 2 * sum(block.stop - block.start for block in blocks) > part.period
        repeats = any(each.copies > 1 and _can_open(each) for each in part.walk())
        return mostly_blocks and (repeats or not self._joins(part)) and not self._branches(part)

    def _branches(self, part: Part) -> bool:
        """Whether three paths or more meet in one of its own layers."""
        layers = self._views.layers
        own = (child.start for child in part.children if not child.children)
        return any(len(layers.feeds(n)) > 2 and layers.entries[n].node.op.family == "shape" for n in own)

    def _is_a_stage(self, part: Part) -> bool:
        """Whether it is a row of blocks of one class, which a closed box can say in a few words."""
        kinds = {kind_of(child) for child in part.children if _can_open(child)}
        others = [child for child in part.children if not _can_open(child)]
        siblings = [each for each in self._parent[part].children if each.kind == part.kind]
        return len(kinds) == 1 and (not others or (len(siblings) > 2 and not is_container(part.kind)))

    def _blocks(self, block: Part, opened: set[Part]) -> list[Part]:
        """The closed blocks that could have an inset. A stage stands for the blocks that it holds."""
        return [
            each
            for part in filter(_can_open, _in_sight(block, opened))
            for each in (self._blocks(part, opened) if self._arranges(part) else [part])
        ]

    def _joins(self, part: Part) -> int:
        """How many paths end in another, among its own layers."""
        feeds = self._views.layers.feeds
        return sum(len(feeds(child.start)[1:]) for child in part.children if not child.children)

    def _kind(self, part: Part) -> Hashable:
        """Blocks of one kind have the same class and the same ops in the same order. Their sizes may differ."""
        if part not in self._kinds:
            entries = self._views.layers.entries[part.start : part.start + part.period]
            self._kinds[part] = part.kind, tuple(entry.node.op.kind for entry in entries)
        return self._kinds[part]

    def _interest(self, part: Part, in_sight: list[Part], drawn: dict[Part, View]) -> tuple[bool, float]:
        """A class that is not drawn yet comes first, and then what branches and makes much of the model."""
        layers = sum(each.stop - each.start for each in in_sight if self._kind(each) == self._kind(part))
        is_new = all(kind_of(part) != kind_of(each) for each in drawn)
        joins = sum(map(self._joins, part.walk()))
        return is_new, layers**0.5 * (1 + min(joins, 4))

    def _ever_fuller(self, block: Part) -> list[tuple[View, set[Part]]]:
        """Insets of the block, with the blocks open in each: without shapes, with them, then level by level."""
        inner = {block}
        insets = [(self._alone(block, inner, views), inner) for views in (self._without_shapes, self._views)]
        for _ in range(3):
            closed = list(filter(_can_open, _in_sight(block, inner)))
            wider = inner.union(closed)
            if not closed or len(list(_in_sight(block, wider))) > _MOST_BOXES:
                break
            fuller = self._alone(block, wider, self._views)
            width, height = size_of(with_forks(fuller), self._page)
            if height > _TALLEST_INSET or width > self._page.most_width - 60:
                break
            insets.append((fuller, inner := wider))
        return insets

    def _alone(self, block: Part, inner: set[Part], views: Views) -> View:
        """What the block holds, in a frame, with a box for each value that enters it."""
        opened, part = set(inner), block
        while part in self._parent:
            opened.add(part := self._parent[part])
        view = views.view(opened, merge=True, forks=False)
        around, titles = frames_around(view), {box.id: box.title for box in view.boxes if box.shape != "sign"}
        inside = {id for id, frames in around.items() if block.id in frames}
        id = f"{block.id} (inset)"
        links = [link for link in view.links if link.target in inside]
        count = len({(link.source, link.label) for link in links if link.source not in inside})
        entering: dict[tuple[str, str], Box] = {}
        for index, link in enumerate(links):
            if link.source not in inside:
                value = (link.source, link.label) if count <= _MOST_INPUTS else ("", "")
                if value not in entering:
                    title = f"from {titles[link.source]}" if entering and link.source in titles else "input"
                    title = title if count <= _MOST_INPUTS else f"{count} inputs"
                    box = Box(f"{id} {len(entering)}", "layer", id, title, family="input", is_input=True)
                    entering[value] = box._replace(tooltip=link.template, compact=view.compact)
                links[index] = link._replace(source=entering[value].id, label="")
        links = list({link[:3]: link for link in links}.values())
        name = block.label or kind_of(block)
        frames = [Frame(id, None, name, f"as in {_tail(block.id)}", 1, block.id, is_inset=True)]
        frames += (
            frame._replace(parent=id) if frame.parent == block.id else frame
            for frame in view.frames
            if any(frame.id == each.id for each in inner - {block})
        )
        boxes = (b._replace(frame=id) if b.frame == block.id else b for b in view.boxes if b.id in inside)
        return view._replace(boxes=(*entering.values(), *boxes), frames=tuple(frames), links=tuple(links))

    def _together(self, overview: View, insets: dict[Part, View], in_sight: list[Part]) -> View:
        order = sorted(insets, key=lambda block: block.start)
        letters = {self._kind(block): letter for block, letter in zip(order, ascii_uppercase)}
        marks: dict[str, set[str]] = {}
        for part in in_sight:
            letter, holder = letters.get(self._kind(part)), part
            while letter and (holder is part or self._arranges(holder)) and holder is not self._root:
                marks.setdefault(holder.id, set()).add(letter)
                holder = self._parent[holder]
        boxes, frames, links = list(overview.boxes), list(overview.frames), list(overview.links)
        for block, letter in zip(order, ascii_uppercase):
            frame, *others = insets[block].frames
            frames += frame._replace(title=f"({letter}) {frame.title}"), *others
            boxes += insets[block].boxes
            links += insets[block].links
        for index, box in enumerate(boxes):
            if box.id in marks:
                boxes[index] = box._replace(title=f"({', '.join(sorted(marks[box.id]))}) {box.title}")
        return with_forks(overview._replace(boxes=tuple(boxes), frames=tuple(frames), links=tuple(links)))


def _tail(id: str) -> str:
    """The end of a long path, which would make its inset wide."""
    names = id.split(".")
    while len(".".join(names)) > 20 and names[1:] and not all(map(str.isdigit, names[1:])):
        del names[0]
    return clipped(".".join(names), 30)


def _can_open(part: Part) -> bool:
    is_plain = is_container(part.kind) and not any(child.children for child in part.children)
    is_small = part.period < _LEAST_LAYERS + is_plain and part.copies == 1
    return bool(part.children) and not (part.opaque or part.stands_for or is_small)


def _in_sight(block: Part, opened: set[Part]) -> Iterator[Part]:
    """The parts inside `block` that would be boxes."""
    for child in block.children:
        if child in opened and not child.opaque:
            yield from _in_sight(child, opened)
        else:
            yield child
