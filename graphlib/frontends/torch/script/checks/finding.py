"""Words a check's finding."""

from __future__ import annotations

from modelviz.graphlib.base.diagnostics import Diagnostic, Related, Severity
from modelviz.graphlib.frontends.torch.script.events import At


def finding(
    code: str, at: At, message: str, evidence: str, help: str, *others: tuple[At, str], is_sure: bool = True
) -> Diagnostic:
    """What may well be meant is a note."""
    severity: Severity = "warning" if is_sure else "note"
    places = tuple(Related(place, words) for place, words in others if place and place != at)
    return Diagnostic(severity, code, message, help=help, location=at, evidence=evidence, places=places)
