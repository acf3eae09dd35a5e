"""For GitHub Actions: commands that annotate the lines of a pull request, and the step's summary."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.wording import counted
from modelviz.render.reports.places import own_place, placed
from modelviz.render.text import markdown
from modelviz.render.text.diagnostics import diagnostics_text, in_full, tally, unchecked_line
from modelviz.render.text.outcome import Outcome, shared_path
from modelviz.render.text.styled import printable, unstyled

SUMMARY_CHARACTERS = 200_000
"""GitHub drops a summary of more than 1 MiB, and a character takes up to four bytes."""

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def github_report(outcome: Outcome) -> str:
    lines = [_command("error", "modelviz", printable(failure.message)) for failure in outcome.failed]
    for report in outcome.reports:
        for diagnostic in report.diagnostics:
            each = placed(outcome, report, diagnostic)
            title = f"modelviz ({each.code})"
            lines.append(_command(_COMMANDS[each.severity], title, in_full(each), each.location))
        if unchecked := report.unchecked:
            at = own_place(outcome, report, report.nodes[unchecked[0]].node.location)
            level = "warning" if outcome.strict else "notice"
            lines.append(_command(level, "modelviz (unchecked)", f"unchecked: {unchecked_line(report)}", at))
    return "".join(f"{line}\n" for line in (*lines, f"modelviz: {_totals(outcome)}"))


def step_summary(outcome: Outcome) -> str:
    """Every diagnostic, as GitHub annotates only the first ten errors of a step."""
    parts = [f"### modelviz: {_totals(outcome)}\n"]
    room, left_out = SUMMARY_CHARACTERS, 0
    for text in _findings(outcome):
        block = markdown.fenced(text)
        if len(block) <= room:
            parts.append(block)
            room -= len(block) + 1
        else:
            left_out += 1
    if left_out:
        parts.append(f"The log has {counted(left_out, 'more finding')}.\n")
    return "\n".join(parts) + "\n"


def _findings(outcome: Outcome) -> Iterator[str]:
    for failure in outcome.failed:
        yield f"error: {printable(failure.message)}"
    for report in sorted(outcome.reports, key=lambda report: report.ok):
        yield from filter(None, unstyled(diagnostics_text(report)).split("\n\n"))
        if report.unchecked:
            yield f"unchecked in {printable(report.target)}: {unchecked_line(report)}"


def _totals(outcome: Outcome) -> str:
    failures = f"; {len(outcome.failed):,} could not be checked" if outcome.failed else ""
    if outcome.modules:
        checked = sum(each.is_checked for each in outcome.modules)
        failures += f"; {checked:,} of {counted(len(outcome.modules), 'module')} checked"
    return f"{', '.join(tally(outcome.reports))} in {counted(len(outcome.reports), 'model')}{failures}"


def _command(name: str, title: str, message: str, at: Location | None = None) -> str:
    properties: dict[str, object] = {}
    if at:
        properties = {"file": shared_path(at.file), "line": at.line, "col": at.column}
        if at.line and at.column and at.end_column:
            properties |= {"endLine": at.line, "endColumn": at.end_column}
    properties["title"] = title
    spelt = (f"{key}={str(value).translate(_IN_PROPERTY)}" for key, value in properties.items() if value)
    return f"::{name} {','.join(spelt)}::{message.translate(_IN_MESSAGE)}"
