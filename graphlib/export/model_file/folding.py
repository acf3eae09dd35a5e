"""Folds lines into blocks, repeats and copies, by the groups of the model that they come from.

Uses of a block that differ only in their sizes become one block, with a var for each size that differs.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from modelviz.graphlib import ops
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.export.model_file.flat import Argument, Flat, FlatLayer, Port
from modelviz.graphlib.export.model_file.spelling import options_of
from modelviz.graphlib.ir.model import Group, Model
from modelviz.graphlib.ir.op import fields_of
from modelviz.graphlib.shapes.sizes import Expr

_LONGEST_UNIT = 24
_LEAST_SAVED = 4
"""The fewest entries that a block which the model itself lacks must spare the file."""

_NO_SIZES = re.compile(r"axis|axes|integer|any value|template")


@dataclass(eq=False, repr=False)
class Block:
    kind: str
    group: Group
    uses: list[Member] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Member:
    """One entry under `layers`: an op or a use of a block, perhaps several times."""

    name: str | None
    """None if the model gave it none."""
    inputs: list[Argument]
    outputs: list[Port]
    lines: list[FlatLayer]
    options: dict[str, Any] = field(default_factory=dict)
    block: Block | None = None
    members: list[Member] = field(default_factory=list)
    """The block's layers in this use; or, if it has `repeat` or `copies`, each copy."""
    several: str | None = None
    """The word `repeat` or `copies`."""
    shares: FlatLayer | Member | None = None
    made_up_name: str | None = None
    """What a declared model's reports call it, where its author gave it no name."""

    @property
    def one(self) -> Member:
        return self.members[0] if self.several else self


class Folded(NamedTuple):
    members: list[Member]
    blocks: list[Block]
    """Each after those that it uses."""


def fold(flat: Flat, model: Model, with_blocks: bool) -> Folded:
    folder = _Folder(flat, model, with_blocks)
    members = folder.members([line for line in flat.lines if not isinstance(line.op, Source)], 0, False)
    while len(members) == 1 and (wrapper := members[0].block) and len(wrapper.uses) == 1:
        members, wrapper.uses = members[0].members, []
    return Folded(members, [block for block in folder.blocks.values() if block.uses])


class _Folder:
    def __init__(self, flat: Flat, model: Model, with_blocks: bool) -> None:
        self._model = model
        self.blocks: dict[Hashable, Block] = {}
        self._uses = Counter(each for line in flat.lines for each in line.inputs if isinstance(each, Port))
        self._uses.update(port for _, port in flat.outputs)
        self._paths: dict[str | None, tuple[str, ...]] = {None: ()}
        for id, group in model.groups.items():
            self._paths[id] = (*self._paths.get(group.parent, ()), id) if with_blocks else ()
        self._by_weights: dict[tuple[FlatLayer, ...], Member] = {}

    def members(self, lines: Sequence[FlatLayer], depth: int, is_shared: bool) -> list[Member]:
        found: list[Member] = []
        for path, run in groupby(lines, lambda line: self._paths[line.node.group][depth : depth + 1]):
            if path:
                found += self._group(self._model.groups[path[0]], [*run], depth + 1, is_shared)
            else:
                found += [self._op(line, is_shared) for line in run]
        found = [*self._with_runs(found)]
        return [*self._with_runs([*self._with_units(found)])]

    def _op(self, line: FlatLayer, is_shared: bool) -> Member:
        name = self._model.name_within(line.node.id, line.node.group or "")
        name = re.sub(r"[@#]\d+$", "", name)  # a later call of one module
        if (
            line.node.group and not self._model.dialect.is_native
        ):  # Keras repeats a block's name in its layers'
            name = name.removeprefix(f"{self._model.groups[line.node.group].name}_") or name
        kinds = f"{re.escape(line.node.op.kind)}|{line.op.kind}"
        made_up = rf"({kinds})_\d+" if line.params else rf"(node_)?({kinds})(_?\d+)?"
        is_named = line.is_main and not re.fullmatch(made_up, name, re.IGNORECASE)
        outputs = [Port(line, output) for output in range(len(line.outputs))]
        options = {**options_of(line.op), **line.keys}
        shares = None if is_shared else line.shares
        member = Member(
            line.name or (name if is_named else None), line.inputs, outputs, [line], options, shares=shares
        )
        member.made_up_name = name if self._model.dialect.is_native and not name.isdecimal() else None
        return member

    def _group(self, group: Group, lines: list[FlatLayer], depth: int, is_shared: bool) -> list[Member]:
        first, rest = lines[0], lines[1:]
        taken = {each for line in rest for each in line.inputs}
        if isinstance(first.op, ops.Concatenate) and rest and taken.isdisjoint(first.inputs):
            # A block that starts by joining its inputs would need a variant for each number of them.
            return [self._op(first, is_shared), *self._group(group, rest, depth, is_shared)]
        weighted = [line for line in lines if line.params]
        owner = self._by_weights.get(tuple(line.shares for line in weighted if line.shares))
        owner = owner if owner and not is_shared and all(line.shares for line in weighted) else None
        members = self.members(lines, depth, is_shared or owner is not None)
        if len(members) == 1:
            (member,) = members
            member.made_up_name = None
            member.name, member.shares = _name_of(group), member.shares or owner
            if group.label and not member.block:
                member.options["label"] = group.label
        else:
            member = self._use(_name_of(group), members)
            member.shares = owner
            self._define(member, group)
        if weighted and not any(line.shares for line in weighted):
            self._by_weights[tuple(weighted)] = member
        return [member]

    def _use(self, name: str | None, members: list[Member]) -> Member:
        """`members` as one use of a block, which takes what they take from outside."""
        lines = [line for member in members for line in member.lines]
        inside = Counter(each for line in lines for each in line.inputs if isinstance(each, Port))
        made = [port for member in reversed(members) for port in member.outputs]
        outputs = [port for port in made if self._uses[port] > inside[port]] or made[:1]
        own = set(lines)
        return Member(
            name, [port for port in inside if port.line not in own], outputs, lines, members=members
        )

    def _define(self, use: Member, group: Group) -> None:
        use.block = self.blocks.setdefault((group.kind, _layout(use)), Block(group.kind, group))
        use.block.uses.append(use)

    def _with_units(self, members: list[Member]) -> Iterator[Member]:
        """Layers that come again and again, in no block of their own, become one."""
        kinds, at = [(each.one.block, _values(each)) for each in members], 0
        while at < len(members):
            lengths = (
                n for n in range(2, _LONGEST_UNIT + 1) if kinds[at : at + n] == kinds[at + n : at + 2 * n]
            )
            units = next(filter(None, (self._units(members, at, length) for length in lengths)), [])
            for unit in units:
                self._define(unit, Group("", "unit", "unit"))
            yield from units or [members[at]]
            at += sum(len(unit.members) for unit in units) or 1

    def _units(self, members: list[Member], start: int, length: int) -> list[Member]:
        units = [self._use(None, members[start : start + length])]
        for at in range(start + length, len(members) - length + 1, length):
            unit = self._use(None, members[at : at + length])
            is_alike = _layout(unit) == _layout(units[0]) and _values(unit) == _values(units[0])
            if not (is_alike and self._is_chained(units[-1], unit)):
                break
            units.append(unit)
        has_weights = any(line.params for line in units[0].lines)
        return units if has_weights and (len(units) - 1) * length >= _LEAST_SAVED else []

    def _with_runs(self, members: list[Member]) -> Iterator[Member]:
        at = 0
        while at < len(members):
            first, length, several = members[at], 1, None
            for word, follows in ("repeat", self._is_chained), ("copies", _is_beside):
                while several in (None, word) and at + length < len(members):
                    before, after = members[at + length - 1 : at + length + 1]
                    if not (_are_alike(first, after) and follows(before, after)):
                        break
                    length, several = length + 1, word
            run, at = members[at : at + length], at + length
            if several is None:
                yield first
                continue
            name = first.name and (re.sub(r"[._]?\d+$", "", first.name) or None)
            outputs = (
                run[-1].outputs if several == "repeat" else [port for each in run for port in each.outputs]
            )
            lines = [line for each in run for line in each.lines]
            yield Member(
                name, first.inputs, outputs, lines, {several: length}, None, run, several, first.shares
            )

    def _is_chained(self, before: Member, after: Member) -> bool:
        """`after` takes what `before` gives in place of its first input, and nothing else needs `before`."""
        used = Counter(each for line in (*before.lines, *after.lines) for each in line.inputs)
        is_fed = after.inputs[:1] == before.outputs[:1] and after.inputs[1:] == before.inputs[1:]
        return is_fed and all(self._uses[port] == used[port] for port in before.outputs)


def _name_of(group: Group) -> str:
    return re.sub(r"[@#]\d+$", "", group.name)


def _is_beside(before: Member, after: Member) -> bool:
    has_weights = not before.shares and any(line.params for line in before.lines)
    return has_weights and bool(before.inputs) and before.inputs == after.inputs


def _are_alike(a: Member, b: Member) -> bool:
    stems = {re.sub(r"\d+", "", each.name or "") for each in (a, b)}
    if a.several or b.several or a.block is not b.block or a.shares is not b.shares:
        return False
    return (len(stems) == 1 or a.block is not None) and bool(a.block or a.name) and _values(a) == _values(b)


def _values(member: Member) -> object:
    return member.lines[0].op.kind, member.options, [_values(each) for each in member.members]


def _layout(use: Member) -> Hashable:
    """What uses of one block have in common: all but the sizes in their options, and the layers' names."""
    places: dict[object, object] = {port: at for at, port in enumerate(use.inputs)}
    layers = []
    for at, member in enumerate(use.members):
        one = member.one
        wires = [places[each] if isinstance(each, Port) else repr(each) for each in member.inputs]
        options = {key: _form(value) if _can_vary(one, key) else value for key, value in one.options.items()}
        owners = (to for to, each in enumerate(use.members) if member.shares in (each, each.lines[0]))
        tie = member.shares and next(owners, member.shares)
        layers.append((one.block or one.lines[0].op.kind, repr(options), member.several, tie, *wires))
        places.update({port: (at, output) for output, port in enumerate(member.outputs)})
    return *layers, *(places[port] for port in use.outputs)


def _can_vary(member: Member, key: str) -> bool:
    fields = fields_of(type(member.lines[0].op))
    return bool(member.block) or (key in fields and not _NO_SIZES.search(fields[key].kind.label))


def _form(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_form, value))
    if isinstance(value, dict):
        return {key: _form(item) for key, item in value.items()}
    return 0 if value == "valid" or type(value) in (int, float) or isinstance(value, Expr) else value
