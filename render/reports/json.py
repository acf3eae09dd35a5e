"""The JSON report. Its keys are a promise: add to them, but never rename or remove one."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.ir.report import NodeReport, Report, plain
from modelviz.graphlib.shapes.tensor import Tensor

VERSION = 1


def json_report(reports: Iterable[Report]) -> str:
    with collector_paused():
        models = ",\n".join(json.dumps(model_entry(report)) for report in reports)
    return f'{{"version": {VERSION}, "models": [{models}]}}\n'


def model_entry(report: Report) -> dict[str, Any]:
    return {
        "path": report.model.path,
        "name": report.model.name,
        **({"checked_with": report.variant} if report.variant else {}),
        "parameters": plain(report.parameters),
        "unchecked": report.unchecked,
        "nodes": [_node(entry) for entry in report.nodes.values()],
        "outputs": [_output(output.name, output.tensor) for output in report.outputs],
        "diagnostics": [_diagnostic(diagnostic) for diagnostic in report.diagnostics],
    }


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
    keys = ("severity", "code", "node", "origin", "message", "help", "file", "line", "column")
    related = [
        {"file": at.file, "line": at.line, "column": at.column, "message": message}
        for at, message in diagnostic.related
    ]
    fixes = [
        {"message": message, "safe": safe, "edits": [edit._asdict() for edit in edits]}
        for message, safe, edits in diagnostic.fixes
    ]
    return {**{key: getattr(diagnostic, key) for key in keys}, "related": related, "fixes": fixes}
