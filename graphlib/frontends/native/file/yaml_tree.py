"""Reads YAML or JSON into maps and lists that remember where each entry stood.

Scalars stay text, or None for a null. What `no`, `010` or `1e-5` means is for the option's type to say.
The tree is built from the C parser's events, which is ten times faster than `yaml.compose`.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from typing import Any

import yaml
from yaml import MappingEndEvent, ScalarEvent

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.source_text import text_of
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.native.file.yaml_errors import explain, too_deep

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TAG = lazy_pattern(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|python/tuple)")
_SURROGATES = lazy_pattern(r"(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_NO_LINE_ENDS, _STAND_INS = "\x85\u2028\u2029", "\ufdd0\ufdd1\ufdd2"
"""The parser ends a line at these, where YAML 1.2 and editors don't. Their stand-ins are Unicode noncharacters."""
_BARE_QUESTION_MARK = lazy_pattern(r"([\[,] *)\?(?= *[,\]])")


class Quoted(str):
    """Text in quotes that would otherwise be a number."""

    __slots__ = ()


def _span(file: str, start: Any, end: Any) -> Location:
    return Location(
        file, start.line + 1, start.column + 1, end.column + 1 if end.line == start.line else None
    )


class Map(dict[str, Any]):
    __slots__ = ("file", "start", "end", "marks", "faulty")
    file: str
    start: Any
    end: Any
    marks: dict[str, tuple[Any, Any, Any]]
    """For each key: where it starts, and where its value starts and ends."""
    faulty: bool
    """One of its keys came twice."""

    @property
    def location(self) -> Location:
        return _span(self.file, self.start, self.end)

    def locate(self, key: str) -> Location | None:
        """A key with its value."""
        return _span(self.file, *self.marks[key][::2]) if key in self.marks else None

    def locate_value(self, key: str) -> Location:
        return _span(self.file, *self.marks[key][1:]) if key in self.marks else self.location

    def near(self, key: str) -> Location:
        return self.locate(key) or self.location


class Seq(list[Any]):
    __slots__ = ("file", "start", "marks")
    file: str
    start: Any
    marks: list[tuple[Any, Any]]

    def locate(self, index: int) -> Location:
        return _span(self.file, *self.marks[index])


def refuse_too_many_layers(data: bytes, file: str) -> None:
    """Counts the layers that the file writes out, which is far quicker than reading them."""
    at_most = max(data.count(b",") + data.count(b"\n"), data.count(b"p"))  # the p of op, in any encoding
    if at_most <= limits.NODES:
        return
    text = re.sub(r"(?m)#.*", "", text_of(data))
    listed = sum(match[1].count(",") for match in re.finditer(r"""\blayers"?:\s*\[([^][{}]*)""", text))
    for match in re.finditer(r"(?m)^( *)layers: *\r?\n\s*?( *- )", text):
        end = re.compile(rf"\n {{0,{len(match[1])}}}[^\s-]|\Z").search(text, match.end())
        listed += text.count(f"\n{match[2]}", match.start(), end.start() if end else None)
    written = max(listed, len(re.findall(r"""op["']? *:(?<![\w-]op:)""", text)))
    if written > limits.NODES:
        message = f"the file has {written:,} layers; the limit is {limits.NODES:,}"
        raise Malformed("limit", message, Location(file), "write a block once, and repeat it")


def read_tree(data: bytes, file: str) -> Tree:
    """Two things that people write are no valid YAML, and get a second reading in YAML's own spelling."""
    try:
        return Tree(data, file)
    except Malformed as malformed:
        if malformed.diagnostic.code != "syntax":
            raise
        text = text_of(data)
        mended = _BARE_QUESTION_MARK.sub(r"\1~", text)  # shape: [?, 8]
        if file.lower().endswith(".json"):  # JSON writes some characters as a pair of escapes
            mended = _SURROGATES.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
        if mended == text:
            raise
    return Tree(mended.encode(), file)


def _events_of(data: bytes) -> Callable[[], Any]:
    text = text_of(data)
    if "\ufffd" in text or not any(each in text for each in _NO_LINE_ENDS):  # the parser reports bad bytes
        return yaml.CBaseLoader(data).get_event
    parser: Any = yaml.CBaseLoader(text.translate(str.maketrans(_NO_LINE_ENDS, _STAND_INS)))
    back = str.maketrans(_STAND_INS, _NO_LINE_ENDS)

    def next_event() -> Any:
        if type(event := parser.get_event()) is ScalarEvent:
            event.value = event.value.translate(back)
        return event

    return next_event


class Tree:
    """One file's content. `problems` are faults that still leave a tree."""

    def __init__(self, data: bytes, file: str) -> None:
        self.file = file
        self.problems: list[Diagnostic] = []
        self.anchor_keys: set[str] = set()
        """The top-level keys under which an anchor is defined."""
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = self._aliased = 0
        self._next_event = _events_of(data)
        try:
            self.root = self._document()
        except (yaml.YAMLError, UnicodeError) as error:
            raise explain(error, data, file) from None

    def _document(self) -> Any:
        root = None
        while not isinstance(event := self._next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                value, _ = self._value(event, 0, False)
                if root is not None and value is not None:
                    raise self._refusal(
                        "the file holds more than one YAML document", event, "keep one model a file"
                    )
                root = root if value is None else value
        return root

    def _value(self, event: Any, depth: int, in_flow: bool) -> tuple[Any, Any]:
        """The value that starts with `event`, and where it ends."""
        kind, before = type(event), self._values
        self._values += 1
        if kind is ScalarEvent and not (event.tag or event.style or event.anchor) and event.value.isalnum():
            return None if event.value in _NULLS else event.value, event.end_mark  # as most are
        if kind is yaml.AliasEvent:
            return self._alias(event), event.end_mark
        if event.tag and not _TAG.fullmatch(event.tag):
            raise self._refusal(f"model files have no tag {quote(event.tag)}", event, "write the value out")
        value: Any
        if kind is ScalarEvent:
            value, end = event.value, event.end_mark
            if event.style:
                value = Quoted(value) if value[:1] in "+-.0123456789" else value
            elif value in _NULLS:
                value = None
            elif in_flow and "(" in value and value.count("(") > value.count(")"):
                message = f"inside {{ }} or [ ], a comma ends the value, so YAML reads only {quote(value)}"
                raise self._refusal(message, event, "write a list as [3, 3], or put the value in quotes")
        elif depth >= limits.NESTING:
            raise too_deep(_span(self.file, event.start_mark, event.end_mark))
        else:
            value, end = (self._map if kind is yaml.MappingStartEvent else self._seq)(event, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value, end

    def _seq(self, opening: Any, depth: int) -> tuple[Any, Any]:
        items = Seq()
        items.file, items.start, items.marks = self.file, opening.start_mark, []
        next_event, flow, end = self._next_event, opening.flow_style, opening.end_mark
        while type(event := next_event()) is not yaml.SequenceEndEvent:
            value, end = self._value(event, depth, flow)
            items.append(value)
            items.marks.append((event.start_mark, end))
        return items, event.end_mark if flow else end

    def _map(self, opening: Any, depth: int) -> tuple[Any, Any]:
        entries = Map()
        entries.file, entries.start, entries.marks, entries.faulty = self.file, opening.start_mark, {}, False
        next_event, flow, end = self._next_event, opening.flow_style, opening.end_mark
        merged = []
        while type(event := next_event()) is not MappingEndEvent:
            if type(event) is not ScalarEvent or not event.value:
                raise self._refusal("a key must be a name or a number", event)
            key, anchors, first = sys.intern(event.value), len(self._anchors), next_event()
            value, end = self._value(first, depth, flow)
            if key == "<<" and not event.style:
                merged += value if isinstance(value, list) else [value]
            elif key in entries:
                self._duplicate(entries, key, _span(self.file, event.start_mark, end))
            else:
                entries[key] = value
                entries.marks[key] = event.start_mark, first.start_mark, end
                if depth == 1 and len(self._anchors) > anchors:
                    self.anchor_keys.add(key)
        entries.end = event.end_mark if flow else end
        for source in merged:
            if not isinstance(source, Map):
                raise self._refusal("<< merges maps, and nothing else", opening, "write <<: *anchor")
            for key in source:
                entries.setdefault(key, source[key])
                entries.marks.setdefault(key, source.marks[key])
        return entries, entries.end

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            message = f"the alias *{event.anchor} has no finished anchor before it"
            raise self._refusal(message, event, f"mark a value with &{event.anchor} first")
        value, count = self._anchors[event.anchor]
        self._values += count
        self._aliased += count
        if self._aliased > limits.ALIASED_VALUES:
            message = f"the aliases stand for more than {limits.ALIASED_VALUES:,} values, which is the limit"
            raise self._refusal(message, event, "use a block and repeat", "limit")
        return value

    def _duplicate(self, entries: Map, key: str, at: Location) -> None:
        entries.faulty = True
        first = entries.near(key)
        hint = "start each layer with '- '" if key == "op" else "remove one of the two"
        message = f"the key {quote(key)} comes twice, first on line {first.line}"
        self.problems.append(
            Diagnostic("error", "duplicate-key", message, None, hint, at, None, first, "first here")
        )

    def _refusal(self, message: str, event: Any, help: str | None = None, code: str = "syntax") -> Malformed:
        return Malformed(code, message, _span(self.file, event.start_mark, event.end_mark), help)
