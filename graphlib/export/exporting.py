"""From a model's report to the text of its export."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib.export.model_file.writing import as_model_file
from modelviz.graphlib.export.pytorch.module import as_pytorch
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.native.file.document import open_document
from modelviz.graphlib.frontends.native.file.yaml_tree import read_tree
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import read_name

Language: TypeAlias = Literal["yaml", "python"]


class Exported(NamedTuple):
    report: Report
    text: str | None = None
    """None if the model has errors."""
    notes: tuple[str, ...] = ()


def export(report: Report, target: str, request: Request, language: Language) -> Exported:
    """Any model but a model file becomes one first, and so gets its blocks, its repeats and its vars."""
    if report.has_errors:
        return Exported(report)
    if language == "python" and report.model.dialect.is_native and not read_name(target).is_code:
        document = open_document(read_tree(Target(target).data, target), request)
        return Exported(report, as_pytorch(document.body, report, target))
    return Exported(report, *(as_model_file if language == "yaml" else as_code)(report, target))


def as_code(report: Report, source: str) -> tuple[str, tuple[str, ...]]:
    """PyTorch code, by way of a model file; and notes on where it falls short of the model."""
    text, notes = as_model_file(report, source, is_to_run=True)
    document = open_document(read_tree(text.encode(), "model.yaml"), Request())
    return as_pytorch(document.body, infer(document.model), source), notes
