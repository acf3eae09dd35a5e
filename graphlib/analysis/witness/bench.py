"""A model with its inputs and its first run, and the warnings that probes make."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from modelviz.graphlib.analysis.witness.inputs import Convention, Inputs, Shapes
from modelviz.graphlib.base.diagnostics import Diagnostic, Location, Related, Severity
from modelviz.graphlib.ir.tape import Array, Edit, Elements, Event, Setup, Tape

_MOST_EDITS = 10
_MOST_PLACES = 6


class Bench:
    def __init__(
        self, inputs: Inputs, shapes: Shapes, conventions: Mapping[str, Convention], edit: Edit | None = None
    ) -> None:
        self.inputs, self.subject, self.shapes, self.conventions = inputs, inputs.subject, shapes, conventions
        self.batch = inputs.batch_in(shapes)
        self._setup = Setup(inputs.masks, edit=edit)
        self.cleared: set[str] = set()
        """The codes whose probes have run and seen nothing wrong."""
        self.observed: list[Diagnostic] = []
        while True:
            self.values = inputs.filled(shapes, conventions)
            self.tape = self.run()
            if not (self.tape.failure and edit is None and inputs.narrow(self.tape.failed_on)):
                break

    def run(self, changed: Mapping[str, Elements] = {}, **setup: Any) -> Tape:
        return self.subject.run({**self.values, **changed}, self._setup._replace(**setup))

    def at(self, shapes: Shapes) -> Bench:
        return Bench(self.inputs, shapes, self.conventions)

    @cached_property
    def readers(self) -> dict[Array, list[Event]]:
        return readers_in(self.tape)

    def is_users(self, event: Event) -> bool:
        return self.subject.site(event).is_users

    def proved_edit(self, events: Iterable[Event], is_sound: Callable[[Bench], bool]) -> Edit | None:
        """The first small change to one of `events` after which the model runs, and the probe sees nothing."""
        edits = (edit for event in events if self.is_users(event) for edit in self.subject.edits(event))
        for edit in islice(edits, _MOST_EDITS):
            edited = Bench(self.inputs, self.shapes, self.conventions, edit)
            outputs = edited.tape.outputs
            is_alike = [each.shape for each in outputs] == [each.shape for each in self.tape.outputs]
            if not edited.tape.failure and is_alike and all(map(is_finite, outputs)) and is_sound(edited):
                return edit
        return None

    def warning(
        self,
        code: str,
        event: Event,
        message: str,
        evidence: str,
        help: str,
        others: Iterable[tuple[Event | Location | None, str]] = (),
        path: Sequence[Event] = (),
        severity: Severity = "warning",
    ) -> Diagnostic:
        """It stands at `event`. `others` are further lines to show, and `path` is what a picture marks."""
        site = self.subject.site(event)
        places = [
            *(
                (self.subject.site(at).location if isinstance(at, Event) else at, words)
                for at, words in others
            ),
            *((at, "called from here") for at in event.lines[1:]),
            (site.made_at, "the layer is made here"),
        ]
        by_line = {at[:2]: Related(at, words) for at, words in reversed(places) if at}
        lines = dict.fromkeys(
            at[:2] for at, _ in places if at and (not site.location or at[:2] != site.location[:2])
        )
        related = [by_line[line] for line in lines]
        nodes = dict.fromkeys(filter(None, (self.subject.site(each).node for each in (event, *path))))
        found = Diagnostic(severity, code, message, site.node, help, site.location)
        return found.with_details(related[: _MOST_PLACES + len(event.lines)], nodes)._replace(
            evidence=evidence
        )


def readers_in(tape: Tape) -> dict[Array, list[Event]]:
    readers: dict[Array, list[Event]] = {}
    for event in tape.events:
        for array in event.inputs:
            readers.setdefault(array, []).append(event)
    return readers


def ends_of(tape: Tape) -> list[Array]:
    """What the model predicts: its outputs, and what its losses judge."""
    judged = (event.inputs[0] for event in tape.events if event.role == "loss" and event.inputs)
    return [each for each in dict.fromkeys((*tape.outputs, *judged)) if each.shape and each.is_float]


def ancestors(
    arrays: Iterable[Array], passes: Callable[[Event], bool] = lambda event: True
) -> Iterator[Array]:
    """`arrays`, and what they were computed from by events that `passes`, the nearest first."""
    waiting = list(dict.fromkeys(arrays))
    seen = set(waiting)
    for array in waiting:
        yield array
        if array.source and passes(array.source):
            fresh = [each for each in dict.fromkeys(array.source.inputs) if each not in seen]
            seen.update(fresh)
            waiting += fresh


def has_weights(event: Event) -> bool:
    """Whether it is a layer that applies a matrix or a kernel to data."""
    return event.role in ("product", "convolution", "recurrent", "attention") and any(
        each.is_signal and not each.inputs for each in event.inputs
    )


def is_finite(array: Array) -> bool:
    return array.elements is None or bool((abs(array.elements * 1) < float("inf")).all())


def has_nan(array: Array) -> bool:
    return array.elements is not None and bool((array.elements != array.elements).any())
