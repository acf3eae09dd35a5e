"""Finds the call at which training meets NaN or infinity, forward or backward."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, product
from typing import Any

from modelviz.graphlib.analysis.witness import masks
from modelviz.graphlib.analysis.witness.bench import Bench, ancestors, has_nan, has_weights, is_finite
from modelviz.graphlib.analysis.witness.zeros import zero_weights_behind
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.statements import asks_about_training, statements_in
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.tape import Array, Elements, Event, Tape

CODE = "not-finite"
_ROUNDING = 1e-6
_FLOORS = ("add", "clamp", "clamp_min", "clip", "maximum")
_SINGULAR = {
    "root": ("0", "add a small number first, as in (x + 1e-8) ** 0.5"),
    "log": ("0", "add a small number first, or clamp it from below"),
    "divide": ("0", "add a small number to the divisor"),
    "arc": ("1 or -1", "clamp it to just inside -1 and 1, as in x.clip(-1 + 1e-6, 1 - 1e-6)"),
}
"""For each role: where it fails, and the help."""


def singular_points(bench: Bench) -> Iterator[Diagnostic]:
    """In the first run; then with two inputs that are alike; then with logits as large as training makes them.

    Last come the layers that start at zero and the zeros that padding looks up, which our random weights hide.
    """
    events = [event for event in bench.tape.events if _may_fail(event) and bench.is_users(event)]
    found = list(masked_rows(bench, bench.tape, {}))
    if found or not events:
        yield from found
        return
    trials: list[tuple[str, Mapping[str, Elements], dict[str, Any]]] = [
        ("with random weights and inputs", {}, {})
    ]
    values = [name for name, kind in bench.inputs.kinds.items() if kind == "values"]
    for first, second in list(combinations(values, 2))[:1]:
        has_both = any({first, second} <= e.inputs[0].inputs for e in events if e.role in ("root", "arc"))
        if bench.shapes[first] == bench.shapes[second] and has_both:
            trials.append((f"with {second} equal to {first}", {second: bench.values[first]}, {}))
    if layers := frozenset(layer.index for event in events for layer in _saturating_layers(event)):
        trials += [
            ("with random weights and logits 1,000 times as large", {}, {"amplified": layers, "gain": gain})
            for gain in (1e3, -1e3)
        ]
    for when, changed, setup in trials:
        tape = bench.run(changed, **setup) if changed or setup else bench.tape
        suspects = [event for event in tape.events if _may_fail(event) and _is_at_its_edge(event)]
        suspects = [each for each in suspects if not setup or any(_saturating_layers(each))]
        if first_bad := _confirmed(
            bench, [each for each in suspects if bench.is_users(each)], changed, setup
        ):
            yield _warning(bench, *first_bad, when)
            return
    exposed = [event for event in events if not _is_kept_from_zero(event)]
    if exposed and (first_bad := _confirmed(bench, _zeroed(bench), {}, {})):
        yield _warning(bench, *first_bad, "with the weights that start at zero left so")
    elif first_bad := _on_padding(bench, exposed):
        yield _warning(bench, *first_bad, "with one token set to padding_idx, whose embedding is all 0")


def _on_padding(bench: Bench, events: list[Event]) -> tuple[Event, Tape] | None:
    """Nothing says which inputs of a table are padded, or at which end, so each way must fail."""
    makers = (each.source for each in ancestors(map(_operand, events)) if each.source)
    tables = {
        each.inputs[1]: each.number for each in makers if each.role == "lookup" and each.number is not None
    }
    for table, id in tables.items():
        lookups = (each for each in bench.readers[table] if each.role == "lookup")
        names = sorted({name for each in lookups for name in each.inputs[0].inputs} - bench.inputs.masks)
        found = None
        for name, end in product(names, (0, -1)):
            changed = _padded(bench, name, end, id)
            tape = bench.run(changed, is_at_the_start=True) if changed else Tape()
            suspects = [each for each in tape.events if _may_fail(each) and _meets_zero(each)]
            if not (found := _confirmed(bench, list(filter(bench.is_users, suspects)), changed, {})):
                break
        if found and not _may_differ_in_training(bench, found[0]):
            return found
    return None


def _padded(bench: Bench, name: str, end: int, id: float) -> dict[str, Elements]:
    """The inputs with padding at one end of one sequence. Nothing, if the masks can't be made to say so."""
    inputs, shape = bench.inputs, bench.shapes[name]
    masks_fit = all(inputs.kinds[mask] == "mask" and bench.shapes[mask] == shape for mask in inputs.masks)
    if inputs.kinds[name] != "tokens" or len(shape) < 2 or not masks_fit:
        return {}
    fills = {name: id, **{mask: bench.conventions[mask].padding for mask in inputs.masks}}
    changed = {each: bench.values[each].copy() for each in fills}
    for each, fill in fills.items():
        changed[each].flat[end] = fill
    return changed


def _meets_zero(event: Event) -> bool:
    x = _operand(event)
    return event.role != "arc" and is_finite(x) and bool((x.elements == 0).any())


def _is_kept_from_zero(event: Event) -> bool:
    """By an epsilon or a clamp, or as a constant divisor is. That spares most models a run."""
    maker = _operand(event).source
    has_a_floor = maker and maker.name in _FLOORS and sum(each.is_learned for each in maker.inputs) == 1
    return bool(has_a_floor) or (event.name == "div" and len(event.inputs) == 1)


def _zeroed(bench: Bench) -> list[Event]:
    """The calls whose operand is 0 throughout, on any input, since a layer before them starts at zero."""
    events = (each for each in bench.run(is_at_the_start=True).events if _may_fail(each))
    return [
        event
        for event in events
        if event.role != "arc"
        and not _operand(event).elements.any()
        and any("bias" not in (each.name or "") for each in zero_weights_behind(_operand(event)))
        and bench.is_users(event)
        and not _may_differ_in_training(bench, event)
    ]


def _may_differ_in_training(bench: Bench, event: Event) -> bool:
    """A run is in eval mode, so it lacks the noise, or the first fill of a weight, that only training has."""
    makers = (each.source for each in ancestors(event.outputs) if each.source)
    places = {at[:2] for maker in makers for at in maker.lines}
    for file in {file for file, _ in places}:
        code = statements_in(file)
        if (classes := bench.subject.class_names) is not None:
            code = _reached(code, {line or 0 for each, line in places if each == file}, classes)
        if any(map(asks_about_training, code)):
            return True
    return False


def _reached(code: list[ast.stmt], lines: set[int], classes: frozenset[str]) -> list[ast.stmt]:
    """The model's classes, the functions that hold `lines`, and the definitions that these name."""
    defined = [each for each in code if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    found: list[ast.stmt] = [
        each for each in defined if isinstance(each, ast.ClassDef) and each.name in classes
    ]
    found += [
        each
        for each in defined
        if isinstance(each, ast.FunctionDef)
        and any(each.lineno <= at <= (each.end_lineno or 0) for at in lines)
    ]
    for one in found:  # it grows on the way
        names = {node.id for node in ast.walk(one) if isinstance(node, ast.Name)}
        found += [each for each in defined if each.name in names and each not in found]
    return found


def _operand(event: Event) -> Any:
    return event.inputs[-1 if event.role == "divide" or event.name == "xlogy" else 0]


def _may_fail(event: Event) -> bool:
    """Its operand comes from layers and data. One of weights alone, or inputs alone, is the user's to bound."""
    if event.role not in _SINGULAR or not event.inputs:
        return False
    x = _operand(event)
    is_known = x.elements is not None and x.elements.size and not x.is_invented
    return bool(x.inputs and is_known) and (x.is_learned or any(each.trains for each in ancestors([x])))


def _is_at_its_edge(event: Event) -> bool:
    x = _operand(event).elements
    if not is_finite(_operand(event)) or x.dtype.kind == "c":
        return False
    if event.role == "arc":
        return bool(abs(x).max() >= 1 - _ROUNDING)
    if event.role == "divide":  # a dead unit of our random weights proves nothing, but a whole diagonal does
        return not is_finite(event.outputs[0]) and _is_a_diagonal(x == 0)
    return not is_finite(event.outputs[0]) or (event.role == "root" and bool((x == 0).any()))


def _is_a_diagonal(is_zero: Elements) -> bool:
    pairs = combinations(range(is_zero.ndim), 2)
    return any(is_zero.shape[a] == is_zero.shape[b] > 1 and is_zero.diagonal(0, a, b).all() for a, b in pairs)


def _saturating_layers(event: Event) -> Iterator[Event]:
    """The last layers before a log of probabilities, or before an arc function."""
    before = [
        each.source
        for each in ancestors([_operand(event)], lambda step: not has_weights(step))
        if each.source
    ]
    squashes = any(step.role == "sigmoid" or step.name in ("softmax", "softmin") for step in before)
    if event.role == "arc" or (event.role == "log" and squashes):
        yield from filter(has_weights, before)


def _confirmed(
    bench: Bench, suspects: list[Event], changed: Mapping[str, Elements], setup: Mapping[str, Any]
) -> tuple[Event, Tape] | None:
    """The first suspect that a backward pass finds at fault, if any weight's gradient is then not finite.

    The weights are as the model initialises them, since ours can take it far from where it starts. Only a run that
    stands for long training keeps ours.
    """
    if not suspects:
        return None
    watched = frozenset(event.index for event in suspects)
    tape = bench.run(changed, watched=watched, is_at_the_start="amplified" not in setup, **setup)
    guilty = (event for event in tape.events if event.index in watched and event.spoils_gradient)
    event = next(guilty, None)
    return (event, tape) if event and tape.spoiled_weights and not tape.failure else None


def _spoiled(tape: Tape) -> str:
    return f"the gradient of {listed(tape.spoiled_weights, most=2)} was not finite"


def _warning(bench: Bench, event: Event, tape: Tape, when: str) -> Diagnostic:
    x, (point, help) = _operand(event), _SINGULAR[event.role]
    before = [each.source for each in ancestors([x], lambda step: not has_weights(step)) if each.source]
    squash = next((step for step in before if step.role in ("sigmoid", "softmax")), None)
    if event.role in ("root", "log") and has_nan(event.outputs[0]):
        message = f"{event.name} gets negative numbers here, and gives NaN"
        help = "make them positive first, as softplus does"
    elif is_finite(event.outputs[0]):
        message = f"{event.name} gets exactly {point} here, where its gradient is infinite, so the weights become NaN"
    else:
        message = f"{event.name} gets {point} here, so its result and the gradients are not finite"
    if squash and event.role == "log":
        message = f"a {squash.name} rounds to exactly 0 or 1 once its logits are large, and this log is then infinite"
        help = f"use {'logsigmoid' if squash.role == 'sigmoid' else 'log_softmax'} on the logits"
    others = [(squash, "the probabilities are made here")] if squash and event.role == "log" else []
    return bench.warning(CODE, event, message, f"{when}, {_spoiled(tape)}", help, others)


def masked_rows(bench: Bench, tape: Tape, changed: Mapping[str, Elements]) -> Iterator[Diagnostic]:
    """A softmax over a row in which every key is hidden gives NaN."""
    suspects = [
        event
        for event in tape.events
        if event.role in ("softmax", "attention")
        and has_nan(event.outputs[0])
        and not any(map(has_nan, event.inputs))
    ]
    for event in suspects[:1]:
        masking = masks.masking_of(event)
        if (
            not masking.applied
            or any(each.is_invented for each in masking.parts)
            or _may_be_predicted(masking.parts, event, tape)
            or not bench.is_users(event)
        ):
            continue
        again = bench.run(changed, watched=frozenset([event.index]))
        is_an_output = any(map(has_nan, tape.outputs))
        given = [name for part in masking.parts for name in part.inputs & bench.inputs.masks]
        if given and not changed and is_an_output and not any(map(masks.is_triangular, masking.parts)):
            yield _inverted(bench, event, given[0])
        elif is_an_output or again.spoiled_weights:

            def is_sound(edited: Bench) -> bool:
                return not any(map(has_nan, edited.run(changed).outputs))

            triangles = [each for each in masking.events if each.name in ("tril", "triu")]
            edit = (
                bench.proved_edit([*triangles[:1], *[event] * (event.role == "softmax")], is_sound)
                if is_an_output
                else None
            )
            message = "the mask hides every key from some query, so the softmax of that row is NaN"
            if edit and edit.event is event:
                message = (
                    "along the axis of this softmax, the mask hides every score of some rows, which gives NaN"
                )
            when = "with the last positions padded" if changed else "on ordinary inputs"
            evidence = f"{when}, {'the output held NaN' if is_an_output else _spoiled(again)}"
            help = (
                edit.help
                if edit
                else "leave each query at least one key: hide only keys, and never a position from itself"
            )
            yield bench.warning(CODE, event, message, evidence, help, masking.places())


def _may_be_predicted(parts: Iterable[Array], event: Event, tape: Tape) -> bool:
    """A length that our random weights predict may be 0. It may have gone through Python on its way to the mask."""
    reads = (each for each in tape.events[: event.index] if each.role == "read")
    was_read = any(x.is_learned for each in reads for x in each.inputs)
    for each in ancestors(parts):
        is_from_python = each.source.name in ("tensor", "as_tensor") if each.source else not each.name
        is_a_count = each.is_learned and each.source and each.source.role == "round"
        if is_a_count or (was_read and is_from_python):
            return True
    return False


def _inverted(bench: Bench, event: Event, name: str) -> Diagnostic:
    masking = masks.masking_of(event)
    edit = bench.proved_edit(masking.events, lambda edited: True)
    message = f"this hides the positions that {name} marks as real, and shows the padding"
    evidence = "with no position padded, every key was hidden, and the output held NaN"
    others = [*masking.places(), *((at, "the mask is taken as it is here") for at in _renamings(event, name))]
    return bench.warning(
        "leaks-padding",
        edit.event if edit else event,
        message,
        evidence,
        edit.help if edit else "invert the mask",
        others,
    )


def _renamings(event: Event, name: str) -> Iterator[Location]:
    """A line such as `hidden = mask` makes no call, and so is not on the tape."""
    for at in event.lines[:1]:
        statements = [each for each in statements_in(at.file) if each.lineno < (at.line or 0)]
        start = max((each.lineno for each in statements if isinstance(each, ast.FunctionDef)), default=0)
        for each in statements:
            if (
                isinstance(each, ast.Assign)
                and each.lineno > start
                and getattr(each.value, "id", None) == name
            ):
                yield Location(at.file, each.lineno, each.col_offset + 1)
