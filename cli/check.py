"""`modelviz check`."""

from __future__ import annotations

from pathlib import Path

import click

from modelviz.cli.model_options import model_options, read_request
from modelviz.cli.terminal import emit, show
from modelviz.graphlib.diagnostics import ModelvizError
from modelviz.graphlib.infer import infer
from modelviz.graphlib.load import DOCUMENTS, NotAModel, load
from modelviz.render.reports.json import json_report
from modelviz.render.reports.text import diagnostics_text, verdict


@click.command("check")
@click.argument("paths", nargs=-1, required=True, type=click.Path())
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--strict", is_flag=True, help="Also fail on warnings and unchecked nodes.")
@model_options
def command(
    paths: tuple[str, ...], form: str, strict: bool, inputs: tuple[str, ...], settings: tuple[str, ...]
) -> None:
    """Check models, and the model files in folders."""
    request = read_request(inputs, settings)
    reports, skipped = [], 0
    for path in paths:
        if not Path(path).is_dir():
            reports.append(infer(load(path, request)))
            continue
        for file in sorted(file for file in Path(path).rglob("*") if file.suffix in DOCUMENTS):
            try:
                reports.append(infer(load(file, request, found=True)))
            except NotAModel:
                skipped += 1
    if not reports:
        raise ModelvizError("no model found")
    if form == "json":
        emit(json_report(reports))
    else:
        show(
            [*(piece for report in reports for piece in diagnostics_text(report)), *verdict(reports, skipped)]
        )
    doubts = any(
        report.unchecked or any(d.severity == "warning" for d in report.diagnostics) for report in reports
    )
    raise SystemExit(int(not all(report.ok for report in reports) or (strict and doubts)))
