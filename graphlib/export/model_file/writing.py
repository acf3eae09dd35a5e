"""The text of the model file. It is read again and checked before anyone gets it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any

from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.export.model_file.flat import Argument, Flat, FlatLayer, Port, flatten
from modelviz.graphlib.export.model_file.folding import Block, Folded, Member, fold
from modelviz.graphlib.export.model_file.spelling import Name, as_data, flow
from modelviz.graphlib.export.model_file.tidy import tidied
from modelviz.graphlib.export.model_file.variables import Variables
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.native.declaration import takes_inputs
from modelviz.graphlib.frontends.native.file.document import read_document
from modelviz.graphlib.frontends.native.file.yaml_tree import read_tree
from modelviz.graphlib.frontends.native.op_lookup import find_op
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import LAYER_KEYS, WORD_KEYS, signature_of
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.ops import Constant
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size

_KEY_DEFAULTS = {"trainable": True, "allow": (), "label": None, "description": None}


def as_model_file(report: Report, source: str, is_to_run: bool = False) -> tuple[str, tuple[str, ...]]:
    """The text, and notes on where it falls short of the model. If it `is_to_run`, every layer must be in it."""
    flat = flatten(report)
    flat = flat if report.model.dialect.is_native else tidied(flat)
    parameters = report.parameters
    if is_to_run:
        flat, dropped = _without_idle_customs(flat)
        parameters -= dropped
        for node, reason in _gaps(flat, report):
            raise ModelvizError(f"can't export {node.id} ({node.op.kind}) to PyTorch: {reason}")
    for with_blocks in True, False:  # weights may be tied in a way that blocks can't say
        text = _Writer(flat, fold(flat, report.model, with_blocks)).text(source)
        again = _checked(text)
        if again.ok and again.parameters == parameters:
            break
    errors = [found for found in again.diagnostics if found.severity == "error"]
    if errors:
        where = f"{errors[0].node}: " if errors[0].node else ""
        raise ModelvizError(
            f"can't export {source}: as a model file it would fail with: {where}{errors[0].message}"
        )
    return text, tuple(_notes(flat, report, again))


def _checked(text: str) -> Report:
    try:
        return infer(read_document(read_tree(text.encode(), "model.yaml"), Request()))
    except Malformed as malformed:
        raise ModelvizError(f"the model file would be refused: {malformed.diagnostic.message}") from None


def _without_idle_customs(flat: Flat) -> tuple[Flat, Size]:
    """A layer that is never called stands in the file only to count its parameters. Also gives that count."""
    used = {each.line for line in flat.lines for each in line.inputs if isinstance(each, Port)}
    used |= {port.line for _, port in flat.outputs}
    idle = {line for line in flat.lines if line.op.kind == "custom" != line.node.op.kind and line not in used}
    count = sizes.total(param.scalars for line in idle for param in line.params)
    return flat._replace(lines=[line for line in flat.lines if line not in idle]), count


def _gaps(flat: Flat, report: Report) -> Iterator[tuple[Node, str]]:
    """Each layer at which the file stops being the model's function, and why."""
    yield from _hidden_effects(report)
    for line in flat.lines:
        if line.is_lost or line.op.kind == "custom":
            is_declared = line.node.op.kind == "custom"
            yield (
                line.node,
                "only its templates are known" if is_declared else "no op of ours computes its values",
            )


def _hidden_effects(report: Report) -> Iterator[tuple[Node, str]]:
    return ((node, effect) for node, _, _ in report.nodes.values() if (effect := node.op.hidden_effect()))


def _notes(flat: Flat, report: Report, again: Report) -> Iterator[str]:
    kinds = Counter(
        line.node.op.kind
        for line in flat.lines
        if line.op.kind != line.node.op.kind and line.op.kind == "custom"
    )
    if kinds:
        yield f"{counted(kinds.total(), 'layer')} had no op, and became custom: {listed(kinds)}"
    for node, reason in islice(_hidden_effects(report), 1):
        yield f"the file leaves out an effect of {node.id}: {reason}"
    blank = [line for line in flat.lines if isinstance(line.op, Constant) and line.op.value is None]
    if blank and not report.model.dialect.is_native:
        names = listed(dict.fromkeys(line.name or line.node.id for line in blank))
        yield f"{counted(len(blank), 'constant')} kept a shape but no values, for you to fill in: {names}"
    if str(again.parameters) != str(report.parameters):
        yield f"the file counts {again.parameters} parameters, where the model has {report.parameters}"
    for old, new in zip(report.outputs, again.outputs):
        if str(old.tensor) != str(new.tensor):
            yield f"the file gives {old.name} as {new.tensor}, where the model gives {old.tensor}"


def _word(text: str) -> str:
    """
    >>> _word("GPT2Block"), _word("/features/conv.1"), _word("LlamaMLP")
    ('gpt2_block', 'features_conv_1', 'llama_mlp')
    """
    parted = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", text)
    return re.sub(r"[\W_]+", "_", parted).strip("_").lower()


def _word_for(block: Block) -> str:
    word, names = _word(block.kind) or "block", {_word(use.name or "") for use in block.uses}
    if word in ("sequential", "module_list"):  # its name says more than its class
        word = names.pop() if len(names) == 1 and min(names)[:1].isalpha() else "stage"
    return f"{word}_block" if find_op(word) or word[0].isdigit() else word


def _unique(wanted: str, taken: set[str]) -> str:
    name, count = wanted, 1
    while name in taken:
        name = f"{wanted}_{(count := count + 1)}"
    taken.add(name)
    return name


class _Writer:
    def __init__(self, flat: Flat, folded: Folded) -> None:
        self._flat, self._folded = flat, folded
        self._sources = [line for line in flat.lines if isinstance(line.op, Source)]
        taken: set[str] = set()
        self._kinds = {block: _unique(_word_for(block), taken) for block in folded.blocks}
        dims = (dim for line in self._sources for dim in line.outputs[0].dims)
        keys = *LAYER_KEYS, *WORD_KEYS, "op", "inputs", "param_dtype", "batch"
        reserved = {*OPS, *taken, *keys, *(name for dim in dims for name in sizes.names_in(dim.size))}
        self._variables = {block: Variables(block, reserved) for block in folded.blocks}
        self._names: dict[Member, str] = {}
        self._ids: dict[FlatLayer | Member, str] = {}
        self._name(folded.members, [line.node.id for line in self._sources])
        for block in folded.blocks:
            self._name(block.uses[0].members, self._formals(block))
            for use in block.uses[1:]:
                self._names.update(zip(use.members, map(self._names.__getitem__, block.uses[0].members)))
        for member in folded.members:
            self._locate(member, self._names[member])
        self._tied = {member.shares for member in self._all(folded.members) if member.shares}

    def _all(self, members: Iterable[Member]) -> Iterator[Member]:
        for member in members:
            yield member
            yield from self._all(member.members)

    def _kind(self, member: Member) -> str:
        block = member.one.block
        return self._kinds[block] if block else member.lines[0].op.kind

    def _formals(self, block: Block) -> list[str]:
        """`x`, and then a name for each further input. One that every use takes from one place is called after it."""
        taken, names = {"x", *(_own_name(member) for member in block.uses[0].members)}, ["x"]
        for at, ports in enumerate([*zip(*(use.inputs for use in block.uses))][1:], 2):
            port = ports[0]
            assert isinstance(port, Port)
            node = port.line.node
            inside = (line.node.group or "" for use in block.uses for line in use.lines[:1])
            is_beside = all(each.startswith(node.group or "") for each in inside)
            origin = node.id if is_beside else node.group or node.id
            word = _word(re.split(r"[./]", origin.rstrip("0123456789_./@#"))[-1])
            is_one = len(set(ports)) == 1 and word[:1].isalpha() and not find_op(word)
            names.append(
                _unique(word if is_one else "mask" if port.tensor.dtype == "bool" else f"x{at}", taken)
            )
        return names[: len(block.uses[0].inputs)]

    def _name(self, members: Sequence[Member], inputs: Iterable[str]) -> None:
        taken = set(inputs)
        for member in sorted(members, key=lambda member: not _own_name(member)):
            number = member.name if member.name and member.name.isdecimal() else ""
            made_up = member.made_up_name or f"{self._kind(member)}{number}"
            self._names[member] = _unique(_own_name(member) or made_up, taken)

    def _locate(self, member: Member, id: str) -> None:
        self._ids[member] = id
        if not member.members:
            self._ids[member.lines[0]] = id
        for at, each in enumerate(member.members):
            self._locate(each, f"{id}/{at if member.several else self._names[each]}")

    def text(self, source: str) -> str:
        settings, policy = self._flat.settings, self._flat.settings.dialect.policy
        top = {
            "name": Name(settings.name),
            "framework": policy.name,
            "channels": None if settings.channels == policy.channels else settings.channels,
            "param_dtype": None if settings.param_dtype == "f32" else settings.param_dtype,
        }
        origin = "".join(each if each.isprintable() else " " for each in PurePath(source).name)
        lines = [f"# Exported by modelviz from {origin}."]
        lines += [f"{key}: {flow(value)}" for key, value in top.items() if value]
        lines += ["inputs:"] * bool(self._sources)
        for line in self._sources:
            x = line.outputs[0]
            template = (
                flow({"shape": str(x), "optional": True})
                if x.optional
                else str(x)
                if x.dtype
                else flow(str(x))
            )
            lines.append(f"  {flow(Name(line.node.id))}: {template}")
        lines += ["blocks:"] * bool(self._folded.blocks)
        for block in self._folded.blocks:
            lines += [f"  {flow(self._kinds[block])}:", *(f"    {line}" for line in self._block(block))]
        names = [name for name, _ in self._flat.outputs]
        inputs = {Port(line): line.node.id for line in self._sources}
        members = self._folded.members
        options = [{**member.one.options, **member.options} for member in members]
        layers, refs = self._layers(members, options, inputs, [port for _, port in self._flat.outputs], True)
        is_named = len(set(names)) == len(names) and names != refs
        outputs = dict(zip(map(Name, names), refs)) if is_named else refs[0] if len(refs) == 1 else refs
        return "\n".join([*lines, *layers, f"outputs: {flow(outputs)}", ""])

    def _block(self, block: Block) -> list[str]:
        use, variables, formals = block.uses[0], self._variables[block], self._formals(block)
        keys = {
            "label": block.group.label if len({*(each.name for each in block.uses)}) == 1 else None,
            "description": block.group.description if len(block.uses) == 1 else None,
            "opaque": block.group.opaque,
            "vars": {name: column[0] for name, column in variables.columns.items()},
        }
        lines = [f"{key}: {flow(as_data(value))}" for key, value in keys.items() if value]
        lines += [] if formals == ["x"] else [f"inputs: {flow(formals)}"]
        last = use.members[-1]
        is_implied = (
            use.outputs == (last.outputs if last.several == "copies" else last.outputs[:1])
            and last.several != "copies"
        )
        layers, refs = self._layers(
            use.members, variables.options, dict(zip(use.inputs, formals)), [] if is_implied else use.outputs
        )
        return [*lines, *layers, *([] if is_implied else [f"outputs: {flow(refs)}"])]

    def _layers(
        self,
        members: Sequence[Member],
        options: Sequence[Mapping[str, Any]],
        inputs: Mapping[Any, str],
        outputs: Sequence[Port],
        is_top: bool = False,
    ) -> tuple[list[str], list[str]]:
        """The lines under `layers`, and the references to `outputs`."""
        known: dict[Any, tuple[Member | None, str]] = {
            port: (None, Name(name)) for port, name in inputs.items()
        }
        for member in members:
            for port, suffix in zip(member.outputs, _suffixes(member)):
                known[port] = member, self._names[member] + suffix
        named: set[Member | None] = {known[port][0] for port in outputs}

        def refer(arguments: Sequence[Argument]) -> Iterator[object]:
            at = 0
            while at < len(arguments):
                given = arguments[at]
                member, ref = known[given] if isinstance(given, Port) else (None, _as_a_number(given))
                named.add(member)
                copies = _passed_on(member) if member and member.several == "copies" else []
                if member and copies and arguments[at : at + len(copies)] == copies:
                    ref, at = self._names[member], at + len(copies) - 1
                yield ref
                at += 1

        above: list[Any] = [*inputs] if len(inputs) == 1 else [None]
        entries = []
        for member, written in zip(members, options):
            entry = {"op": self._kind(member), **self._said(member, written)}
            if member.inputs != (above if _takes_inputs(member) else []):
                entry["inputs"] = _by_name(member, [*refer(member.inputs)])
            if member.shares:
                entry["shares"] = self._path_to(member.shares, members, is_top)
            entries.append(entry)
            above = _passed_on(member)
        lines = [self._line(member, entry, member in named) for member, entry in zip(members, entries)]
        return ["layers:" if members else "layers: []", *lines], [known[port][1] for port in outputs]

    def _path_to(self, owner: FlatLayer | Member, neighbours: Sequence[Member], is_top: bool) -> str:
        id = self._ids[owner]
        beside = next((each for each in neighbours if self._ids[each] == id), None)
        return self._names[beside] if beside else id if is_top else f"/{id}"

    def _line(self, member: Member, entry: Mapping[str, Any], is_referred_to: bool) -> str:
        may_be_shared = self._tied and any(line.params for line in member.lines)
        if is_referred_to or _own_name(member) or may_be_shared:
            entry = {"name": Name(self._names[member]), **entry}
        return f"  - {flow(entry if len(entry) > 1 else entry['op'])}"

    def _said(self, member: Member, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options that aren't at their defaults."""
        block = member.one.block
        if block:
            defaults = {name: column[0] for name, column in self._variables[block].columns.items()}
            return {
                key: value for key, value in options.items() if key in defaults or key in ("repeat", "copies")
            }
        defaults = {**_KEY_DEFAULTS, **member.lines[0].op.defaults()}
        return {
            key: value
            for key, value in options.items()
            if key not in defaults or value != as_data(defaults[key])
        }


def _as_a_number(given: object) -> object:
    return int(given) if isinstance(given, bool) else as_data(given)


def _passed_on(member: Member) -> list[Port]:
    """What the layer below takes by default."""
    return [copy.outputs[0] for copy in member.members] if member.several == "copies" else member.outputs[:1]


def _takes_inputs(member: Member) -> bool:
    block = member.one.block
    return bool(block.uses[0].inputs) if block else takes_inputs(member.lines[0].op)


def _own_name(member: Member) -> str:
    """Its name in the model, if that is more than a number. A dot or a slash would read as a path."""
    name = re.sub(r"[./\s]+", "_", member.name or "").strip("_")
    name = "".join(filter(str.isprintable, name))
    return "" if re.fullmatch(r"[-+\d_e]*|inf", name) and name != "e" else name


def _suffixes(member: Member) -> list[str]:
    """What follows its name in a reference to each of its outputs."""
    if member.several == "copies":
        return [f".{at}{suffix}" for at, copy in enumerate(member.members) for suffix in _suffixes(copy)]
    ports = () if member.one.block else member.lines[0].ports
    is_even = len(member.outputs) > 1 and not ports
    return [f".{ports[at] if ports else at}" if at or is_even else "" for at in range(len(member.outputs))]


def _by_name(member: Member, refs: list[object]) -> object:
    """Inputs are listed, unless one in the middle is left out."""
    if None not in refs:
        return refs[0] if len(refs) == 1 else refs
    names = signature_of(type(member.lines[0].op)).names
    return (
        {name: ref for name, ref in zip(names, refs) if ref is not None} if len(refs) <= len(names) else refs
    )
