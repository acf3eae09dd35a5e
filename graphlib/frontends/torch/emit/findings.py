"""Turns what a trace found into diagnostics: each fault once, with the lines behind it and help that is proved."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any

from torch import nn

from modelviz.graphlib.base.diagnostics import Diagnostic, Related
from modelviz.graphlib.frontends.torch.emit.edits import edits_for
from modelviz.graphlib.frontends.torch.emit.replay import Recorded
from modelviz.graphlib.frontends.torch.faults.changes import Adapter, Change, RefusedOption, Setting
from modelviz.graphlib.frontends.torch.faults.rules.warnings import SQUEEZE_ALL
from modelviz.graphlib.frontends.torch.source_lines import is_users
from modelviz.graphlib.frontends.torch.symbolic.formulas import PlainSizes
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Finding, Trace
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.weightless import place_of
from modelviz.graphlib.ir.fix import Fix, SetOptions
from modelviz.graphlib.shapes.tensor import Dim

_MOST_PROOFS, _CALLS_IN_ALL_PROOFS = 12, 20_000
"""Past either, a fault keeps its general help."""
_CONSTRUCTORS_SHOWN = 2
_CHANGES_WITH_THE_INPUT = (
    "this size changes with the input's, and the layer takes only one: give the input a fixed size"
)


def places_of(call: Call) -> tuple[Related, ...]:
    """The user's lines that led to `call`, then those that constructed its layer and the block around that."""
    modules = [module for module in call.modules[:-1] if type(module) is not nn.Sequential]
    made = [
        Related(at, f"{type(module).__name__} is made here")
        for module in modules[:_CONSTRUCTORS_SHOWN]
        if (at := place_of(module)) and is_users(at.file) and at != call.location
    ]
    masks = {value.set_at: None for each in call.invocations for value in each.values}
    made += [Related(at, "the mask is made here") for at in masks if at]
    return (*(Related(at, "called from here") for at in call.callers), *made)


class Findings:
    def __init__(self, formulas: PlainSizes, rerun: Callable[[Plan], Trace] | None) -> None:
        self._formulas, self._trace, self._rerun = formulas, formulas.trace, rerun
        self._proofs_left = min(_CALLS_IN_ALL_PROOFS // (self._trace.work + 1), _MOST_PROOFS)
        self._causes: dict[Hashable, Hashable] = {}

    def of(self, call: Call) -> Iterator[Recorded]:
        formulas = self._formulas
        for found in call.findings:
            if found.code == SQUEEZE_ALL and isinstance(n := formulas.of(found.axes[0]), int) and n != 1:
                continue
            message = formulas.spelled(call, found, "message") or ""
            cause, is_new = self._cause(call, found, message)
            help, fix = self._help(call, found) if is_new else (None, None)
            at = found.location or call.location
            diagnostic = Diagnostic(found.severity, found.code, message, call.id, help, at)
            axes = found.axes if found.code != SQUEEZE_ALL else ()
            evidence: dict[str, Any] = {
                "dims": [Dim(formulas.of(axis), origin=_id_of_origin(axis)) for axis in axes],
                "dtype_of": found.dtype_of and formulas.tensor(found.dtype_of),
                "rank_of": found.rank_of and formulas.tensor(found.rank_of),
                "cause": cause,
                "proved": fix,
            }
            places = found.places or (places_of(call) if at == call.location else ())
            yield Recorded(diagnostic.with_details(places), evidence)

    # One line, run by many blocks

    def _cause(self, call: Call, found: Finding, message: str) -> tuple[Hashable, bool]:
        """What tells this fault from the others, and whether it is the first to have that."""
        line = found.code, _line_of(call), found.location
        keys: list[Hashable] = [(line, message), (line, call.callers, tuple(map(place_of, call.modules)))]
        if call.modules and place_of(call.modules[0]) is None:  # nothing tells how its blocks were made
            keys.pop()
        if self._is_the_lines_own(call, found):
            keys.append(line)
        cause = next((self._causes[key] for key in keys if key in self._causes), None)
        for key in keys:
            self._causes.setdefault(key, cause or keys[0])
        return cause or keys[0], cause is None

    def _is_the_lines_own(self, call: Call, found: Finding) -> bool:
        """Whether the fault lies in the block's own code, and not in what one of its callers gave it."""
        if found.severity != "error":
            return True
        origins = [origin for axis in found.axes if (origin := _origin(axis))]
        block = call.modules[1:2] if call.is_layer else call.modules[:1]
        if len(found.axes) == 2 and block and all(block[0] in origin.modules for origin in origins):
            return True
        runs, failures = self._runs_of_lines
        return failures[_line_of(call)] == runs[_line_of(call)] > 2

    @cached_property
    def _runs_of_lines(self) -> tuple[Counter[Hashable], Counter[Hashable]]:
        return Counter(map(_line_of, self._trace.calls)), Counter(map(_line_of, self._trace.failed))

    # Help

    def _help(self, call: Call, found: Finding) -> tuple[str | None, Fix | None]:
        for change in found.changes:
            if isinstance(change, Adapter):
                if self._cures(change, call):
                    return (
                        f"{change.why}, with .{change.method}({', '.join(map(str, change.arguments))})",
                        None,
                    )
                continue
            sizes = [self._formulas.of(each) if isinstance(each, Axis) else each for each in change.parts]
            if not all(isinstance(size, int) for size in sizes):
                return _CHANGES_WITH_THE_INPUT, None
            if self._cures(change, call) or self._cures_with_twins(change, call):
                return self._spelled(change, call, sizes if isinstance(change.value, list) else sizes[0])
        return self._formulas.spelled(call, found, "help"), None

    def _spelled(self, setting: Setting, failed: Call, value: object) -> tuple[str, Fix]:
        node = next(call for call in self._trace.calls if call.is_layer and call.modules[0] is setting.layer)
        where = "" if failed.is_layer and failed.modules[0] is setting.layer else f" on {node.id}"
        fix = Fix(SetOptions(node.id, {setting.option: value}), edits=edits_for(setting, value))
        return f"set {setting.option}={value}{where}", fix

    def _cures_with_twins(self, setting: Setting, failed: Call) -> bool:
        """A literal in a block's constructor is in every copy of the block."""
        layers = {id(call.modules[0]): call.modules[0] for call in self._trace.calls if call.is_layer}
        at = place_of(setting.layer)
        twins = [each for each in layers.values() if each is not setting.layer and place_of(each) == at]
        return bool(twins and edits_for(setting, 0)) and self._cures(setting._replace(twins=twins), failed)

    def _cures(self, change: Change, call: Call) -> bool:
        """Whether, with `change`, the whole model runs without this error and with no new one."""
        if self._rerun is None or self._proofs_left <= 0:
            return False
        self._proofs_left -= 1
        others = {each.place for each in self._trace.failed} - {call.place}
        try:
            trace = self._rerun(Plan(known_errors=others, change=change))
        except RefusedOption:
            return False
        return trace.is_whole and all(each.place in others for each in trace.failed)


def _line_of(call: Call) -> Hashable:
    """The same for each call that one line of code makes, whichever block runs it."""
    if not call.is_layer:
        return call.location, call.kind
    return call.location, place_of(call.modules[0]) or re.sub(r"[_@]?\d+", "", call.id)


def _origin(axis: Axis) -> Call | None:
    return axis.origin or next((parent.origin for parent in reversed(axis.parents)), None)


def _id_of_origin(axis: Axis) -> str | None:
    origin = _origin(axis)
    return origin.id if origin else None
