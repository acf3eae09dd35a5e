"""`modelviz render`."""

from __future__ import annotations

import os
from typing import Any

import click

from modelviz.cli.options import picture_options, read_request
from modelviz.cli.project.overrides import Overrides
from modelviz.cli.project.settings import find_settings, with_labels, without_ignored
from modelviz.cli.terminal.output import complain, emit, show
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import stem_of
from modelviz.render.files import require_ours, require_output_name
from modelviz.render.picture.draw import Picture, format_for
from modelviz.render.picture.view import FORMATS, Format, Options
from modelviz.render.text.diagnostics import diagnostics_text, verdict
from modelviz.render.text.outcome import status_of
from modelviz.render.text.styled import COLOURS, printable


@click.command("render")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=click.Path())
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Where to write it; - is standard output. For several models, a folder.",
)
@click.option("--format", type=click.Choice(FORMATS), help="[default: by the extension of FILE, else svg]")
@picture_options
@click.option("--check", is_flag=True, help="Write nothing, and exit with 1 if FILE is stale.")
@click.option("--watch", is_flag=True, help="Draw again whenever a model changes, until Ctrl-C.")
def command(
    models: tuple[str, ...],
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
    """Draw models, broken or not.

    Without -o, pictures go beside their models, and one model's DOT or Mermaid to standard output.
    """
    options = Options(format or format_for(output), **choices)
    outputs = _outputs(list(dict.fromkeys(models)), output, options.format, check)
    if "-" in outputs.values() and (check or watch):
        raise click.UsageError(f"--{'check' if check else 'watch'} needs a file: name one with -o")
    if check and watch:
        raise click.UsageError("--check and --watch can't be used together")
    request = read_request(inputs, settings)
    if watch:
        from modelviz.cli import watch as watching

        watching.watch(
            list(outputs),
            timeout,
            lambda limit: _render(outputs, options, Overrides(request, limit), exit_zero),
        )
    raise SystemExit(_render(outputs, options, Overrides(request, timeout), exit_zero, check))


def _render(
    outputs: dict[str, str], options: Options, overrides: Overrides, exit_zero: bool, check: bool = False
) -> int:
    project = find_settings()
    reports: dict[str, Report] = {}
    status = 0
    for model in outputs:
        try:
            reports[model] = with_labels(
                without_ignored(overrides.report(model), project.ignore), project.labels
            )
        except ModelvizError as error:
            status = _refuse(error, model, len(outputs))
    if unused := overrides.unused():
        raise ModelvizError(unused[0])
    for model, report in reports.items():
        if report.diagnostics or report.unchecked:
            show([*diagnostics_text(report), *verdict([report])], err=True)
        try:
            fresh = report.model.parsed and _deliver(Picture(report, options), outputs[model], check)
            status = max(status, int(not fresh), status_of(report, exit_zero))
        except ModelvizError as error:
            status = _refuse(error, model, len(outputs))
    return status


def _refuse(error: ModelvizError, model: str, count: int) -> int:
    """One of several models that can't be drawn doesn't stop the others."""
    if count == 1:
        raise error
    complain(str(error) if model in str(error) else f"{model}: {error}")
    return 2


def _outputs(models: list[str], output: str | None, format: Format, check: bool) -> dict[str, str]:
    """Where each model's picture goes."""
    if len(models) == 1 and (output is not None or format in ("dot", "mermaid")):
        require_output_name(output := "-" if output is None else output)
        return {models[0]: output}
    if output is not None and not (os.path.isdir(output) or output.endswith(("/", os.sep))):
        raise click.UsageError("with several models, -o names a folder, as in -o pictures/")
    outputs: dict[str, str] = {}
    drawn_to: dict[str, str] = {}
    for model in models:
        path = f"{stem_of(model)}.{format}"
        outputs[model] = path = os.path.join(output, os.path.basename(path)) if output else path
        if (first := drawn_to.setdefault(os.path.realpath(path), model)) != model:
            raise ModelvizError(
                f"{first} and {model} would both be drawn to {path}; draw one by itself, with -o"
            )
        require_output_name(path)
        if not check:
            require_ours(path, "name another file with -o, or this one to replace it")
    return outputs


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
