"""Finds a causal mask that shows each position its future."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.analysis.training.mask_entries import Masks, Reading
from modelviz.graphlib.analysis.training.steps import Step, Value
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found

_HARM = "so the model can read the tokens that it is to predict"


def faults_of_masks(walk: Walk) -> Iterator[Found]:
    readings = walk.masks.readings
    runs_both_ways = any(each.sense == "causal" for each in readings.values())
    for step, reading in readings.items():
        if reading.sense != "causal" and not (reading.sense == "reversed" and runs_both_ways):
            yield _found(step, reading, walk.masks)


def _words(reading: Reading, by_hand: bool) -> tuple[str, str]:
    if reading.sense == "reversed" and reading.is_over_queries:
        return (
            f"this softmax runs over the queries, whatever the mask hides, {_HARM}",
            "normalise along the last axis",
        )
    if reading.sense == "reversed":
        help = "invert the mask, or swap triu and tril where it is made"
        return f"this mask hides each position's past and shows its future, {_HARM}", help
    if reading.sense == "ahead":
        return f"this mask shows each position the next one, {_HARM}", "move its edge to the main diagonal"
    if by_hand:
        message = f"the masked scores are set to a number near 0, which hides nothing from a softmax, {_HARM}"
        return message, "fill them with -inf"
    message = f"a mask of floats is added to the scores, so these 0s and 1s hide nothing, {_HARM}"
    return message, "make it a mask of booleans, or put -inf where a position must be hidden"


def _found(step: Step, reading: Reading, masks: Masks) -> Found:
    def earlier(value: Value) -> list[Value]:
        return [each for each in value.step.values if masks.is_triangular(each)]

    by_hand, mask = bool(step.op.normalizes), reading.mask
    while by_hand and (scores := [each for each in earlier(mask) if each.is_data]):
        mask = scores[0]
    node = mask.step.node if by_hand and not reading.is_over_queries else step.node
    while parts := earlier(mask):
        mask = parts[0]
    origin = mask.step.node
    message, help = _words(reading, by_hand)
    path = origin.id, step.node.id
    return Found(
        "leaks-future", node, message, help, None, origin, "the mask is made here", path, is_testable=True
    )
