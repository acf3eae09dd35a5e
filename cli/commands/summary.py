"""`modelviz summary`."""

from __future__ import annotations

import sys

import click

from modelviz.cli.options import model_options, read_request
from modelviz.cli.reading import read_lowered_report, read_report
from modelviz.cli.terminal.output import emit, show, shows_colour
from modelviz.graphlib.analysis.training_memory import OPTIMIZERS
from modelviz.render.summary import table as summary
from modelviz.render.summary.rows import Outline
from modelviz.render.text.diagnostics import diagnostics_text, verdict
from modelviz.render.text.outcome import status_of

_MOST_ROWS_WRAPPED = 500


@click.command("summary")
@click.argument("model", type=click.Path())
@click.option("--depth", type=click.IntRange(min=0), help="Open blocks only this many levels deep.")
@click.option("--format", "form", type=click.Choice(["text", "markdown"]), default="text", show_default=True)
@click.option(
    "--training",
    "optimizer",
    type=click.Choice(list(OPTIMIZERS), case_sensitive=False),
    help="Also estimate the memory of a training step with this optimiser.",
)
@model_options
def command(
    model: str,
    depth: int | None,
    form: str,
    optimizer: str | None,
    inputs: tuple[str, ...],
    settings: tuple[str, ...],
    timeout: float | None,
) -> None:
    """Print a table of layers, templates, parameters and memory.

    Parameters in brackets don't train. A repeated block's row counts all its copies.
    """
    read = read_lowered_report if optimizer else read_report
    report = read(model, read_request(inputs, settings), timeout)
    if report.nodes and form == "markdown":
        emit(summary.markdown(report, depth, optimizer))
    elif report.nodes:
        rows = Outline(report, depth).rows()
        terminal, colour = sys.stdout.isatty(), shows_colour(sys.stdout)
        if (terminal or colour) and len(rows) <= _MOST_ROWS_WRAPPED:
            from rich.console import Console

            Console(force_terminal=colour, width=None if terminal else 100_000).print(
                summary.table(report, rows, optimizer)
            )
        else:
            emit(summary.text(report, rows, optimizer))
    if report.diagnostics or report.unchecked:
        show([("\n", ""), *diagnostics_text(report), *verdict([report])], err=True)
    raise SystemExit(status_of(report))
