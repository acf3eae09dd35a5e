"""Clears most sound models with one run, in which everything changes but the start of one sample."""

from __future__ import annotations

import numpy

from modelviz.graphlib.analysis.witness import future, samples
from modelviz.graphlib.analysis.witness.bench import Bench, ends_of
from modelviz.graphlib.analysis.witness.intent import intent_of
from modelviz.graphlib.ir.tape import Array, Elements

_SPARED = 1
"""It has a sample on either side."""


def is_cleared_at_once(bench: Bench) -> bool:
    """If so, neither the samples nor the future need a probe. If not, nothing is known."""
    inputs, intent = bench.inputs, intent_of(bench)
    moves_samples = any(event.name in ("roll", "flip") for event in bench.tape.events)
    if bench.batch < 3 or inputs.masks or moves_samples or any(inputs.batch_axes.values()):
        return False
    if intent and [axis for _, axis in intent.axes] != [1]:
        return False
    changed = {name: inputs.changed(name, bench.values[name], 0, slice(None)) for name in inputs.batch_axes}
    timed = intent.axes[0][0] if intent else None
    length = bench.shapes[timed][1] if timed else None
    for name, array in changed.items():
        part = (_SPARED, slice(length // 2)) if name == timed and length else _SPARED
        array[part] = bench.values[name][part]
    ends, others = ends_of(bench.tape), ends_of(bench.run(changed, only_ends=True))
    if not ends or [each.shape for each in ends] != [each.shape for each in others]:
        return False
    pairs = [[_spared(each, bench.batch, length) for each in pair] for pair in zip(ends, others)]
    if not all(one is not None and numpy.array_equal(one, other) for one, other in pairs):
        return False
    if not all(numpy.array_equal(end.elements, other.elements) for end, other in zip(ends, others)):
        bench.cleared.update([samples.CODE, *[future.CODE] * bool(intent and intent.kind == "mask")])
    return True


def _spared(end: Array, batch: int, length: int | None) -> Elements:
    """None unless the samples come first, and the positions next."""
    lead = (batch, length) if length else (batch,)
    is_folded = len(end.shape) == 2 and end.shape[0] == batch * (length or 1)
    if end.elements is None or not (
        is_folded or (end.shape[: len(lead)] == lead and len(end.shape) > len(lead))
    ):
        return None
    return end.elements.reshape(*lead, -1)[_SPARED, : length and length // 2]
