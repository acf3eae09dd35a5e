"""The bugs that only JAX has, and lets pass in silence: a key that is used twice, and an index that is out of range."""

from __future__ import annotations

import linecache
from collections.abc import Hashable, Iterator

import numpy

from modelviz.graphlib.base.diagnostics import Diagnostic, Location, Related
from modelviz.graphlib.frontends.jax import labels
from modelviz.graphlib.frontends.jax.lower.primitives import IDENTITIES
from modelviz.graphlib.frontends.jax.templates import template_of
from modelviz.graphlib.frontends.jax.trace.data import Call, Equation, Trace, Value
from modelviz.graphlib.frontends.jax.witness.evaluate import constant_of

_MOST_INDICES = 2**20


def silent_bugs(trace: Trace) -> dict[Call, list[Diagnostic]]:
    found: dict[Call, list[Diagnostic]] = {}
    for call, each in (*_reused_keys(trace), *_indices_out_of_range(trace)):
        callers = (Related(at, "called from here") for at in call.lines[1:])
        found.setdefault(call, []).append(each._replace(location=call.lines[0]).with_details(callers))
    return found


# Keys


def _reused_keys(trace: Trace) -> Iterator[tuple[Call, Diagnostic]]:
    """Keys that are computed in the same way are one key. Only draws that reach a result count."""
    alive = {*(value for _, value in trace.outputs), *trace.kept}
    equations = [each for call in trace.calls for each in call.equations]
    for equation in reversed(equations):
        if not alive.isdisjoint(equation.outputs):
            alive.update(equation.inputs)
    numbers, users = _Numbers(), dict[int, list[Equation]]()
    for equation in equations:
        call = equation.call
        if (
            equation.name not in ("random_bits", "random_split")
            or equation.outputs[0] not in alive
            or not call.lines
        ):
            continue
        others = users.setdefault(numbers.of(equation.inputs[0]), [])
        if first := next((each for each in others if _clash(each, equation)), None):
            yield call, _second_use(first, equation)
        elif equation.name == "random_bits" and not call.module and _is_the_same_each_turn(equation):
            message = "every turn of the loop draws with this same key, so each gets the same numbers"
            help = "split the key into one for each turn, and scan over those"
            yield call, Diagnostic("warning", "key-reuse", message, help=help)
        others.append(equation)


class _Numbers:
    """Gives equal numbers to values that are made from the same things in the same way."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._ways: dict[Hashable, int] = {}

    def of(self, value: Value) -> int:
        waiting = [value]
        while waiting:
            last = waiting[-1]
            source = last.source if last.is_key or not (last.is_data or last.is_learned) else None
            if source and (unknown := [each for each in source.inputs if each not in self._numbers]):
                waiting += unknown
            else:
                self._numbers[waiting.pop()] = self._number(last, source)
        return self._numbers[value]

    def _number(self, value: Value, source: Equation | None) -> int:
        way: Hashable = value
        if source and source.primitive is not None or source and source.name == "pick":
            at = list(source.outputs).index(value)
            if source.name in (*IDENTITIES, "random_wrap", "random_unwrap"):
                return self._numbers[source.inputs[at]]
            if source.name != "random_clone" and not any(
                hasattr(each, "eqns") for each in source.params.values()
            ):
                way = source.name, repr(source.params), at, *(self._numbers[each] for each in source.inputs)
        elif value.constant is not None and not value.aval.shape and not value.is_key or _is_a_count(value):
            way = repr(numpy.asarray(value.constant).tolist())
        return self._ways.setdefault(way, len(self._ways))


def _is_a_count(value: Value) -> bool:
    return value.constant is not None and str(value.aval.dtype) == "uint32" and value.aval.size <= 4


def _clash(first: Equation, second: Equation) -> bool:
    """Two splits give the same keys, which is harmless until both are drawn with."""
    a, b = first.call, second.call
    are_exclusive = any(
        one is not other and one.choice is not None and one.choice is other.choice
        for one in a.blocks
        for other in b.blocks
    )
    is_one_layer = a is b or (a.note is not None and a.note is b.note)  # a scan that is told to share its key
    if first.name != second.name and (a.module or b.module):
        return False
    return "random_bits" in (first.name, second.name) and not (are_exclusive or is_one_layer)


def _is_the_same_each_turn(draw: Equation) -> bool:
    loops = [block for block in draw.call.blocks if block.turns not in (None, 1)]
    waiting, seen = list(draw.inputs), set(draw.inputs)
    for value in waiting if loops else ():
        if (source := value.source) and loops[-1] in source.call.blocks:
            if source.primitive is None:
                return False
            waiting += [each for each in source.inputs if each not in seen]
            seen.update(source.inputs)
    return bool(loops)


def _second_use(first: Equation, second: Equation) -> Diagnostic:
    earlier, later = (labels.kind_of(each.call) for each in (first, second))
    if first.name == second.name:
        message = (
            f"{later} draws with the key that {earlier} has used, so their random numbers are not independent"
        )
    else:
        message = (
            f"{later} gets the key that {earlier} has used; a key that is drawn with must not also be split"
        )
    help = "give each its own key, as in key, other = jax.random.split(key)"
    places = [
        Related(at, "the key is first used here") for at in first.call.lines[:1] if at != second.call.lines[0]
    ]
    return Diagnostic("warning", "key-reuse", message, help=help).with_details(places)


# Indices


def _indices_out_of_range(trace: Trace) -> Iterator[tuple[Call, Diagnostic]]:
    """An author who names a `mode`, or chooses among the results with `where`, has thought of it."""
    chosen = {value for call in trace.calls if labels.kind_of(call) == "where" for value in call.inputs}
    for call in trace.calls:
        if (
            not call.lines
            or any(block.choice for block in call.blocks)
            or not chosen.isdisjoint(call.outputs)
        ):
            continue
        for x, axis, index, harm in (
            _written_indices(call) if call.note and not call.module else _computed_indices(call)
        ):
            if call.note or not _names_a_mode(call.lines[0]):
                size = x.aval.shape[axis]
                message = (
                    f"index {index} is out of range for axis {axis} of {template_of(x.aval)}, and JAX {harm}"
                )
                help = f"use 0 to {size - 1}, or make the axis longer"
                yield call, Diagnostic("error", "index-range", message, help=help)
            break


def _names_a_mode(at: Location) -> bool:
    text = linecache.getline(at.file, at.line or 0)[(at.column or 1) - 1 : at.end_column]
    return at.end_column is None or "mode=" in text  # a call of several lines may name one further down


_CLAMPS = "takes the nearest entry without a word"


def _written_indices(call: Call) -> Iterator[tuple[Value, int, int, str]]:
    assert call.note
    if "at" not in call.note.options or call.note.failure:
        return
    x, index = call.marked("in")[0], call.note.options["at"]
    entries = [each for each in (index if isinstance(index, tuple) else (index,)) if each is not None]
    rank, rest = len(x.aval.shape), next((at for at, each in enumerate(entries) if each is ...), len(entries))
    for at, entry in enumerate(entries):
        axis = rank - call.note.rank + at if at < rest else rank - len(entries) + at
        size = x.aval.shape[axis] if entry is not ... else None
        if isinstance(entry, int | numpy.integer) and isinstance(size, int) and not -size <= entry < size:
            yield x, axis, int(entry), _CLAMPS


def _computed_indices(call: Call) -> Iterator[tuple[Value, int, int, str]]:
    is_an_index = call.module or call.name in ("getitem", "take", "take_along_axis", "get", "set", "add")
    for e in call.equations if is_an_index else ():
        if e.name != "gather" and not e.name.startswith("scatter") or "CLIP" in str(e.params["mode"]):
            continue
        numbers, x = e.params["dimension_numbers"], e.inputs[0]
        axes = numbers.start_index_map if e.name == "gather" else numbers.scatter_dims_to_operand_dims
        indices = constant_of(e.inputs[1], _MOST_INDICES)
        for at, axis in enumerate(axes if indices is not None and indices.size else ()):
            size, low, high = x.aval.shape[axis], int(indices[..., at].min()), int(indices[..., at].max())
            if isinstance(size, int) and (low < 0 or high >= size):
                fills = "FILL" in str(e.params["mode"])
                harm = "drops the update" if e.name != "gather" else "fills in NaN" if fills else _CLAMPS
                yield x, axis, high if high >= size else low - size, harm
