"""Turns a change to a model into edits of its file. The text is spliced, and never written out anew."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from modelviz.graphlib.base.edits import Edit, Text
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.native.file.yaml_tree import Map, Seq
from modelviz.graphlib.ir.fix import Change, Insert, Redeclare, Rewire, SetOptions
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import our_spelling, signature_of, spell_option
from modelviz.graphlib.shapes.tensor import Tensor

_PLAIN = re.compile(r"[\w.(-][\w.*/+()%-]*( [\w.*/+()%-]+)*")
"""What YAML reads as it stands, even between brackets."""
_TEMPLATE = re.compile(r"""["']?(\w*)\[([^][]*)\]["']?""")


class _NoEdit(Exception):
    """The file is laid out in a way that the change can't be spliced into."""


def edits_for(change: Change, node: Node, root: Any, text: Text) -> tuple[Edit, ...]:
    """`node` is the one that `change` names, and `root` the tree of `text`. There may be no edits."""
    splicer = _Splicer(root, text)
    try:
        match change:
            case SetOptions(_, options):
                return tuple(splicer.set_keys(node, options))
            case Redeclare(_, template):
                return tuple(splicer.redeclare(node, template))
            case Rewire():
                return tuple(splicer.rewire(node, change))
            case Insert():
                return tuple(splicer.insert(node, change))
    except _NoEdit:
        return ()


def layers_in(root: Any) -> Iterator[tuple[Map, Seq]]:
    """The model and each of its blocks, with its list of layers."""
    if isinstance(root, Map):
        blocks = root.get("blocks")
        for owner in root, *(blocks.values() if isinstance(blocks, Map) else ()):
            if isinstance(owner, Map) and isinstance(layers := owner.get("layers"), Seq):
                yield owner, layers


class _Splicer:
    def __init__(self, root: Any, text: Text) -> None:
        self._root, self._text = root, text
        self._is_json = text.file.lower().endswith(".json")

    def set_keys(self, node: Node, values: Mapping[str, object]) -> Iterator[Edit]:
        layers, index = self._entry(node)
        entry = layers[index]
        if not isinstance(entry, Map):
            yield self._replaced(*layers.marks[index], self._spelled({"op": entry, **values}))
            return
        if self._source(*layers.marks[index]).startswith("*"):
            raise _NoEdit
        written = {our_spelling(type(node.op), key) or key: key for key in entry}
        yield from self._set(entry, {written.get(key, key): value for key, value in values.items()})

    def redeclare(self, node: Node, new: Tensor) -> Iterator[Edit]:
        """Only the parts that differ change, so that vars stay in the others."""
        inputs = self._root.get("inputs")
        if not (isinstance(node.op, Source) and isinstance(inputs, Map) and node.id in inputs):
            raise _NoEdit
        old, value, (_, start, end) = node.op.template, inputs[node.id], inputs.marks[node.id]
        was, sizes = (str(each).partition("[")[2][:-1].split(", ") for each in (old, new))
        if isinstance(value, Map):
            shape = [int(size) if size.isdigit() else size for size in sizes]
            yield from self._set(value, {"shape": shape} if sizes != was else {"dtype": new.dtype})
            return
        match = _TEMPLATE.fullmatch(self._source(start, end))
        if not match or not isinstance(value, str):
            yield self._replaced(start, end, json.dumps(str(new), ensure_ascii=False))
            return
        at = self._offset(start)
        if new.dtype != old.dtype:
            yield self._text.edit(at + match.start(1), at + match.end(1), str(new.dtype))
        if sizes != was:
            written = [each.strip() for each in match[2].split(",")]
            kept = dict(zip(was, written)) if len(written) == len(was) else {}
            dims = ", ".join(
                written[axis] if kept and was[axis : axis + 1] == [size] else kept.get(size, size)
                for axis, size in enumerate(sizes)
            )
            yield self._text.edit(at + match.start(2), at + match.end(2), dims)

    def rewire(self, node: Node, change: Rewire) -> Iterator[Edit]:
        names = {}
        for role, wire in change.inputs.items():
            if wire:
                written = self._reference(node, wire.slot)
                name = written[0] if written else wire.name.rpartition("/")[2]
                names[role] = f"{name.partition('.')[0]}.{wire.output}" if wire.output else name
        yield from self.set_keys(node, {"inputs": names if len(names) > 1 else next(iter(names.values()))})

    def insert(self, node: Node, change: Insert) -> Iterator[Edit]:
        layers, index = self._entry(node)
        kind, written = change.op.kind, self._reference(node, change.slot)
        layer: dict[str, object] = {"op": kind, **vars(change.op)}
        if written or re.search(rf"\b{kind}_\d", self._text.text):  # an unnamed one would renumber the others
            name = re.sub(r"\W", "_", f"{written[0] if written else 'added'}_{kind}")
            while re.search(rf"\b{name}\b", self._text.text):
                name += "_"
            layer = {"name": name, **layer}
        if written:
            layer["inputs"] = written[0]
            yield self._replaced(*written[1:], self._spelled(layer["name"]))
        spelled, start = self._spelled(layer if len(layer) > 1 else kind), layers.marks[index][0]
        at = self._offset(start)
        before = self._text.text[at - start.column : at]
        if self._text.text[self._offset(layers.start)] == "[":
            yield self._text.edit(at, at, f"{spelled},\n{before}" if before.isspace() else f"{spelled}, ")
        elif before.strip() == "-":
            yield self._text.edit(at - len(before), at - len(before), f"{before}{spelled}\n")
        else:
            raise _NoEdit

    def _entry(self, node: Node) -> tuple[Seq, int]:
        for _, layers in layers_in(self._root):
            for index in range(len(layers)):
                if layers.locate(index) == node.location:
                    return layers, index
        raise _NoEdit

    def _reference(self, node: Node, slot: int) -> tuple[str, Any, Any] | None:
        """How the layer names one of its inputs, and from where to where. None if it names none."""
        layers, index = self._entry(node)
        entry = layers[index]
        given = entry.get("inputs") if isinstance(entry, Map) else None
        roles = list(signature_of(type(node.op)).names or given or ())
        if given is None:
            return None
        if isinstance(given, str):
            name, (start, end) = given, entry.marks["inputs"][1:]
        elif isinstance(given, Seq) and slot < len(given):
            name, (start, end) = given[slot], given.marks[slot]
        elif isinstance(given, Map) and slot < len(roles) and roles[slot] in given:
            name, (start, end) = given[roles[slot]], given.marks[roles[slot]][1:]
        else:
            raise _NoEdit
        return str(name), start, end

    def _set(self, entry: Map, values: Mapping[str, object]) -> Iterator[Edit]:
        first, last = self._offset(entry.start), self._offset(entry.end)
        own = {key: marks for key, marks in entry.marks.items() if first <= self._offset(marks[0]) < last}
        for key in own.keys() & values.keys():
            old, new = entry[key], values[key]
            is_here = isinstance(old, Seq) and self._offset(old.start) >= self._offset(own[key][0])
            if is_here and isinstance(new, list | tuple) and len(old) == len(new):
                for was, (start, end), item in zip(old, old.marks, new):
                    if was != spell_option(item):
                        yield self._replaced(start, end, self._spelled(item))
            else:
                yield self._replaced(*own[key][1:], " " * (old is None) + self._spelled(new))
        pairs = [self._pair(key, value) for key, value in values.items() if key not in own]
        if pairs and not own:
            raise _NoEdit
        if pairs:
            key_start, _, end = list(own.values())[-1]
            at, indent = self._offset(end), " " * key_start.column
            if self._text.text[last - 1] == "}" and at < last:
                stands_alone = key_start.line > entry.start.line and self._starts_a_line(key_start)
                joint = f",\n{indent}" if stands_alone else ", "
            else:
                at, joint = self._text.end_of_line(at - (end.column == 0)), f"\n{indent}"
            yield self._text.edit(at, at, "".join(joint + pair for pair in pairs))

    def _starts_a_line(self, mark: Any) -> bool:
        at = self._offset(mark)
        return self._text.text[at - mark.column : at].isspace()

    def _replaced(self, start: Any, end: Any, text: str) -> Edit:
        if "#" in self._source(start, end):  # a comment would be lost
            raise _NoEdit
        return self._text.edit(self._offset(start), self._offset(end), text)

    def _source(self, start: Any, end: Any) -> str:
        return self._text.text[self._offset(start) : self._offset(end)]

    def _offset(self, mark: Any) -> int:
        return self._text.offset(mark.line + 1, mark.column + 1)

    def _pair(self, key: str, value: object) -> str:
        return f"{self._spelled(key)}: {self._spelled(value)}"

    def _spelled(self, value: object) -> str:
        if isinstance(value, Mapping):
            return f"{{{', '.join(self._pair(key, item) for key, item in value.items())}}}"
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return f"[{', '.join(map(self._spelled, value))}]"
        text = spell_option(value)
        is_bare = isinstance(value, int | float | None) or (not self._is_json and _PLAIN.fullmatch(text))
        return text if is_bare else json.dumps(text, ensure_ascii=False)
