"""Turns a trace into a `Model`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import cast

from modelviz.graphlib.analysis.fixes.prove import advise_by_running
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.torch import other_libraries
from modelviz.graphlib.frontends.torch.dialect import DIALECT
from modelviz.graphlib.frontends.torch.emit.effects import Effects
from modelviz.graphlib.frontends.torch.emit.findings import Findings, places_of
from modelviz.graphlib.frontends.torch.emit.labels import GLYPHS
from modelviz.graphlib.frontends.torch.emit.replay import Recorded, Replay
from modelviz.graphlib.frontends.torch.emit.reruns import Reruns
from modelviz.graphlib.frontends.torch.faults.bugs import reporting_bugs
from modelviz.graphlib.frontends.torch.lower.calls import lower_node
from modelviz.graphlib.frontends.torch.lower.stored import Tables, stored
from modelviz.graphlib.frontends.torch.paths import Result
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding
from modelviz.graphlib.frontends.torch.symbolic.formulas import PlainSizes, tensor_of
from modelviz.graphlib.frontends.torch.trace.data import Call, Trace, Value, calls_behind
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.weightless import place_of
from modelviz.graphlib.ir.model import Model, Node, Output, Ref
from modelviz.graphlib.ir.op import Family, Op
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.tensor import Tensor

_KEEPS_GRADIENT = {
    "tensor": "torch.tensor copies only the numbers: use the value itself, or torch.stack for a list"
}
_USED = frozenset({"unused"})
_INDICES = ("bool", "i64", "i32")


def assemble(
    name: str,
    formulas: PlainSizes,
    templates: Mapping[str, Tensor],
    run: Callable[[Binding, Plan], Trace],
    to_export: Tables | None,
) -> Model:
    """`run` makes the run again, to prove help or to find what an export would miss.

    `to_export` has the module's tables, if the model is loaded for that.
    """
    trace, findings = formulas.trace, Findings(formulas)
    refs = {call: tuple(map(_ref, call.inputs)) for call in trace.calls}
    outputs = [Output(_ref(value), key) for key, value in trace.outputs]
    shown, sources = _shown(trace), iter(templates.values())
    ends, effects, nodes = trace.ends, Effects(formulas, run), []
    for call in trace.calls:
        is_input = call.kind == "input"
        op = Source(next(sources)) if is_input else _replay(call, formulas, findings, effects, to_export)
        allow = _USED if call.is_kept and call not in ends else frozenset()
        if call.may_be_for_inference:
            allow |= {"no-gradient"}
        nodes.append(
            Node(
                call.id,
                op,
                refs[call],
                call.group,
                location=call.location,
                allow=allow,
                plumbing=call not in shown,
                made_at=place_of(call.modules[0]) if call.is_layer else None,
            )
        )
    for index, (_, value) in enumerate(trace.outputs):
        if (shape := formulas.shape_of_output(index)) != formulas.shape_of(value):
            nodes.append(
                _either_branch(f"result_{index}", outputs[index].ref, tensor_of(value, shape), nodes)
            )
            outputs[index] = outputs[index]._replace(ref=Ref(nodes[-1].id))
    model = Model(
        name,
        nodes,
        outputs,
        trace.groups,
        dialect=DIALECT,
        trial_sizes=formulas.binding,
        multiples=formulas.multiples,
        failure=_why_it_stopped(trace),
    )
    if to_export:  # now, while `forward` can still import the files beside it
        effects.find()
    if trace.failed:
        _add_help(model, Reruns(trace, partial(run, formulas.binding)))
    return model


def _why_it_stopped(trace: Trace) -> str | None:
    """An exception that is no error leaves code that never ran. In a whole layer, that is one unchecked node."""
    crash = next((each for each in trace.crashes if not each.node.is_layer), None)
    if crash is None or trace.failed:
        return None
    owner, at = type(crash.node.modules[0]).__name__, crash.location
    where = f" on line {at.line} of {PurePath(at.file).name}" if at else ""
    return f"{owner} stopped{where}, so the rest is unchecked ({crash.node.unchecked})"


def _add_help(model: Model, reruns: Reruns) -> None:
    advised = {
        (fault.node.id, fault.diagnostic.code): fault for fault in advise_by_running(model, reruns.cure)
    }
    for node in model.nodes:
        recorded = node.op.recorded if isinstance(node.op, Replay) else []
        for at, each in enumerate(recorded):
            if fault := advised.get((node.id, each.diagnostic.code)):
                diagnostic = each.diagnostic._replace(help=fault.diagnostic.help)
                recorded[at] = Recorded(diagnostic, {**each.evidence, "cure": fault.cure}, each.op)


def _either_branch(id: str, ref: Ref, result: Tensor, nodes: Sequence[Node]) -> Node:
    """An output that another branch gives at other sizes. Its template is true of both."""
    while any(node.id == id for node in nodes):
        id += "_"
    return Node(id, Result(result), (ref,), plumbing=True)


def _ref(value: Value) -> Ref:
    """A value that a layer kept aside, or wrote into through a view, becomes one more of its outputs."""
    assert value.source
    outputs = value.source.outputs
    if value not in outputs:
        outputs.append(value)
    return Ref(value.source.id, outputs.index(value))


def _shown(trace: Trace) -> set[Call]:
    """The calls that are not plumbing: those with a finding, and the live ones that compute on real data."""
    always = {call for call in trace.calls if call.kind == "input" or _has_a_finding(call)}
    read = (call for call in trace.calls if call.is_read or (trace.crashes and call.outputs))
    ends = trace.ends
    alive = calls_behind([*ends, *always, *read])
    computing = _fed_with_data(trace) | ends
    return always | {call for call in alive if call in computing and not call.plumbing}


def _has_a_finding(call: Call) -> bool:
    return any(found.severity != "note" or found.code == "internal" for found in call.findings)


def _fed_with_data(trace: Trace) -> set[Call | None]:
    """The calls that weights or an input reach. Ids and masks don't count as data."""
    fed: set[Call | None] = set()
    for call in trace.calls:
        is_data = call.kind == "input" and not (_is_a_mask(call) or call.outputs[0].dtype in _INDICES)
        is_reached = any(value.source in fed for value in call.inputs)
        if is_data or call.weights or (is_reached and not _takes_only_a_shape(call)):
            fed.add(call)
    return fed


def _is_a_mask(input: Call) -> bool:
    return input.id.lower().endswith(other_libraries.MASK_ENDINGS)


def _takes_only_a_shape(call: Call) -> bool:
    is_like = call.kind.endswith("_like") or call.kind.startswith("new")
    return is_like or any(part in call.kind for part in other_libraries.TAKE_ONLY_A_SHAPE)


def _replay(
    call: Call, formulas: PlainSizes, findings: Findings, effects: Effects, tables: Tables | None
) -> Op:
    results = [
        formulas.tensor(value)._replace(grad_to=() if _cuts(call, value) else None) for value in call.outputs
    ]
    lowering = None
    with reporting_bugs(call):
        lowering = lower_node(
            call,
            formulas.prepared,
            lambda value: formulas.shape_of(value) or (),
            tables.stored if tables else stored,
        )
    replay = Replay(
        description=call.description,
        results=results or [Tensor()],
        ports=call.ports,
        weights=list(call.weights.values()),
        recorded=list(findings.of(call)),
        multiply_adds=formulas.multiply_adds(call),
        related=partial(places_of, call),
        unchecked=call.unchecked,
        lowering=lowering,
        effect=partial(effects.of, call),
    )
    return replay.presented_as(
        call.kind,
        family=cast(Family, call.family),
        glyph=GLYPHS.get(call.kind) if len(call.inputs) > 1 else None,
        cuts_on_purpose=call.stops_gradient,
        keeps_gradient=_KEEPS_GRADIENT.get(call.kind),
    )


def _cuts(call: Call, value: Value) -> bool:
    return (
        call.stops_gradient or call.is_flat or (value.dtype not in dtypes.INEXACT and not value.dtype_guessed)
    )
