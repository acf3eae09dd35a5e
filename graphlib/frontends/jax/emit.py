"""Makes a model of a trace: a node for each call, and a group for each block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from modelviz.graphlib.base.diagnostics import Diagnostic, Location, Related
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.common.ids import Ids
from modelviz.graphlib.frontends.jax import labels
from modelviz.graphlib.frontends.jax.dialect import DIALECT
from modelviz.graphlib.frontends.jax.lower.calls import (
    Lowerer,
    doubtful_reshapes,
    multiply_adds,
    unknown_primitives,
)
from modelviz.graphlib.frontends.jax.operation import Operation
from modelviz.graphlib.frontends.jax.program import Leaf
from modelviz.graphlib.frontends.jax.templates import is_float, size_of, template_of
from modelviz.graphlib.frontends.jax.trace.data import Block, Call, Trace, Value
from modelviz.graphlib.ir.model import Group, Model, Node, Output, Ref
from modelviz.graphlib.shapes.tensor import Tensor

_USED = frozenset({"unused"})


class Emitter:
    def __init__(self, trace: Trace, findings: Mapping[Call, Sequence[Diagnostic]]) -> None:
        self.ids: dict[Call, str] = {}
        self._trace, self._findings = trace, findings
        self._nodes: list[Node] = []
        self._groups: dict[str, Group] = {}
        self._group_of: dict[Block, str] = {}
        self._refs: dict[Value, Ref] = {}
        self._shown: set[Value] = set()
        """The values that a picture follows: the data, and what layers make."""
        self._held: set[str] = set()
        self._fresh = Ids().fresh
        self._kept = set(trace.kept)
        self._read = {value for call in trace.calls for value in call.inputs} | {
            each for _, each in trace.outputs
        }

    def model(self, name: str, templates: Mapping[str, Tensor], location: Location | None) -> Model:
        trace = self._trace
        for value in trace.arguments:
            if value.leaf and value.leaf.role == "input" and not value.is_key:
                id, template = self._fresh(value.leaf.name), template_of(value.aval)
                names = (dim.name for dim in templates.get(value.leaf.name, template).dims)
                dims = tuple(dim._replace(name=name) for dim, name in zip(template.dims, names))
                self._nodes.append(Node(id, Source(template._replace(dims=dims)), location=location))
                self._refs[value] = Ref(id)
                self._shown.update([value] * is_float(value.aval))
        for call in trace.calls:
            if call.outputs or call in self._findings or (call.note and call.note.failure):
                self._add(call)
        outputs = [Output(self._ref(value, None, None), key) for key, value in trace.outputs]
        self._add_idle_weights(location)
        return Model(name, self._nodes, outputs, self._groups, dialect=DIALECT)

    def _add(self, call: Call) -> None:
        group, note = self._group(call.blocks), call.note
        failure = note and note.failure
        lines = failure.lines if failure else call.lines
        location = next(iter(lines), None)
        outputs = [
            each for each in call.outputs if not note or each in call.marked("out") or each in self._read
        ]
        held = [each for each in call.inputs if call.module and each.leaf and each.leaf.role != "input"]
        read = call.inputs if note or not outputs else _read_for(outputs, call)
        slots = [each for each in read if each not in held and each.constant is None]
        refs = tuple(self._ref(each, group, location) for each in slots)
        name, is_the_authors = _name_of(call, group, held)
        id = self.ids[call] = self._fresh(name, _again if is_the_authors else "_{}".format)
        if failure and call.module:  # it didn't get as far as reading them
            held = [
                each for each in self._trace.arguments if each.leaf and each.leaf.name.startswith(f"{name}.")
            ]
        op = _operation(call, slots, outputs, [each.leaf for each in held if each.leaf and not each.is_key])
        op.findings = self._findings.get(call, ())
        op.callers = [Related(each, "called from here") for each in lines[1:]]
        is_fed = bool(held) or any(
            each in self._shown or (each.is_learned and each.is_data) for each in slots
        )
        is_shown = failure or op.unchecked or (is_fed and not labels.is_plumbing(call))
        allow = frozenset() if self._kept.isdisjoint(outputs) else _USED
        self._nodes.append(Node(id, op, refs, group, location=location, plumbing=not is_shown, allow=allow))
        self._held.update(each.name for each in op.weights)
        self._shown.update(outputs if is_fed else ())
        self._refs.update({value: Ref(id, at) for at, value in enumerate(outputs)})

    def _ref(self, value: Value, group: str | None, location: Location | None) -> Ref:
        """A weight or a constant that the author's own code reads gets its node at its first use."""
        if value not in self._refs:
            leaf, call = value.leaf, Call("", (), ())
            op = Operation(
                results=[template_of(value.aval)],
                lowerings=Lowerer(call, ()).lowerings([value]),
                weights=[leaf] if leaf else (),
            ).presented_as(
                "param" if value.is_learned else "constant", family="weights" if value.is_learned else "input"
            )
            id = self._fresh(leaf.name if leaf else ".".join(filter(None, (group, "constant"))))
            self._nodes.append(Node(id, op, (), group, location=location, plumbing=True))
            self._refs[value] = Ref(id)
            self._held.update([leaf.name] if leaf else ())
        return self._refs[value]

    def _add_idle_weights(self, location: Location | None) -> None:
        """Those of a layer that this call doesn't reach still count."""
        held = {name.partition("[")[0] for name in self._held}
        leaves = (each.leaf for each in self._trace.arguments if each.leaf and each.leaf.role == "weight")
        if idle := [leaf for leaf in leaves if leaf.name not in held]:
            op = Operation(weights=idle).presented_as("param", family="weights")
            self._nodes.append(
                Node(self._fresh("not_called"), op, location=location, plumbing=True, allow=_USED)
            )

    def _group(self, blocks: Sequence[Block]) -> str | None:
        parent = None
        for at, block in enumerate(blocks):
            is_a_copy = at > 1 and blocks[at - 2].repeat and block.kind == blocks[at - 2].kind
            if block not in self._group_of and is_a_copy and parent:  # the module that a scan repeats
                self._group_of[block] = parent
            elif block not in self._group_of:
                name = block.name or block.kind
                id = self._fresh(f"{parent}.{name}" if parent else name, _again)
                label = None if block.turns in (None, "?") else f"{block.kind} × {size_of(block.turns)}"
                self._groups[id] = Group(
                    id,
                    name,
                    block.kind,
                    parent,
                    block.repeat,
                    location=next(iter(block.lines), None),
                    label=label,
                )
                self._group_of[block] = id
            parent = self._group_of[block]
        return parent


def _again(clashes: int) -> str:
    return f"@{clashes + 1}"


def _name_of(call: Call, group: str | None, held: Sequence[Value]) -> tuple[str, bool]:
    """With whether the author chose it. A layer that a transform has copied is known by its weights."""
    note, paths = (
        call.note,
        {each.leaf.name.rpartition(".")[0] for each in held if each.leaf and each.is_learned},
    )
    own = note.name if note else None
    if not own and len(paths) == 1 and (path := paths.pop()):
        own = (
            path.removeprefix(f"{group}.")
            if not group or path.startswith(f"{group}.")
            else path.split(".")[-1]
        )
    method = note.method if note and note.method != "__call__" else None
    return ".".join(filter(None, (group, own or labels.kind_of(call), method))), bool(own)


def _read_for(outputs: Sequence[Value], call: Call) -> list[Value]:
    """Under `grad`, one line makes a value that nothing needs, and then its gradient."""
    needed = set(outputs)
    for equation in reversed(call.equations):
        if not needed.isdisjoint(equation.outputs):
            needed.update(equation.inputs)
    return [each for each in call.inputs if each in needed]


def _operation(
    call: Call, slots: Sequence[Value], outputs: Sequence[Value], weights: Sequence[Leaf]
) -> Operation:
    """A library's layer counts as checked, whatever it is made of."""
    kind, unknown = labels.kind_of(call), [] if call.module else unknown_primitives(call)
    return Operation(
        results=[template_of(each.aval) for each in outputs],
        lowerings=() if unknown else Lowerer(call, slots).lowerings(outputs),
        description=labels.description_of(call),
        weights=weights,
        multiply_adds=multiply_adds(call),
        unchecked=f"modelviz has no rule for {listed(dict.fromkeys(unknown))}" if unknown else None,
        note=call.note,
        reshapes=doubtful_reshapes(call),
    ).presented_as(
        kind,
        family=labels.family_of(call, kind),
        glyph=labels.GLYPHS.get(kind) if len(slots) > 1 else None,
        cuts_on_purpose=kind == "stop_gradient",
    )
