"""Finds the calls that do more than the graph shows. No lowering can make an export of those the same function."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import PurePath

from modelviz.graphlib.frontends.torch.lower.layers import DROPOUTS, drops
from modelviz.graphlib.frontends.torch.tensors import is_in_place, leaves
from modelviz.graphlib.frontends.torch.trace.data import Call, Trace
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.guard.guard import guarded

_FOLLOW_THE_MODE = {*DROPOUTS, "scaled_dot_product_attention", "batch_norm"}


class Effects:
    """They are found at the first question, since only export asks."""

    def __init__(self, trace: Trace, rerun: Callable[[Plan], Trace] | None) -> None:
        self._trace, self._rerun = trace, rerun

    def of(self, call: Call) -> str | None:
        return self._all.get(call)

    @cached_property
    def _all(self) -> dict[Call, str]:
        trace = self._trace
        effects = {call: "Python reads its elements, as with item()" for call in trace.calls if call.is_read}
        for writer in _writes_into_shared_memory(trace) if trace.has_storages else ():
            effects[writer] = "it writes in place into memory that another tensor shares"
        for writer in _writes_that_seem_unused(trace) if trace.has_storages else ():
            effects[writer] = "it writes in place into a stored tensor"
        if at := trace.decided_at:
            made = (call for call in trace.calls if call.kind != "input")  # an input carries no effect
            there = (call for call in made if call.location and call.location[:2] == at[:2])
            conditions = (
                call for call in trace.calls if call.is_kept and [x.dtype for x in call.outputs] == ["bool"]
            )
            place = f"{PurePath(at.file).name}:{at.line}"
            effects[next(chain(there, conditions), trace.calls[-1])] = (
                f"the path depends on the data or on chance, at {place}"
            )
        if not effects and (call := self._first_to_differ_in_eval_mode()):
            effects[call] = (
                "in eval mode the model does something else here; export it in that mode, with .eval()"
            )
        return effects

    def _first_to_differ_in_eval_mode(self) -> Call | None:
        """An exported module has one path for both modes. Only its layers, such as dropout, follow the mode."""
        calls = [call for call in self._trace.calls if call.invocations or call.is_layer]
        if self._rerun is None or not any(
            getattr(each, "training", 0) for call in calls for each in call.modules[:1]
        ):
            return None
        with guarded():
            others = [
                call for call in self._rerun(Plan(in_eval=True)).calls if call.invocations or call.is_layer
            ]
        for call, other in zip_longest(calls, others):
            if (
                call is None
                or other is None
                or _work_of(call) != _work_of(other)
                or any(map(drops, other.invocations))
            ):
                return call or calls[-1]
        return None


def _work_of(call: Call) -> object:
    """What a call does, apart from the options by which a layer follows the mode."""
    own = [made for made in call.invocations if not call.is_layer and made.stem not in _FOLLOW_THE_MODE]
    return call.place, [
        float(item) for made in own for item in leaves((made.args, made.kwargs)) if isinstance(item, float)
    ]


def _writes_into_shared_memory(trace: Trace) -> set[Call]:
    """As in `row = x[0]; x += 1; return row`, where no edge leads from the write to the row.

    Nor does one lead from `ReLU(inplace=True)` to a later use of its input.
    """
    order: dict[Call | None, int] = {call: at for at, call in enumerate(trace.calls)}
    last_write: dict[int, Call] = {}
    found = set()
    uses = [(call, call.inputs) for call in trace.calls]
    for call, values in [*uses, (None, [value for _, value in trace.outputs])]:
        for value in values:
            writer = last_write.get(value.storage)
            if writer and order.get(value.source, -1) < order[writer]:
                found.add(writer)
        for made in call.invocations if call else ():
            is_a_write = is_in_place(made.name) or made.kwargs.get("inplace")
            if call and is_a_write and made.values and made.values[0].storage:
                last_write[made.values[0].storage] = call
    return found


def _writes_that_seem_unused(trace: Trace) -> list[Call]:
    """As in `self.steps += 1`, or in `Variable(FloatTensor(1).fill_(2))`, where the trace doesn't see the wrapping."""
    used = {value.source for call in trace.calls for value in call.inputs}
    used |= {value.source for _, value in trace.outputs}
    return [
        call
        for call in trace.calls
        if call not in used and not call.is_layer
        for made in call.invocations
        if is_in_place(made.name) and made.values and made.values[0].source is None
    ]
