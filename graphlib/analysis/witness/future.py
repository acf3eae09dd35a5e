"""In a model that means to be causal, a later position must not move an earlier output."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from modelviz.graphlib.analysis.witness import masks
from modelviz.graphlib.analysis.witness.bench import Bench, ancestors, ends_of, has_weights
from modelviz.graphlib.analysis.witness.intent import WORDS, Intent, intent_of
from modelviz.graphlib.analysis.witness.leaks import Comparison, Cut, Leak
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.tape import Array

CODE = "leaks-future"
_SHORTEST = 4
_ENCODES = ("attention", "softmax", "recurrent")
_NO_PART_OF_A_CONVOLUTION = ("attention", "softmax", "recurrent", "product", "other")
"""A net may well put a causal convolution beside one of these, and not be causal."""


def leaked_future(bench: Bench, demanded: list[tuple[str, int]]) -> Iterator[Diagnostic]:
    intent = Intent("demand", None, demanded, []) if demanded else intent_of(bench)
    sizes = [bench.shapes[name][axis] for name, axis in intent.axes] if intent else []
    if not intent or not sizes or min(sizes) < (2 if demanded else _SHORTEST):
        return
    groups = [intent.axes] if demanded else [[each] for each in intent.axes]
    leaks = []
    for axes, size in zip(groups, sizes):
        starts = list(
            dict.fromkeys(n for n in (size // 2, size // 2 + 1, size - 2, 2, 1) if 0 < n < size - (size > 2))
        )
        found = (_leak(bench, intent, axes, Cut(size, start)) for start in starts)
        leak = next(filter(None, found), None) if demanded else next(found)
        if not leak or not (demanded or all(found)):  # a prefix, or a block, may see all of itself on purpose
            return
        leaks.append((leak, axes))
    leak, axes = leaks[0]
    if demanded or (bench.is_users(leak.origin) and not _is_meant(leak, intent)):
        yield _warning(leak, bench, intent, axes)


def _compared(bench: Bench, axes: list[tuple[str, int]], cut: Cut) -> Comparison | None:
    tape = bench.run(
        {name: bench.inputs.changed(name, bench.values[name], at, cut.changed) for name, at in axes}
    )
    return None if tape.failure else Comparison(bench.tape, tape, cut)


def _leak(bench: Bench, intent: Intent, axes: list[tuple[str, int]], cut: Cut) -> Leak | None:
    """To an end that still has the positions; or within a masked attention, which then fails at its own job."""
    if (comparison := _compared(bench, axes, cut)) is None:
        return None
    ends = [
        end
        for end in ends_of(bench.tape)
        if (end.is_learned or intent.kind == "demand") and _has_positions(end, bench, axes[0], cut.size)
    ]
    inner = comparison.leaks_to(event.outputs[0] for event in intent.attentions if event.role != "sum")
    leak = next(comparison.leaks_to(ends), None) or next(
        (each for each in inner if each.origin in intent.attentions), None
    )
    if not leak and intent.kind == "mask":
        bench.cleared.add(CODE)
    elif leak:
        bench.cleared.discard(CODE)
    return leak


def _time_axis(end: Array, bench: Bench, given: tuple[str, int], size: int) -> int | None:
    """The last axis holds features, unless the input has its positions there too."""
    name, axis = given
    is_last_allowed = axis == len(bench.shapes[name]) - 1 and len(end.shape) == len(bench.shapes[name])
    is_last_allowed |= len(end.shape) == 3 and end not in bench.tape.outputs  # classes come second for a loss
    is_last_allowed |= (
        len(end.shape) == 3 and end.shape[1] > 1 and any(each.span for each in bench.tape.events)
    )
    axes = [at for at, n in enumerate(end.shape[: None if is_last_allowed else -1]) if n in (size, size - 1)]
    axes = [at for at in axes if at or not axis or end.shape[0] != bench.batch]
    return axis if axis in axes else axes[0] if axes else None


def _has_positions(end: Array, bench: Bench, given: tuple[str, int], size: int) -> bool:
    rows = (bench.batch * size, bench.batch * (size - 1))
    return _time_axis(end, bench, given, size) is not None or (len(end.shape) == 2 and end.shape[0] in rows)


def _is_meant(leak: Leak, intent: Intent) -> bool:
    origin, events = leak.origin, leak.events
    if any(each.is_invented and masks.matrices_in(each) is not None for each in ancestors(origin.inputs)):
        return True  # its real mask is unknown
    if origin in intent.attentions:
        return False
    is_untouched = not leak.path[0].is_learned and not any(map(has_weights, events))
    return (
        (origin.role in ("move", "index") and is_untouched)  # it takes the targets from the input
        or any(event.role == "loss" for event in events)
        or not all(each.is_float for each in leak.reached)  # experts with a capacity
        or origin.role == "batch statistics"
        or (intent.kind == "padding" and origin.role in _NO_PART_OF_A_CONVOLUTION)
        or (origin.role in _ENCODES and _is_looked_up(leak))
        or (origin.role in (*_ENCODES, "convolution") and _refines(leak))
        or _is_a_code(leak)
        or (intent.kind != "loss" and _forecasts(leak))
    )


def _is_looked_up(leak: Leak) -> bool:
    """An encoder reads the whole sequence, and the causal part attends to its result."""
    comparison, events = leak.comparison, leak.events
    first_layer = next((at for at, event in enumerate(events) if has_weights(event)), len(events))
    return any(
        event.role in ("attention", "product")
        and any(comparison.has_changed(each) and not comparison.has_escaped(each) for each in event.inputs)
        for event in events[first_layer + 1 :]
    )


def _forecasts(leak: Leak) -> bool:
    """A layer takes the whole history as its features, and the horizon happens to be as long."""
    size = leak.comparison.cut.size
    layers = (each.source for each in leak.reached if each.source and each.source.role == "product")
    given = (layer.inputs[0].shape for layer in layers if has_weights(layer) and layer.inputs[0].inputs)
    return any(
        shape[-1] % size == 0 and all(n % size and n % (size - 1) for n in shape[:-1]) for shape in given
    )


def _is_a_code(leak: Leak) -> bool:
    """The whole sequence is pooled and then drawn from, or joined on as a token, as in an autoencoder."""
    size = leak.comparison.cut.size
    pooled = [each for each in leak.path if size not in each.shape and size - 1 not in each.shape]
    is_encoded = any(each.source and has_weights(each.source) for each in pooled)
    return is_encoded and (leak.origin.role in _ENCODES or any(each.is_random for each in pooled))


def _refines(leak: Leak) -> bool:
    """As Tacotron's post-net does: the model also returns its causal prediction, and then smooths that."""
    return any(each in leak.comparison.outputs for each in ancestors(leak.origin.inputs) if each.is_learned)


def _warning(leak: Leak, bench: Bench, intent: Intent, axes: list[tuple[str, int]]) -> Diagnostic:
    origin, cut = leak.origin, leak.comparison.cut
    is_an_output = leak.end in ends_of(bench.tape)
    position, amount = leak.movement(_time_axis(leak.end, bench, axes[0], cut.size) if is_an_output else None)
    moved = "an earlier result" if position is None else f"the output at position {position}"
    evidence = f"changing {axes[0][0]} from position {cut.start} on moved {moved} by {amount:.2g}"
    masking = masks.masking_of(origin) if masks.weighs_keys(origin) else masks.Masking([], [])
    pads = [each.source for each in origin.inputs[:1] if each.source and each.source.role == "pad"]
    edit = bench.proved_edit([origin, *masking.events, *pads], partial(_is_mended, leak, is_an_output, axes))
    at = edit.event if edit else masking.applied[0][0] if masking.applied else origin
    if edit and at is origin and origin.role == "softmax":
        cause, help = "this softmax runs over the queries, whatever the mask hides", ""
    else:
        cause, help = _words(leak, intent, masking)
    harm = "the next one" if position == cut.start - 1 > 0 else "later ones"
    message = f"{cause}, so each position sees {harm}, though the model is meant to be causal"
    others = [
        (origin, "the future gets in here"),
        *masking.places(),
        *((pad, "it is padded here") for pad in pads),
        (intent.event, WORDS[intent.kind]),
    ]
    return bench.warning(CODE, at, message, evidence, edit.help if edit else help, others, leak.events)


def _words(leak: Leak, intent: Intent, masking: masks.Masking) -> tuple[str, str]:
    """The cause, and help for when no edit is proved."""
    origin = leak.origin
    if masking.applied:
        return "this mask doesn't hide the future", "hide every later position, with -inf before the softmax"
    if masks.weighs_keys(origin) and intent.event in leak.events[1:4]:
        return "the future is masked only after the softmax", "mask the scores, with -inf before the softmax"
    if masks.weighs_keys(origin):
        return "this attention has no causal mask", "give it a causal mask"
    if origin.role == "move":
        return (
            "this moves later positions to earlier places",
            "keep the start of the sequence, and drop its end",
        )
    if origin.role == "convolution":
        return f"{origin.name} reads ahead", "pad only the start of the sequence"
    return f"{origin.name} reads across the sequence", "work within each position, or over the past alone"


def _is_mended(leak: Leak, is_an_output: bool, axes: list[tuple[str, int]], edited: Bench) -> bool:
    place = leak.origin.name, leak.origin.lines
    inner = [each.outputs[0] for each in edited.tape.events if (each.name, each.lines) == place]
    ends = [
        each for each in (ends_of(edited.tape) if is_an_output else inner) if each.shape == leak.end.shape
    ]
    comparison = _compared(edited, axes, leak.comparison.cut)
    return bool(comparison and ends and not any(map(comparison.has_escaped, ends)))
