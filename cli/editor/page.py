"""A text as an editor counts it: in lines that end at CR or LF alone, and in the units that it asked for."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import TypeAlias

from lsprotocol import types
from pygls.workspace import PositionCodec

from modelviz.graphlib.base.diagnostics import Location

Point: TypeAlias = tuple[int, int]
"""A line and a character, both from 1, as in a `Location`."""


class Page:
    def __init__(self, text: str, codec: PositionCodec) -> None:
        self._mark = codec.client_num_units("\ufeff") * text.startswith("\ufeff")
        self.text = text.removeprefix("\ufeff")
        self.lines = re.split(r"\r\n?|\n", self.text)
        self._codec = codec

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def position(self, line: int, column: int) -> types.Position:
        units = self._codec.client_num_units(self.line(line)[: column - 1])
        return types.Position(min(line, len(self.lines)) - 1, units + self._mark * (line == 1))

    def point(self, position: types.Position) -> Point:
        left, column = position.character - self._mark * (position.line == 0), 1
        for character in self.line(position.line + 1):
            if (left := left - self._codec.client_num_units(character)) < 0:
                break
            column += 1
        return position.line + 1, column

    def range(self, start: Point, end: Point) -> types.Range:
        return types.Range(self.position(*start), self.position(*end))

    def span(self, at: Location) -> types.Range:
        """A place with no end runs to the end of its line."""
        number = min(at.line or 1, len(self.lines))
        line = self.line(number)
        start = at.column or len(line) - len(line.lstrip()) + 1
        return self.range((number, start), (number, max(at.end_column or len(line.rstrip()) + 1, start)))

    def moves_from(self, old: Page) -> dict[int, int]:
        """Where each line of `old` that hasn't changed stands now."""
        if old.lines == self.lines:
            return {number: number for number in range(1, len(self.lines) + 1)}
        blocks = SequenceMatcher(None, old.lines, self.lines).get_matching_blocks()
        return {was + n: now + n for was, now, length in blocks for n in range(1, length + 1)}
