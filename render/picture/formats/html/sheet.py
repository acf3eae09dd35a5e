"""The page's picture. It is laid out once, with every block open.

Each block also gets a closed card inside its frame. To close it, the browser shows the card and squeezes out
the rows and columns that nothing else needs (sheet.js), so no combination of open blocks needs a layout.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.folding import LAYOUT, fold
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.views import Views
from modelviz.render.picture.fold.words.legend import legend_of
from modelviz.render.picture.formats.svg import Painter
from modelviz.render.picture.layout.column.rows import Rows
from modelviz.render.picture.layout.piece import Rect
from modelviz.render.picture.layout.placing import plain_layout
from modelviz.render.picture.scene import Figure, scene
from modelviz.render.picture.text_metrics import SANS
from modelviz.render.picture.view import Box, Frame, Options, View, frames_around

_LEAD = 10
"""Between a frame's start and its card: room for an arrowhead."""

_OVERHANG = 4
"""How far a card may stick out of its frame at each side before it is scaled down."""


class Card(NamedTuple):
    """A closed block."""

    box: Box
    width: float
    height: float
    place: Rect
    """Smaller than its size only where its frame is."""


class Sheet:
    def __init__(self, report: Report, options: Options) -> None:
        self.report = report
        self.outline = Outline(report, options)
        self.parts = {part.id: part for part in self.outline.root.walk()}
        self._options = options
        self._upright = options.direction == "top-down"
        self._views = Views(self.outline, options)
        self.view = self._wholly_open()
        self.legend = legend_of(self.view) if options.legend else ()
        self.around = frames_around(self.view)
        self.items = list(self._in_order())
        """The frames and boxes, each frame before what it holds."""
        self.places = {item.id: index for index, item in enumerate(self.items)}
        self._layout = plain_layout(self.view, self._upright)
        self._links = sorted(self.view.links, key=lambda link: link.faulty)
        self.cards = dict(self._cards())

    def geometry(self) -> dict[str, Any]:
        layout, places = self._layout, self.places
        opened = {frame.id for frame in fold(self.report, self._options).frames} if self.cards else set()
        items = []
        for item in self.items:
            if isinstance(item, Frame):
                shape = {
                    "parent": places.get(item.parent or ""),
                    "rect": _rounded(layout.frames[item.id]),
                    "heading": _rounded(layout.headings[item.id]),
                    "card": _rounded(self.cards[item.id].place),
                    "scale": round(_sides(self.cards[item.id].place)[0] / self.cards[item.id].width, 3),
                    "open": item.id in opened,
                }
            else:
                shape = {"parent": places.get(item.frame or ""), "rect": _rounded(layout.boxes[item.id])}
                shape |= {"fork": True} if item.shape == "fork" else {}
            items.append(shape)
        links = [
            {
                "source": places[link.source],
                "target": places[link.target],
                "route": [_rounded(point) for point in layout.routes[link]],
            }
            for link in self._links
        ]
        focus = next((places[part.id] for part in self.outline.focus if part.id in places), 0)
        return {"upright": self._upright, "items": items, "links": links, "start": focus}

    def svg(self) -> str:
        """The ids count as `geometry` does: i0 is the first item, c0 its card, and l0 the first link."""
        painter = Painter(self._options._replace(theme="auto"))
        bare = self.view._replace(boxes=(), frames=(), links=(), messages=(), heading=(), legend=())

        def group(id: str, figure: Figure) -> str:
            return f'<g id="{id}">{painter.figure(figure)}</g>'

        flat = tuple(
            frame._replace(stacked=False) for frame in self.view.frames
        )  # only its rectangle can resize
        frames = zip(flat, scene(bare._replace(frames=flat), self._layout))
        # with no forks in its view, every link gets an arrowhead, which it needs when it ends at a card
        links = enumerate(scene(bare._replace(links=tuple(self._links)), self._layout))
        boxes = scene(bare._replace(boxes=self.view.boxes), self._layout)
        sizes = {id: Rect(0, 0, card.width, card.height) for id, card in self.cards.items()}
        closed = tuple(card.box for card in self.cards.values())
        cards = scene(bare._replace(boxes=closed), self._layout._replace(boxes=sizes))
        return "\n".join(
            [
                f'<svg id="picture" role="tree" tabindex="0" aria-label="Layers" font-family="{SANS}" '
                'text-rendering="geometricPrecision"><g id="sheet">',
                *(group(f"i{self.places[frame.id]}", figure) for frame, figure in frames),
                '<g aria-hidden="true"><rect id="ring" rx="11"/>',
                *(group(f"l{index}", figure) for index, figure in links),
                "</g>",
                *(group(f"i{self.places[figure.about['id']]}", figure) for figure in boxes),
                *(group(f"c{self.places[figure.about['id']]}", figure) for figure in cards),
                '<g id="switches" aria-hidden="true"></g></g></svg>',
            ]
        )

    def _wholly_open(self) -> View:
        """Past the layout's limit, it is as open as a picture can be, and says so."""
        if sum(not part.children for part in self.parts.values()) <= LAYOUT.boxes:
            view = self._views.view(set(self.parts.values()))
            if LAYOUT.holds(view):
                return view
        return fold(self.report, self._options._replace(depth=len(self.parts)), LAYOUT)

    def _in_order(self) -> Iterator[Frame | Box]:
        frames = {frame.id: frame for frame in self.view.frames}
        for box in self.view.boxes:
            yield from (frames.pop(id) for id in self.around[box.id] if id in frames)
            yield box

    def _cards(self) -> Iterator[tuple[str, Card]]:
        """One view for each level of nesting gives the words of every closed block."""
        main = Rows(self.view).main
        axes = {frame: id for id in main for frame in self.around[id]}
        level: set[str | None] = {None}
        opened: set[Part] = set()
        while inner := [frame.id for frame in self.view.frames if frame.parent in level]:
            rows = Rows(self._views.view(opened))
            for id in inner:
                yield id, self._card(rows.boxes[id], rows.sizes[id][0], axes.get(id))
            level = set(inner)
            opened |= {self.parts[id] for id in inner}

    def _card(self, box: Box, evened: int, axis: str | None) -> Card:
        """At the start of its frame, in line with the box `axis`, and as wide as its neighbours if there is room."""
        alone = self.view._replace(boxes=(box._replace(frame=None),), frames=(), links=())
        width, height = Rows(alone).sizes[box.id]
        frame = self._turned(self._layout.frames[box.id])
        room, length = _sides(frame)[0] + 2 * _OVERHANG, _sides(frame)[1] - _LEAD
        middle = (self._turned(self._layout.boxes[axis]) if axis else frame).centre[0]
        if self._upright:
            width = max(width, min(evened, int(room)))
        across, along = (width, height) if self._upright else (height, width)
        scale = min(1, room / across, length / along)
        left = max(frame.left - _OVERHANG, middle - across * scale / 2)
        left = min(left, frame.right + _OVERHANG - across * scale)
        place = Rect(0, 0, across * scale, along * scale).moved(left, frame.top + _LEAD)
        return Card(box, width, height, self._turned(place))

    def _turned(self, rect: Rect) -> Rect:
        """From the picture's direction to top-down, or back."""
        return rect if self._upright else Rect(rect.top, rect.left, rect.bottom, rect.right)


def _sides(rect: Rect) -> tuple[float, float]:
    return rect.right - rect.left, rect.bottom - rect.top


def _rounded(numbers: tuple[float, ...]) -> list[float]:
    return [int(number) if number == int(number) else round(number, 1) for number in numbers]
