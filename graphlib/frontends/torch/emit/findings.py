"""Turns what a trace found into diagnostics: with formulas for sizes, and the lines behind each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import nn

from modelviz.graphlib.base.diagnostics import Diagnostic, Related
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.frontends.torch.emit.replay import Recorded
from modelviz.graphlib.frontends.torch.faults.bugs import reporting_bugs
from modelviz.graphlib.frontends.torch.faults.explain import judged
from modelviz.graphlib.frontends.torch.faults.own_checks import SQUEEZE_ALL
from modelviz.graphlib.frontends.torch.source_lines import is_users
from modelviz.graphlib.frontends.torch.symbolic.formulas import PlainSizes
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Finding, Quote, Value
from modelviz.graphlib.frontends.torch.weightless import place_of
from modelviz.graphlib.ir.fix import SetOptions
from modelviz.graphlib.shapes.tensor import Dim, Tensor

_CONSTRUCTORS_SHOWN = 2
_OUTPUT_WIDTHS = ("out_features", "out_channels", "embedding_dim", "hidden_size")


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
    def __init__(self, formulas: PlainSizes) -> None:
        self._formulas, self._trace = formulas, formulas.trace

    def of(self, call: Call) -> Iterator[Recorded]:
        for found in call.findings:  # one about a bug of ours may be added on the way
            if found.code == SQUEEZE_ALL:
                if not self._formulas.may_be_a_batch_of_one(found.axes[0]):
                    continue
                found = found._replace(axes=())
            message, help, notes = self._filled_in(call, found), found.help, self._numbers_quoted(call, found)
            evidence: dict[str, Any] = {}
            if by_rule := found.by_rule:
                with reporting_bugs(call):
                    if with_formulas := self._judged_again(call, by_rule):
                        by_rule = with_formulas
                    else:
                        notes = self._run_noted()
                message, help = by_rule.diagnostic.message, by_rule.diagnostic.help
                fixes = (fix for fix in by_rule.fixes if isinstance(fix.change, SetOptions))
                evidence["fixes"] = [fix._replace(change=fix.change._replace(node=call.id)) for fix in fixes]
                evidence["wanted"] = by_rule.wanted
            if found.severity == "error" and call.place in self._formulas.in_branches:
                notes = (f"the code only comes this way at some sizes, such as {self._binding()}",)
            at = found.location or call.location
            diagnostic = Diagnostic(found.severity, found.code, message, call.id, help, at, notes=notes)
            places = found.places or (places_of(call) if at == call.location else ())
            tensors = {value: self._tensor(call, value) for value in call.inputs} if by_rule else {}
            for name, value in ("dtype_of", found.dtype_of), ("rank_of", found.rank_of):
                evidence[name] = value and (tensors.get(value) or self._tensor(call, value))
            evidence["inputs"] = list(tensors.values())
            evidence["dims"] = [self._dim(call, axis) for axis in found.axes]
            evidence["sites"] = [found.site] if found.site else list(self._sites(call, found, message))
            yield Recorded(diagnostic.with_details(places), evidence, by_rule and by_rule.node.op)

    # Words

    def _filled_in(self, call: Call, found: Finding) -> str:
        # On a way that one run took alone, few formulas are confirmed.
        formulas = PlainSizes(self._trace) if call.place in self._formulas.in_branches else self._formulas

        def spelled(part: object) -> object:
            if isinstance(part, Quote):
                return "".join(str(spelled(each)) for each in part)
            if isinstance(part, list):
                return " and ".join(str(spelled(each)) for each in part)
            return formulas.tensor(replace(part, dtype_guessed=False)) if isinstance(part, Value) else part

        parts = {name: spelled(part) for name, part in found.parts.items()}
        return found.message.format(**parts) if parts else found.message

    def _numbers_quoted(self, call: Call, found: Finding) -> tuple[str, ...]:
        return self._run_noted() if found.quotes_numbers and self._formulas.varies(call, found) else ()

    def _run_noted(self) -> tuple[str, ...]:
        return (f"these numbers are from a run with {self._binding()}",) if self._formulas.binding else ()

    def _binding(self) -> str:
        return listed(f"{name}={number}" for name, number in self._formulas.binding.items())

    def _judged_again(self, node: Call, first: Fault) -> Fault | None:
        """The rule's fault, with formulas where the run had numbers, and `?` where it had guesses."""
        is_error = first.diagnostic.severity == "error"
        call = node.failure if is_error else node.invocations[-1]
        if call is None:
            return first
        shapes = [self._formulas.shape_of(value) for value in call.values]
        if not self._formulas.binding and not any(value.shape_guessed for value in call.values):
            return first
        ready = self._formulas.prepared(call)
        faults = judged(ready, shapes, self._formulas.binding).check.faults if ready else ()
        return next((fault for fault in faults if fault.diagnostic.code == first.diagnostic.code), None)

    # Evidence

    def _tensor(self, call: Call, value: Value) -> Tensor:
        x = self._formulas.tensor(value)
        if x.rank is None:
            return x
        return x._replace(dims=tuple(self._dim(call, axis) for axis in value.axes))

    def _dim(self, call: Call, axis: Axis) -> Dim:
        if axis.option and axis.origin in (None, call):
            return Dim(axis.size, None, call.id, axis.option)
        origin, option = _origin(axis), None
        if origin and origin.is_layer and axis.is_weight:
            layer = origin.modules[0]
            option = next((name for name in _OUTPUT_WIDTHS if getattr(layer, name, None) == axis.size), None)
        return Dim(self._formulas.of(axis), None, origin.id if origin else None, option)

    # One line, run by many blocks

    def _sites(self, call: Call, found: Finding, message: str) -> Iterator[Hashable]:
        line = _line_of(call), found.location
        yield line, message
        if not call.modules or place_of(call.modules[0]):  # or else nothing tells how its blocks were made
            yield line, call.callers, tuple(map(place_of, call.modules))
        if self._is_the_lines_own(call, found):
            yield line
        if call.inputs and not call.is_layer and (source := call.inputs[0].source):
            yield call.location, call.group, source.id  # a loop over the outputs of one call

    def _is_the_lines_own(self, call: Call, found: Finding) -> bool:
        """Whether the fault lies in the block's own code, and not in what one of its callers gave it."""
        if found.severity != "error":
            return True
        origins = [origin for axis in found.axes if (origin := _origin(axis))]
        block = call.modules[1:2] if call.is_layer else call.modules[:1]
        if found.clash and block and all(block[0] in origin.modules for origin in origins):
            return True
        runs, failures = self._runs_of_lines
        return failures[_line_of(call)] == runs[_line_of(call)] > 2

    @cached_property
    def _runs_of_lines(self) -> tuple[Counter[Hashable], Counter[Hashable]]:
        return Counter(map(_line_of, self._trace.calls)), Counter(map(_line_of, self._trace.failed))


def _line_of(call: Call) -> Hashable:
    """The same for each call that one line of code makes, whichever block runs it."""
    if not call.is_layer:
        return call.location, call.kind
    return call.location, place_of(call.modules[0]) or re.sub(r"[_@]?\d+", "", call.id)


def _origin(axis: Axis) -> Call | None:
    return axis.origin or next((parent.origin for parent in reversed(axis.parents)), None)
