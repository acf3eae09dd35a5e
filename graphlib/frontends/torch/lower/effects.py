"""Finds the calls that do more than the graph shows. No lowering can make an export of those the same function."""

from __future__ import annotations

from modelviz.graphlib.frontends.torch.tensors import is_in_place
from modelviz.graphlib.frontends.torch.trace.data import Call, Trace


def hidden_effects(trace: Trace) -> dict[Call, str]:
    effects = {call: "Python reads its elements, as with item()" for call in trace.calls if call.is_read}
    for writer in _writes_into_shared_memory(trace) if trace.has_storages else ():
        effects[writer] = "it writes in place into memory that another tensor shares"
    for writer in _writes_that_seem_unused(trace) if trace.has_storages else ():
        effects[writer] = "it writes in place into a stored tensor"
    for fork in trace.forks:
        at_the_fork = (call for call in trace.calls if call.location and call.location[:2] == fork[:2])
        effects[next(at_the_fork, trace.calls[-1])] = "the model's path depends on the data or on chance"
    return effects


def _writes_into_shared_memory(trace: Trace) -> set[Call]:
    """As in `row = x[0]; x += 1; return row`, where no edge leads from the write to the row."""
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
            if call and is_in_place(made.name) and made.outputs and made.outputs[0].storage:
                last_write[made.outputs[0].storage] = call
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
