"""The summary as text, as a table for a terminal, and as Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from itertools import zip_longest
from typing import TYPE_CHECKING

from modelviz.graphlib.analysis.costs import Costs, costs_of
from modelviz.graphlib.analysis.training_memory import training_memory
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.report import Report
from modelviz.render.summary.figures import Work, count, memory, rounded
from modelviz.render.summary.rows import Outline, Row
from modelviz.render.text.styled import COLOURS, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_WORDS = 3
"""The columns that hold words. The rest hold figures."""


def headings(report: Report) -> tuple[str, ...]:
    return "Layer", "Op", "Output", "Parameters", "Memory", f"Multiply-adds{Work(report).unit}"


def totals(report: Report, optimizer: str | None = None) -> list[tuple[str, str]]:
    costs = costs_of(report.nodes.values())
    lines = [
        ("Trainable parameters", count(costs.trainable)),
        ("Non-trainable", count(costs.frozen)),
        ("Parameter memory", memory(costs.parameter_bytes)),
        ("Activation memory", memory(costs.activation_bytes)),
        ("Multiply-adds", Work(report).total(costs.multiply_adds)),
    ]
    if optimizer:
        step = training_memory(report, optimizer)
        lines += [
            ("Gradients", memory(step.gradients)),
            ("Optimiser state", f"{memory(step.optimizer_state)} ({optimizer})"),
            ("Saved activations", memory(step.saved_activations)),
            ("Training memory", memory(step.total)),
        ]
    return lines + [("Not counted", counted(len(report.unchecked), "unchecked node"))] * bool(
        report.unchecked
    )


def figures(costs: Costs) -> tuple[str, str, str]:
    frozen = f"({count(costs.frozen)})" if costs.frozen != 0 else ""
    parameters = " ".join(filter(None, (count(costs.trainable) if costs.trainable != 0 else "", frozen)))
    stored = memory(costs.parameter_bytes) if costs.parameter_bytes != 0 else ""
    return parameters, stored, rounded(costs.multiply_adds) if costs.multiply_adds != 0 else ""


def _cells(row: Row) -> tuple[str, ...]:
    name = "  " * row.depth + printable(row.name) + f" ({row.mark})" * bool(row.mark)
    return name, printable(row.op), "\n".join(map(printable, row.outputs)), *figures(row.costs)


def text(report: Report, rows: Sequence[Row], optimizer: str | None = None) -> str:
    """As wide as it needs to be. rich takes a millisecond for each row, so this is for files and long tables."""
    from rich.cells import cell_len

    lines: list[Sequence[str]] = [headings(report)]
    for row in rows:
        lines += zip_longest(*(cell.split("\n") for cell in _cells(row)), fillvalue="")
    widths = [max(map(cell_len, column)) for column in zip(*lines)]

    def aligned(line: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths)]
        cells = (
            gap + cell if index >= _WORDS else cell + gap for index, (cell, gap) in enumerate(zip(line, gaps))
        )
        return f"  {'   '.join(cells)}".rstrip()

    heading, *body = map(aligned, lines)
    rule = " " + "─" * (sum(widths) + 3 * len(widths) - 1)
    sums = (f"  {label:22}{figure}" for label, figure in totals(report, optimizer))
    return "\n".join((printable(report.model.name), "", heading, rule, *body, "", *sums, ""))


def table(report: Report, rows: Sequence[Row], optimizer: str | None = None) -> RenderableType:
    """For a terminal, to whose width its cells wrap."""
    from rich import box
    from rich.console import Group as Stack
    from rich.table import Table
    from rich.text import Text

    layers = Table(
        title=Text(printable(report.model.name), "bold"), title_justify="left", box=box.SIMPLE_HEAD
    )
    for index, heading in enumerate(headings(report)):
        layers.add_column(heading, justify="right" if index >= _WORDS else "left", overflow="fold")
    for row in rows:
        name, *rest = _cells(row)
        layers.add_row(
            Text(name, COLOURS.get(row.mark, COLOURS["note"]) if row.mark else ""), *map(Text, rest)
        )
    sums = Table.grid(padding=(0, 2), pad_edge=True)
    sums.add_column(no_wrap=True)
    sums.add_column(overflow="fold")
    for label, figure in totals(report, optimizer):
        sums.add_row(label, Text(figure))
    return Stack(layers, sums)


def markdown(report: Report, depth: int | None = None, optimizer: str | None = None) -> str:
    lines = [f"| {' | '.join(headings(report))} |", "|---|---|---|--:|--:|--:|"]
    for row in Outline(report, depth).rows():
        name = "&emsp;" * row.depth + _literal(row.name) + (f" **({row.mark})**" if row.mark else "")
        outputs = "<br>".join(
            f"`{output}`" if "`" not in output and "|" not in output else _literal(output)
            for output in row.outputs
        )
        lines.append(
            f"| {' | '.join((name, _literal(row.op), outputs, *map(_literal, figures(row.costs))))} |"
        )
    return (
        "\n".join(
            (*lines, "", *(f"- {label}: {_literal(figure)}" for label, figure in totals(report, optimizer)))
        )
        + "\n"
    )


def html(report: Report, rows: Sequence[Row]) -> str:
    """For Jupyter."""

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if index >= _WORDS else "left" for index in range(len(cells)))
        styled = (
            f'<{tag} style="text-align:{side};white-space:pre">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells)
        )
        return f"<tr>{''.join(styled)}</tr>"

    body = "\n".join(line("td", _cells(row)) for row in rows)
    sums = "\n".join(line("td", pair) for pair in totals(report))
    return (
        f"<table><caption>{escape(printable(report.model.name))}</caption>\n"
        f"<thead>{line('th', headings(report))}</thead><tbody>\n{body}\n</tbody></table>\n<table>\n{sums}\n</table>"
    )


def _literal(text: str) -> str:
    """`text` with nothing that Markdown or HTML would act on."""
    return re.sub(
        r"[\\`*\[\]<>|&~$@:!#]|(?<!\w)_|_(?!\w)", lambda mark: f"&#{ord(mark[0])};", printable(text)
    )
