"""`modelviz diff`."""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import cast

import click

from modelviz.cli.options import model_options, read_request
from modelviz.cli.project.overrides import Overrides
from modelviz.cli.project.revisions import checked_out
from modelviz.cli.terminal.output import emit, show
from modelviz.graphlib.analysis.diff.changes import Diff, compare
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.target import split_target
from modelviz.render.files import require_output_name, write_whole
from modelviz.render.listings.diff import diff_markdown, diff_text
from modelviz.render.picture.view import DIRECTIONS, THEMES, Direction, Format, Options, ThemeName
from modelviz.render.text.diagnostics import diagnostics_text, verdict
from modelviz.render.text.outcome import status_of
from modelviz.render.text.styled import Styled, printable, unstyled

FORMATS = ("text", "markdown", "svg", "png", "pdf", "dot", "mermaid")


@click.command("diff")
@click.argument("old", type=click.Path())
@click.argument("new", type=click.Path())
@click.option("-o", "--output", default="-", metavar="FILE", help="Write to FILE instead of standard output.")
@click.option(
    "--format", "form", type=click.Choice(FORMATS), help="[default: by the extension of FILE, else text]"
)
@click.option("--direction", type=click.Choice(DIRECTIONS), default="top-down", help="Of a picture.")
@click.option("--theme", type=click.Choice(THEMES), default="light", help="Of a picture.")
@model_options
@click.option("--exit-zero", is_flag=True, help="Exit with 0 even if a model compared has errors.")
def command(
    old: str,
    new: str,
    output: str,
    form: str | None,
    direction: Direction,
    theme: ThemeName,
    inputs: tuple[str, ...],
    settings: tuple[str, ...],
    timeout: float | None,
    exit_zero: bool,
) -> None:
    """Show what changed in layers, templates and parameters.

    OLD or NEW may be REVISION:PATH in git, as in main:models/gpt.yaml.

    A difference is no failure: the exit status is 1 only if one of the models has errors.
    """
    require_output_name(output, also=(".md", ".txt", ".diff"))
    form = form or _format_for(output)
    overrides = Overrides(read_request(inputs, settings), timeout)
    reports, faults = zip(*(_read(overrides, target) for target in (old, new)))
    if unused := overrides.unused():
        raise ModelvizError(unused[0])
    for report, shown in zip(reports, faults):
        if report.has_errors:
            show([*shown, *verdict([report]), ("\n", "")], err=True)
    if not all(report.model.parsed for report in reports):
        raise SystemExit(1)
    diff = compare(*reports)
    if output != "-":
        sources = filter(os.path.exists, (split_target(path)[0] for path in (old, new)))
        source = next(
            (path for path in sources if os.path.exists(output) and os.path.samefile(path, output)), None
        )
        write_whole(output, _data(diff, form, direction, theme), source)
        show([(f"wrote {printable(output)}\n", "")], err=True)
    elif form == "text":
        show(diff_text(diff))
    else:
        emit(_data(diff, form, direction, theme))
    raise SystemExit(max(status_of(report, exit_zero) for report in reports))


def _read(overrides: Overrides, target: str) -> tuple[Report, Styled]:
    """The report, and its diagnostics with their source lines, which a revision's copy has only for now."""
    with checked_out(target) as name:
        report = overrides.report(name)
        shown = diagnostics_text(report)
    return (
        report if name == target else report._replace(model=report.model._replace(path=target, target=target))
    ), shown


def _format_for(output: str) -> str:
    if output == "-":
        return "text"
    from modelviz.render.picture.draw import SUFFIXES

    form = {**SUFFIXES, ".md": "markdown"}.get(PurePath(output).suffix.lower(), "text")
    if form not in FORMATS:
        raise ModelvizError(
            f"a diff can't be written as {form}; its pictures are .svg, .png, .pdf, .dot and .mmd"
        )
    return form


def _data(diff: Diff, form: str, direction: Direction, theme: ThemeName) -> bytes:
    if form in ("text", "markdown"):
        return (diff_markdown(diff) if form == "markdown" else unstyled(diff_text(diff))).encode()
    from modelviz.render.picture.draw import draw_view
    from modelviz.render.picture.fold.diff import diff_view

    return draw_view(diff_view(diff), Options(cast(Format, form), direction, theme=theme))
