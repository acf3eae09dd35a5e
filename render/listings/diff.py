"""A diff as text for a terminal, and as Markdown for a pull request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from modelviz.graphlib.analysis.diff.changes import Diff, Edit, Status
from modelviz.graphlib.analysis.diff.rows import Row, rows_of
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.render.text.diagnostics import tally
from modelviz.render.text.markdown import code, table
from modelviz.render.text.styled import Styled, printable

TABLE_CHARACTERS = 50_000
"""A comment on GitHub holds 65,536."""

SIGNS: dict[Status, str] = {"added": "+", "removed": "-", "changed": "~"}
_STYLES = {"added": "green", "removed": "red", "changed": "yellow"}
_WIDEST = 48


def diff_text(diff: Diff) -> Styled:
    rows = rows_of(diff)
    cells = [
        [
            printable(cell)
            for cell in (_name(row), row.kind, " -> ".join(_outputs(row)), growth(*row.parameters))
        ]
        for row in rows
    ]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST), default=0) for column in zip(*cells)
    ]
    pieces: Styled = [("old: {}\nnew: {}\n\n".format(*_titles(diff)), "bold")]
    for row, (*left, gain) in zip(rows, cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(left, widths))
        line += f"  {gain:>{widths[-1]}} parameters" * bool(gain)
        follows = row.status == "changed" and not row.edits
        pieces.append((f"{SIGNS[row.status]} {line}".rstrip() + "\n", "" if follows else _STYLES[row.status]))
        edits = (spell_edit(edit, "->") for edit in (*row.edits, *row.arrays))
        details = [row.description, *edits]
        pieces += [(f"      {printable(detail)}\n", "") for detail in details if detail]
    pieces += [("\n", "")] * bool(rows)
    pieces.append((f"{headline(diff)}\n", "bold"))
    for what, before, after in totals(diff):
        change = before if before == after else f"{before} -> {after}"
        pieces.append((f"{what}: {printable(change)}\n", ""))
    return pieces


def diff_markdown(diff: Diff) -> str:
    names = " → ".join(map(code, _titles(diff)))
    parts = [f"**{headline(diff).capitalize()}** in {names}\n"]
    parts.append("".join(f"- {what}: {_arrow(before, after)}\n" for what, before, after in totals(diff)))
    rows, shown, room = rows_of(diff), [], TABLE_CHARACTERS
    for row in rows:
        cells = _markdown_cells(row)
        room -= sum(len(cell) + 3 for cell in cells) + 2
        if room < 0:
            break
        shown.append(cells)
    if shown:
        parts.append(table(("Change", "Layer", "Op", "Output", "Parameters", "Details"), shown))
    if len(shown) < len(rows):
        parts.append(f"And {counted(len(rows) - len(shown), 'more row')}; `--format text` lists them all.\n")
    return "\n".join(parts)


def headline(diff: Diff) -> str:
    """Such as "2 layers added, 1 changed"."""
    counts = Counter(change.status for change in diff.changes)
    statuses = [status for status in SIGNS if status in counts]
    counts_in_words = [
        f"{counts[status]:,} {status}" if index else f"{counted(counts[status], 'layer')} {status}"
        for index, status in enumerate(statuses)
    ]
    return ", ".join(counts_in_words) or ("no layers changed" if diff.edits else "no changes")


def totals(diff: Diff) -> list[Edit]:
    """The parameters and the outputs, and whatever else changed about the model as a whole."""
    reports = old, new = diff.old.report, diff.new.report
    after = _count(new.parameters)
    if (
        isinstance(old.parameters, int)
        and isinstance(new.parameters, int)
        and old.parameters != new.parameters
    ):
        ratio = new.parameters / old.parameters - 1 if old.parameters else 0
        share = f", {ratio:+.1%}" if abs(ratio) >= 0.001 else ""
        after += f" ({growth(old.parameters, new.parameters)}{share})"
    lines = [Edit("parameters", _count(old.parameters), after)]
    lines.append(Edit("gives", *(listed(each.tensor for each in r.outputs) or "nothing" for r in reports)))
    checks = [", ".join(tally([report])) for report in reports]
    return [*lines, *diff.edits, *[Edit("check", *checks)] * (checks != ["no errors"] * 2)]


def spell_edit(edit: Edit, arrow: str) -> str:
    """A value that holds an arrow of its own, as in `16 → 64`, goes in brackets."""
    before, after = (f"({value})" if "→" in value else value for value in edit[1:])
    return f"{edit.what}: {before} {arrow} {after}"


def _markdown_cells(row: Row) -> Sequence[str]:
    details = [
        code(row.description),
        *(f"{code(what)}: {_arrow(a, b)}" for what, a, b in (*row.edits, *row.arrays)),
    ]
    return (
        row.status,
        code(row.name) + f" × {row.times:,}" * (row.times > 1),
        code(row.kind),
        " → ".join(map(code, _outputs(row))),
        code(growth(*row.parameters)),
        "<br>".join(filter(None, details)),
    )


def _arrow(before: str, after: str) -> str:
    return code(before) if before == after else f"{code(before)} → {code(after)}"


def _name(row: Row) -> str:
    return row.name + f" × {row.times:,}" * (row.times > 1)


def _outputs(row: Row) -> list[str]:
    return list(dict.fromkeys(filter(None, row.outputs)))


def _titles(diff: Diff) -> list[str]:
    """The files, with the models' names where both are in one."""
    models = diff.old.report.model, diff.new.report.model
    if models[0].path == models[1].path and models[0].name != models[1].name:
        return [printable(f"{model.path} ({model.name})") for model in models]
    return [printable(model.path or model.name) for model in models]


def _count(size: Size) -> str:
    return f"{size:,}" if isinstance(size, int) else "unknown" if size is UNKNOWN else size.text


def growth(before: Size, after: Size) -> str:
    gain = after - before
    if isinstance(gain, int):
        return f"{gain:+,}" if gain else ""
    return "?" if gain is UNKNOWN else gain.text if gain.text.startswith("-") else f"+{gain.text}"
