"""Breaks a box's words into lines and measures them, with no font at hand.

The widths are those of Helvetica and of the fonts made to match it (Arial, Liberation Sans).
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from modelviz.render.picture.view import Box, Message

SANS = "Helvetica, Arial, 'Liberation Sans', sans-serif"
MONO = "Menlo, 'DejaVu Sans Mono', 'Liberation Mono', Consolas, monospace"

_NARROW, _WIDE = 230, 300
"""The widths at which details and messages wrap, in px."""


def _widths(groups: dict[int, str]) -> dict[str, int]:
    return {character: width for width, characters in groups.items() for character in characters}


_BOTH = {278: " ,./\\I·", 333: "()-`", 556: "#$0123456789_aes–", 584: "+<=>~×−÷", 611: "FTZ", 667: "EPSVXY"}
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
}


class Line(NamedTuple):
    text: str
    font: str
    ink: str = "text"

    @property
    def width(self) -> float:
        return width_of(self.text, self.font)

    @property
    def height(self) -> int:
        return FONTS[self.font].leading

    @property
    def prose(self) -> bool:
        """Sentences are set flush left, the rest centred."""
        return self.font in ("message", "help")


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


def lines_of(box: Box) -> list[Line]:
    if box.shape in ("sign", "fork"):
        return [Line(box.title, "title")] * bool(box.title)
    lines = [Line(box.title, "title")]
    room = max([_NARROW, lines[0].width, *(min(width_of(text, "template"), 400) for text in box.templates)])
    details = wrapped(box.details, " · ", "detail", room)
    lines += (Line(text.replace(" · → ", " → "), "detail", "muted") for text in details)
    for template in box.templates:
        lines += (Line(text, "template") for text in wrapped(template.split(" "), " ", "template", 400))
    if box.cause:
        lines.append(Line(box.cause, "detail", "error"))
    return [*lines, *message_lines(box.messages, max(room, _WIDE))]


def message_lines(messages: Iterable[Message], room: float = 2 * _WIDE) -> Iterator[Line]:
    for severity, text, help in messages:
        font = "help" if severity == "note" else "message"
        yield from (Line(line, font, severity) for line in _prose(f"{severity}: {text}", font, room))
        if help:
            yield from (Line(line, "help") for line in _prose(f"help: {help}", "help", room))


def _prose(sentence: str, font: str, room: float) -> list[str]:
    """Wrapped at spaces, but not inside a template that fits a line."""
    words: list[str] = []
    for word in sentence.split(" "):
        unclosed = words and words[-1].count("[") > words[-1].count("]")
        if unclosed and width_of(f"{words[-1]} {word}", font) <= room:
            words[-1] += f" {word}"
        else:
            words += wrapped(word, "", font, room) if width_of(word, font) > room else [word]
    return wrapped(words, " ", font, room)
