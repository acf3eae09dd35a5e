"""The sizes of a trace as a report shows them: numbers, or formulas in the inputs' names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from math import prod

from modelviz.graphlib.frontends.torch.lower.calls import multiplies, multiply_adds, with_numbers
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding
from modelviz.graphlib.frontends.torch.symbolic.search import Found
from modelviz.graphlib.frontends.torch.trace.data import OUTPUT, Axis, Call, Finding, Reading, Trace, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Tensor

_NUMBER = re.compile(r"(\d+)")


def tensor_of(value: Value, shape: Sequence[Size] | None) -> Tensor:
    dims = tuple(Dim(size, origin=_id(axis.origin)) for axis, size in zip(value.axes, shape or ()))
    dtype = None if value.dtype_guessed else value.dtype
    origins = _id(value.dtype_origin), _id(value.rank_origin)
    return Tensor(dtype, UNRANKED if value.rank_guessed or shape is None else dims, None, *origins)


def _id(call: Call | None) -> str | None:
    return call.id if call else None


class PlainSizes:
    """For inputs whose sizes are all numbers."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.binding: Binding = {}
        self.multiples: dict[str, int] = {}

    def of(self, axis: Axis) -> Size:
        return UNKNOWN if axis.doubtful else axis.size

    def shape_of(self, value: Value) -> Sequence[Size] | None:
        """None for an unknown rank."""
        return [UNKNOWN if axis.doubtful else axis.size for axis in value.axes]

    def shape_of_output(self, index: int) -> Sequence[Size] | None:
        """It may differ from that of the call which gave it, if another call gives it at other sizes."""
        return self.shape_of(self.trace.outputs[index][1])

    def tensor(self, value: Value) -> Tensor:
        return tensor_of(value, self.shape_of(value))

    def prepared(self, call: Invocation) -> Invocation | None:
        """`call`, ready to be lowered."""
        return with_numbers(call)

    def spelled(self, call: Call, found: Finding, part: str) -> str | None:
        """The `message` or the `help` of a finding."""
        text: str | None = getattr(found, part)
        return text

    def multiply_adds(self, node: Call) -> Size:
        calls = map(self.prepared, filter(multiplies, node.invocations))
        return sizes.total(multiply_adds(call) if call else UNKNOWN for call in calls)


class Formulas(PlainSizes):
    def __init__(self, found: Found) -> None:
        self._derivation, self._needs = found.derivation, found.needs
        super().__init__(found.derivation.main.trace)
        self.binding = found.derivation.main.binding
        self.multiples = {
            name: m.modulus for name, m in found.needs.facts.multiples.items() if not m.remainder
        }
        self._shown: dict[Size, Size] = {}
        keys = list(self._derivation.main.events)
        late = self.trace.events[keys.index(found.untried) :] if found.untried in keys else []
        self._unsure = {id(value.axes) for event in late for value in getattr(event, "outputs", ())}
        accepted = [trial.binding for trial in self._derivation.others if not trial.failed]
        condition, leeway = self._needs.describe(self.binding, accepted, self._derivation.branches.values())
        self._has_leeway = bool(leeway)
        """Sizes other than the multiples work too, so a formula may not be simplified as if they didn't."""
        if self._needs.for_multiples:
            self._add_size_condition(condition + leeway)

    def _show(self, size: Size) -> Size:
        if size not in self._shown:
            self._shown[size] = size if self._has_leeway else self._reduced(self._needs.facts.simplify(size))
        return self._shown[size]

    def _reduced(self, size: Size) -> Size:
        """`2*(h//8)` is `h//4` once `h` is a multiple of 8."""
        match list(sizes.terms_of(size).items()):
            case [((sizes.Atom(_, "//", (top, int(divisor))),), times)] if times > 1 and divisor % times == 0:
                if self.multiples.get(sizes.name_of(top) or "", 1) % divisor == 0:
                    return top // (divisor // times)
        return size

    def of(self, axis: Axis) -> Size:
        if axis.doubtful or axis.is_weight:
            return super().of(axis)
        if axis in self._derivation.axes:
            return self._show(self._derivation.axes[axis])
        if axis.parents and prod(parent.size for parent in axis.parents) == axis.size:
            return sizes.product(map(self.of, axis.parents))
        return UNKNOWN if axis.parents else axis.size

    def shape_of(self, value: Value) -> Sequence[Size] | None:
        if id(value.axes) not in self._derivation.shapes:
            return [self.of(axis) for axis in value.axes]
        shape = self._derivation.shapes[id(value.axes)]
        if shape is not None and id(value.axes) in self._unsure:
            return [size if isinstance(size, int) else UNKNOWN for size in shape]
        return shape and [self._show(size) for size in shape]

    def shape_of_output(self, index: int) -> Sequence[Size] | None:
        reading = self._derivation.main.events[OUTPUT, index + 1]
        assert isinstance(reading, Reading)
        if id(reading.value.axes) in self._unsure:
            return self.shape_of(reading.value)
        shape = self._derivation.readings.get(reading)
        return shape and [self._show(size) for size in shape]

    def prepared(self, call: Invocation) -> Invocation | None:
        return self._derivation.calls.get(call)

    @cached_property
    def _findings_elsewhere(self) -> list[dict[tuple[object, str], Finding]]:
        return [
            {(call.place, found.code): found for call in trial.trace.calls[::-1] for found in call.findings}
            for trial in self._derivation.others
        ]

    def spelled(self, call: Call, found: Finding, part: str) -> str | None:
        """With a formula in place of each number that differs in the same text from the other runs."""
        text: str | None = getattr(found, part)
        if text is None or not found.has_sizes:
            return text
        pieces = _NUMBER.split(text)
        twins = [getattr(each.get((call.place, found.code)), part, None) for each in self._findings_elsewhere]
        split = [_NUMBER.split(twin or "") for twin in twins]
        alike = [each if each[::2] == pieces[::2] else None for each in split]
        near, evidence = self._sizes_around(call, found), self._derivation.evidence
        for at in range(1, len(pieces), 2):
            own = int(pieces[at])
            if any(alike):
                size = evidence.settle(own, (own, *(int(each[at]) if each else None for each in alike)), near)
            elif pieces[at - 1][-1:].isalpha() or pieces[at - 1].endswith(("axis ", "dim=")):
                continue
            else:
                size = next((each for each in near if evidence.values(each)[0] == own), own)
            if size != own:
                shown = str(self._show(size))
                is_a_factor = pieces[at - 1].endswith(("*", "x")) or pieces[at + 1].startswith(("*", "x"))
                pieces[at] = f"({shown})" if is_a_factor and not shown.isidentifier() else shown
        return "".join(pieces)

    def _sizes_around(self, call: Call, found: Finding) -> list[Size]:
        values = [*call.inputs, *(value for each in call.invocations[-1:] for value in each.values)]
        shapes = [self._derivation.shapes.get(id(value.axes)) or () for value in values]
        products = [sizes.product(shape[start:]) for shape in shapes for start in (0, 1)]
        near = [*map(self.of, found.axes), *(size for shape in shapes for size in shape), *products]
        near += map(sizes.symbol, self.binding)
        return [size for size in dict.fromkeys(near) if not isinstance(size, int) and size is not UNKNOWN]

    def _add_size_condition(self, message: str) -> None:
        """Warn once, at the last call that made a multiple stricter."""
        events, key = self._derivation.main.events, self._needs.for_multiples[-1].key
        position = list(events).index(key) if key in events else 0
        around = (*self.trace.events[position:], *self.trace.events[:position][::-1])
        node = next((event.node for event in around if isinstance(event, Invocation)), self.trace.calls[-1])
        at = None if isinstance(events.get(key), Invocation) else getattr(key[0], "users_location", None)
        help = "other sizes fail here when the model runs; pad the input to such a size"
        node.findings.append(
            Finding("size-condition", message, help, severity="warning", location=at, has_sizes=False)
        )
