"""Prints the outcome of a check in the format that was asked for."""

from __future__ import annotations

import os

from modelviz.cli.terminal.output import complain, emit, show
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.render.text.diagnostics import text_report
from modelviz.render.text.outcome import Outcome


def present(outcome: Outcome, form: str) -> None:
    if form == "text":
        show(text_report(outcome))
    elif form == "json":
        from modelviz.render.reports.json import json_report

        emit(json_report(outcome))
    elif form == "sarif":
        from modelviz.render.reports.sarif import sarif_report

        emit(sarif_report(outcome))
    elif form == "junit":
        from modelviz.render.reports.junit import junit_report

        emit(junit_report(outcome))
    else:
        _present_on_github(outcome)
        return
    emit(b"")  # on a terminal, the failures stand last
    for failure in outcome.failed:
        complain(failure.message)


def _present_on_github(outcome: Outcome) -> None:
    from modelviz.render.reports.github import github_report, step_summary

    emit(github_report(outcome))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(step_summary(outcome))
        except OSError as error:
            raise ModelvizError(f"can't write the step summary {path}: {error.strerror}") from None
