"""Changes to a file's text, which keep its encoding, its line ends and all that they don't touch."""

from __future__ import annotations

import codecs
import io
import json
import os
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.base.patterns import lazy_pattern

Texts: TypeAlias = Mapping[str, bytes]
"""Contents to read in place of those on disk, by each file's real path."""

_LINE_END = lazy_pattern(r"\r\n?|\n")
_MARKS = (codecs.BOM_UTF32_BE, codecs.BOM_UTF16_BE)


class Edit(NamedTuple):
    """Lines and columns count characters from 1. The end is excluded."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str


class Correction(NamedTuple):
    """Edits that are proved to remove a fault. `check --fix` applies those that are `safe`."""

    message: str
    safe: bool
    edits: tuple[Edit, ...]


def content_of(file: str, texts: Texts) -> bytes:
    if (data := texts.get(os.path.realpath(file))) is not None:
        return data
    with open(file, "rb") as opened:
        return opened.read()


class Text:
    """A file's characters. Raises `ValueError` for bytes that could not be written back as they were."""

    def __init__(self, file: str, data: bytes) -> None:
        self.file = file
        self._encoding = _encoding_of(file, data)
        whole = data.decode(self._encoding)
        if whole.encode(self._encoding) != data:
            raise ValueError(f"{file} would change if it were written again")
        self._mark = "\ufeff" * whole.startswith("\ufeff")
        self.text = whole[len(self._mark) :]
        self._starts = [0, *(match.end() for match in _LINE_END.finditer(self.text))]

    def offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1 if line <= len(self._starts) else len(self.text)

    def end_of_line(self, offset: int) -> int:
        match = _LINE_END.search(self.text, offset)
        return match.start() if match else len(self.text)

    def edit(self, start: int, end: int, text: str) -> Edit:
        """`text` in place of the characters from `start` to `end`, with this file's line ends."""
        ending = _LINE_END.search(self.text, start) or _LINE_END.search(self.text)
        text = text.replace("\n", ending[0]) if ending else text
        return Edit(self.file, *self._place(start), *self._place(end), text)

    def after(self, edits: Iterable[Edit]) -> bytes:
        text = self.text
        for edit in sorted(edits, reverse=True):
            start, end = self.offset(edit.line, edit.column), self.offset(edit.end_line, edit.end_column)
            text = text[:start] + edit.text + text[end:]
        return (self._mark + text).encode(self._encoding)

    def _place(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1


def _encoding_of(file: str, data: bytes) -> str:
    """One that reads a byte order mark as a character."""
    if file.lower().endswith(".py"):
        import tokenize

        try:
            encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        except SyntaxError as error:
            raise ValueError(error.msg) from None
    elif (encoding := json.detect_encoding(data)) in ("utf-16", "utf-32"):
        encoding += "-be" if data.startswith(_MARKS) else "-le"
    return encoding.removesuffix("-sig")
