"""One run of a module on guessed inputs, cut down to what the search for better ones needs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple, TypeAlias

from torch import nn

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.torch.faults.own_checks import NO_INPUT_FITS
from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.loading import input_of
from modelviz.graphlib.frontends.torch.restoring import Original
from modelviz.graphlib.frontends.torch.trace.data import (
    NEVER_CALLED,
    Axis,
    Call,
    Finding,
    Trace,
    Value,
    calls_behind,
)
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

    @property
    def is_a_misbuilt_layer(self) -> bool:
        """Its kernel has too many axes, whatever their sizes."""
        return self.complaint.startswith(NO_INPUT_FITS)


class Trials:
    def __init__(self, module: nn.Module, method: str) -> None:
        self._original, self._method, self._runner = Original(module), method, Runner()

    def make(self, request: Request, is_a_guess: bool = False) -> Trial:
        inputs = {name: input_of(name, template, {}) for name, template in request.inputs.items()}
        signature = Signature(self._original.root, request.values, self._method)
        try:
            with guarded(), collector_paused():
                run = trace(self._original, signature, inputs, self._runner, Plan(known_errors=()), {})
                trial = _summary(run)
                return (is_a_guess and not trial.failure and _with_an_axis_too_many(run)) or trial
        except Malformed as limit:
            return Trial(limit.diagnostic.message, is_hopeless=True)


def _summary(run: Trace) -> Trial:
    calls = [call for call in run.calls if call.description != NEVER_CALLED]
    call, found = _first_failure(run, calls)
    if call is None:
        is_idle = not run.outputs and not any(each.invocations for each in calls)
        failure = "it gives no tensor" if is_idle else None
        return Trial(failure, is_costly=run.work > _COSTLY, reached=_classes_in(calls))
    before = calls[: calls.index(call)]
    words = found.quoted if found else call.unchecked or "it raised an exception"
    code = found.code if found else ""
    is_pytorchs = bool(found and call.invocations and call.invocations[-1].has_failed)
    return Trial(
        words if words.startswith(call.id) else f"{call.id}: {words}",
        progress=len({each.place for each in before if each.kind != "input"}) + len(call.invocations[1:]),
        complaint=words,
        sizes=list(_clashing(found, run)) if found else (),
        suspects=_inputs_among(calls_behind([call]) if is_pytorchs else calls),
        is_about_axes=bool(_ABOUT_AXES.search(f"{code} {words}")),
        is_a_layers=bool(call.weights) and code == "size-mismatch",
        is_pytorchs=is_pytorchs,
        has_passed_a_layer=any(each.is_layer and each.weights for each in before),
        is_hopeless=words.startswith(("it can't run", "it needs")) or "Unavailable" in words,
        reached=_classes_in([*before, call]),
        location=call.location,
    )


def _with_an_axis_too_many(run: Trace) -> Trial | None:
    """A mask of `[batch, 1, n]` broadcasts with `[batch, n]`, but pairs every sample with every other."""
    for at, node in enumerate(run.calls):
        calls = (each for each in node.invocations if len(each.values) == 2 and len(each.outputs) == 1)
        if any(_pairs_samples(a, b, call.outputs[0]) for call in calls for a, b in permutations(call.values)):
            progress = len({each.place for each in run.calls[:at] if each.kind != "input"})
            suspects = _inputs_among(calls_behind([node]))
            words = f"{node.id}: the batch of an input meets another axis"
            return Trial(words, progress, suspects=suspects, is_about_axes=True)
    return None


def _pairs_samples(given: Value, other: Value, result: Value) -> bool:
    if not (given.source and given.source.kind == "input" and result.rank == given.rank > other.rank > 0):
        return False
    at = -other.rank
    return other.axes[0].is_batch and given.shape[at] == 1 < other.shape[0] == result.shape[at]


def _first_failure(run: Trace, calls: Sequence[Call]) -> tuple[Call | None, Finding | None]:
    """A crash that may be no fault of the model's has no finding."""
    for call in calls:
        for found in call.findings:
            if found.severity == "error" or found.code in _FAULTS_OF_A_GUESS:
                return call, found
    if not run.crashes:
        return None, None
    unchecked = [call for call in calls if call.unchecked]
    there = [call for call in unchecked if call.location == run.crashes[0].location]
    return (there or unchecked or calls[-1:])[0], None


def _classes_in(calls: Sequence[Call]) -> set[type]:
    return {type(module) for call in calls for module in call.modules}


def _inputs_among(calls: Sequence[Call]) -> list[str]:
    return [call.id for call in calls if call.kind == "input"]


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
