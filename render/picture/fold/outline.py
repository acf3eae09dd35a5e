"""Arranges a model's layers into the tree of blocks and repeats that a picture can open and close."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.ir.model import Group
from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part, joined, repeated
from modelviz.render.picture.fold.runs import Runs
from modelviz.render.picture.view import Options

_WRAPPER_SHARE = 0.75
"""An imported module that holds more of its parent than this adds nothing to the picture."""

_SPELT_OUT: tuple[tuple[Family, re.Pattern[str]], ...] = (
    ("norm", re.compile(r"norm|\bln(?![a-z])", re.IGNORECASE)),
    ("activation", re.compile(r"gelu|activation|(?<![a-z])act(?![a-z])", re.IGNORECASE)),
)


class Outline:
    def __init__(self, report: Report, options: Options) -> None:
        self.layers = layers = Layers(report, options.plumbing)
        self._model = report.model
        self._unfold = options.unfold
        self.faults = sorted(
            number for number, found in layers.diagnostics.items() if any(d.severity != "note" for d in found)
        )
        self._focused = self._layers_of(options.focus[0]) if options.focus else []
        self._runs = Runs(layers, self._focused[:1])
        self._apart = sorted({*self.faults, *self._focused[:1]})
        count = len(layers.entries)
        self.root = Part("", "", 0, count, children=self._parts(0, count, 0, ""))
        ids = set()
        for part in self.root.walk():
            while part.id in ids:
                part.id += "'"
            ids.add(part.id)
        self.focus = self._part_in_focus(options.focus[0]) if options.focus else None

    def has_fault(self, part: Part) -> bool:
        return bisect_left(self.faults, part.start) < bisect_left(self.faults, part.stop)

    def shown_for(self, number: int) -> int:
        """The layer that is drawn for layer `number`: its twin in the first copy of every repeat around it."""
        part = self.root
        while True:
            number = part.start + (number - part.start) % part.period
            if not part.children:
                return number
            part = part.children[bisect_right(part.children, number, key=lambda child: child.start) - 1]

    def _stretches(self, start: int, stop: int, level: int) -> Iterator[tuple[Group | None, int, int]]:
        path = self.layers.path
        for key, members in groupby(
            self.layers.entries[start:stop], lambda entry: path(entry.node.group)[level : level + 1]
        ):
            count = len(list(members))
            yield self._model.groups[key[0]] if key else None, start, start + count
            start += count

    def _parts(self, start: int, stop: int, level: int, prefix: str) -> list[Part]:
        parts: list[Part] = []
        for group, first, end in self._stretches(start, stop, level):
            if group is None:
                parts += (self._layer(number, prefix) for number in range(first, end))
            elif group.repeat and not group.opaque and not self._unfold and (end - first) % group.repeat == 0:
                parts += self._copies(group, group.repeat, first, end, level)
            else:
                block = self._block(group, first, end, level)
                most = end - first > _WRAPPER_SHARE * (stop - start) and block.copies == 1
                wrapper = most and not level and not (self._model.dialect.is_native or block.opaque)
                parts += block.children if wrapper and block.children else [block]
        return parts if self._unfold else self._runs.arranged(parts)

    def _layer(self, number: int, prefix: str) -> Part:
        id = self.layers.entries[number].node.id
        return Part(id, self._model.name_within(id, prefix), number, number + 1)

    def _block(self, group: Group, start: int, stop: int, level: int) -> Part:
        children = self._parts(start, stop, level + 1, group.id)
        block = Part(group.id, group.name, start, stop, group.kind, children, opaque=group.opaque)
        if group.opaque:
            return block
        if len(children) == 1:
            only = children[0]
            name = group.name
            if only.children and only.name.startswith(name):
                name = only.name
            elif (only.children or only.copies > 1) and not (only.copies > 1 and only.name[0].isdigit()):
                name = f"{name}/{only.name}"
            return replace(only, name=name)
        block.stands_for = None if self._model.dialect.is_native else self._spelt_out(group, children)
        for child in children:
            rest = child.name.removeprefix(f"{group.name}_")
            child.name = (
                rest
                if rest[:1].isalpha() and not (self._model.dialect.is_native or child.children)
                else child.name
            )
        largest = max(children, key=lambda child: child.period)
        wrapper = largest.period > _WRAPPER_SHARE * (stop - start) and largest.copies == 1
        if (
            wrapper
            and largest.children
            and not (self._model.dialect.is_native or largest.opaque or largest.found)
        ):
            at = children.index(largest)
            children[at : at + 1] = largest.children
        return block

    def _spelt_out(self, group: Group, children: list[Part]) -> Family | None:
        """The one layer that an exporter has turned into these few operators."""
        if len(children) > 16 or any(child.children for child in children):
            return None
        families = [self.layers.entries[child.start].node.op.family for child in children]
        if families == ["weights", "arithmetic"] and len(self.layers.feeds(children[1].start)) == 1:
            return "weights"
        named = (family for family, name in _SPELT_OUT if name.search(f"{group.name} {group.kind}"))
        return None if "weights" in families else next(named, None)

    def _copies(self, group: Group, count: int, start: int, stop: int, level: int) -> Iterator[Part]:
        """A `repeat`. A later copy with a fault of its own stands alone, between those before and after it."""
        size = (stop - start) // count
        within = self._apart[bisect_left(self._apart, start) : bisect_left(self._apart, stop)]
        alone = {(number - start) // size for number in within} - {0}
        cuts = sorted({0, count, *alone, *(copy + 1 for copy in alone)})
        for first, end in zip(cuts, cuts[1:]):
            copy = joined(self._parts(start + first * size, start + (first + 1) * size, level + 1, group.id))
            numbers = (
                "" if end - first == count else f"/{first}" if end - first == 1 else f"/{first}–{end - 1}"
            )
            part = repeated(copy, end - first, group.name + numbers)
            part.id = group.id + numbers if part.children or part.copies > 1 else part.id
            yield part

    def _layers_of(self, focus: str) -> list[int]:
        """The layers of the group that has this id, or else of the first with this name or kind."""
        groups = self._model.groups
        wanted = groups.get(focus) or next((g for g in groups.values() if focus in (g.name, g.kind)), None)
        path = self.layers.path
        entries = enumerate(self.layers.entries)
        return [number for number, entry in entries if wanted.id in path(entry.node.group)] if wanted else []

    def _part_in_focus(self, focus: str) -> Part:
        blocks = [part for part in self.root.walk() if part.children]
        if self._focused:
            first, last = self._focused[0], self._focused[-1]
            return [part for part in blocks if part.start <= first and last < part.stop][-1]
        for part in blocks:
            if focus in (part.id, part.name):
                return part
        names = [part.name if part.found else part.id for part in blocks[1:]]
        hint = did_you_mean(focus, names) or (f"its blocks are {listed(names)}" if names else "it has none")
        raise ModelvizError(f"{self._model.name} has no block {quote(focus)} to focus on; {hint}")
