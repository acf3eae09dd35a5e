"""`modelviz render`."""

from __future__ import annotations

import os
from typing import Any

import click

from modelviz.cli.options import picture_options, report_on
from modelviz.cli.terminal.output import complain, emit, show
from modelviz.graphlib.load.naming import stem_of
from modelviz.render.files import require_ours, require_output_name
from modelviz.render.picture.draw import Picture, format_for
from modelviz.render.picture.view import FORMATS, Format, Options
from modelviz.render.text.diagnostics import diagnostics_text, verdict
from modelviz.render.text.styled import COLOURS, printable


@click.command("render")
@click.argument("model", type=click.Path())
@click.option("-o", "--output", metavar="FILE", help="Where to write it; - is standard output.")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by the extension of FILE, else svg]")
@picture_options
@click.option("--check", is_flag=True, help="Write nothing, and exit with 1 if FILE is stale.")
@click.option("--watch", is_flag=True, help="Draw again whenever the model changes, until Ctrl-C.")
def command(
    model: str,
    output: str | None,
    format: Format | None,
    inputs: tuple[str, ...],
    settings: tuple[str, ...],
    timeout: float | None,
    exit_zero: bool,
    check: bool,
    watch: bool,
    **choices: Any,
) -> None:
    """Draw a model, broken or not.

    Without -o, pictures go beside the model, and DOT and Mermaid to standard output.
    """
    options = Options(format or format_for(output), **choices)
    if output is None:
        beside = f"{stem_of(model)}.{options.format}"
        output = "-" if options.format in ("dot", "mermaid") else beside
        if output != "-" and not check:
            require_ours(output)
    require_output_name(output)
    if output == "-" and (check or watch):
        raise click.UsageError(f"--{'check' if check else 'watch'} needs a file: name one with -o")
    if check and watch:
        raise click.UsageError("--check and --watch can't be used together")
    if watch:
        from modelviz.cli.watch import file_to_watch, watch_model

        watch_model(click.get_current_context(), file_to_watch(model))
    report = report_on(model, inputs, settings, timeout)
    if report.diagnostics or report.unchecked:
        show([*diagnostics_text(report), *verdict([report])], err=True)
    if not report.model.parsed:
        raise SystemExit(1)
    fresh = _deliver(Picture(report, options), output, check)
    raise SystemExit(int(not fresh or not (report.ok or exit_zero)))


def _deliver(picture: Picture, output: str, check: bool) -> bool:
    """Write the picture unless the file already holds it. False if it is left stale."""
    if picture.options.format != "html" and picture.view.notice:
        show([("note", COLOURS["note"]), (f": {picture.view.notice}\n", "")], err=True)
    if output == "-":
        emit(picture.data)
        return True
    if check and not picture.is_at(output):
        state = "stale" if os.path.exists(output) else "missing"
        complain(f"{output} is {state}; run this without --check to draw it")
        return False
    if not check and picture.save(output):
        show([(f"wrote {printable(output)}\n", "")], err=True)
    return True
