"""Says why YAML could not be parsed, in terms of what its author most likely did."""

from __future__ import annotations

import re

import yaml

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.source_text import text_of

_BARE_TEMPLATE = lazy_pattern(r"""(?<!["'\w])[\w?]+\[[^\]]*\]""")

_NO_BREAK, _RETYPE = "this is a no-break space, not a space", "type it again as a plain space"
_STRAYS = (
    (r"(```)", "this is a Markdown code fence", "remove the ``` lines around the model"),
    (r"\s*(//|/\*)", "this is not how a comment starts here", "remove it, or start it with #"),
    (r"(?:[ -]*|[^#\"']*?:)(\xa0)", _NO_BREAK, _RETYPE),
)
"""What comes along when a model is copied from a page or from other code."""


def explain(error: Exception, data: bytes, file: str) -> Malformed:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return _unreadable(error, data, file)
    assert isinstance(error, yaml.MarkedYAMLError)
    lines = re.split(r"\r\n|\r|\n", text_of(data))
    line = lines[mark.line] if mark.line < len(lines) else ""
    here = Location(file, mark.line + 1, mark.column + 1, mark.column + 2)
    problem, context = error.problem or "", error.context or ""
    if "nesting depth" in problem:  # the parser reads ahead, and so meets its own limit before ours
        return too_deep(here)
    if stray := _stray_near(lines, mark.line, file):
        return stray
    template = next((m for m in _BARE_TEMPLATE.finditer(line) if m.start() <= mark.column <= m.end()), None)
    if template and "flow" in context:
        at = Location(file, mark.line + 1, template.start() + 1, template.end() + 1)
        return Malformed("syntax", "a template inside { } or [ ] needs quotes", at, f'write "{template[0]}"')
    if "\t" in line[: mark.column + 1] and "flow" not in context:
        return Malformed("syntax", "YAML doesn't allow tabs for indentation", here, "indent with spaces")
    opened = error.context_mark
    if opened and ("flow" in context or "quoted" in context) and opened.line < mark.line:
        bracket = "quote" if "quoted" in context else "{" if "mapping" in context else "["
        message = f"the {bracket} on line {opened.line + 1} is never closed, or a comma is missing"
        last = min(mark.line, len(lines) - 1 - (not lines[-1].strip()))
        at = (
            here
            if file.lower().endswith(".json") and last == mark.line
            else Location(file, opened.line + 1, opened.column + 1)
        )
        return Malformed("syntax", message, at)
    hint = None
    if "mapping values are not allowed" in problem:
        hint = "start each key on its own line, or write the layer as {op: dense, units: 8}"
    elif "block" in context:
        hint = "check this line's indentation against the lines above"
    elif "simple key" in context and opened:
        here, hint = (
            Location(file, opened.line + 1, opened.column + 1),
            "write key: value, with a space after the colon",
        )
    language = "JSON" if file.lower().endswith(".json") else "YAML"
    return Malformed("syntax", f"this is not valid {language}: {problem}", here, hint)


def _stray_near(lines: list[str], stumble: int, file: str) -> Malformed | None:
    """The parser may stumble only on a later line, so the first line and the one before count too."""
    before = [number for number, line in enumerate(lines[:stumble]) if line.strip()]
    for number in *before[:1], *before[-1:], stumble:
        for pattern, message, help in _STRAYS:
            if number < len(lines) and (stray := re.match(pattern, lines[number])):
                at = Location(file, number + 1, stray.start(1) + 1, stray.end(1) + 1)
                return Malformed("syntax", message, at, help)
    return None


def refuse_no_break_spaces(data: bytes, file: str) -> None:
    """One after a key's colon is valid YAML, and makes key and value one piece of text."""
    lines = re.split(r"\r\n|\r|\n", text_of(data))
    for number, line in enumerate(lines):
        if key := "\xa0" in line and re.search(r"(?:^[ -]*|[{,] *)\w[\w-]*:\xa0", line):
            raise Malformed(
                "syntax", _NO_BREAK, Location(file, number + 1, key.end(), key.end() + 1), _RETYPE
            )


def too_deep(at: Location) -> Malformed:
    message = f"lists and maps are nested more than {limits.NESTING} deep, which is the limit"
    return Malformed("limit", message, at)


def _unreadable(error: Exception, data: bytes, file: str) -> Malformed:
    position = getattr(error, "position", 0)
    at = Location(file, text_of(data[:position]).count("\n") + 1)
    if "control characters" in str(error):
        return Malformed(
            "encoding", "the file holds a control character", at, "is it a text file? Save it as UTF-8"
        )
    message = "the file is not valid UTF-8; it may be Latin-1 or Windows-1252"
    return Malformed("encoding", message, at, "save it as UTF-8")
