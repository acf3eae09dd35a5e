"""Reads from a tape whether a model means to be causal, and along which axis of which input."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy

from modelviz.graphlib.analysis.witness import masks
from modelviz.graphlib.analysis.witness.bench import Bench, ancestors
from modelviz.graphlib.ir.tape import Array, Event


class Intent(NamedTuple):
    kind: Literal["mask", "loss", "padding", "demand"]
    event: Event | None
    axes: list[tuple[str, int]]
    """The inputs and axes that time may be. The model leaks only if it does along all of them."""
    attentions: list[Event]
    """Those that are masked so as to be causal."""


WORDS = {
    "mask": "this is meant to be causal",
    "loss": "this loss predicts the next position",
    "padding": "this convolution is meant to be causal",
    "demand": "",
}


def intent_of(bench: Bench) -> Intent | None:
    events = bench.tape.events
    has_a_callers_mask = any(
        kind == "mask" and len(bench.shapes[name]) > 1 and not bench.inputs.is_padding_shaped(name)
        for name, kind in bench.inputs.kinds.items()
    )
    runs_backwards = any(
        each.name in ("flip", "triu") and each.outputs[0].is_signal and each.outputs[0].inputs
        for each in events
    )
    attentions = [event for event in events if masks.weighs_keys(event) and _is_masked_causally(event)]
    if has_a_callers_mask or runs_backwards or _looks_both_ways(attentions):
        return None
    for event in attentions[:1]:
        return Intent("mask", event, _axes(bench, event.inputs[0], _lengths(event), slack=1), attentions)
    for event in filter(_cuts_scores_to_a_triangle, events):
        return Intent("mask", event, _axes(bench, event.outputs[0], {event.outputs[0].shape[-1]}), [])
    for event in events:
        if event.role == "loss" and len(event.inputs) > 1 and (length := _shifted_length(event, bench)):
            return Intent("loss", event, _axes(bench, event.inputs[0], {length}), [])
    for event in events:
        if event.span > 1 and (length := _causally_padded_length(event, bench)):
            return Intent("padding", event, _axes(bench, event.inputs[0], {length}), [])
    return None


def _lengths(attention: Event) -> set[int]:
    """What the length of its sequence may be. A whole attention layer may take the batch first or second."""
    applied = (mask for _, mask in masks.masking_of(attention).applied if masks.is_triangular(mask))
    shape = attention.inputs[0].shape
    if mask := next(applied, None):
        return {mask.shape[-1]}
    if attention.role != "attention":
        return {shape[-1]}
    return {shape[-2]} if attention.name == "scaled_dot_product_attention" else set(shape[:-1])


def _axes(bench: Bench, array: Array, lengths: set[int], slack: int = 0) -> list[tuple[str, int]]:
    """With `slack`, the model may have dropped a token or put one in front."""
    inputs = bench.inputs
    axes = [
        (name, at, size)
        for name in sorted(array.inputs - inputs.masks)
        for at, size in enumerate(bench.shapes[name])
        if not (at == inputs.batch_axes.get(name) and inputs.is_batch_named)
    ]
    exact = [(name, at) for name, at, size in axes if size in lengths]
    return exact or [(name, at) for name, at, size in axes if {size - slack, size + slack} & lengths]


def _is_masked_causally(event: Event) -> bool:
    shape, masking = event.inputs[0].shape, masks.masking_of(event)
    if any(masks.is_a_band(mask) for _, mask in masking.applied):
        return False
    is_self_attention = event.role == "attention" or (len(shape) > 2 and shape[-1] == shape[-2])
    return (event.means_causal and is_self_attention) or any(map(masks.is_triangular, masking.parts))


def _cuts_scores_to_a_triangle(event: Event) -> bool:
    """After a softmax, or with none, as in linear attention."""
    result = (
        event.outputs[0]
        if event.role == "multiply" or event.name in ("masked_fill", "where", "tril")
        else None
    )
    if (
        result is None
        or not (result.is_signal and result.is_learned and result.inputs)
        or len(result.shape) < 3
    ):
        return False
    matrices = masks.matrices_in(result)
    return matrices is not None and masks.corners_of(matrices[0] != 0) == (0, 1)


def _looks_both_ways(attentions: list[Event]) -> bool:
    """As a model does that attends forwards in one branch or head, and backwards in another."""
    corners = {
        masks.corners_of(matrix)
        for event in attentions
        for _, mask in masks.masking_of(event).applied
        if (matrices := masks.matrices_in(mask)) is not None
        for matrix in matrices[:16]
    }
    return any(each[::-1] in corners for each in corners if each)


def _shifted_length(loss: Event, bench: Bench) -> int | None:
    """For a loss whose target is an input from its second position on, that input's length."""
    target = loss.inputs[1]
    for name in sorted(target.inputs - bench.inputs.masks) if target.elements is not None else ():
        given = bench.values[name]
        if given.ndim > 1 and given.shape[1] > 3 and given.min() < given.max() and not target.is_learned:
            later, got = given[:, 1:], target.elements
            got = got.reshape(given.shape)[:, :-1] if got.size == given.size else got
            if got.size == later.size and numpy.array_equal(got.ravel(), later.ravel()):
                return int(given.shape[1])
    return None


def _causally_padded_length(conv: Event, bench: Bench) -> int | None:
    """For a convolution that is padded by all its span on one side, the length of what it was given."""
    x, result, lack = conv.inputs[0], conv.outputs[0], conv.span - 1
    pad = next(
        (
            each.source
            for each in ancestors([x], lambda event: event.role == "move")
            if each.source and each.source.role != "move"
        ),
        None,
    )
    is_padded = pad and pad.role == "pad" and pad.inputs[0].inputs
    if pad and is_padded and (lack, 0) in pad.padding and (lack > 1 or conv.means_causal):
        return x.shape[-1] - lack
    if conv.padding == [(lack, lack)] and any(_trims_one_end(result, x.shape[-1], bench)):
        return x.shape[-1]
    if conv.means_causal:
        return x.shape[-1] - (sum(pad.padding[-1]) if pad and is_padded else 0)
    return None


def _trims_one_end(result: Array, length: int, bench: Bench) -> Iterator[bool]:
    for event in bench.readers.get(result, ()):
        kept = event.outputs[0].elements if event.role == "move" else None
        if kept is not None and result.elements is not None:
            ends = result.elements[..., :length], result.elements[..., -length:]
            yield any(numpy.array_equal(kept, end) for end in ends)
