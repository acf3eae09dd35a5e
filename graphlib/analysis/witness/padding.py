"""Where a mask says that positions are padding, what they hold must not move a real position's output."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy

from modelviz.graphlib.analysis.witness import masks
from modelviz.graphlib.analysis.witness.bench import Bench, ancestors, ends_of, has_weights
from modelviz.graphlib.analysis.witness.finite import masked_rows
from modelviz.graphlib.analysis.witness.inputs import says_it_marks_padding
from modelviz.graphlib.analysis.witness.leaks import Comparison, Cut, Leak
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.tape import Array, Elements, Event, Tape

CODE = "leaks-padding"
_SHORTEST = 3
_TARGETS = ("y", "label", "labels", "target", "targets")
_OF_THE_OUTPUT = re.compile(r"y_|label|target|tgt|trg|out|dec|loss|max")


class Padding(NamedTuple):
    """One way to pad the inputs, from the cut on."""

    name: str
    """The input that says where the padding is."""
    padded: Mapping[str, Elements]
    cut: Cut
    sequences: list[tuple[str, int]]
    """The inputs and axes that it may pad. The model leaks only if it does for all of them."""
    token: int | None = None
    """The id of padding, for a model that makes its mask from that."""


def leaked_padding(bench: Bench) -> Iterator[Diagnostic]:
    for padding in (*_given(bench), *_by_token(bench)):
        tape = bench.run(padding.padded)
        if tape.failure:
            continue
        if found := list(masked_rows(bench, tape, padding.padded)):
            yield from found
            return
        elif (
            (leak := _leak(bench, padding, tape))
            and bench.is_users(leak.origin)
            and _is_a_fault(leak, padding, tape)
        ):
            yield _warning(leak, bench, padding, tape)
            return


def _start(size: int) -> int:
    return size - max(size // 3, 1)


def _given(bench: Bench) -> Iterator[Padding]:
    """Every mask pads at once, since nothing says for sure which of them belongs to which input."""
    inputs = bench.inputs
    found = {name: each for name in sorted(inputs.masks) if (each := _padded(bench, name))}
    padded = {name: array for name, (array, _) in found.items()}
    for name, (_, size) in found.items():
        sequences = [
            (each, at)
            for each, shape in bench.shapes.items()
            for at, n in enumerate(shape)
            if n == size
            and each not in inputs.masks
            and each not in _TARGETS
            and at != inputs.batch_axes.get(each)
        ]
        named = [(each, at) for each, at in sequences if name.startswith(f"{each}_")]
        if size >= _SHORTEST and (named or (sequences and not _OF_THE_OUTPUT.match(name))):
            yield Padding(name, padded, Cut(size, _start(size)), named or sequences)


def _padded(bench: Bench, name: str) -> tuple[Elements, int] | None:
    """A mask or lengths that make the last positions padding, and how many positions there are."""
    inputs, array = bench.inputs, bench.values[name].copy()
    if inputs.kinds[name] == "lengths":
        size = inputs.length_for(name, bench.shapes)
        array[:] = max(_start(size), 1)
        return array, size
    if not inputs.is_padding_shaped(name):
        return None
    axis = next(at for at, n in enumerate(array.shape) if n > 1 and at != inputs.batch_axes[name])
    numpy.moveaxis(array, axis, 0)[_start(array.shape[axis]) :] = bench.conventions[name].padding
    return array, array.shape[axis]


def _by_token(bench: Bench) -> Iterator[Padding]:
    """For a model that compares its ids with one number, and masks its attention with the result."""
    seen: set[str] = set()
    for event in bench.tape.events:
        ids = event.inputs[0] if event.role == "compare" and len(event.inputs) == 1 else None
        if ids is None or ids.is_float or len(ids.inputs) != 1 or not isinstance(event.number, int):
            continue
        (name,) = ids.inputs
        array, batch = bench.values[name].copy(), bench.inputs.batch_axes.get(name)
        is_the_input = all(not each.source or each.source.role == "move" for each in ancestors([ids]))
        token = event.number - (event.name in ("lt", "ge"))
        is_special = not (array == token).any() if event.name in ("eq", "ne") else token < array.min()
        is_new = name not in seen and is_special and token >= 0
        if (
            is_the_input
            and is_new
            and array.ndim == 2
            and batch is not None
            and name not in bench.inputs.masks
        ):
            size = array.shape[1 - batch]
            if size >= _SHORTEST and _masks_an_attention(event.outputs[0], bench.tape):
                seen.add(name)
                numpy.moveaxis(array, 1 - batch, 0)[_start(size) :] = token
                yield Padding(name, {name: array}, Cut(size, _start(size)), [(name, 1 - batch)], token)


def _masks_an_attention(mask: Array, tape: Tape) -> bool:
    """Or would, had it not been dropped on the way."""
    attentions = [event for event in tape.events if masks.weighs_keys(event)]
    is_read = any(event.role == "read" and mask in ancestors(event.inputs) for event in tape.events)
    is_dropped = not is_read and mask not in ancestors(tape.outputs)
    return any(is_dropped or mask in masks.masking_of(event).parts for event in attentions)


def _leak(bench: Bench, padding: Padding, tape: Tape) -> Leak | None:
    leaks = []
    for name, axis in padding.sequences:
        if padding.token is None:
            changed = bench.inputs.changed(name, bench.values[name], axis, padding.cut.changed)
            other = bench.run({**padding.padded, name: changed})
        else:
            other = bench.run(padding.padded, nudged_token=(padding.name, padding.token))
        ends = [end for end in ends_of(tape) if end.is_learned or len(end.shape) > 1]
        leak = None if other.failure else next(Comparison(tape, other, padding.cut).leaks_to(ends), None)
        if leak is None:
            return None
        leaks.append(leak)
    return leaks[0]


def _is_a_fault(leak: Leak, padding: Padding, tape: Tape) -> bool:
    origin = leak.origin
    if origin.role in ("move", "index", "lookup", "pad", "join", "batch statistics") or origin.name == "view":
        return False  # the positions are only laid out anew, and we lost them
    if has_weights(origin) and origin.role == "product" and origin.inputs[0].shape[-1] % padding.cut.size:
        return False  # such a layer keeps the positions apart, so the real cause went unseen
    if any(event.role == "loss" for event in leak.events) or not all(each.is_float for each in leak.path):
        return False
    if padding.token is not None or says_it_marks_padding(padding.name):
        return True
    used = [
        each for event in tape.events if masks.weighs_keys(event) for each in masks.masking_of(event).parts
    ]
    is_unused = not any(padding.name in each.inputs for each in tape.outputs)
    return any(padding.name in each.inputs for each in used) or (is_unused and masks.weighs_keys(origin))


def _warning(leak: Leak, bench: Bench, padding: Padding, tape: Tape) -> Diagnostic:
    origin, name = leak.origin, padding.name
    changed = (
        "the embedding of the padding"
        if padding.token is not None
        else f"the padded positions of {padding.sequences[0][0]}"
    )
    amount = _real_movement(leak)
    evidence = f"changing {changed} moved the output for the real ones by {amount:.2g}"
    masking = masks.masking_of(origin) if masks.weighs_keys(origin) else masks.Masking([], [])
    is_masked = any(name in each.inputs for each in masking.parts)
    late = [
        event for event in leak.events[1:4] if any(name in a.inputs and not a.is_signal for a in event.inputs)
    ]

    def is_sound(edited: Bench) -> bool:
        again = edited.run(padding.padded)
        return (
            not again.failure
            and not list(masked_rows(edited, again, padding.padded))
            and not _leak(edited, padding, again)
        )

    edit = bench.proved_edit([*masking.events, origin] if is_masked else [], is_sound)
    at: Event = edit.event if edit else masking.applied[0][0] if is_masked else origin
    harm = "so a sample's result depends on how much it is padded"
    if is_masked:
        message = f"this mask doesn't hide the padding, {harm}"
        help = "hide the padded keys, with -inf before the softmax"
    elif late and masks.weighs_keys(origin):
        message = f"the padding is masked only after the softmax has given it a share, {harm}"
        help, at = "mask the scores, with -inf before the softmax", late[0]
    elif masks.weighs_keys(origin):
        message = f"this attention doesn't get the mask from {name}, {harm}"
        help = "pass it the mask, so that it hides the padded keys"
    else:
        message = f"{origin.name} reads the padded positions too, {harm}"
        help = _HELP.get(origin.role, "leave the padded positions out, by their mask")
    others = [(origin, "the padding gets in here"), *masking.places()]
    is_slight = origin.role == "convolution"
    return bench.warning(
        CODE,
        at,
        message,
        evidence,
        edit.help if edit else help,
        others,
        leak.events,
        "note" if is_slight else "warning",
    )


_HELP = {
    "sum": "multiply by the mask before the sum, and divide by the number of real positions",
    "recurrent": "pack the sequences, so that it stops at each one's end",
    "convolution": "only the last few positions are touched; to spare them, set the padding to 0 first",
}


def _real_movement(leak: Leak) -> float:
    cut = leak.comparison.cut
    real = tuple(slice(cut.start if at and n == cut.size else None) for at, n in enumerate(leak.end.shape))
    return float(leak.comparison.difference(leak.end)[real].max())


def blind_attention(bench: Bench) -> Iterator[Diagnostic]:
    """A constant mask in the wrong sense leaves only the padding that the model has added itself."""
    suspects = [
        event
        for event in bench.tape.events
        if event.role == "softmax"
        and (parts := masks.masking_of(event).parts)
        and not any(each.inputs for each in parts)
        if not any(map(masks.is_triangular, parts)) and bench.is_users(event) and _is_even(event.outputs[0])
    ]
    for event in suspects[:1]:
        masking = masks.masking_of(event)
        edit = bench.proved_edit(masking.events, partial(_is_uneven_again, event))
        if edit:
            message = "this mask hides the real positions and shows the padding, so the attention never sees the data"
            evidence = "every query gave the same weights, to keys that are all alike"
            yield bench.warning(
                CODE,
                edit.event,
                message,
                evidence,
                edit.help,
                [(event, "the weights are made here"), *masking.places()],
            )


def _is_uneven_again(softmax: Event, edited: Bench) -> bool:
    same = (each for each in edited.tape.events if (each.lines, each.role) == (softmax.lines, "softmax"))
    return not any(_is_even(each.outputs[0]) for each in same)


def _is_even(weights: Array) -> bool:
    """Whether all rows are alike, and share their weight evenly among some keys and not others."""
    if weights.elements is None or len(weights.shape) < 3 or weights.shape[-2] < 2 or not weights.is_learned:
        return False
    rows = weights.elements.reshape(-1, weights.shape[-1])
    shown = rows[0][rows[0] > 0]
    return 1 < len(shown) < len(rows[0]) and bool(
        numpy.ptp(shown) < 1e-6 and numpy.ptp(rows, axis=0).max() < 1e-6
    )
