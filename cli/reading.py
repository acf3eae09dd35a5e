"""From a model's name to its report. A Python model is checked in the worker, and any other here."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.target import load, require_path

if TYPE_CHECKING:
    from modelviz.graphlib.export.exporting import Exported, Language


def read_report(
    target: str, request: Request, timeout: float | None = None, *, found: bool = False
) -> Report:
    name = read_name(target)
    if not name.is_code:
        return infer(load(target, request, found=found))
    from modelviz.cli.worker.client import shared_worker

    if name.kind == "python":
        require_path(name.source)
    return shared_worker().check(target, request, timeout)


def read_export(target: str, request: Request, timeout: float | None, language: Language) -> Exported:
    """What an imported layer does is known only where the model was loaded, so the text is made there."""
    from modelviz.graphlib.export.exporting import export

    name = read_name(target)
    if not name.is_code:
        return export(target, request, language)
    from modelviz.cli.worker.client import shared_worker

    if name.kind == "python":
        require_path(name.source)
    return shared_worker().do(partial(export, language=language), target, request, timeout)
