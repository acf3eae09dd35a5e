"""Diagnostics for a terminal, in the manner of rustc: the message, the marked source, and help."""

from __future__ import annotations

import linecache
import re
import tokenize
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic, Location, Related
from modelviz.graphlib.base.notebooks import cell_of, is_notebook, read_notebook
from modelviz.graphlib.base.source_text import DOCUMENTS, text_of
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.ir.report import Report
from modelviz.render.text.outcome import Outcome
from modelviz.render.text.rehearsal import rehearsal_text
from modelviz.render.text.styled import COLOURS, Styled, printable, unstyled

_GUTTER = "bold blue"
_WIDTH = 100


def headline(diagnostic: Diagnostic) -> str:
    return f"{diagnostic.node}: {diagnostic.message}" if diagnostic.node else diagnostic.message


def in_full(diagnostic: Diagnostic) -> str:
    """The message, its notes and its help, for a place that shows the source line by itself."""
    notes = (*_origin_note(diagnostic), *map(_place_note, diagnostic.places), *diagnostic.notes)
    first, *more = _message_lines(diagnostic)
    lines = [first, *(f"| {line}" for line in more), *(f"note: {note}" for note in notes)]
    lines += [f"evidence: {diagnostic.evidence}"] * bool(diagnostic.evidence)
    lines += [f"help: {diagnostic.help}"] * bool(diagnostic.help)
    return "\n".join(map(printable, lines))


def plain_text(report: Report) -> str:
    return unstyled([*diagnostics_text(report), *verdict([report])]).rstrip()


def text_report(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """All that `check` prints. It is made as it is read, since it may be long."""
    reports = outcome.reports
    if outcome.failures and not reports:
        return iter(_module_lines(outcome))
    pieces = [
        piece for each in reports if each.model.rehearsal for piece in rehearsal_text(each.model.rehearsal)
    ]
    found = (diagnostic for report in reports for diagnostic in report.diagnostics)
    if first := min(found, key=lambda diagnostic: diagnostic.severity == "note", default=None):
        pieces.append((f"To learn more about a code, run: modelviz explain {first.code}\n", "dim"))
    pieces += _module_lines(outcome)
    pieces += (
        _project_verdict(outcome) if outcome.modules else verdict(reports, outcome.skipped, outcome.ignored)
    )
    if all(report.ok for report in reports) and any(map(outcome.fails, reports)):
        pieces.append(("a strict check fails on warnings and unchecked nodes\n", COLOURS["error"]))
    return chain(chain.from_iterable(map(_diagnostics, reports)), pieces)


def _module_lines(outcome: Outcome) -> Styled:
    lines: Styled = []
    for path, why in outcome.unreadable.items():
        lines += [
            ("skipped", COLOURS["note"]),
            (f" {printable(path)}, which can't be parsed: {printable(why)}\n", ""),
        ]
    for each in outcome.modules if outcome.lists_modules else ():
        status = ("checked", "green") if each.is_checked else ("skipped", COLOURS["note"])
        lines += [status, (f" {printable(each.path)}:{printable(each.name)}: {printable(each.reason)}\n", "")]
    return lines


def _project_verdict(outcome: Outcome) -> Styled:
    reports, checked = outcome.reports, sum(each.is_checked for each in outcome.modules)
    parts, skipped = tally(reports), [each.reason for each in outcome.modules if not each.is_checked]
    style = (
        COLOURS["error"]
        if any(each.has_errors for each in reports)
        else COLOURS["warning"]
        if parts[1:]
        else "bold green"
    )
    scope = f"{checked:,} of {counted(len(outcome.modules), 'module')} checked, in {counted(len(reports), 'model')}: "
    rest = f" ({counted(outcome.ignored, 'diagnostic')} ignored)" * bool(outcome.ignored)
    if skipped:
        is_one_reason = len(set(skipped)) == 1 and " extra" in skipped[0]
        why = f": {skipped[0]}" if is_one_reason else "" if outcome.lists_modules else ": see --list"
        rest += f". {len(skipped):,} skipped{why}"
    return [(scope, ""), (", ".join(parts), style), (f"{rest}\n", "")]


def diagnostics_text(report: Report) -> Styled:
    return list(_diagnostics(report))


def _diagnostics(report: Report) -> Iterator[tuple[str, str]]:
    sources = Sources()
    return chain.from_iterable(_diagnostic(diagnostic, sources) for diagnostic in report.diagnostics)


def verdict(reports: Sequence[Report], skipped: int = 0, ignored: int = 0) -> Styled:
    """The closing lines. Unchecked nodes are counted, so that a run that checked nothing is no pass."""
    lines: Styled = []
    for report in reports:
        if report.variant:
            run = f"{_title(report)} with {printable(report.variant)}"
            lines.append((f"checked {run}: {', '.join(tally([report]))}\n", ""))
        if report.unchecked:
            lines += [
                ("unchecked", COLOURS["note"]),
                (f" in {_title(report)}: {unchecked_line(report)}\n", ""),
            ]
    ok, parts = all(report.ok for report in reports), tally(reports)
    subject = _title(reports[0]) if len(reports) == 1 else counted(len(reports), "model")
    style = COLOURS["error"] if not ok else COLOURS["warning"] if parts[1:] else "bold green"
    asides = [f"{counted(ignored, 'diagnostic')} ignored"] * bool(ignored)
    asides += [f"{counted(skipped, 'other file')} skipped"] * bool(skipped)
    detail = f" ({', '.join(asides)})" if asides else ""
    if len(reports) == 1 and ok and reports[0].outputs:
        detail = f"; gives {listed((output.tensor for output in reports[0].outputs), most=3)}{detail}"
    return [*lines, (f"{subject}: ", ""), (", ".join(parts), style), (printable(detail) + "\n", "")]


def tally(reports: Sequence[Report]) -> list[str]:
    """The errors, then any unchecked models, warnings and unchecked nodes, each counted in words."""
    counts = Counter(diagnostic.severity for report in reports for diagnostic in report.diagnostics)
    unchecked = sum(len(report.unchecked) for report in reports)
    unjudged = sum(bool(report.failure) for report in reports)
    otherwise = "not checked" if 0 < unjudged == len(reports) else "no errors"
    parts = [counted(counts["error"], "error") if counts["error"] else otherwise]
    parts += [f"{counted(unjudged, 'model')} not checked"] * (0 < unjudged < len(reports))
    parts += [counted(counts["warning"], "warning")] * bool(counts["warning"])
    return parts + [counted(unchecked, "unchecked node")] * bool(unchecked)


def unchecked_line(report: Report) -> str:
    """The first few nodes that could not be judged, each with the reason."""
    return printable(
        listed((f"{id} ({report.nodes[id].result.unchecked})" for id in report.unchecked), most=3)
    )


def _title(report: Report) -> str:
    """What to call a model at the start of a line, where a CI log would take `::` for a command."""
    title = printable(report.target)
    return f"./{title}" if title.lstrip().startswith("::") else title


class Sources:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}

    def line(self, at: Location | None) -> str | None:
        if at is None or not at.line:
            return None
        if at.file not in self._lines:
            self._lines[at.file] = re.split(r"\r\n|\r|\n", _read(Path(at.file)))
        lines = self._lines[at.file]
        return lines[at.line - 1] if at.line <= len(lines) and (len(lines) > 1 or lines[0]) else None


def _read(path: Path) -> str:
    try:
        if is_notebook(path.name):
            return read_notebook(str(path)).code
        if not path.is_file():  # a cell that is running is known only to Python
            return "".join(linecache.getlines(str(path)))
        if path.stat().st_size > limits.FILE_BYTES:
            return ""
        if path.suffix.lower() in DOCUMENTS:
            return text_of(path.read_bytes())
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return ""


def _diagnostic(diagnostic: Diagnostic, sources: Sources) -> Iterator[tuple[str, str]]:
    colour, at, origin = COLOURS[diagnostic.severity], diagnostic.location, diagnostic.origin_location
    yield f"{diagnostic.severity}[{diagnostic.code}]", colour
    first, *more = _message_lines(diagnostic)
    yield f": {printable(first)}\n", "bold"
    for line in more:  # the bar keeps a CI log from reading a line as a command
        yield f"  | {printable(line)}".rstrip() + "\n", "bold"
    marks = [(at, "^", "", colour)] if at and sources.line(at) is not None else []

    def can_be_marked(place: Location | None) -> bool:
        return bool(marks and at and place and place.file == at.file and sources.line(place) is not None)

    notes = []
    if origin and origin != at and can_be_marked(origin):
        marks.append((origin, "-", diagnostic.label or "", _GUTTER))
    else:
        notes += _origin_note(diagnostic)
    for related in diagnostic.places:
        if can_be_marked(related.location):
            marks.append((related.location, "-", related.message, _GUTTER))
        else:
            notes.append(_place_note(related))
    notes += diagnostic.notes
    marks.sort(key=lambda mark: (mark[0].line, mark[0].column or 0))
    margin = " " * (len(str(marks[-1][0].line)) if marks else 1)
    bar = f"{margin} | ", _GUTTER
    if at:
        yield f"{margin}--> ", _GUTTER
        yield f"{printable(_place(at))}\n", ""
    previous = None
    for place, sign, label, style in marks:
        assert place.line
        shown, indent, length = _excerpt(sources.line(place) or "", place)
        if previous is None or place.line > previous[0] + 1:
            yield (f"{margin} |\n" if previous is None else "...\n"), _GUTTER
        if (place.line, shown) != previous:
            yield f"{str((cell_of(place) or place)[1]).rjust(len(margin))} | ", _GUTTER
            yield f"{shown}\n", ""
        yield bar
        yield f"{' ' * indent}{sign * length} {printable(label)}".rstrip() + "\n", style
        previous = place.line, shown
    closing = ("evidence", diagnostic.evidence), ("help", diagnostic.help)
    for kind, text in (*zip(repeat("note"), notes), *closing):
        if text:
            yield f"{margin} = ", _GUTTER
            yield kind, "bold"
            yield f": {printable(text)}\n", ""
    yield "\n", ""


def _message_lines(diagnostic: Diagnostic) -> list[str]:
    """A message that quotes an exception keeps its lines."""
    first, *more = diagnostic.message.split("\n")
    return [f"{diagnostic.node}: {first}" if diagnostic.node else first, *more]


def _place_note(related: Related) -> str:
    """A related place in words, for when its line is not shown."""
    words = related.message.removesuffix(" here")
    return (
        f"{words} {_place(related.location)}"
        if words.endswith(" from")
        else f"{words} at {_place(related.location)}"
    )


def _origin_note(diagnostic: Diagnostic) -> list[str]:
    """Where the offending value came from, in words, for when its line is not shown."""
    if not diagnostic.origin:
        return []
    at = diagnostic.origin_location
    where = f" ({_place(at)})" if at and at.line and at != diagnostic.location else ""
    label = diagnostic.label or "it comes from here"
    if label.endswith(" here"):
        return [f"{label.removesuffix('here')}{diagnostic.origin}{where}"]
    return [f"{label.removesuffix(' this')} {diagnostic.origin}{where}"]


def _place(at: Location) -> str:
    if cell := cell_of(at):
        return f"{at.file}, cell {cell[0]}, line {cell[1]}"
    return ":".join([str(part) for part in at[:3] if part])


def _excerpt(line: str, at: Location) -> tuple[str, int, int]:
    """The part of `line` to show, and the columns before and under its mark."""
    start = at.column - 1 if at.column else len(line) - len(line.lstrip())
    stop = at.end_column - 1 if at.end_column else len(line.rstrip())
    before, marked, after = line[:start], line[start:stop], line[stop : stop + _WIDTH].rstrip()
    if len(before) + len(marked) + len(after) > _WIDTH + 20:
        before = before if len(before) <= 30 else "..." + before[-27:]
        marked, after = marked[: _WIDTH - 30], "..."
    before, marked = _shown(before), _shown(marked)
    return before + marked + _shown(after), _columns(before), _columns(marked) or 1


def _shown(source: str) -> str:
    return source and printable(source.replace("\t", "    "))


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)
