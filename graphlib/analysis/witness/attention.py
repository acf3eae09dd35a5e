"""Attention weights must sum to 1 along the axis that the next product sums over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy

from modelviz.graphlib.analysis.witness.bench import Bench, ancestors, has_weights
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.tape import Array, Event

CODE = "attention-axis"
_ON_EACH_SCORE = ("move", "elementwise", "multiply", "divide")


class Weighing(NamedTuple):
    """A sum of values, each times its weight."""

    event: Event
    weights: Array
    values: Array
    summed: tuple[int, ...]
    """The axes of the weights."""


def misnormalised(bench: Bench) -> Iterator[Diagnostic]:
    """Scores that are normalised twice, as in mutual attention, show that the author has chosen each axis."""
    weighings = [(each, maker) for each in _weighings(bench) if (maker := _normaliser(each.weights))]
    used_well = {maker for each, maker in weighings if _sums_to_one(each.weights, each.summed, bench)}
    normalisers = {maker for _, maker in weighings} | {e for e in bench.tape.events if e.role == "softmax"}
    told = set()
    for weighing, maker in weighings:
        weights = weighing.weights
        if maker in used_well or weighing.event.lines[:1] in told or not bench.is_users(maker):
            continue
        axes = [
            at for at, size in enumerate(weights.shape) if size > 1 and _sums_to_one(weights, (at,), bench)
        ]
        scores = _scores_behind(maker) if axes else None
        is_in_pairs = weights.shape == (
            bench.batch,
            bench.batch,
        )  # samples against samples, as in a contrastive loss
        is_mutual = scores and any(_scores_behind(other) is scores for other in normalisers - {maker})
        if (
            axes
            and scores
            and not (is_in_pairs or is_mutual)
            and not _is_meant(weighing, maker, scores, bench)
        ):
            told.add(weighing.event.lines[:1])
            yield _warning(bench, weighing, maker, axes[0])


def _weighings(bench: Bench) -> Iterator[Weighing]:
    for event in bench.tape.events:
        factors: Sequence[Array] = ()
        summed = event.summed
        if event.role == "product":
            factors = event.inputs
        elif event.role == "sum" and summed and (made := event.inputs[0].source) and made.role == "multiply":
            rank, factors = len(event.inputs[0].shape), made.inputs
            summed = [[at - rank + len(each.shape) for at in summed[0]] for each in factors]
        if len(factors) == len(summed) == 2 and all(each.inputs and each.is_signal for each in factors):
            for at, (weights, axes) in enumerate(zip(factors, summed)):
                if (
                    axes
                    and min(axes) >= 0
                    and weights.elements is not None
                    and any(weights.shape[n] > 1 for n in axes)
                ):
                    yield Weighing(event, weights, factors[1 - at], tuple(axes))


def _normaliser(weights: Array) -> Event | None:
    made = next(
        each for each in reversed(list(ancestors([weights], lambda event: event.role == "move")))
    ).source
    return made if made and (made.role in ("softmax", "divide") or made.name == "exp") else None


def _sums_to_one(weights: Array, axes: tuple[int, ...], bench: Bench) -> bool:
    tolerance = 2e-2 if bench.tape.has_half_precision else 1e-4
    return bool(
        numpy.all(weights.elements >= 0) and numpy.all(abs(weights.elements.sum(axes) - 1) < tolerance)
    )


def _scores_behind(maker: Event) -> Event | None:
    """The product of queries and keys. A softmax of a layer's output picks clusters, and may go either way."""
    for array in ancestors(maker.inputs[:1], lambda event: event.role in _ON_EACH_SCORE):
        made = array.source
        if made and made.role == "product" and sum(bool(each.inputs) for each in made.inputs) > 1:
            return made
    return None


def _is_meant(weighing: Weighing, maker: Event, scores: Event, bench: Bench) -> bool:
    """Slots and clusters compete for each input, and are divided by their totals later. Capsules route by agreement."""
    copies = [maker.outputs[0]]
    for array in copies:
        for event in bench.readers.get(array, ()):
            if event.role == "sum":
                return True
            copies += event.outputs if event.role == "move" else ()
    unmoved = [
        {*ancestors([each], lambda event: event.role == "move")} for each in (weighing.values, *scores.inputs)
    ]
    are_the_keys = any(unmoved[0] & each for each in unmoved[1:])
    earlier = ancestors(scores.inputs, lambda event: not has_weights(event))
    return are_the_keys and any(each.source and each.source.lines == maker.lines for each in earlier)


def _warning(bench: Bench, weighing: Weighing, maker: Event, axis: int) -> Diagnostic:
    def is_sound(edited: Bench) -> bool:
        same = [each for each in _weighings(edited) if each.event.lines == weighing.event.lines]
        return any(_sums_to_one(each.weights, each.summed, edited) for each in same)

    edit = bench.proved_edit([maker], is_sound)
    totals, summed = weighing.weights.elements.sum(weighing.summed), weighing.summed[0]
    message = (
        f"these attention weights sum to 1 along axis {axis}, but the values are summed along axis {summed}, so "
        "the result is no average of them"
    )
    evidence = (
        "the weights that one query gave to the keys added up to "
        f"between {totals.min():.2f} and {totals.max():.2f}"
    )
    help = edit.help if edit else "normalise over the keys"
    return bench.warning(
        CODE, maker, message, evidence, help, [(weighing.event, "they are summed here")], [weighing.event]
    )
