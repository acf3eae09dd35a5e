"""Finds the calls that do more than the graph shows. No lowering can make an export of those the same function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, combinations, zip_longest
from pathlib import PurePath
from typing import TypeAlias

from modelviz.graphlib.base.code_owners import within_library
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.torch.lower.calls import arguments_of
from modelviz.graphlib.frontends.torch.lower.layers import DROPOUTS, drops
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding
from modelviz.graphlib.frontends.torch.symbolic.formulas import PlainSizes
from modelviz.graphlib.frontends.torch.tensors import is_in_place, leaves
from modelviz.graphlib.frontends.torch.trace.counting import MOST_CALLS
from modelviz.graphlib.frontends.torch.trace.data import Call, Trace, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.guard.guard import guarded
from modelviz.graphlib.shapes.sizes import Expr, value_at

_FOLLOW_THE_MODE = {*DROPOUTS, "scaled_dot_product_attention", "batch_norm"}
_GIVE_NUMBERS = "give those sizes numbers with --input"
_NAMES_COMBINED = 3
"""With up to this many names, each set of them is tried at 1."""

_Found: TypeAlias = Iterator[tuple[Call, str]]
"""Calls, each with the words for its effect."""


class Effects:
    """They are found at the first question, since only export asks."""

    def __init__(self, formulas: PlainSizes, run: Callable[[Binding, Plan], Trace]) -> None:
        self._formulas, self._trace, self._run = formulas, formulas.trace, run
        self._binding, self._other_bindings = formulas.binding, formulas.other_bindings
        self._found: dict[Call, str] | None = None

    def of(self, call: Call) -> str | None:
        return self.find().get(call)

    def find(self) -> dict[Call, str]:
        if self._found is None:
            self._found = self._search() if _steps_of(self._trace.calls) and not self._trace.failed else {}
        return self._found

    def _search(self) -> dict[Call, str]:
        trace = self._trace
        if effects := dict(chain(_unseen_uses(trace), _writes(trace), _branch_on_data(trace))):
            return effects
        with guarded():
            return (
                dict(self._in_later_calls())
                or dict(self._at_other_sizes())
                or dict(self._at_sizes_not_tried())
            )

    def _in_later_calls(self) -> _Found:
        """An exported module keeps no state, and has one path for both modes. Only its layers follow the mode."""
        calls = self._run(self._binding, Plan(most_calls=2 * MOST_CALLS, in_eval=True, calls=2)).calls
        inputs = [at for at, call in enumerate(calls) if call.kind == "input"]
        middle = inputs[len(inputs) // 2] if inputs else len(calls)
        own, first = _steps_of(self._trace.calls), _steps_of(calls[:middle])
        if any(getattr(module, "training", False) for call in own for module in call.modules[:1]):
            for call, other in zip_longest(own, first):
                if not (call and other) or _differs_in_eval_mode(call, other):
                    advice = "export it in that mode, with .eval()"
                    yield call or own[-1], f"in eval mode the model does something else here; {advice}"
                    return
        if later := _first_to_remember(calls[:middle], calls[middle:]):
            call = next((call for call in own if call.place == later.place), own[-1])
            yield call, "it gives something else when the model is called again, because of state or chance"

    def _at_other_sizes(self) -> _Found:
        """An export holds one path, so a loop or a branch on a named size would be wrong at other numbers."""
        own = _steps_of(self._trace.calls)
        for binding in (*self._other_bindings, *self._special_cases()):
            other = self._run(binding, Plan())
            if other.failed and 1 in binding.values():  # the model itself refuses that size
                continue
            pairs = zip_longest(own, _steps_of(other.calls))
            differing = [a or own[-1] for a, b in pairs if not (a and b and self._agree(a, b, binding))]
            if differing and 1 in binding.values() and _only_picks_a_kernel(differing[0]):
                continue
            if differing or _outputs_of(other) != _outputs_of(self._trace):
                sizes = listed(f"{name}={number}" for name, number in binding.items())
                yield (
                    (differing or own[-1:])[0],
                    f"with {sizes} the model does something else here; {_GIVE_NUMBERS}",
                )
                return

    def _special_cases(self) -> Iterator[Binding]:
        """No formula speaks for a size of 1, but an export will be called with it."""
        names = list(self._binding)
        counts = range(1, len(names) + 1) if len(names) <= _NAMES_COMBINED else (1, len(names))
        for ones in chain.from_iterable(combinations(names, count) for count in counts):
            yield {**self._binding, **dict.fromkeys(ones, 1)}

    def _agree(self, call: Call, other: Call, binding: Binding) -> bool:
        """Whether `other` is what `call` and its formulas say for `binding`."""
        if 1 not in binding.values():
            return _work_of(call) == _work_of(other)
        if call.id == other.id and call.is_layer:
            return list(map(_described, call.inputs)) == list(map(_described, other.inputs))
        if _work_of(call) != _work_of(other):
            return False
        for made, twin in zip(call.invocations, other.invocations):
            ready = self._formulas.prepared(made)
            for size, number in zip(leaves((ready.args, ready.kwargs)) if ready else (), arguments_of(twin)):
                if type(number) is int and isinstance(size, int | Expr) and value_at(size, binding) != number:
                    return False
        return True

    def _at_sizes_not_tried(self) -> _Found:
        if events := self._formulas.after_a_loss:
            calls = (event.node for event in events if isinstance(event, Invocation))
            call = next(calls, _steps_of(self._trace.calls)[-1])
            yield (
                call,
                f"a named size decides what the model does here; {_GIVE_NUMBERS}",
            )


def _only_picks_a_kernel(call: Call) -> bool:
    """At a length of 1, transformers calls attention in another way that gives the same values."""
    file = call.location and within_library(call.location.file)
    return bool(file and PurePath(file).parts[0] == "transformers")


def _steps_of(calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if call.invocations or call.is_layer]


def _unseen_uses(trace: Trace) -> _Found:
    yield from ((call, "Python reads its elements, as with item()") for call in trace.calls if call.is_read)
    if trace.has_hidden_uses:
        yield (
            trace.calls[-1],
            "before it, autograd or a transform such as vmap makes calls that aren't traced",
        )


def _branch_on_data(trace: Trace) -> _Found:
    if at := trace.decided_at:
        made = (call for call in trace.calls if call.kind != "input")  # an input carries no effect
        there = (call for call in made if call.location and call.location[:2] == at[:2])
        conditions = (c for c in trace.calls if c.is_kept and [x.dtype for x in c.outputs] == ["bool"])
        words = f"the path depends on the data or on chance, at {PurePath(at.file).name}:{at.line}"
        yield next(chain(there, conditions), trace.calls[-1]), words


# Comparing runs


def _differs_in_eval_mode(call: Call, in_eval: Call) -> bool:
    is_alike = call.place == in_eval.place and _numbers_of(call) == _numbers_of(in_eval)
    return not is_alike or any(map(drops, in_eval.invocations))


def _numbers_of(call: Call) -> tuple[float, ...]:
    """Those among its arguments, apart from the options by which a layer follows the mode."""
    own = [made for made in call.invocations if not call.is_layer and made.stem not in _FOLLOW_THE_MODE]
    items = (item for made in own for item in leaves((made.args, made.kwargs)))
    return tuple(item.real for item in items if isinstance(item, int | float) and item == item)


def _first_to_remember(first: Sequence[Call], second: Sequence[Call]) -> Call | None:
    """The call of the second pass that reads state from the first, or that has other numbers than it had there.

    State comes of the inputs, or of a write into a stored tensor. A table that is only cached is none.
    """
    state: set[Call | None] = set()
    numbers: dict[Hashable, set[tuple[float, ...]]] = {}
    for call in first:
        numbers.setdefault(call.place, set()).add(_numbers_of(call))
        is_constant = all(value.known is not None for value in call.outputs)
        takes_state = not is_constant and any(value.source in state for value in call.inputs)
        if call.kind == "input" or takes_state or _writes_into_a_stored_tensor(call):
            state.add(call)
    for call in second:
        has_new_numbers = call.place in numbers and _numbers_of(call) not in numbers[call.place]
        if has_new_numbers or any(value.source in state for value in call.inputs):
            return call
    return None


def _work_of(call: Call) -> object:
    """All that a call does, apart from its whole numbers. Those have formulas."""
    return call.id, [
        (made.name, *map(_described, leaves((made.args, made.kwargs)))) for made in call.invocations
    ]


def _described(item: object) -> object:
    if isinstance(item, Value):
        if item.source:
            return item.source.id
        return item.shape, None if item.known is None else str(item.known.tolist())
    return repr(item) if isinstance(item, bool | float | str | None) else None


def _outputs_of(trace: Trace) -> list[object]:
    return [_described(value) for _, value in trace.outputs]


# Writes in place


def _writes(trace: Trace) -> _Found:
    for call in trace.calls:
        if any(made.kwargs.get("out") is not None for made in call.invocations):
            yield call, "it writes in place, into the tensor that is given as out"
    if trace.has_storages:
        for call in _writes_into_shared_memory(trace):
            yield call, "it writes in place into memory that another tensor shares"
        for call in _writes_that_seem_unused(trace):
            yield call, "it writes in place into a stored tensor"


def _writes_into_shared_memory(trace: Trace) -> set[Call]:
    """As in `row = x[0]; x += 1; return row`, where no edge leads from the write to the row.

    Nor does one lead from `ReLU(inplace=True)` to a later use of its input.
    """
    made_at: dict[Value | Call | None, int] = {}
    last_write: dict[int, tuple[int, Call]] = {}
    found, now = set(), 0

    def note_uses(values: Iterable[Value]) -> None:
        for value in (value for value in values if value.storage in last_write):
            written_at, writer = last_write[value.storage]
            if made_at.get(value, made_at.get(value.source, -1)) < written_at:
                found.add(writer)

    for call in trace.calls:
        note_uses(call.inputs)
        for made in call.invocations:  # a layer that is one node makes several
            note_uses(made.values)
            now = made_at[call] = now + 1
            made_at.update(dict.fromkeys(made.outputs, now))
            if (
                (is_in_place(made.name) or made.kwargs.get("inplace"))
                and made.values
                and made.values[0].storage
            ):
                last_write[made.values[0].storage] = now, call
        made_at[call] = now
    note_uses(value for _, value in trace.outputs)
    return found


def _writes_that_seem_unused(trace: Trace) -> list[Call]:
    """As in `self.steps += 1`, or in `Variable(FloatTensor(1).fill_(2))`, where the trace doesn't see the wrapping."""
    used = trace.read | trace.ends
    return [call for call in trace.calls if call not in used and _writes_into_a_stored_tensor(call)]


def _writes_into_a_stored_tensor(call: Call) -> bool:
    targets = (made.values[0] for made in call.invocations if is_in_place(made.name) and made.values)
    return not call.is_layer and any(value.source is None for value in targets)
