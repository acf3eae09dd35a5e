"""JUnit XML, which GitLab, Jenkins and others show as test results: one test case for each model."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from modelviz.graphlib.ir.report import Report
from modelviz.render.text.diagnostics import headline, plain_text, unchecked_line
from modelviz.render.text.outcome import Outcome, shared_path
from modelviz.render.text.styled import printable


def junit_report(outcome: Outcome) -> str:
    totals = {
        "name": "modelviz",
        "tests": str(len(outcome.reports) + len(outcome.failures)),
        "failures": str(sum(outcome.fails(each) and not each.failure for each in outcome.reports)),
        "errors": str(len(outcome.failed)),
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, skipped="0")
    for report in outcome.reports:
        name = report.model.name
        call = printable(report.target).removeprefix(printable(report.model.path)).removeprefix(":")
        case = _case(suite, report.model.path, name if name.startswith(call) else f"{name} ({call})")
        if report.failure:
            SubElement(case, "error", message=printable(report.failure)).text = plain_text(report)
        elif outcome.fails(report):
            SubElement(case, "failure", _cause(report)).text = plain_text(report)
        elif report.diagnostics or report.unchecked:
            SubElement(case, "system-out").text = plain_text(report)
    for path, message in outcome.failures:
        error = SubElement(_case(suite, path, path or "check"), "error", message=printable(message))
        error.text = printable(message)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _case(suite: Element, path: str | None, name: str) -> Element:
    if path is None:
        return SubElement(suite, "testcase", classname="modelviz", name=printable(name))
    file = printable(shared_path(path))
    return SubElement(suite, "testcase", classname=file, name=printable(name), file=file)


def _cause(report: Report) -> dict[str, str]:
    """The first error, or else what a strict run fails on."""
    for severity in "error", "warning":
        for diagnostic in report.diagnostics:
            if diagnostic.severity == severity:
                return {"type": diagnostic.code, "message": printable(headline(diagnostic))}
    return {"type": "unchecked", "message": f"unchecked: {unchecked_line(report)}"}
