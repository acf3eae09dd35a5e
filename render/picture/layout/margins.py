"""What stands above and below the boxes: the title, the messages and the legend."""

from __future__ import annotations

from typing import NamedTuple

from modelviz.render.picture.text_metrics import Line, message_lines, prose
from modelviz.render.picture.view import Key, View

MARGIN = 14

SAMPLE = 30
"""The room for a mark of the legend, before its words."""


class Page(NamedTuple):
    """The room within the margins."""

    most: float
    """The width beyond which a picture has to shrink."""
    width: float
    height: float
    good_height: float

    def excess(self, width: float, height: float) -> tuple[float, ...]:
        """By how much a picture misses each limit, the gravest first."""
        overs = width - self.most, height - self.height, width - self.width
        return *(max(0, by) for by in overs), height > self.good_height


class Words(NamedTuple):
    """A line of text, with its left end and the middle of its height."""

    line: Line
    x: float
    y: float
    key: Key | None = None
    """The mark that it explains, which stands to its left."""


class Margin(NamedTuple):
    words: list[Words]
    height: float

    @property
    def width(self) -> float:
        return max((each.x + each.line.width for each in self.words), default=0)


def above(view: View, room: float) -> Margin:
    title, *rest = view.heading or ("",)
    lines = [Line(text, "heading") for text in prose(title, "heading", room) if text]
    lines += (Line(text, "help", "muted") for each in rest for text in prose(each, "help", room))
    margin = _stacked(lines)
    return margin._replace(height=margin.height + 14 if lines else 0)


def below(view: View, room: float) -> Margin:
    words, y = _stacked(list(message_lines(view.messages, min(room, 600))))
    y += 8 if words and view.legend else 0
    x = 0.0
    for key in view.legend:
        line = Line(key.meaning, "detail", "muted")
        if x and x + SAMPLE + line.width > room:
            x, y = 0, y + 22
        words.append(Words(line, x + SAMPLE, y + 11, key))
        x += SAMPLE + line.width + 16
    return Margin(words, y + 22 if view.legend else y)


def _stacked(lines: list[Line]) -> Margin:
    words, y = [], 0
    for line in lines:
        words.append(Words(line, 0, y + line.height / 2))
        y += line.height
    return Margin(words, y)
