"""A figure in a document: what a marker or a directive asks for, in the arguments of `render`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from modelviz.cli.options import picture_options, report_on
from modelviz.cli.project.settings import find_settings, with_labels, without_ignored
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import joined, within
from modelviz.graphlib.load.target import split_target
from modelviz.render.markers import fenced
from modelviz.render.picture.draw import Picture, format_for
from modelviz.render.picture.view import FORMATS, Options
from modelviz.render.summary import table as summary
from modelviz.render.text.diagnostics import plain_text
from modelviz.render.text.outcome import status_of
from modelviz.render.text.styled import printable


class Figure(NamedTuple):
    """Its paths are already joined to the document's folder."""

    model: str
    output: str | None
    table: bool
    options: Options
    inputs: tuple[str, ...]
    settings: tuple[str, ...]
    exit_zero: bool
    timeout: float | None

    @property
    def source(self) -> str:
        """The model's file."""
        return split_target(self.model)[0]

    def report(self) -> Report:
        report = report_on(self.model, self.inputs, self.settings, self.timeout)
        project = find_settings()
        return with_labels(without_ignored(report, project.ignore), project.labels)

    def fails(self, report: Report) -> bool:
        """`--exit-zero` excuses a fault that the figure shows, but not a file that gives no figure."""
        return not report.model.parsed or bool(status_of(report, self.exit_zero))

    def complaint(self, report: Report) -> str:
        """Why it fails, for the log of a documentation build."""
        way_out = "\nTo show a fault on purpose, add the option exit-zero." * report.model.parsed
        return f"{printable(report.model.name)} has errors\n{plain_text(report)}{way_out}"

    def markdown(self, picture: Picture) -> str | None:
        """The figure itself, if it is a table or a diagram's source."""
        if self.table:
            return summary.markdown(picture.report, self.options.depth)
        if self.options.format in ("mermaid", "dot"):
            return fenced(self.options.format, picture.data.decode())
        return None


@click.command(add_help_option=False)
@click.argument("model")
@click.option("-o", "--output")
@click.option("--format", type=click.Choice([*FORMATS, "table"]))
@picture_options
def _arguments() -> None:
    """Only ever parsed."""


def read_figure(arguments: str | Sequence[str], folder: str) -> Figure:
    """Text is split as a shell would split it. Raises `ModelvizError` for a wrong argument."""
    try:
        words = shlex.split(arguments) if isinstance(arguments, str) else list(arguments)
    except ValueError as error:
        raise ModelvizError(f"can't read the arguments: {str(error).lower()}") from None
    if any("\0" in word for word in words):
        raise ModelvizError("can't read the arguments: they hold a NUL character")
    try:
        given: dict[str, Any] = _arguments.make_context("modelviz", words).params
    except click.UsageError as error:
        raise ModelvizError(error.format_message()) from None
    model, output, format = given.pop("model"), given.pop("output"), given.pop("format")
    table = format == "table"
    if output == "-" and format in ("table", "mermaid", "dot"):
        output = None
    if output == "-":
        raise ModelvizError("a picture needs a file: name one with -o, or leave -o out")
    if output and table:
        raise ModelvizError("a table goes in the document itself: leave -o out")
    rest = given.pop("inputs"), given.pop("settings"), given.pop("exit_zero"), given.pop("timeout")
    options = Options(format if format in FORMATS else format_for(output), **given)
    return Figure(within(folder, model), joined(folder, output) if output else None, table, options, *rest)
