"""Turns a trace into a `Model`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.torch.emit.labels import GLYPHS
from modelviz.graphlib.frontends.torch.emit.replay import Recorded, Replay
from modelviz.graphlib.frontends.torch.faults.rules.warnings import SQUEEZE_ALL
from modelviz.graphlib.frontends.torch.symbolic.fit import Formulas
from modelviz.graphlib.frontends.torch.trace.data import CLOSE, OPEN, Axis, Call, Finding, Trace, Value
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.model import Model, Node, Output, Ref
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Tensor

DIALECT = Dialect(POLICIES["torch"], is_native=False, stop_gradient=".detach()")

_MARK = re.compile(f"{OPEN}(\\d+){CLOSE}")


def assemble(name: str, trace: Trace, formulas: Formulas, templates: Mapping[str, Tensor]) -> Model:
    refs = {call: tuple(map(_ref, call.inputs)) for call in trace.calls}
    outputs = [Output(_ref(value), key) for key, value in trace.outputs]
    shown, sources = _shown(trace), iter(templates.values())
    nodes = []
    for call in trace.calls:
        op = Source(next(sources)) if call.kind == "input" else _replay(call, formulas)
        nodes.append(
            Node(call.id, op, refs[call], call.group, location=call.location, plumbing=call not in shown)
        )
    return Model(name, nodes, outputs, trace.groups, dialect=DIALECT)


def _ref(value: Value) -> Ref:
    """A value that a layer kept aside, or wrote into through a view, becomes one more of its outputs."""
    assert value.source
    outputs = value.source.outputs
    if value not in outputs:
        outputs.append(value)
    return Ref(value.source.id, outputs.index(value))


def _shown(trace: Trace) -> set[Call]:
    """The calls that are not plumbing: those with a finding, and the live ones that compute on real data."""
    ends = {value.source for _, value in trace.outputs}
    noted = {call for call in trace.calls if call.findings and call.kind != "condition"}
    alive = ends | noted
    for call in reversed(trace.calls):
        if call in alive or call.is_read or (trace.crashes and call.outputs):
            alive.update([call, *(value.source for value in call.inputs)])
    fed: set[Call | None] = set()
    for call in trace.calls:
        is_data = call.kind == "input" and not ("mask" in call.id or call.outputs[0].dtype in _INDICES)
        carried = (value for value in call.inputs if value.source in fed)
        if is_data or call.weights or (any(carried) and not _takes_only_a_shape(call)):
            fed.add(call)
    return {
        call
        for call in trace.calls
        if call.kind == "input"
        or call in noted
        or (call in alive and (call in fed or call in ends) and not call.plumbing)
    }


_INDICES = ("bool", "i64", "i32")


def _takes_only_a_shape(call: Call) -> bool:
    is_like = call.kind.endswith("_like") or call.kind.startswith("new")
    return is_like or "RotaryEmbedding" in call.kind


def _replay(call: Call, formulas: Formulas) -> Op:
    results = [
        _tensor(value, sizes)._replace(grad_to=() if _cuts(call, value) else None)
        for value, sizes in zip(call.outputs, formulas.of_outputs(call))
    ]
    return Replay.made_of(
        {
            "kind": call.kind,
            "family": call.family,
            "glyph": GLYPHS.get(call.kind) if len(call.inputs) > 1 else None,
            "cuts_on_purpose": call.stops_gradient,
            "description": call.description,
            "results": results or [Tensor()],
            "ports": call.ports,
            "weights": list(call.weights.values()),
            "recorded": list(_recorded(call, formulas)),
            "multiply_adds": formulas.multiply_adds(call),
            "unchecked": call.unchecked,
        }
    )


def _cuts(call: Call, value: Value) -> bool:
    return call.stops_gradient or call.is_flat or (value.dtype not in dtypes.INEXACT and not value.shaky)


def _id(call: Call | None) -> str | None:
    return call.id if call else None


def _tensor(value: Value, sizes: list[Size]) -> Tensor:
    dims = tuple(Dim(size, origin=_id(axis.origin)) for axis, size in zip(value.axes, sizes))
    dtype = None if value.shaky else value.dtype
    origins = _id(value.dtype_origin), _id(value.rank_origin)
    return Tensor(dtype, UNRANKED if value.loose else dims, None, *origins)


def _recorded(call: Call, formulas: Formulas) -> Iterator[Recorded]:
    def evidence(value: Value | None) -> Tensor | None:
        return _tensor(value, [formulas.of(axis) for axis in value.axes]) if value else None

    for found in call.findings:
        if found.code == SQUEEZE_ALL and isinstance(size := formulas.of(found.axes[0]), int) and size != 1:
            continue
        message, help = _spelled(found.message, formulas), _help(found, formulas)
        diagnostic = Diagnostic(
            found.severity, found.code, message, call.id, help, found.location or call.location
        )
        dims = [Dim(formulas.of(axis), origin=_id(_origin(axis))) for axis in found.axes]
        dims = dims if found.code != SQUEEZE_ALL else []
        fields = {"dims": dims, "dtype_of": evidence(found.dtype_of), "rank_of": evidence(found.rank_of)}
        cause = diagnostic.location, re.sub(r"[_@]?\d+", "", call.id), message  # one line, run many times
        yield Recorded(diagnostic, {**fields, "cause": cause})


def _origin(axis: Axis) -> Call | None:
    return axis.origin or next((parent.origin for parent in reversed(axis.parents)), None)


def _spelled(text: str, formulas: Formulas) -> str:
    return _MARK.sub(lambda mark: str(formulas.of(Axis.spelled[int(mark[1])])), text)


def _help(found: Finding, formulas: Formulas) -> str | None:
    if found.help is None:
        return None
    sizes = [formulas.of(Axis.spelled[int(number)]) for number in _MARK.findall(found.help)]
    if found.help.startswith("set ") and not all(isinstance(size, int) for size in sizes):
        return "this size changes with the input's, and the layer takes only one: give the input a fixed size"
    return _spelled(found.help, formulas)
