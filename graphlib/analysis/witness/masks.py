"""Finds, on a tape, the masks that a softmax or an attention works under."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy

from modelviz.graphlib.analysis.witness.bench import ancestors
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.ir.tape import Array, Elements, Event

_ON_EACH_SCORE = ("move", "elementwise", "multiply", "divide", "pad", "join", "compare")
_DIAGONALS = (-2, -1, 0, 1)
"""A causal mask, either way round, and one that is off by one. A mask that looks further ahead is meant to."""


class Masking(NamedTuple):
    applied: list[tuple[Event, Array]]
    """Each call that joins a mask to the scores, with that mask."""
    parts: list[Array]
    """Those masks, and all that they were made from."""

    @property
    def events(self) -> list[Event]:
        """The calls that a mistake may lie in, from the last to the first."""
        made = [part.source for part in self.parts if part.source]
        return list(dict.fromkeys([*(event for event, _ in self.applied), *made]))

    def places(self) -> Iterator[tuple[Event | Location | None, str]]:
        yield from ((event, "the mask is applied here") for event, _ in self.applied)
        made = (part for part in self.parts if len(part.shape) > 1 and part.source and part.source.inputs)
        yield from ((part.source, "the mask is made here") for part in made)
        yield from ((part.made_at, "the mask is made here") for part in self.parts)


def masking_of(event: Event) -> Masking:
    """For a softmax, an attention or the sum in a softmax that is written out."""
    is_whole = event.role == "attention"
    scores = [] if is_whole else ancestors(event.inputs[:1], _works_on_scores)
    steps = (
        [event]
        if is_whole
        else [each.source for each in scores if each.source and _works_on_scores(each.source)]
    )
    applied = [
        (step, array) for step in steps for array in step.inputs if not array.is_signal and array.shape
    ]
    return Masking(
        applied, list(ancestors((mask for _, mask in applied), lambda made: not made.outputs[0].is_signal))
    )


def _works_on_scores(event: Event) -> bool:
    return event.role in _ON_EACH_SCORE and event.outputs[0].is_signal


def weighs_keys(event: Event) -> bool:
    """Whether it is an attention or a softmax, which may be written as `exp` over its sum."""
    if event.role == "sum":
        steps = (each.source for each in ancestors(event.inputs, _works_on_scores))
        return any(step and step.name == "exp" for step in steps)
    return event.role in ("attention", "softmax") and bool(event.inputs and event.inputs[0].inputs)


def matrices_in(array: Array) -> Elements:
    """Those of a mask whose last two axes are of one length, in a row. None for any other array."""
    shape = array.shape
    if array.elements is None or len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 3 or 0 in shape:
        return None
    return array.elements.reshape(-1, *shape[-2:])


def corners_of(matrix: Elements) -> tuple[float, float] | None:
    """For a triangle, what it holds above its diagonal and below."""
    above, below, steps = matrix[0, -1], matrix[-1, 0], numpy.arange(len(matrix))
    ahead = steps - steps[:, None]
    is_a_triangle = above != below and any(
        (matrix == numpy.where(ahead > k, above, below)).all() for k in _DIAGONALS
    )
    return (float(above), float(below)) if is_a_triangle else None


def is_triangular(array: Array) -> bool:
    return (matrices := matrices_in(array)) is not None and corners_of(matrices[0]) is not None


def is_a_band(array: Array) -> bool:
    """A window to both sides is made of two triangles, and means nothing causal."""
    matrices = matrices_in(array)
    return (
        matrices is not None
        and matrices[0].min() != matrices[0].max()
        and (matrices[0] == matrices[0].T).all()
    )
