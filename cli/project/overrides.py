"""Shares `--input` and `--set` among several models: each takes the names that it has."""

from __future__ import annotations

from modelviz.cli.reading import read_report
from modelviz.graphlib.base.errors import NoSuchName
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report

_NOTHING = Request()


class Overrides:
    def __init__(self, request: Request, timeout: float | None) -> None:
        self._request = request
        self._timeout = timeout
        self._taken: set[tuple[str, str]] = set()
        self._refusals: dict[tuple[str, str], list[str]] = {}

    def report(self, path: str, own: Request = _NOTHING, *, found: bool = False) -> Report:
        """Checks the model with its `own` inputs and vars, which it must have, and the shared ones that it has."""
        inputs, vars = dict(self._request.inputs), dict(self._request.vars)
        while True:
            try:
                request = Request({**own.inputs, **inputs}, {**own.vars, **vars})
                report = read_report(path, request, self._timeout, found=found)
            except NoSuchName as refusal:
                offered = inputs if refusal.field == "inputs" else vars
                if refusal.name not in offered:
                    raise
                del offered[refusal.name]
                self._refusals.setdefault((refusal.field, refusal.name), []).append(str(refusal))
            else:
                self._taken.update([("inputs", name) for name in inputs], [("vars", name) for name in vars])
                return report

    def unused(self) -> list[str]:
        """A message for each name that no model had."""
        return [
            messages[0] + f" (none of the {len(messages):,} models has it)" * (len(messages) > 1)
            for key, messages in self._refusals.items()
            if key not in self._taken
        ]
