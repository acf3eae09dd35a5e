"""In a model that means to be causal, a later position must not move an earlier output."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.analysis.witness import masks
from modelviz.graphlib.analysis.witness.bench import Bench, ancestors, ends_of, has_weights
from modelviz.graphlib.analysis.witness.intent import WORDS, Intent, intent_of
from modelviz.graphlib.analysis.witness.leaks import Comparison, Cut, Leak
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.tape import Array

CODE = "leaks-future"
_SHORTEST = 4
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
    origin, comparison, events = leak.origin, leak.comparison, leak.events
    if any(each.is_invented and masks.matrices_in(each) is not None for each in ancestors(origin.inputs)):
        return True  # its real mask is unknown
    if origin in intent.attentions:
        return False
    takes_the_targets = (
        origin.role in ("move", "index") and not leak.path[0].is_learned and not any(map(has_weights, events))
    )
    is_routed = not all(each.is_float for each in leak.path) or origin.role == "batch statistics"
    if takes_the_targets or is_routed or any(event.role == "loss" for event in events):
        return True
    if intent.kind == "padding":
        return origin.role in _NO_PART_OF_A_CONVOLUTION
    if origin.role not in ("attention", "softmax", "recurrent") and not (
        origin.role == "convolution" and _refines(leak)
    ):
        return _is_a_code(leak)
    # An encoder reads the whole sequence, and the causal part only looks that up or starts from it.
    first_layer = next((at for at, event in enumerate(events) if has_weights(event)), len(events))
    is_looked_up = any(
        event.role in ("attention", "product")
        and any(comparison.has_changed(each) and not comparison.has_escaped(each) for each in event.inputs)
        for event in events[first_layer + 1 :]
    )
    return is_looked_up or _is_a_code(leak) or _refines(leak)


def _is_a_code(leak: Leak) -> bool:
    """The whole sequence is pooled and then drawn from, or joined on as a token, as in an autoencoder."""
    size = leak.comparison.cut.size
    pooled = [each for each in leak.path if size not in each.shape and size - 1 not in each.shape]
    is_encoded = any(each.source and has_weights(each.source) for each in pooled)
    return is_encoded and (
        leak.origin.role in ("attention", "softmax", "recurrent") or any(each.is_random for each in pooled)
    )


def _refines(leak: Leak) -> bool:
    """As Tacotron's post-net does: the model also returns its causal prediction, and then smooths that."""
    return any(each in leak.comparison.outputs for each in ancestors(leak.origin.inputs) if each.is_learned)


def _warning(leak: Leak, bench: Bench, intent: Intent, axes: list[tuple[str, int]]) -> Diagnostic:
    origin, cut = leak.origin, leak.comparison.cut
    is_an_output = leak.end in ends_of(bench.tape)
    position, amount = leak.movement(_time_axis(leak.end, bench, axes[0], cut.size) if is_an_output else None)
    moved = "an earlier output" if is_an_output else "its result for earlier positions"
    moved = moved if position is None else f"the output at position {position}"
    evidence = f"changing {axes[0][0]} from position {cut.start} on moved {moved} by {amount:.2g}"
    masking = masks.masking_of(origin) if masks.weighs_keys(origin) else masks.Masking([], [])
    pads = [each.source for each in origin.inputs[:1] if each.source and each.source.role == "pad"]

    def is_sound(edited: Bench) -> bool:
        comparison = _compared(edited, axes, cut)
        ends = [
            *ends_of(edited.tape),
            *(
                e.outputs[0]
                for e in edited.tape.events
                if e.lines == origin.lines and e.name == origin.name and not is_an_output
            ),
        ]
        ends = [each for each in ends if each.shape == leak.end.shape]
        return bool(comparison and ends and not any(map(comparison.has_escaped, ends)))

    edit = bench.proved_edit([origin, *masking.events, *pads], is_sound)
    harm = (
        "each position sees the next one"
        if position == cut.start - 1 > 0
        else "each position sees later ones"
    )
    if masking.applied:
        message = f"this mask doesn't hide the future: {harm}, and so the tokens that it is to predict"
        help = "hide every later position, with -inf before the softmax"
    elif masks.weighs_keys(origin) and intent.event and intent.event in leak.events[1:4]:
        message = f"the future is masked only after the softmax has given it a share, so {harm}"
        help = "mask the scores, with -inf before the softmax"
    elif masks.weighs_keys(origin):
        message = f"this attention has no causal mask: {harm}, and so the tokens that it is to predict"
        help = "give it a causal mask"
    elif origin.role == "move":
        message = (
            f"this moves later positions to earlier places: {harm}, though the model is meant to be causal"
        )
        help = "keep the start of the sequence, and drop its end"
    else:
        message = f"{origin.name} reads across the sequence: {harm}, though the model is meant to be causal"
        help = (
            "pad only the start of the sequence"
            if origin.role == "convolution"
            else "work within each position, or over the past alone"
        )
    at = edit.event if edit else masking.applied[0][0] if masking.applied else origin
    if at is origin and edit and origin.role == "softmax":
        message = f"this softmax runs over the queries: {harm}, whatever the mask hides"
    others = [
        (origin, "the future gets in here"),
        *masking.places(),
        *((pad, "it is padded here") for pad in pads),
    ]
    others.append((intent.event, WORDS[intent.kind]))
    return bench.warning(CODE, at, message, evidence, edit.help if edit else help, others, leak.events)
