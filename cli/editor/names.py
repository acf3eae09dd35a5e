"""Completion, definitions and the reference of the word at the cursor, in a model file that may be half written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from lsprotocol.types import CompletionItemKind as Kind

from modelviz.cli.editor.page import Page, Point
from modelviz.graphlib.base.codes import WARNINGS
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.native.declaration import Namer
from modelviz.graphlib.frontends.native.file.document import KEYS
from modelviz.graphlib.frontends.native.file.layers import BLOCK_KEYS
from modelviz.graphlib.frontends.native.file.yaml_tree import Map, Seq, read_tree
from modelviz.graphlib.frontends.native.op_lookup import find_op
from modelviz.graphlib.ir.op import LAYER_KEYS, WORD_KEYS, Op, fields_of, ports_of, signature_of
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes.policies import POLICIES

_MARK = "at_the_cursor_"
_ENDINGS = ("", ": 0", "}", ": 0}", "]", "]}", "}}", '": 0', '"}')
"""What a line that is being typed may still lack."""
_SETTINGS = {"framework": tuple(POLICIES), "channels": ("first", "last")}


class Choice(NamedTuple):
    """A word that may stand at the cursor."""

    word: str
    kind: Kind
    defined: Location | None = None
    about: str = ""
    op: type[Op] | None = None


class Cursor:
    def __init__(self, page: Page, point: Point) -> None:
        line, column = page.line(point[0]), point[1] - 1
        word = next((m for m in re.finditer(r"\w+", line) if m.start() <= column <= m.end()), None)
        start, end = word.span() if word else (column, column)
        self.word, self.start, self.end = line[start:end], (point[0], start + 1), (point[0], end + 1)
        self._page = page
        self._root: Any = None
        self._path: list[Any] = []
        """The keys and indices that lead to the cursor. In a key, the last is None."""
        self._value = ""
        above, below = page.lines[: point[0] - 1], page.lines[point[0] :]
        for rest in below, []:
            for ending in _ENDINGS:
                for mended in (f"{ending}{line[end:]}", f"{line[end:]}{ending}"):
                    if self._finds_the_mark("\n".join([*above, f"{line[:start]}{_MARK}{mended}", *rest])):
                        return

    @property
    def is_in_a_model(self) -> bool:
        return isinstance(self._root, Map) and "layers" in self._root

    def choices(self) -> list[Choice]:
        path, root = self._path, self._root
        owner, is_block = root, path[:1] == ["blocks"] and len(path) > 2
        if is_block:
            owner, path = root["blocks"][path[1]], path[2:]
        match path:
            case [None]:
                return [
                    Choice(key, Kind.Keyword)
                    for key in (BLOCK_KEYS if is_block else KEYS)
                    if key not in owner
                ]
            case ["layers", int(index), *rest]:
                return list(self._in_a_layer(owner, owner["layers"][index], rest))
            case ["outputs", *_] if path[-1] is not None:
                return list(self._references(owner))
            case [str(key)] if key in _SETTINGS:
                return [Choice(word, Kind.EnumMember) for word in _SETTINGS[key]]
            case ["inputs" | "vars", *_, last] if last is not None:
                return list(self._vars(owner))
        return []

    def meaning(self) -> Choice | None:
        """What the word at the cursor is."""
        choices = self.choices()
        exact = next((each for each in choices if each.word == self.word), None)
        return exact or next((each for each in choices if each.op and each.op is find_op(self.word)), None)

    def in_the_page(self, at: Location) -> Location:
        """A place in the text with our mark, as it is without."""
        shift = len(self.word) - len(_MARK) if at.line == self.start[0] else 0
        start, end = (each + shift if each and each > self.start[1] else each for each in at[2:])
        return at._replace(column=start, end_column=end)

    def _finds_the_mark(self, text: str) -> bool:
        with suppress(Malformed):
            root = read_tree(text.encode(errors="replace"), "").root
            for path, value in _marked(root, []):
                written = self._page.line(self.start[0])
                if isinstance(root, Map) and (value == _MARK or value.partition(_MARK)[0] in written):
                    self._root, self._path, self._value = root, path, value
                    return True
        return False

    def _in_a_layer(self, owner: Map, entry: Any, path: list[Any]) -> Iterator[Choice]:
        while path[:1] == ["layer"]:  # the one that `bidirectional` wraps
            entry, path = entry["layer"], path[1:]
        name = entry.get("op") if isinstance(entry, Map) else None
        block = _section(self._root, "blocks").get(name) if isinstance(name, str) else None
        op = find_op(name) if isinstance(name, str) and block is None else None
        fields = fields_of(op) if op else {}
        match path:
            case [] | ["op"]:
                blocks = _section(self._root, "blocks")
                yield from (Choice(key, Kind.Module, self._key(blocks, key), "block") for key in blocks)
                yield from (
                    Choice(kind, Kind.Function, op=cls) for kind, cls in OPS.items() if kind not in blocks
                )
                yield from self._vars(owner) if self.word in _section(owner, "vars") else ()
            case [None]:
                vars = _section(block, "vars")
                options = [Choice(key, Kind.Field, self._key(vars, key), f"var of {name}") for key in vars]
                options += [
                    Choice(f.name, Kind.Field, about=f"{f.kind.label}. {f.doc}") for f in fields.values()
                ]
                keys = ("op", "inputs", *LAYER_KEYS, *WORD_KEYS)
                options += [Choice(key, Kind.Keyword) for key in keys if key not in (*fields, *vars)]
                yield from (each for each in options if each.word not in entry)
            case ["inputs", None]:
                roles = signature_of(op).names if op else _inputs(block)
                yield from (Choice(role, Kind.Field) for role in roles)
            case ["inputs" | "shares", *_]:
                yield from self._references(owner)
            case ["allow", *_]:
                yield from (Choice(code, Kind.EnumMember) for code in WARNINGS)
            case [str(key), *_] if key not in ("name", *WORD_KEYS):
                schema = fields[key].kind.schema if key in fields else {}
                yield from (Choice(word, Kind.EnumMember) for word in dict.fromkeys(_examples(schema)))
                yield from self._vars(owner)

    def _references(self, owner: Map) -> Iterator[Choice]:
        """The body's inputs and layers, or after a dot, one layer's outputs."""
        given, layers = owner.get("inputs"), owner.get("layers")
        layers = layers if isinstance(layers, Seq) else Seq()
        names = [entry.get("name") if isinstance(entry, Map) else None for entry in layers]
        inputs = _inputs(owner)
        namer = Namer([*inputs, *(name for name in names if isinstance(name, str))])
        before, dot, _ = self._value.partition(_MARK)[0].rpartition(".")
        for name in () if dot else inputs:
            at = self._key(given, name) if isinstance(given, Map) else owner.locate_value("inputs")
            yield Choice(name, Kind.Variable, at, "input")
        for index, (entry, written) in enumerate(zip(layers, names)):
            kind = str(entry.get("op") if isinstance(entry, Map) else entry)
            block = _section(self._root, "blocks").get(kind)
            op = find_op(kind) if block is None else None
            at = entry.locate_value("name") if isinstance(written, str) else layers.locate(index)
            name = written if isinstance(written, str) else namer.next(op.kind if op else kind)
            if not dot:
                yield Choice(name, Kind.Reference, at, kind)
            elif name == before:
                ports = ports_of(op) if op else _section(block, "outputs")
                yield from (Choice(port, Kind.Reference, at, f"output of {name}") for port in ports)

    def _vars(self, owner: Map) -> Iterator[Choice]:
        """A block's own hide the model's."""
        own, outer = _section(owner, "vars"), _section(self._root, "vars")
        for key in {**own, **outer}:
            yield Choice(key, Kind.Constant, self._key(own if key in own else outer, key), "var")

    def _key(self, section: Map, key: str) -> Location:
        at = section.near(key)
        return at._replace(end_column=(at.column or 1) + len(key))


def _marked(value: Any, path: list[Any]) -> Iterator[tuple[list[Any], str]]:
    if isinstance(value, str) and _MARK in value:
        yield path, value
    elif isinstance(value, Map):
        yield from (([*path, None], key) for key in value if _MARK in key)
        for key, item in value.items():
            yield from _marked(item, [*path, key])
    elif isinstance(value, Seq):
        for index, item in enumerate(value):
            yield from _marked(item, [*path, index])


def _section(owner: Any, key: str) -> Map:
    section = owner.get(key) if isinstance(owner, Map) else None
    return section if isinstance(section, Map) else Map()


def _inputs(owner: Any) -> list[str]:
    given = owner.get("inputs", "x") if isinstance(owner, Map) else ()
    return [name for name in ([given] if isinstance(given, str) else given or ()) if isinstance(name, str)]


def _examples(schema: Any) -> Iterator[str]:
    """The words that a JSON Schema offers."""
    if isinstance(schema, dict):
        yield from (
            word for key in ("examples", "enum") for word in schema.get(key, ()) if isinstance(word, str)
        )
        yield from ("true", "false") if "boolean" in schema.get("type", ()) else ()
        for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from _examples(each)
