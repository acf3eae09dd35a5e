"""Shares `--input`, `--set` and `--causal` among several models: each takes the names that it has."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from modelviz.cli.reading import read_report
from modelviz.graphlib.base.edits import Texts
from modelviz.graphlib.base.errors import NoSuchName
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report

_NOTHING = Request()


class Overrides:
    def __init__(self, request: Request, timeout: float | None, uses_cache: bool = True) -> None:
        self._request = request
        self._timeout = timeout
        self._uses_cache = uses_cache
        self._taken: set[tuple[str, str]] = set()
        self._refusals: dict[tuple[str, str], list[str]] = {}

    def report(
        self, path: str, own: Request = _NOTHING, *, found: bool = False, texts: Texts = _NOTHING.texts
    ) -> Report:
        """Checks the model with its `own` inputs and vars, which it must have, and the shared ones that it has."""
        inputs, vars = {**self._request.inputs, **self._request.values}, dict(self._request.vars)
        causal: dict[str, object] = dict.fromkeys(filter(None, [self._request.causal]))
        shared = {"inputs": inputs, "vars": vars, "causal": causal}
        while True:
            try:
                request = self._merged(own, inputs, vars)._replace(
                    texts=texts, causal=next(iter(causal), own.causal)
                )
                report = read_report(path, request, self._timeout, found=found, uses_cache=self._uses_cache)
            except NoSuchName as refusal:
                offered = shared[refusal.field]
                if refusal.name not in offered:
                    raise
                del offered[refusal.name]
                self._refusals.setdefault((refusal.field, refusal.name), []).append(str(refusal))
            else:
                self._taken.update((field, name) for field, names in shared.items() for name in names)
                return report

    def _merged(self, own: Request, inputs: Collection[str], vars: Mapping[str, object]) -> Request:
        """A shared input replaces the model's own of that name, be it a template or a plain value."""

        def merge(owns: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
            kept = {name: each for name, each in owns.items() if name in shared or name not in inputs}
            return kept | {name: each for name, each in shared.items() if name in inputs}

        return self._request._replace(
            inputs=merge(own.inputs, self._request.inputs),
            values=merge(own.values, self._request.values),
            vars={**own.vars, **vars},
        )

    def note_taken(self, names: Iterable[tuple[str, str]]) -> None:
        """The names that a project's modules took, each after its field."""
        self._taken.update(names)

    def unused(self, also_unrefused: bool = False) -> list[str]:
        """A message for each name that no model had. A project's modules pass over a name without refusing it."""
        for field in ("inputs", "vars") if also_unrefused else ():
            for name in getattr(self._request, field):
                self._refusals.setdefault((field, name), [f"no module that was checked takes {quote(name)}"])
        return [
            messages[0] + f" (none of the {len(messages):,} models has it)" * (len(messages) > 1)
            for key, messages in self._refusals.items()
            if key not in self._taken
        ]
