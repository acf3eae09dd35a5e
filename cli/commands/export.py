"""`modelviz export`."""

from __future__ import annotations

import os
from pathlib import PurePath

import click

from modelviz.cli.options import model_options, read_request
from modelviz.cli.reading import read_lowered_report
from modelviz.cli.terminal.output import complain, show
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.export.exporting import Language, export
from modelviz.graphlib.load.naming import read_name
from modelviz.render.files import require_writable, write_whole
from modelviz.render.text.diagnostics import diagnostics_text, verdict
from modelviz.render.text.outcome import status_of
from modelviz.render.text.styled import COLOURS, printable

_LANGUAGES: dict[str, Language] = {".yaml": "yaml", ".yml": "yaml", ".py": "python"}


@click.command("export")
@click.argument("model", type=click.Path())
@click.option("-o", "--output", metavar="FILE", required=True, help="A name that ends in .yaml or .py.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@model_options
def command(
    model: str,
    output: str,
    force: bool,
    inputs: tuple[str, ...],
    settings: tuple[str, ...],
    timeout: float | None,
) -> None:
    """Write a model as a model file or as a PyTorch module.

    It writes the architecture, and no weights. A model with errors is refused.
    """
    language = _LANGUAGES.get(PurePath(output).suffix.lower())
    if language is None:
        raise ModelvizError(
            f"won't write {output}: export writes a model file (.yaml) or a PyTorch module (.py)"
        )
    _require_room(output, force)
    request = read_request(inputs, settings)._replace(no_witness=True, to_export=True)
    report, text, notes = export(read_lowered_report(model, request, timeout), model, request, language)
    if report.diagnostics or report.unchecked:
        show([*diagnostics_text(report), *verdict([report])], err=True)
    if text is None:
        complain(f"{model} has errors, so it was not exported")
        raise SystemExit(status_of(report))
    _require_room(output, force)  # the model's own code has run since
    write_whole(output, text.encode(), report.model.path or read_name(model).source)
    for note in notes:
        show([("note", COLOURS["note"]), (f": {printable(note)}\n", "")], err=True)
    show([(f"wrote {printable(output)}\n", "")], err=True)


def _require_room(output: str, force: bool) -> None:
    if os.path.isdir(output):
        raise ModelvizError(f"won't write {output}: it is a folder")
    if os.path.lexists(output) and not force:
        raise ModelvizError(f"won't write over {output}: it exists; add --force to replace it")
    require_writable(output)
