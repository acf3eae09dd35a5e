"""SARIF 2.1.0, for GitHub's code scanning and for editors."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.digest import digest
from modelviz.graphlib.base.edits import Correction
from modelviz.graphlib.catalog.explanations import explanations
from modelviz.graphlib.ir.report import Report
from modelviz.render.listings.explanation import explanation_markdown, explanation_text
from modelviz.render.reports.places import is_own, placed
from modelviz.render.text.diagnostics import Sources, in_full, unchecked_line
from modelviz.render.text.outcome import Outcome, repository_path, shared_path
from modelviz.render.text.styled import printable, unstyled

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def sarif_report(outcome: Outcome) -> str:
    codes = sorted({diagnostic.code for report in outcome.reports for diagnostic in report.diagnostics})
    notifications = [
        {"level": "error", "message": _message(printable(each.message))} for each in outcome.failed
    ]
    notifications += [
        {
            "level": "warning",
            "message": _message(f"unchecked in {printable(report.target)}: {unchecked_line(report)}"),
        }
        for report in outcome.reports
        if report.unchecked
    ]
    driver = {
        "name": "modelviz",
        "version": version("modelviz-cli"),
        "rules": [_rule(code) for code in codes],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [
            {"executionSuccessful": not outcome.failed, "toolExecutionNotifications": notifications}
        ],
        "columnKind": "unicodeCodePoints",
        "results": list(_results(outcome, codes)),
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(code: str) -> dict[str, Any]:
    explanation = explanations()[code]
    return {
        "id": code,
        "name": code.title().replace("-", ""),
        "shortDescription": _message(explanation.summary),
        "fullDescription": _message(explanation.paragraphs[0]),
        "help": {
            "text": unstyled(explanation_text(explanation)),
            "markdown": explanation_markdown(explanation),
        },
        "defaultConfiguration": {"level": explanation.severity},
    }


def _results(outcome: Outcome, codes: list[str]) -> Iterator[dict[str, Any]]:
    sources, seen = Sources(), Counter[str]()
    for report in outcome.reports:
        for diagnostic in (placed(outcome, report, each) for each in report.diagnostics):
            identity = _identity(report, diagnostic, sources)
            seen[identity] += 1
            result = _result(diagnostic, codes.index(diagnostic.code))
            yield result | {
                "partialFingerprints": {"modelviz/v1": f"{identity}:{seen[identity]}"},
                "properties": {"target": printable(report.target)},
            }


def _identity(report: Report, diagnostic: Diagnostic, sources: Sources) -> str:
    """What stays of a finding when lines and layers are added around it, or its message is reworded."""
    at, path = diagnostic.location, report.model.path
    parts = (
        diagnostic.code,
        repository_path(path).as_posix() if path else report.model.name,
        report.variant,
        re.sub(r"_\d+(?=/|$)", "", diagnostic.node or "") if at and at.line else diagnostic.node,
        at and repository_path(at.file).as_posix(),
        "".join((sources.line(at) or "").split()),
    )
    return digest(parts)


def _result(diagnostic: Diagnostic, rule: int) -> dict[str, Any]:
    result = {
        "ruleId": diagnostic.code,
        "ruleIndex": rule,
        "level": diagnostic.severity,
        "message": _message(in_full(diagnostic)),
        "locations": [_location(diagnostic.location, diagnostic.node)] if diagnostic.location else [],
    }
    if related := [each for each in diagnostic.related if is_own(each.location)]:
        result["relatedLocations"] = [
            {
                "id": number,
                **_location(place, diagnostic.origin if place == diagnostic.origin_location else None),
                "message": _message(printable(words)),
            }
            for number, (place, words) in enumerate(related, 1)
        ]
    if diagnostic.fixes:
        result["fixes"] = [_fix(each) for each in diagnostic.fixes]
    return result


def _fix(fix: Correction) -> dict[str, Any]:
    keys = ("startLine", "startColumn", "endLine", "endColumn")
    replacements = [
        {"deletedRegion": dict(zip(keys, edit[1:5])), "insertedContent": {"text": edit.text}}
        for edit in reversed(fix.edits)
    ]
    return {
        "description": _message(printable(fix.message)),
        "artifactChanges": [{"artifactLocation": _artifact(fix.edits[0].file), "replacements": replacements}],
        "properties": {"safe": fix.safe},
    }


def _artifact(file: str) -> dict[str, str]:
    path = PurePath(shared_path(file))
    return {"uri": Path(path).as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))}


def _location(at: Location, node: str | None) -> dict[str, Any]:
    """A file without lines, such as an ONNX file, gets line 1: code scanning needs one."""
    region = {"startLine": at.line or 1}
    if at.line and at.column:
        region["startColumn"] = at.column
        if at.end_column and at.end_column > at.column:
            region["endColumn"] = at.end_column
    physical = {"physicalLocation": {"artifactLocation": _artifact(at.file), "region": region}}
    return {**physical, "logicalLocations": [{"fullyQualifiedName": node}]} if node else physical


def _message(text: str) -> dict[str, str]:
    """In a message, `{0}` is a placeholder and `[a](b)` a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "\\](")}
