"""One run of a module on guessed inputs, cut down to what the search for better ones needs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from torch import nn

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.loading import input_of
from modelviz.graphlib.frontends.torch.trace.data import NEVER_CALLED, Axis, Call, Finding, Trace
from modelviz.graphlib.frontends.torch.trace.evaluate import Runner
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.trace.run import trace
from modelviz.graphlib.guard.guard import guarded

Position: TypeAlias = tuple[str, int]
"""An input, and one of its axes."""

_FAULTS_OF_A_GUESS = ("silent-broadcast",)
"""Warnings that say more about a guess than about the model."""
_ABOUT_AXES = re.compile(
    r"^(rank|axis|[\w-]*dtype[\w-]*) |values to unpack|out of range|[-\d ]dim(ension)?s?\b"
)
_COSTLY = 5000
"""Calls. A longer run is not made again just to be sure."""


class Trial(NamedTuple):
    failure: str | None = None
    progress: int = 0
    """How many places in the code it got past."""
    complaint: str = ""
    """What PyTorch or the model said."""
    sizes: Sequence[tuple[int, int, Sequence[Position]]] = ()
    """For each side of a clash: its size, the other's, and the axes of the inputs that it comes from."""
    suspects: Collection[str] = ()
    """The inputs that reach the call that failed."""
    is_about_axes: bool = False
    """The number of axes or the dtype is wrong, so no other size will help."""
    is_a_layers: bool = False
    """A layer's weights refused a size."""
    is_pytorchs: bool = False
    """A call of PyTorch's failed, and not the model's own Python."""
    has_passed_a_layer: bool = False
    is_hopeless: bool = False
    """No other input would do better, as when it needs a GPU."""
    is_costly: bool = False
    reached: Collection[type] = ()
    """The classes whose `forward` ran."""
    location: Location | None = None
    """Of the call that failed."""


class Trials:
    def __init__(self, module: nn.Module, method: str) -> None:
        self._module, self._method, self._runner = module, method, Runner()

    def make(self, request: Request) -> Trial:
        inputs = {name: input_of(name, template, {}) for name, template in request.inputs.items()}
        signature = Signature(self._module, request.values, self._method)
        try:
            with guarded(), collector_paused():
                return _summary(
                    trace(self._module, signature, inputs, self._runner, Plan(known_errors=()), {})
                )
        except Malformed as limit:
            return Trial(limit.diagnostic.message, is_hopeless=True)


def _summary(run: Trace) -> Trial:
    calls = [call for call in run.calls if call.description != NEVER_CALLED]
    faults = ((call, found) for call in calls for found in call.findings)
    call, found = next(
        (each for each in faults if each[1].severity == "error" or each[1].code in _FAULTS_OF_A_GUESS),
        (None, None),
    )
    if call is None and run.crashes:
        call = next(
            (each for each in calls if each.unchecked and each.location == run.crashes[0].location), None
        )
        call = call or next((each for each in calls if each.unchecked), calls[-1])
    before = calls[: calls.index(call)] if call else calls
    reached = {type(module) for each in (*before, *filter(None, [call])) for module in each.modules}
    if call is None:
        is_idle = not run.outputs and not any(each.invocations for each in calls)
        return Trial("it gives no tensor" if is_idle else None, is_costly=run.work > _COSTLY, reached=reached)
    words = found.quoted if found else call.unchecked or "it raised an exception"
    is_pytorchs = bool(found and call.invocations and call.invocations[-1].has_failed)
    return Trial(
        words if words.startswith(call.id) else f"{call.id}: {words}",
        len({each.place for each in before if each.kind != "input"}) + max(len(call.invocations) - 1, 0),
        words,
        list(_clashing(found, run)) if found else (),
        _inputs_behind(call) if is_pytorchs else [each.id for each in calls if each.kind == "input"],
        bool(_ABOUT_AXES.search(f"{found.code if found else ''} {words}")),
        bool(found and call.weights and found.code == "size-mismatch"),
        is_pytorchs,
        any(each.is_layer and each.weights for each in before),
        is_hopeless=words.startswith(("it can't run", "it needs")) or "Unavailable" in words,
        reached=reached,
        location=call.location,
    )


def _clashing(found: Finding, run: Trace) -> Iterator[tuple[int, int, list[Position]]]:
    places: dict[Axis, Position] = {
        axis: (call.id, at)
        for call in run.calls
        if call.kind == "input"
        for at, axis in enumerate(call.outputs[0].axes)
    }
    for one, other in zip(found.clash, reversed(found.clash)):
        if one.size and not one.option:
            yield one.size, other.size, sorted(places[each] for each in one.ancestry() if each in places)


def _inputs_behind(call: Call) -> list[str]:
    seen, waiting = {call}, [call]
    while waiting:
        sources = {value.source for value in waiting.pop().inputs if value.source} - seen
        seen |= sources
        waiting += sources
    return [each.id for each in seen if each.kind == "input"]
