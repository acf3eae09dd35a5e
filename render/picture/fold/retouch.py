"""Changes a report before it is drawn: the labels that were asked for, and what is to be left out."""

from __future__ import annotations

import re
from collections.abc import Mapping

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, quote
from modelviz.graphlib.ir.model import Group, Node
from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.view import Options


def retouched(report: Report, options: Options) -> Report:
    if "messages" in options.hide:
        report = report._replace(diagnostics=[])
    if options.labels:
        report = _labelled(report, dict(options.labels))
    if options.plumbing or options.unfold or report.model.dialect.is_native:
        return report
    from modelviz.render.picture.fold.tidy.all import tidied

    is_a_figure = options.style == "compact"
    is_for_print = is_a_figure and options.format != "html"
    report = tidied(report, is_a_figure, may_add_nodes=options.format != "html")
    errors = [each for each in report.diagnostics if each.severity == "error"]
    return (
        report._replace(diagnostics=errors) if is_for_print else report
    )  # a warning would keep its plumbing


def _labelled(report: Report, labels: Mapping[str, str]) -> Report:
    known: dict[str, None] = {}

    def label(each: Node | Group) -> str | None:
        if isinstance(each, Group):
            names = each.id, each.name, each.kind
        else:
            names = each.id, re.split(r"[./]", each.id)[-1], each.op.kind
        known.update(dict.fromkeys(names))
        return next((labels[name] for name in names if name in labels), each.label)

    groups = {id: group._replace(label=label(group)) for id, group in report.model.groups.items()}
    nodes = [entry.node._replace(label=label(entry.node)) for entry in report.nodes.values()]
    for name in labels:
        if name not in known:
            hint = did_you_mean(name, list(known)) or "a label takes an id, an attribute or a class"
            raise ModelvizError(f"{report.model.name} has no layer or block {quote(name)}; {hint}")
    entries = {node.id: report.nodes[node.id]._replace(node=node) for node in nodes}
    return report._replace(model=report.model._replace(groups=groups), nodes=entries)
