"""From a model's name to its report. A Python model is checked in the worker, and any other here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import Name, read_name
from modelviz.graphlib.load.target import library_config_at, load, require_path

if TYPE_CHECKING:
    from modelviz.cli.worker.client import Worker


def read_report(
    target: str,
    request: Request,
    timeout: float | None = None,
    *,
    found: bool = False,
    uses_cache: bool = True,
) -> Report:
    name = read_name(target)
    if name.is_code:
        return _worker_for(name).check(target, request, timeout)

    def check() -> Report:
        from modelviz.graphlib.infer import infer  # a result that is kept needs no engine

        return infer(load(target, request, found=found))

    if uses_cache and not (found or request.texts) and (config := library_config_at(target)):
        from modelviz.cli.kept import report_on_config

        return report_on_config(config, request, check)
    return check()


def read_lowered_report(target: str, request: Request, timeout: float | None) -> Report:
    """With what each layer does, in our own ops. A plain report from the worker leaves that out, to be quick."""
    name = read_name(target)
    if not name.is_code:
        return read_report(target, request, uses_cache=False)
    return _worker_for(name).do(_check_and_lower, target, request, timeout)


def _worker_for(name: Name) -> Worker:
    """A file that is missing is refused here, without starting one."""
    from modelviz.cli.worker.client import shared_worker

    if name.kind == "python":
        require_path(name.source)
    return shared_worker()


def _check_and_lower(target: str, request: Request) -> Report:
    from modelviz.graphlib.engine.lowered import with_lowerings
    from modelviz.graphlib.infer import infer

    return with_lowerings(infer(load(target, request)))
