"""The JSON report. Its keys are a promise: add to them, but never rename or remove one."""

from __future__ import annotations

import json
import math
import os
from typing import Any

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.base.notebooks import cell_of
from modelviz.graphlib.ir.rehearsal import Rehearsal
from modelviz.graphlib.ir.report import NodeReport, Report, plain
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.text.home import path_without_home, without_home
from modelviz.render.text.outcome import ModuleStatus, Outcome

VERSION = 1


def json_report(outcome: Outcome) -> str:
    with collector_paused():
        models = ",\n".join(json.dumps(model_entry(report)) for report in outcome.reports)
    failed = [{"target": _path(name), "reason": without_home(why)} for name, why in outcome.failed]
    rest = json.dumps({"failed": failed, "modules": list(map(_module, outcome.modules))})
    return f'{{"version": {VERSION}, "models": [{models}], {rest[1:]}\n'


def _module(module: ModuleStatus) -> dict[str, Any]:
    return {
        "path": os.path.relpath(module.path),
        "name": module.name,
        "line": _place(Location(module.path, module.line))["line"],
        "status": "checked" if module.is_checked else "skipped",
        "reason": without_home(module.reason),
    }


def model_entry(report: Report) -> dict[str, Any]:
    return {
        "path": _path(report.model.path),
        "target": _path(report.model.target),
        "name": report.model.name,
        **({"checked_with": without_home(report.variant)} if report.variant else {}),
        "parameters": plain(report.parameters),
        "unchecked": report.unchecked,
        "nodes": [_node(entry) for entry in report.nodes.values()],
        "outputs": [_output(output.name, output.tensor) for output in report.outputs],
        "diagnostics": [_diagnostic(diagnostic) for diagnostic in report.diagnostics],
        **({"rehearsal": _rehearsal(report.model.rehearsal)} if report.model.rehearsal else {}),
    }


def _rehearsal(seen: Rehearsal) -> dict[str, Any]:
    def valid(value: object) -> object:  # JSON has no NaN
        return (
            [each if math.isfinite(each) else None for each in value] if isinstance(value, tuple) else value
        )

    phases = [{key: valid(value) for key, value in phase._asdict().items()} for phase in seen.phases]
    return {**seen._asdict(), "phases": phases}


def _node(entry: NodeReport) -> dict[str, Any]:
    return {
        "id": entry.node.id,
        "op": entry.node.op.kind,
        "inputs": [edge.source for edge in entry.edges],
        "parameters": plain(entry.result.parameters),
        "outputs": [
            _output(entry.output_name(index), tensor) for index, tensor in enumerate(entry.result.outputs)
        ],
    }


def _output(name: str, tensor: Tensor) -> dict[str, Any]:
    ranked = tensor.rank is not None
    return {
        "name": name,
        "dtype": tensor.dtype,
        "shape": [plain(dim.size) for dim in tensor.dims] if ranked else None,
        "axes": [dim.name for dim in tensor.dims] if ranked else None,
    }


def _diagnostic(diagnostic: Diagnostic) -> dict[str, Any]:
    texts = {key: getattr(diagnostic, key) for key in ("message", "evidence", "help")}
    return {
        **{key: getattr(diagnostic, key) for key in ("severity", "code", "node", "origin")},
        **{key: text and without_home(text) for key, text in texts.items()},
        **_place(diagnostic.location),
        "related": [{**_place(at), "message": message} for at, message in diagnostic.related],
        "fixes": [
            {
                "message": message,
                "safe": safe,
                "edits": [{**e._asdict(), "file": _path(e.file)} for e in edits],
            }
            for message, safe, edits in diagnostic.fixes
        ],
    }


def _place(at: Location | None) -> dict[str, Any]:
    place = {"file": at and _path(at.file), "line": at and at.line, "column": at and at.column}
    return place | dict(zip(("cell", "line"), (at and cell_of(at)) or ()))


def _path(path: str | None) -> str | None:
    return path and path_without_home(path)
