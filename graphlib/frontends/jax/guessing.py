"""Finds inputs for a module that was given none: a project's own examples, or else what its first layer takes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from modelviz.graphlib import ops
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.request import POSITION, Request
from modelviz.graphlib.frontends.jax.building import with_built
from modelviz.graphlib.frontends.jax.lower import layers
from modelviz.graphlib.frontends.jax.program import Program
from modelviz.graphlib.frontends.jax.trace.data import Call, Trace
from modelviz.graphlib.frontends.jax.trace.tracing import best_trace
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Dim, Tensor, tensor

_LENGTH, _WIDTH, _SIDES = 16, 32, (32, 28, 64, 224, 84)
_BY_NAME = {r"t|time(step)?s?|sigma": "f32", r"(\w+_)?(len|lengths?)": "i32"}
"""These have one number for each sample."""
_A_SIDE = r"im(g|age)_size|resolution"
_MOST_TRIED = 10
_ABOUT_THE_BATCH = ("mixes-samples", "batch-changed", "leaks-padding")
"""The first axis of a guess may as well be time, or the features of one sample."""
_ABOUT_THE_RANK = ("scrambled-axes", "attention-axis")


class Trial(NamedTuple):
    failure: str | None = None
    reached: Sequence[type] = ()
    """The classes of the modules that were called."""
    is_hopeless: bool = False
    location: Location | None = None


class Found(NamedTuple):
    request: Request
    trial: Trial
    is_a_guess: bool
    is_the_models_fault: bool = False
    doubted: tuple[str, ...] = ()
    """The warnings that another guess might well remove."""


def find_inputs(module: Any, given: Request, examples: Sequence[Any], numbers: Mapping[str, Any]) -> Found:
    """Each example has the `args` and `kwargs` of a call, and says whether it `is_a_guess`."""
    return with_built(module, lambda built: _found(built, given, examples, numbers))


def _found(module: Any, given: Request, examples: Sequence[Any], numbers: Mapping[str, Any]) -> Found:
    names = Program(module).parameters

    def taken(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in parts.items() if name.partition(".")[0] in names}

    own = Request(taken(given.inputs), values=taken(given.values))
    failed = None
    for request, is_a_guess in [(own, False)] * bool(own.inputs) + list(map(_as_a_request, examples)):
        with suppress(ModelvizError):  # it doesn't fit this signature
            program, whole = _tried(module, request)
            found = Found(program.request, _trial(whole), is_a_guess, not is_a_guess)
            if not whole.failures or request is own:
                return found
            failed = failed or (found if whole.failures[0].is_explained and not is_a_guess else None)
    guess = _search(module, own, numbers)
    if guess.trial.failure:
        return failed or guess
    return guess._replace(
        doubted=_ABOUT_THE_BATCH + _ABOUT_THE_RANK * _takes_another_rank(module, guess.request)
    )


def _takes_another_rank(module: Any, request: Request) -> bool:
    """Layers take any number of leading axes, so unless the code itself unpacks the shape, a wrong guess runs too."""
    for change in (lambda dims: dims[1:], lambda dims: (Dim(2), *dims)):
        inputs = {name: x._replace(dims=change(x.dims)) for name, x in request.inputs.items()}
        if not _tried(module, request._replace(inputs=inputs))[1].failures:
            return True
    return False


def _as_a_request(example: Any) -> tuple[Request, bool]:
    values = {f"{POSITION}{at}": each for at, each in enumerate(example.args)} | example.kwargs
    return Request(values=values), example.is_a_guess


def _tried(module: Any, request: Request) -> tuple[Program, Trace]:
    program = Program(module)
    program.give(request)
    if program.missing:
        raise ModelvizError(f"it needs {program.missing[0]}")
    return program, best_trace(program).flattened()


def _trial(whole: Trace) -> Trial:
    failure = next(
        (f"{type(each.error).__name__}: {each.error}".split("\n")[0] for each in whole.failures), None
    )
    return Trial(failure, whole.classes)


def _search(module: Any, own: Request, numbers: Mapping[str, Any]) -> Found:
    """Each trial shows a first layer, and that says what else to try."""
    program = Program(module)
    program.give(own)
    batch = [] if program.library == "equinox" else [sizes.symbol("batch")]
    waiting = [
        tensor("f32", [*batch, _WIDTH]),
        tensor("f32", [*batch, _LENGTH, _WIDTH]),
        tensor("i32", [*batch, _LENGTH]),
    ]
    waiting.append(tensor("f32", [*batch, 32, 32, 3] if batch else [3, 32, 32]))
    results: list[tuple[Found, Trace]] = []
    while waiting and len(results) < _MOST_TRIED:
        x = waiting.pop(0)
        inputs = {name: _for(name, x, batch) for name in program.missing}
        request = own._replace(inputs={**own.inputs, **inputs})
        if any(request == found.request for found, _ in results):
            continue
        whole = _tried(module, request)[1]
        better = list(_for_the_first_layer(whole, batch, numbers))
        results.append((Found(request, _trial(whole), True), whole))
        if not whole.failures and (not better or x in better):
            return results[-1][0]
        waiting[:0] = better
    sound = [found for found, whole in results if not whole.failures]
    broken = [
        found._replace(is_the_models_fault=True) for found, whole in results if _two_layers_clash(whole)
    ]
    furthest, _ = max(results, key=lambda each: _progress(each[1]))
    return [*sound, *broken, furthest][0]


def _progress(whole: Trace) -> int:
    return next((at for at, call in enumerate(whole.calls) if call.note and call.note.failure), 0)


def _for(name: str, x: Tensor, batch: list[Any]) -> Tensor:
    if name.endswith("mask"):
        return tensor("bool", [*batch, _LENGTH])
    return next(
        (tensor(dtype, batch) for pattern, dtype in _BY_NAME.items() if re.fullmatch(pattern, name)), x
    )


def _for_the_first_layer(whole: Trace, batch: list[Any], numbers: Mapping[str, Any]) -> Iterator[Tensor]:
    """The first that works on more than one number for each sample, such as a time."""
    notes = [call.note for call in whole.calls if call.note and call.module and _reads_the_main_input(call)]
    notes = [note for note in notes if layers.family_of(note.module) != "other"]
    first = layers.op_of(notes[0], notes[0].rank) if notes else None
    fields = ("in_features", "in_channels", "input_size", "query_size", "num_features", "shape")
    width = next(
        filter(None, (getattr(note.module, name, None) for note in notes[:1] for name in fields)), None
    )
    products = (each.operands[1].dims for each in whole.failures[:1] if isinstance(each.op, ops.Matmul))
    width = width or next((dims[-2].size for dims in products if len(dims) > 1), None)
    if isinstance(first, ops.Embedding):
        yield tensor("i32", [*batch, _LENGTH])
    elif window := len(getattr(first, "kernel_size", ())):
        own = [n for name, n in numbers.items() if type(n) is int and re.search(_A_SIDE, name)]
        for side in (*own, *_SIDES):
            yield tensor(
                "f32", [*batch, *[side] * window, width or 3] if batch else [width or 3, *[side] * window]
            )
    elif notes or width:
        last = width if isinstance(width, tuple) else (width if isinstance(width, int) else _WIDTH,)
        kinds = {layers.family_of(note.module) for note in notes} | {call.name for call in whole.calls}
        shapes = [last, (_LENGTH, *last)]
        is_a_sequence = not kinds.isdisjoint(("attention", "recurrent", "dot_product_attention", "einsum"))
        yield from (tensor("f32", [*batch, *each]) for each in shapes[is_a_sequence:])


def _reads_the_main_input(call: Call) -> bool:
    waiting, seen = list(call.inputs), set(call.inputs)
    for value in waiting:
        if value.leaf and value.is_data and not any(re.fullmatch(each, value.leaf.name) for each in _BY_NAME):
            return True
        waiting += [each for each in (value.source.call.inputs if value.source else ()) if each not in seen]
        seen.update(waiting)
    return not call.equations


def _two_layers_clash(whole: Trace) -> bool:
    """A dense layer gets another width than the dense layer before it gives, whatever the input is."""
    call = next((each for each in whole.calls if each.note and each.note.failure), None)
    if not (call and call.note and call.note.failure and call.module and call.note.failure.is_explained):
        return False
    while call.inputs and (source := call.inputs[0].source):
        before = source.call
        if (
            before.note
            and before.module
            and isinstance(layers.op_of(before.note, before.note.rank), ops.Dense)
        ):
            return (
                isinstance(whole.failures[0].op, ops.Dense)
                and whole.failures[0].operands[0].rank == before.note.rank
            )
        if not before.inputs or before.inputs[0].aval.shape != call.inputs[0].aval.shape:
            return False
        call = before
    return False
