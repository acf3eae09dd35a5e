"""Breaks a box's words into lines and measures them, with no font at hand.

The widths are those of Helvetica and of the fonts made to match it (Arial, Liberation Sans).
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from modelviz.render.picture.view import Box, Message, View

SANS = "Helvetica, Arial, 'Liberation Sans', sans-serif"
MONO = "Menlo, 'DejaVu Sans Mono', 'Liberation Mono', Consolas, monospace"

ROOMS = (230, 150, 110)
"""The widths at which a box's words wrap, in px. The later ones are for pictures that would be too wide."""

NARROWEST = 100
"""A compact picture's last resort, at which every box is `narrow`."""

_LONGEST_LINE = 246
"""Of a title with words beside it. Boxes up to this width are made as wide as their neighbours."""


def _widths(groups: dict[int, str]) -> dict[str, int]:
    return {character: width for width, characters in groups.items() for character in characters}


_BOTH = {278: " ,./\\I·", 333: "()-`", 556: "#$0123456789_aes–", 584: "+<=>~×−÷≈", 611: "FTZ", 667: "EPSVXY"}
_BOTH |= {722: "CDHNRU", 778: "GOQ", 833: "M", 889: "%", 944: "W", 1000: "…→"}
_REGULAR = _widths(_BOTH) | _widths(
    {
        191: "'",
        222: "ijl",
        260: "|",
        278: "!:;[]ft",
        334: "r{}",
        355: '"',
        389: "*",
        469: "^",
        500: "Jckszvxy",
    }
    | {556: "?Lbdghnopqu", 667: "&ABK", 722: "w", 833: "m", 1015: "@"}
)
_BOLD = _widths(_BOTH) | _widths(
    {238: "'", 278: "ijl|", 333: "!:;[]ft", 389: "*r{}", 474: '"', 500: "z", 556: "Jckvxy", 584: "^"}
    | {611: "?Lbdghnopqu", 722: "&ABK", 778: "w", 889: "m", 975: "@"}
)


class Font(NamedTuple):
    size: int
    leading: int
    bold: bool = False
    mono: bool = False


FONTS = {
    "title": Font(13, 16, bold=True),
    "detail": Font(11, 14),
    "template": Font(11, 15, mono=True),
    "message": Font(12, 15, bold=True),
    "sign": Font(16, 16),
    "help": Font(12, 15),
    "heading": Font(17, 23, bold=True),
}


class Line(NamedTuple):
    text: str
    font: str
    ink: str = "text"
    aside: str = ""
    """Words in small type that follow on the same line."""

    @property
    def width(self) -> float:
        return width_of(self.text, self.font) + (8 + width_of(self.aside, "detail") if self.aside else 0)

    @property
    def height(self) -> int:
        return FONTS[self.font].leading

    @property
    def prose(self) -> bool:
        """Sentences are set flush left, the rest centred."""
        return self.font in ("message", "help")


class Wrapping(NamedTuple):
    """How the words of a box are broken into lines."""

    box: Box
    room: int = ROOMS[0]


@lru_cache(maxsize=4096)
def width_of(text: str, font: str) -> float:
    size, _, bold, mono = FONTS[font]
    known = {} if mono else _BOLD if bold else _REGULAR
    return sum(known.get(character) or _guessed(character, mono) for character in text) * size / 1000


def _guessed(character: str, mono: bool) -> int:
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF":
        return 1000
    return 602 if mono else 740 if character.isupper() else 610


def wrapped(pieces: Iterable[str], joint: str, font: str, most: float) -> list[str]:
    """`pieces` with `joint` between them, on as few lines of width `most` as it takes."""
    lines: list[str] = []
    for piece in pieces:
        if lines and width_of(lines[-1] + joint + piece, font) <= most:
            lines[-1] += joint + piece
        else:
            lines.append(piece)
    return lines


def lines_of(box: Box, room: float = ROOMS[0]) -> list[Line]:
    if box.shape in ("sign", "fork"):
        return [Line(box.title, "title", aside=box.aside)] if box.title else []
    is_narrow = box.narrow or room == NARROWEST
    room = ROOMS[-1] if is_narrow else room
    lines = [Line(box.title, "title", aside=box.aside)]
    widest = 120 if is_narrow else 180
    if box.compact and room == ROOMS[-1] and width_of(box.title, "title") > widest:
        *upper, last = wrapped(re.split(r"(?<![×)]) (?!×)", box.title), " ", "title", widest)
        if upper:
            return [
                *(Line(text, "title") for text in upper),
                *lines_of(box._replace(title=last, narrow=is_narrow), room),
            ]
    if box.aside and (
        box.two_lines or lines[0].width > (min(room + 70, _LONGEST_LINE) if room > ROOMS[-1] else 0)
    ):
        title = Line(box.title, "title")
        most = max(title.width, room + 20)
        pieces = [piece for words in box.aside.split(" · ") for piece in _broken(words, most)]
        asides = (text.replace(", · ", ", ") for text in wrapped(pieces, " · ", "detail", most))
        lines = [title, *(Line(text, "detail", "muted") for text in asides)]
    longest = 400 if room == ROOMS[0] else 230 if room == ROOMS[1] else room + 20
    templates = [line for text in box.templates for line in _evenly(text, longest)]
    prose_room = room + 70
    room = max([room, lines[0].width, *(width_of(text, "template") for text in templates)])
    pieces = [piece for text in box.details for piece in _broken(text, room)]
    details = wrapped(pieces, " · ", "detail", room)
    lines += (Line(text.replace(" · → ", " → ").replace(", · ", ", "), "detail", "muted") for text in details)
    lines += (Line(text, "template") for text in templates)
    lines += (Line(text, "detail", "tag") for text in box.tag.splitlines())
    if box.cause:
        lines.append(Line(box.cause, "detail", "error"))
    return [*lines, *message_lines(() if box.compact else box.messages, max(room, prose_room))]


def with_like_boxes_alike(view: View) -> View:
    """Of the boxes with one title in a frame, all have their aside under it if one has to."""
    alike: dict[tuple[str | None, str], list[Box]] = {}
    for box in view.boxes:
        if box.aside and box.compact:
            alike.setdefault((box.frame, box.title.partition(" × ")[0]), []).append(box)
    ids = {
        box.id for boxes in alike.values() if any(len(lines_of(box)) > 1 for box in boxes) for box in boxes
    }
    return view._replace(boxes=tuple(box._replace(two_lines=box.id in ids) for box in view.boxes))


def _evenly(template: str, longest: float) -> list[str]:
    width = width_of(template, "template")
    if width <= longest:
        return [template]
    return wrapped(
        re.split(r"(?<=[,:]) ", template), " ", "template", min(longest, width / -(-width // longest) + 40)
    )


def _broken(detail: str, room: float) -> list[str]:
    """A detail that is too long for a line, cut after its commas."""
    if width_of(detail, "detail") <= room + 20:
        return [detail]
    return wrapped(re.split(r"(?<=,) | (?=→ [^\d])", detail), " ", "detail", room)


def notes_of(view: View) -> list[Line]:
    """The title, the messages and the legend in words, for the formats that another program lays out."""
    lines = [Line(text, "help" if index else "heading") for index, text in enumerate(view.heading)]
    lines += message_lines(view.messages)
    return [*lines, *(Line(f"{key.look}: {key.meaning}", "help", "muted") for key in view.legend)]


def message_lines(messages: Iterable[Message], room: float = 600) -> Iterator[Line]:
    for severity, text, help in messages:
        font = "help" if severity == "note" else "message"
        yield from (Line(line, font, severity) for line in prose(f"{severity}: {text}", font, room))
        if help:
            yield from (Line(line, "help") for line in prose(f"help: {help}", "help", room))


def prose(sentence: str, font: str, room: float) -> list[str]:
    """Wrapped at spaces, but not inside a template that fits a line."""
    words: list[str] = []
    for word in sentence.split(" "):
        unclosed = words and words[-1].count("[") > words[-1].count("]")
        if unclosed and width_of(f"{words[-1]} {word}", font) <= room:
            words[-1] += f" {word}"
        else:
            words += wrapped(word, "", font, room) if width_of(word, font) > room else [word]
    return wrapped(words, " ", font, room)
